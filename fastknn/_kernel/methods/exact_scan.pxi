# The exact scan: every row is measured.

cdef Py_ssize_t EXACT_BATCH = 64  # queries that share a block of rows while it is in the cache
cdef double EXACT_OFFER_NS = 0.5  # offering one key to a collector


@cython.final
@cython.internal
cdef class ExactSearcher(Searcher):
    def __init__(self, row_ids):
        self.hold(row_ids)
        self.batch, self.is_divisible = EXACT_BATCH, True

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t start = ctx.part_start(self.n_rows), stop = ctx.part_stop(self.n_rows), i
        cdef Collector** each = <Collector**> reserve(
            &ctx.searcher_memory, count * sizeof(void*), False
        )
        cdef Py_ssize_t step = scan_block_rows(ctx) if ctx.data.is_unchecked else stop
        while start < stop:
            step = min(step, stop - start)
            # A matrix is left unchecked only for searchers that hold all its rows, in order.
            ctx.metric.check(ctx.data, start, start + step)
            for i in range(count):
                each[i] = collectors + i
            scan_blocks(ctx, each, count, self.row_ids + start, step, True)
            start += step
        return 0


@cython.final
@cython.internal
cdef class ExactScan(Method):
    def supports(self, Metric metric):
        return not isinstance(metric, (Callback, Levenshtein))  # They have scans of their own.

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        return exhaustive_cost(problem.data, n_rows, k, problem.metric.cost + EXACT_OFFER_NS)

    def build(self, Problem problem, row_ids):
        return ExactSearcher(row_ids)
