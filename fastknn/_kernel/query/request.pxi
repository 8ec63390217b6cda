# What one search asks for.

class Cancelled(Exception):
    """Ends a worker's block once another thread has failed or been interrupted."""


cdef class Request:
    """What every thread of one search shares."""
    cdef Metric metric
    cdef Matrix data, queries
    cdef Py_ssize_t k, capacity
    cdef double widening
    cdef const int64_t* query_ids  # the query for each position of the result; NULL for all
    cdef const double* radii  # for each position
    cdef bint skips_own_row
    cdef const uint8_t* mask
    cdef const int64_t* groups
    cdef const int64_t* query_groups
    cdef bint is_cancelled
    cdef Py_ssize_t n_found, most_found  # by a search for a radius
    cdef readonly double filter_cost  # work counted in trees and on hits, in rough nanoseconds
    cdef readonly Py_ssize_t n_measured

    @cython.final
    cdef inline Py_ssize_t query_of(self, Py_ssize_t position) noexcept nogil:
        return self.query_ids[position] if self.query_ids else position

    def cancel(self):
        self.is_cancelled = True
