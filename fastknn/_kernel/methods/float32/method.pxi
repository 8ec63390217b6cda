# The float32 scan as the planner sees it.

cdef enum:
    MOST_FLOAT32_AXES = 1 << 14
    INDEX_QUERIES = 4096  # So many suggest an Index, whose queries may come a few at a time:
    INDEX_BATCH = 4  # as few as this.
cdef double FLOAT32_BUILD_NS = 1000  # to fit the normalizer
cdef double FLOAT32_QUERY_NS = 85  # to start and finish a query
cdef double FLOAT32_QUERY_AXIS_NS = 0.3  # and for each of its axes
cdef double FLOAT32_REFINE_NS = 10  # for a candidate, beyond its distance
cdef double FLOAT32_CANDIDATES = 1.2  # for each row that enters the top k on the way
cdef double IN_PLACE_FOLD_NS = 8  # to fold the sums of LANES rows that are read in place
cdef double IN_PLACE_VECTOR_NS = 0.7  # and for each LANES of their cells


@cython.internal
cdef class Float32Scan(Method):
    def __init__(self, name):
        self.may_be_blind = True

    def supports(self, Metric metric):
        is_dense = metric.geometry in (L2, L1, L_INFINITY, NEGATED_DOT)
        return is_dense and metric.n_axes <= MOST_FLOAT32_AXES

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef double n_axes = metric.n_axes, n_queries = problem.n_queries, reading
        cdef double block = max(PANEL, min(LONGEST_BLOCK, BLOCK_BYTES / 4.0 / n_axes))
        cdef double packing = n_rows * normalizing_cost(metric, problem.data)
        if n_rows > block:
            block = min(block, enough_rows(k))
        cdef double n_refined = FLOAT32_CANDIDATES * k * (1 + log(max(1, n_rows / block)))
        n_refined = min(n_refined + metric.extra_candidates(n_rows, k), n_rows)
        cdef Cost cost = Cost(
            FLOAT32_BUILD_NS, FLOAT32_QUERY_NS + FLOAT32_QUERY_AXIS_NS * n_axes,
            n_refined * (metric.cost + FLOAT32_REFINE_NS),
        )
        if n_queries <= most_in_place(metric, problem.data):
            reading = max(IN_PLACE_VECTOR_NS * n_axes / LANES, problem.data.stream_cost)
            cost.fixed += n_rows * (IN_PLACE_FOLD_NS / LANES + reading)
            return cost
        cost.build += packing
        cost.fixed += round_up(n_rows, PANEL) * float32_pair_cost(metric)
        if n_rows > block:  # Each batch packs the rows again.
            cost.fixed += packing / (FLOAT32_BATCH if n_queries < INDEX_QUERIES else INDEX_BATCH)
        return cost

    def build(self, Problem problem, row_ids):
        return Float32Searcher(problem.metric, problem.data, row_ids, problem.allows_one_block)
