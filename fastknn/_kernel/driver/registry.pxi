# Every method. The planner, the tests and the benchmarks iterate over this tuple.

# For each metric, the first that supports it has no filter, and is the one for the rest to beat.
METHODS = (
    ExactScan("exact_scan"),
    LevenshteinScan("levenshtein_scan"),
    CallbackScan("callback_scan"),
    Float32Scan("float32_scan"),
    DotScan("int8_scan", 8),
    DotScan("int16_scan", 16),
    WideScan("wide_scan", True),
    WideScan("wide_stream", False),
    PrunedScan("pruned_scan"),
    ByteScan("byte_scan"),
    BitScan("bit_scan"),
    InvertedIndex("inverted_index"),
    MissingScan("missing_scan"),
    TreeSearch("kd_tree", False),
    TreeSearch("ball_tree", True),
    CudaScan("cuda_scan"),
)
