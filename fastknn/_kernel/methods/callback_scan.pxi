# The scan for a metric that Python computes, a block of pairs at a time.

@cython.final
@cython.internal
cdef class CallbackSearcher(Searcher):
    def __init__(self, Callback metric, row_ids):
        self.hold(row_ids)
        self.batch, self.is_divisible = metric.shape[0], True

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t block
        with gil:
            stop, block = ctx.part_stop(self.n_rows), (<Callback> ctx.metric).shape[1]
            for start from ctx.part_start(self.n_rows) <= start < stop by block:
                self.search_block(ctx, collectors, count, self.rows[start:min(start + block, stop)])
                ctx.check_signals()
        return 0

    cdef search_block(
        self, Context ctx, Collector* collectors, Py_ssize_t count, cnp.ndarray block
    ):
        if ctx.data.n_removed:
            block = block[[not ctx.data.is_removed(row_id) for row_id in block]]
            if not len(block):
                return
        cdef const int32_t* row_ids = <const int32_t*> address(block)
        cdef Py_ssize_t size = len(block), i
        queries = ctx.queries.array[[collectors[i].query for i in range(count)]]
        keys = (<Callback> ctx.metric).keys_of(queries, ctx.data.array[block])
        keys = np.ascontiguousarray(keys, np.float64).reshape(count, size)
        for i, j in np.argwhere(np.isnan(keys)):
            if ctx.is_eligible(collectors + i, row_ids[j]):
                raise ValueError(
                    f"metric gave NaN for query {collectors[i].query} and row {row_ids[j]}"
                )
        cdef const double* cells = <const double*> address(keys)
        with nogil:
            for i in range(count):
                ctx.collect_eligible(collectors + i, cells + i * size, row_ids, size)


@cython.final
@cython.internal
cdef class CallbackScan(Method):
    def supports(self, Metric metric):
        return isinstance(metric, Callback)

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        return Cost(0, n_rows * problem.metric.cost, 0)

    def build(self, Problem problem, row_ids):
        return CallbackSearcher(problem.metric, row_ids)
