# A metric that Python computes.

@cython.final
cdef class Callback(Metric):
    """`keys_of(queries, rows)` gives the matrix of keys for two arrays of at most `shape` rows."""
    cdef object keys_of
    cdef tuple shape

    def __init__(self, Py_ssize_t n_columns, keys_of, double cost, shape):
        Metric.__init__(self, n_columns)
        self.keys_of, self.cost, self.shape, self.allows_infinity = keys_of, cost, shape, True
