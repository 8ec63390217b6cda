# The kd-tree and the ball tree as the planner sees them.

cdef enum:
    FEW_AXES = 32  # with more, a tree wins only on data of a far lower dimension


@cython.final
@cython.internal
cdef class TreeSearch(Method):
    cdef bint balls

    def __init__(self, name, bint balls):
        self.balls, self.is_sublinear, self.slows_with_k = balls, True, True
        self.algorithms = (name,) if balls else ("auto", name)  # the kd-tree is always as fast

    def supports(self, Metric metric):
        return metric.geometry in (L2, L1, L_INFINITY)

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef double embedding = 0 if metric.embeds_as_is else 10 + 3 * metric.cost
        cdef double n_visited = min(n_rows, (60 + 5 * k) * pow(1.65, min(metric.n_axes, 60)))
        return Cost(
            3e4 + n_rows * (2 + 0.9 * metric.n_axes + 3 * log(1 + n_rows / 64.0) + embedding),
            100 + min(n_rows, 1.2 * k + 1) * (refining_cost(metric, problem.data) - 4 + 0.8 * log(k)),
            n_visited * (0.3 + 0.04 * metric.n_axes),
        )

    def build(self, Problem problem, row_ids):
        problem.metric.check_all(problem.data, problem.parallel_for)
        return TreeSearcher(problem.metric, problem.data, row_ids, self.balls, problem.parallel_for)

    def deserves_trial(self, Problem problem, Cost typical, double best):
        cdef double least = typical.build + problem.n_queries * typical.fixed
        return least < (best if problem.metric.n_axes <= FEW_AXES else best / 3)

    def observed_cost(self, Problem problem, n_rows, k, double n_measured, double filter_cost):
        # Some exact distances are part of the fixed cost. In a sample none counts, since ties
        # shrink to one row as more copies fill whole leaves.
        n_measured = max(0, n_measured - 1.5 * k - 3) if n_rows == len(problem.row_ids) else 0
        # A walk waits longer for memory as the tree outgrows each cache.
        filter_cost *= np.interp(log2(n_rows * problem.metric.n_axes), [15, 20, 23], [0.8, 1, 2.6])
        return Method.observed_cost(self, problem, n_rows, k, n_measured, filter_cost)
