# What one search asks for.

class Cancelled(Exception):
    """Ends a worker's block once another thread has failed or been interrupted."""


class Overrun(Exception):
    """Ends a search that has done more work than it was allowed."""


cdef class Request:
    """What every thread of one search shares. A query's *position* is its number in the result.

    An answer is the first `capacity` eligible rows whose keys are at most the query's radius, and
    at most `widening` times its k-th key. A plain search has a capacity of k; a vote asks for more,
    to get the rows that tie with the k-th.
    """
    cdef Metric metric
    cdef readonly Matrix data, queries
    cdef readonly Py_ssize_t k, capacity
    cdef readonly double widening
    cdef readonly tuple arrays  # radii, query_ids, mask, groups and query_groups, or None for each
    cdef readonly dict shared  # what a searcher keeps for all the threads
    cdef const int64_t* query_ids  # the query for each position of the result; NULL for all
    cdef const double* radii  # for each position
    cdef readonly bint scatters_queries  # which are sparse, for dense data, a batch at a time
    cdef readonly bint skips_own_row
    cdef const uint8_t* mask
    cdef const int64_t* groups  # of the rows, if a query skips its own group
    cdef const int64_t* same_groups  # of the rows, if it skips all the others
    cdef const int64_t* query_groups
    cdef Exclusions exclusions
    cdef readonly bint is_restricted  # by any of those, or by removed rows
    cdef bint only_excludes  # whether it is restricted by `exclusions` alone
    cdef readonly bint is_counting  # whether only the size of each answer is wanted
    cdef readonly bint is_cancelled
    cdef Py_ssize_t n_found, most_found  # pairs in all, for a search by radius
    # The work that depended on the data, for the planner:
    cdef readonly double filter_cost
    cdef readonly Py_ssize_t n_measured

    @cython.final
    cdef inline Py_ssize_t query_of(self, Py_ssize_t position) noexcept nogil:
        return self.query_ids[position] if self.query_ids else position

    def cancel(self):
        self.is_cancelled = True
