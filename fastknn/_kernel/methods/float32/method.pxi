# The float32 scan as the planner sees it.

cdef enum:
    MOST_FLOAT32_AXES = 1 << 14


@cython.final
@cython.internal
cdef class Float32Scan(Method):
    def __init__(self, name):
        self.may_be_blind = True

    def supports(self, Metric metric):
        return metric.geometry in (L2, L1, L_INFINITY, NEGATED_DOT) and metric.n_axes <= MOST_FLOAT32_AXES

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef Matrix data = problem.data
        cdef double n_queries = problem.n_queries
        cdef double n_vectors = <double> metric.n_axes / LANES
        cdef double block = max(PANEL, min(LONGEST_BLOCK, BLOCK_BYTES / 4.0 / metric.n_axes))
        cdef double packing = n_rows * normalizing_cost(metric, data), n_left
        if n_rows > block:
            block = min(block, enough_rows(k))
        n_left = 1.2 * k * (1 + log(max(1, n_rows / block))) + metric.rows_left(n_rows, k)
        n_left = min(n_left, n_rows)
        cdef Cost costs = Cost(1000, 85 + 0.3 * metric.n_axes, n_left * (metric.cost + 10))
        if n_queries <= most_direct(metric, data):
            costs.fixed += n_rows * (8.0 / LANES + max(0.7 * n_vectors, data.stream_cost))
        else:
            costs.build += packing
            costs.fixed += round_up(n_rows, PANEL) * sifting_cost(metric)
            if n_rows > block:  # thousands of queries, as for an Index, may come a few at a time
                costs.fixed += packing / (SIEVE_BATCH if n_queries < 4096 else 4)
        return costs

    def build(self, Problem problem, row_ids):
        return Float32Searcher(problem.metric, problem.data, row_ids, problem.allows_one_block)
