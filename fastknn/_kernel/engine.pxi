"""The search kernel, compiled once for each instruction set.

A `Metric` defines the exact distance, and maps rows into a space where lower bounds are cheap.
A `Finder` (scan, sieve, screen or tree) picks the rows that its bound cannot rule out. They are
measured exactly, lowest bound first, into the query's `Collector`, whose limit then tightens the
bound. Only exact distances ever reach a collector, and a finder that bets on a tighter limit has
the bet confirmed by them or searches again. So a filter needs one property to be right: it never
overestimates. docs/internals.md has the proofs.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.float cimport FLT_MAX
from libc.math cimport (
    INFINITY, M_PI, NAN, asin, ceil, cos, fabs, fabsf, frexp, ldexp, log, nextafter, pow, sin,
    sqrt, sqrtf,
)
from libc.stdint cimport (
    INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcmp, memcpy, memset

from functools import partial
from math import gcd, log2

import numpy as np

cnp.import_array()

include "simd.pxi"
include "memory.pxi"
include "rows.pxi"
include "lanes.pxi"
include "text.pxi"

# Exact distances
include "sums.pxi"
include "edit_distance.pxi"
include "metric.pxi"
include "norms.pxi"
include "angles.pxi"
include "counts.pxi"
include "levenshtein.pxi"

# Selection
include "select.pxi"
include "collector.pxi"
include "run.pxi"
include "shortlist.pxi"
include "sifting.pxi"

# Finders
include "points.pxi"
include "frame.pxi"
include "scan.pxi"
include "text_scan.pxi"
include "tile.pxi"
include "sieve_tiles.pxi"
include "sieve.pxi"
include "codes.pxi"
include "dot_codes.pxi"
include "projection.pxi"
include "panels.pxi"
include "screen.pxi"
include "tree_nodes.pxi"
include "tree_split.pxi"
include "tree_router.pxi"
include "tree_build.pxi"
include "tree.pxi"

# Entry points
include "methods.pxi"
include "prices.pxi"
include "sinks.pxi"
include "search.pxi"
