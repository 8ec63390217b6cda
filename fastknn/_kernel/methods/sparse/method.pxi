# The inverted index, as the planner sees it.

cdef double INVERT_NS = 6000  # to start a build
cdef double INVERTED_QUERY_NS = 300
cdef double TYPICAL_TOKEN_SHARE = 0.02  # of the rows, whose postings each token of a query costs


@cython.final
@cython.internal
cdef class InvertedIndex(Method):
    def supports(self, Metric metric):
        return isinstance(metric, TokenMetric) and (<TokenMetric> metric).overlap != NO_OVERLAP

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef TokenMetric metric = problem.metric
        cdef double n_tokens = n_rows * metric.typical_length
        cdef double n_measured = min(n_rows, 2 * k)
        return Cost(
            INVERT_NS + INVERT_ROW_NS * n_rows + INVERT_TOKEN_NS * n_tokens,
            INVERTED_QUERY_NS,
            SCORE_VECTOR_NS * n_rows / LANES + POSTING_NS * TYPICAL_TOKEN_SHARE * n_tokens
            + n_measured * refining_cost(metric, problem.data),
        )

    def build(self, Problem problem, row_ids):
        problem.metric.check_all(problem.data, problem.parallel_for)
        return InvertedSearcher(problem.metric, problem.data, row_ids, problem.parallel_for)
