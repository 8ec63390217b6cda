"""Plant faults in the kernel of the current folder, and print their names.

One build holds them all: the variable MUTANT names the one that is switched on.
"""

import re
from pathlib import Path

PACKAGE = Path("fastknn")
NUMBER = r"2\.0\*\*-\d+"

# The file, a pattern whose group is a right expression, and a wrong one for its place.
FAULTS = {
    "tile-slack": ("quantizer", rf"TILE_SLACK = ({NUMBER})", "0"),
    "rounding-to-integers": ("dot", r"(sqrt_float\(residuals\))", "splat_float(0)"),
    "rounding-to-bytes": ("bytes", r"(lane_of\(&residuals, i\))", "0"),
    "rounding-to-floats": ("rounding", rf"POINT_ERROR = ({NUMBER})", "0"),
    "float-sums": ("rounding", rf"\(count \+ 16\) \* ({NUMBER})", "0"),
    "float-directions": ("normalizer", r"= widest, (errors) \*", "splat_float(0)"),
    "clamped-products": ("float32/searcher", r"if (max\(block\.widest.*COORDINATE):", "False"),
    "unclamped-rows": ("float32/searcher", r"if not (block\.widest \+ .* / 2):", "True"),
    "second-refinement": ("block", r"n_left \+= (.* < \w+\.cutoff)", "False"),
    "rough-sort": ("select", r"return (not out_of_order)", "True"),
    "bad-cells": ("normalizer", r"return (self\.gain \* LARGEST_GAIN > 1)", "True"),
    "product-allowance": ("dot", r"queries\[i\]\.allowance = (.*)", "0"),
    "product-centre": ("dot", r"sum_lanes\(total\) \+ .* (UNIT_ROUNDOFF)", "0"),
    "far-query-sideways": ("dot", r"excess \+ (2 \* error \* radius)", "0"),
    "far-query-length": ("dot", r"excess = (\(1 \+ NORM_SLACK\) .* length)\n", "0"),
    "wide-rounding": ("wide/scan", r"product \+= (query\.rounding .*)", "0"),
    "wide-sums": ("wide/scan", r"share = (summing_error.*)", "0"),
    "wide-clamping": ("wide/scan", r"if (query\.rounding .* == INFINITY)", "False"),
    "projection-error": ("projection", r"share = splat_float\((self\.relative_error)\)", "0"),
    "axes-defect": ("projection", r"relative_error = (defect) \+", "0"),
    "leftover-error": ("projection", r"\(squares\) \+ (leftover_error)", "splat_float(0)"),
    "cell-error": ("cells", r"splat_float\((cell\.error)\)", "0"),
    "cell-query-error": ("pruned/searcher", r"reach \+ (batch\.errors\[i\])", "0"),
    "leaf-slack": ("tree/searcher", r"self\.leaf_slack = (POINT_ERROR)", "0"),
    "leaf-stretch": ("tree/searcher", r"self\.leaf_stretch = 1 \+ (.*)", "0"),
    "sure-rows": ("tree/searcher", r"CLAMP / 2\) - (self\.leaf_slack)", "0"),
    "sure-far-rows": ("tree/searcher", r"(LEAF_CLAMP / 2)", "INFINITY"),
    "box-and-ball": ("rounding", rf"RELATIVE_ERROR = ({NUMBER})", "0"),
    "underflow": ("rounding", r"return key \+ .*(UNDERFLOW_ERROR)", "0"),
    "weights-error": ("minkowski", r"return error \+ (8 \* UNIT_ROUNDOFF)", "0"),
    "mahalanobis-error": ("minkowski", r"error = (self\.rounding\(state\.spare\))", "0"),
    "haversine-error": ("rounding", rf"SPHERE_ERROR = ({NUMBER})", "0"),
    "missing-points": ("missing_scan", r"slack = (POINT_ERROR)", "0"),
    "missing-sums": ("missing_scan", r"\(1 \+ (summing_error\(n_columns\))", "0"),
    "missing-underflow": ("missing_scan", r"farthest \+ (MISSING_UNDERFLOW_SLACK)", "0"),
    "scan-speculation": (
        "quantized/searcher",
        r"if (queries\[i\]\.collector\.is_speculative) and",
        "False",
    ),
    "sure-reach": ("metric", r"return (self\.reach\(least\) \* \(1 - \w+\))", "self.reach(key)"),
    "tree-speculation": ("tree/searcher", r"return (proven_reach\(ctx, walk\) <= .*)", "True"),
    # The names of the GPU's faults start with "gpu", so that its tests are run for them.
    "gpu-underflow": ("_gpu/points.py", rf"UNDERFLOW_SLACK = ({NUMBER})", "0"),
    "gpu-residual": ("_gpu/points.py", r"(lengths_of\(rounded - cells\))", "0"),
    "gpu-code-errors": ("_gpu/points.py", r"\) \+ (errors),", "0"),
    "gpu-screen-slack": ("_gpu/bounds.py", rf"SCREEN_SLACK = (24 \* {NUMBER})", "0"),
    "gpu-screen-row": ("_gpu/bounds.py", r"  spreads = rows\.rounded_errors \* (\(.*)", "0"),
    "gpu-screen-query": ("_gpu/bounds.py", r"\(0\) \+ (queries\.rounded_errors)", "0"),
    "gpu-product-slack": ("_gpu/bounds.py", r"lengths \+ (SCREEN_SLACK)", "0"),
    "gpu-product-row": ("_gpu/bounds.py", r"errors \* (\(1 \+ SCREEN_SLACK\)), rows", "0"),
    "gpu-product-query": ("_gpu/bounds.py", r"\((queries\.rounded_errors) / lengths", "0"),
    "gpu-float-sums": ("_gpu/bounds.py", r"alpha=(summing_error\(queries\))", "0"),
    "gpu-float-products": ("_gpu/bounds.py", r"sqrt\((summing_error\(points\))", "0"),
    "gpu-row-margin": ("_gpu/bounds.py", r"return \((row_margins) \+", "0 * row_margins"),
    "gpu-query-margin": ("_gpu/bounds.py", r"\+ (query_margins)\)", "0 * query_margins"),
    "gpu-full-list": ("_gpu/stages.py", r"self\._sizes > (capacity)", "2**30"),
    "gpu-dropped-rows": ("_gpu/stages.py", r"max=(below\.masked_fill\(.*?inf\))", "math.inf"),
    "gpu-clamped-row": ("_gpu/stages.py", r"(shard\.is_unbounded)", "shard.is_unbounded & False"),
    "gpu-clamped-query": ("_gpu/filter.py", r"(points\.are_unbounded)", "padded.isnan()"),
    "gpu-point-rounding": ("cuda_scan", r"error \+= (POINT_ERROR)", "0"),
    "gpu-clamped-products": ("cuda_scan", r"elif (widest == WIDEST_COORDINATE)", "False"),
    "gpu-speculation": ("cuda_scan", r">= (self.cutoff\(collector.threshold\))", "-INFINITY"),
    "gpu-withdrawal": ("cuda_scan", r"size \+= (not first_id.*)", "True"),
    "pair-slack": ("pairs", r"bound - (candidates\.slack)", "0"),
    "pair-speculation": ("graph", r"return (-INFINITY < .*)", "True"),
    "pair-overflow": ("graph", r"\.reach = (min\(.*)", "self.vertices[row].reach"),
    "weight-rounding": ("postings", r"return \(bits \+ (0xffff)\)", "0"),
    "least-weight": ("postings", r"max\(weight, (LEAST_WEIGHT)\)", "0"),
    "huge-row-weight": ("postings", r"has_huge_weight \|= (.*)", "False"),
    "huge-query-weight": ("sparse/searcher", r"is_blind \|= (.*)", "False"),
    "size-slack": ("postings", rf"SIZE_SLACK = ({NUMBER})", "-2.0**-20"),
    "least-size": ("postings", rf"LEAST_SIZE = ({NUMBER})", "0"),
    "score-sums": ("sparse/searcher", r"1 - (summing_error\(tokens\.count\))", "0"),
    "score-speculation": ("sparse/searcher", r"> (queries\[i\]\.speculative_cutoff)", "INFINITY"),
    "summary-of-products": ("postings", r"return (sqrt\(total\))", "total"),
    "summary-of-minima": ("postings", r"if multiplies else (total)", "sqrt(total)"),
    "tie-rule": ("select", r"\((id < other_id)\)", "id > other_id"),
    "tie-order": ("select", r"& (is_less_long\(.*?\))", "is_less_long(other_ids, ids)"),
}


def plant(file, pattern, wrap):
    [path] = PACKAGE.rglob(file if file.endswith(".py") else f"{file}.pxi")
    source = path.read_text()
    matches = list(re.finditer(pattern, source))
    if len(matches) != 1:
        raise SystemExit(f"{path} has {len(matches)} matches of {pattern}, not one")
    start, stop = matches[0].span(1)
    path.write_text(source[:start] + wrap.format(source[start:stop]) + source[stop:])


chosen = f"{['none', *FAULTS]}.index(__import__('os').environ['MUTANT'])"
for number, (file, pattern, wrong) in enumerate(FAULTS.values(), 1):
    which = chosen if file.endswith(".py") else "MUTANT"
    plant(file, pattern, f"(({wrong}) if {which} == {number} else ({{}}))")
plant("kernel", r'(include "isa/simd.pxi")', f"cdef int MUTANT = {chosen}\n{{}}")
print(*FAULTS)
