# The whole kernel, as one translation unit. __init__.py explains the design.
#
# A file uses names only from its own folder and from the folders that are included before it.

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
from libc.math cimport nextafterf
from libc.stdint cimport (
    INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.stdlib cimport calloc, free, malloc, qsort, realloc
from libc.string cimport memcmp, memcpy, memset

from functools import partial
from math import gcd, log2

import numpy as np

cnp.import_array()

# The instruction set
include "isa/simd.pxi"

# Memory, vectors and matrices
include "core/memory.pxi"
include "core/rounding.pxi"
include "core/vectors.pxi"
include "core/columns.pxi"
include "core/matrix.pxi"
include "core/strings.pxi"
include "core/sparse_rows.pxi"
include "core/id_set.pxi"

# Exact distances
include "metrics/sums.pxi"
include "metrics/padded.pxi"
include "metrics/metric.pxi"
include "metrics/norms.pxi"
include "metrics/minkowski.pxi"
include "metrics/cosine.pxi"
include "metrics/haversine.pxi"
include "metrics/binary.pxi"
include "metrics/missing.pxi"
include "metrics/myers.pxi"
include "metrics/levenshtein.pxi"
include "metrics/tokens.pxi"
include "metrics/sparse.pxi"
include "metrics/sparse_norms.pxi"
include "metrics/trigram.pxi"
include "metrics/callback.pxi"

# Selection
include "topk/select.pxi"
include "topk/collector.pxi"

# The contracts of a search
include "query/exclusions.pxi"
include "query/request.pxi"
include "query/context.pxi"
include "query/searcher.pxi"
include "query/method.pxi"

# From candidates to exact distances
include "refine/candidates.pxi"
include "refine/cutoff.pxi"
include "refine/refine.pxi"
include "refine/block.pxi"
include "refine/exhaustive.pxi"

# Rows as float32 points, and as sparse rows
include "pack/points.pxi"
include "pack/normalizer.pxi"
include "pack/compressed.pxi"

# The methods, none of which uses another
include "methods/exact_scan.pxi"
include "methods/callback_scan.pxi"
include "methods/levenshtein_scan.pxi"
include "methods/missing_scan.pxi"
include "methods/cuda_scan.pxi"
include "methods/float32/micro_kernel.pxi"
include "methods/float32/in_place.pxi"
include "methods/float32/searcher.pxi"
include "methods/float32/method.pxi"
include "methods/quantized/micro_kernel.pxi"
include "methods/quantized/quantizer.pxi"
include "methods/quantized/panels.pxi"
include "methods/quantized/searcher.pxi"
include "methods/quantized/method.pxi"
include "methods/quantized/linear_algebra.pxi"
include "methods/quantized/projection.pxi"
include "methods/quantized/dot.pxi"
include "methods/quantized/pruned/axes.pxi"
include "methods/quantized/pruned/order.pxi"
include "methods/quantized/pruned/cells.pxi"
include "methods/quantized/pruned/searcher.pxi"
include "methods/quantized/pruned/method.pxi"
include "methods/quantized/bytes.pxi"
include "methods/quantized/bits.pxi"
include "methods/quantized/graph.pxi"
include "methods/quantized/pairs.pxi"
include "methods/sparse/vocabulary.pxi"
include "methods/sparse/postings.pxi"
include "methods/sparse/scores.pxi"
include "methods/sparse/searcher.pxi"
include "methods/sparse/method.pxi"
include "methods/tree/nodes.pxi"
include "methods/tree/split.pxi"
include "methods/tree/router.pxi"
include "methods/tree/build.pxi"
include "methods/tree/searcher.pxi"
include "methods/tree/restricted.pxi"
include "methods/tree/method.pxi"
include "methods/wide/codes.pxi"
include "methods/wide/scan.pxi"

# The entry points
include "driver/registry.pxi"
include "driver/copies.pxi"
include "driver/outputs.pxi"
include "driver/groups.pxi"
include "driver/search.pxi"
include "driver/plan.pxi"
