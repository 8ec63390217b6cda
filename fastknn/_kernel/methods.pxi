# The ways to search, by name, and which metrics each can serve.

cdef enum:
    MOST_SIEVE_AXES = 1 << 14
    MOST_ROUNDED_AXES = 1 << 20  # beyond that, sums in float32 drift and those of bytes overflow
    FEWEST_PROJECTED_AXES = 128
    MOST_PROJECTED_AXES = 1 << 14


cpdef list methods_for(Metric metric):
    """Those that `auto` chooses from, the scan first."""
    cdef Py_ssize_t n_axes = metric.n_axes
    cdef list names = ["scan"]
    if metric.geometry == NO_GEOMETRY:
        return names
    if metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE):
        return ["scan", "bits"]
    if n_axes <= MOST_SIEVE_AXES:
        names.append("sieve")
    if n_axes <= MOST_ROUNDED_AXES:
        names += ["bytes"] if metric.geometry in (L1, L_INFINITY) else ["screen8", "screen16"]
    if metric.geometry == L2 and FEWEST_PROJECTED_AXES <= n_axes <= MOST_PROJECTED_AXES:
        names.append("projection")
    if metric.geometry != NEGATED_DOT:
        names.append("kd_tree")
    return names


cpdef Code fit_code(str name, Metric metric, Rows data, rows, spread):
    """None for a method that is not a screen."""
    if name == "bits":
        return (BitCode if metric.geometry == DIFFERING_BITS else BitShareCode)(metric)
    if name == "bytes":
        return ByteCode(metric, data, rows)
    if name == "projection":
        return ProjectionCode(metric, data, rows, spread)
    if name == "screen8" or name == "screen16":
        code_class = DistanceCode if metric.geometry == L2 else ProductCode
        return code_class(metric, data, rows, 8 if name == "screen8" else 16)
    return None


cpdef Finder build_finder(
    str name, Code code, Metric metric, Rows data, rows, spread, double n_queries=INFINITY
):
    if code is not None:
        return Screen(code, data, rows, spread)
    if name == "scan":
        return (TextScan if type(metric) is Levenshtein else Scan)(metric, rows)
    if name == "sieve":
        return Sieve(metric, data, rows, n_queries > most_direct(metric, data))
    data.check_all()
    return Tree(metric, data, rows, name == "ball_tree", spread)
