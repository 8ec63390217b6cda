# What a method builds.

cdef class Searcher:
    """Searches a fixed set of a matrix's rows. Once the planner has published it, it never
    changes, and any number of threads may use it: all scratch memory is in the Context.
    """
    cdef public object method  # that built it
    cdef public double query_cost  # in rough nanoseconds, as the planner found it
    cdef readonly double batch_cost  # of reading its memory, which a batch of queries shares
    cdef readonly Py_ssize_t batch  # how many queries it likes to take at once
    cdef readonly bint is_divisible  # whether threads can share its rows
    cdef readonly Py_ssize_t n_rows
    cdef readonly cnp.ndarray rows  # their ids as int32, in the searcher's own order
    cdef const int32_t* row_ids

    cdef hold(self, row_ids):
        self.rows = np.ascontiguousarray(row_ids, np.int32)
        self.row_ids = <const int32_t*> address(self.rows)
        self.n_rows = len(row_ids)

    @cython.final
    cdef inline Py_ssize_t binding_k(self, Context ctx) noexcept nogil:
        """The request's k, or 0 if it leaves none of these rows out."""
        return ctx.request.k if ctx.request.k < self.n_rows else 0

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        """Offer each collector every eligible row that can be in its answer, once."""
        return 0

    def restricted(self):
        """The searcher to use for one request that has a mask or groups."""
        return self

    def query_order(self, Metric metric, Matrix queries, query_ids, parallel_for):
        """The positions of the queries in an order that is quicker to search, or None for any.

        `query_ids` names the rows of `queries` to search for. None stands for all.
        """
        return None
