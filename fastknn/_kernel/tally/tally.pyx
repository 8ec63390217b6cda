# cython: initializedcheck=False, autotestdict=False
"""The loops behind `_vote/rule.py`, which explains the steps, and `_data/factorize.py`.

Ragged data is flat, with `offsets`: query i has the slice `offsets[i]:offsets[i + 1]`.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_EQ, PyObject, PyObject_RichCompareBool
from cpython.ref cimport Py_INCREF
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, UINT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

import numpy as np

cnp.import_array()


cdef struct Entry:  # one label's votes for one query
    int64_t row_id  # of its lowest voter, which names the label whatever the codes are
    int64_t code
    int64_t votes
    int64_t tied  # how many of the votes come from rows tied with the k-th
    double weight
    double tied_weight


ENTRY = np.dtype(
    [(name, np.int64) for name in ("row_id", "code", "votes", "tied")]
    + [(name, np.float64) for name in ("weight", "tied_weight")]
)

cdef enum:  # independent streams of random numbers
    SAMPLE_STREAM = 1
    TIE_STREAM = 2


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept nogil:
    """Hash `value` into `state`: output number `value` of the SplitMix64 generator."""
    state += (value + 1) * 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


# These take the place of typed views and `np.empty`, which cost more than a vote on one query.

cdef inline cnp.ndarray new_array(cnp.npy_intp size, int dtype):
    return cnp.PyArray_ZEROS(1, &size, dtype, False)


cdef inline cnp.ndarray as_array(values, int dtype):
    cdef int flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    return None if values is None else cnp.PyArray_FROM_OTF(values, dtype, flags)


cdef inline void* address(cnp.ndarray array) noexcept nogil:
    return NULL if array is None else cnp.PyArray_DATA(array)


include "count.pxi"
include "elect.pxi"
include "factorize.pxi"
