"""Plant faults in the kernel of the current folder, and print their names.

One build holds them all: the variable MUTANT names the one that is switched on.
"""

import re
from pathlib import Path

KERNEL = Path("fastknn/_kernel")
NUMBER = r"2\.0\*\*-\d+"

# The file, a pattern whose group is a right expression, and a wrong one for its place.
FAULTS = {
    "tile-slack": ("codes", rf"TILE_SLACK = ({NUMBER})", "0"),
    "rounding-to-integers": ("dot_codes", r"(sqrt_float\(residuals\))", "splat_float(0)"),
    "rounding-to-bytes": ("codes", r"(lane_of\(&residuals, i\))", "0"),
    "rounding-to-floats": ("frame", rf"POINT_ERROR = ({NUMBER})", "0"),
    "float-sums": ("lanes", rf"\(count \+ 16\) \* ({NUMBER})", "0"),
    "float-directions": ("frame", r"= widest, (errors) \*", "splat_float(0)"),
    "clamped-products": ("sieve", r"if (max\(block\.widest.*COORDINATE):", "False"),
    "unclamped-rows": ("sieve", r"if not (block\.widest \+ .* / 2):", "True"),
    "second-sifting": ("sifting", r"n_left \+= (each\.done < each\.cutoff)", "False"),
    "rough-sort": ("select", r"return (not out_of_order)", "True"),
    "bad-cells": ("frame", r"return (self\.gain \* LARGEST_GAIN > 1)", "True"),
    "product-allowance": ("dot_codes", r"probes\[i\]\.allowance = (.*)", "0"),
    "product-centre": ("dot_codes", r"sum_lanes\(total\) \+ .* (UNIT_ROUNDOFF)", "0"),
    "projection-defect": ("projection", r"\+= (self\.relative_error) \*", "0"),
    "leaf-slack": ("tree", r"self\.leaf_slack = (POINT_ERROR)", "0"),
    "leaf-stretch": ("tree", r"self\.leaf_stretch = 1 \+ (.*)", "0"),
    "box-and-ball": ("metric", rf"RELATIVE_ERROR = ({NUMBER})", "0"),
    "underflow": ("metric", r"return key \+ .*(UNDERFLOW_ERROR)", "0"),
    "weights-error": ("norms", r"return error \+ (8 \* UNIT_ROUNDOFF)", "0"),
    "mahalanobis-error": ("norms", r"error = (self\.rounding\(work\.spare\))", "0"),
    "haversine-error": ("angles", rf"return ({NUMBER}) \* \(1 \+ fabs\(longitude", "0"),
    "lost-bets": ("screen", r"if (collectors\[i\]\.guessed) and", "False"),
    "lost-tree-bets": ("tree", r"return (proven_reach\(run, walk\) <= walk\.bet)", "True"),
    "tie-rule": ("select", r"\((row < other_row)\)", "row > other_row"),
    "tie-order": ("select", r"& (is_less_long\(.*?\))", "is_less_long(other_rows, rows)"),
}


def plant(file, pattern, wrap):
    path = KERNEL / f"{file}.pxi"
    source = path.read_text()
    matches = list(re.finditer(pattern, source))
    if len(matches) != 1:
        raise SystemExit(f"{path} has {len(matches)} matches of {pattern}, not one")
    start, stop = matches[0].span(1)
    path.write_text(source[:start] + wrap.format(source[start:stop]) + source[stop:])


for number, (file, pattern, wrong) in enumerate(FAULTS.values(), 1):
    plant(file, pattern, f"(({wrong}) if MUTANT == {number} else ({{}}))")
switch = f"cdef int MUTANT = {['none', *FAULTS]}.index(__import__('os').environ['MUTANT'])"
plant("engine", r'(include "simd.pxi")', switch + "\n{}")
print(*FAULTS)
