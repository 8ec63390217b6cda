# A plan, and the direct route: a small job answered in one call, with no threads.

cdef double MOST_DIRECT_COST = 3e5  # a job of more nanoseconds deserves threads


@cython.final
cdef class Plan:
    """A matrix, its metric, and searchers that between them cover the eligible rows once.

    A plan never changes, so a query that holds one sees all of an `add` or none of it.
    """
    cdef readonly Metric metric
    cdef readonly Matrix data
    cdef readonly tuple searchers
    cdef readonly double query_cost, batch_cost
    cdef readonly Py_ssize_t batch

    def __init__(self, Metric metric not None, Matrix data not None, searchers):
        cdef Searcher searcher
        self.metric, self.data, self.searchers = metric, data, tuple(searchers)
        self.batch = 1
        for searcher in self.searchers:
            self.query_cost += searcher.query_cost
            self.batch_cost += searcher.batch_cost
            self.batch = max(self.batch, searcher.batch)

    def search_directly(self, queries, k):
        """Keys and row ids, flat for a bare row. On one row this is 5.9 times as fast as threads.

        Return None unless the job is small, and its arguments are valid and need no conversion.
        A job that only seemed small is given up once it has shown that.
        """
        cdef Py_ssize_t n_present = self.data.n_rows - self.data.n_removed
        if not (self.searchers and type(k) is int and 0 < k <= n_present):
            return None
        cdef Matrix rows = self.as_matrix(queries)
        cdef double query_cost = self.query_cost + (self.metric.cost + COLLECT_NS) * <Py_ssize_t> k
        if rows is None or rows.n_rows * query_cost + self.batch_cost > MOST_DIRECT_COST:
            return None
        if self.metric.find_invalid(rows, 0, rows.n_rows) >= 0:
            return None
        cdef Search search = Search.__new__(Search, self, rows, k)
        search.hold_ties(k, 0)
        cdef bint is_bare = (<cnp.ndarray> queries).ndim == 1
        cdef cnp.npy_intp[2] shape = [rows.n_rows, search.k]
        keys = cnp.PyArray_EMPTY(2 - is_bare, shape + is_bare, cnp.NPY_FLOAT64, False)
        row_ids = cnp.PyArray_EMPTY(2 - is_bare, shape + is_bare, cnp.NPY_INT64, False)
        if rows.n_rows > 1:
            search.unspent = 2 * MOST_DIRECT_COST
        try:
            search.answer(0, rows.n_rows, TableOutput.of(keys, row_ids, search.k), 0, 1)
        except Overrun:
            return None
        return keys, row_ids

    cdef Matrix as_matrix(self, queries):
        """The queries, if they are an array that the metric can read in place."""
        if type(queries) is not cnp.ndarray or self.data.cell_type == OBJECT:
            return None
        cdef cnp.ndarray array = <cnp.ndarray> queries
        cdef cnp.npy_intp[2] shape = [1, self.data.n_columns]
        cdef cnp.PyArray_Dims as_row = cnp.PyArray_Dims(&shape[0], 2)
        if not is_numeric_array(array) or self.metric.needs_bytes and array.itemsize > 1:
            return None
        if array.ndim == 1 and array.shape[0] == shape[1] > 1:
            return Matrix(cnp.PyArray_Newshape(array, &as_row, cnp.NPY_CORDER))
        is_table = array.ndim == 2 and array.shape[0] and array.shape[1] == shape[1]
        return Matrix(array) if is_table else None
