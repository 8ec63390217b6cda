# The kd-tree and the ball tree as the planner sees them.

cdef double TREE_BUILD_NS = 3e4  # starting a build
cdef double TREE_BUILD_ROW_NS = 2  # each row of it
cdef double TREE_BUILD_AXIS_NS = 0.9  # each coordinate
cdef double TREE_BUILD_DEPTH_NS = 3  # each row, for each unit of log(rows / DEPTH_ROWS)
cdef double TREE_BUILD_EMBED_NS = 10  # each row that needs embedding, beyond EMBED_DISTANCES
cdef double TREE_QUERY_NS = 100  # starting a query
cdef double TREE_REFINE_SAVING_NS = 4  # each refined row, against what a scan pays
cdef double TREE_SORT_NS = 0.8  # each refined row, for each unit of log(k)
cdef double TREE_VISIT_NS = 0.3  # each row visited
cdef double TREE_VISIT_AXIS_NS = 0.04  # each of its coordinates
cdef double DEPTH_ROWS = 64, EMBED_DISTANCES = 3, REFINED_PER_K = 1.2
# On uniform data, the rows that a query visits grow by this factor with each axis.
cdef double VISIT_GROWTH = 1.65, VISITED_ROWS = 60, VISITED_PER_K = 5, MOST_GROWING_AXES = 60
# With more axes, a tree wins only on data of a far lower dimension, so its trial must promise more.
cdef double FEW_AXES = 32, MANY_AXES_MARGIN = 3
cdef double MOST_TRIAL_AXES = 4096  # With more, growing one piece would take over 64 MB.
cdef double PREPAID_PER_K = 1.5, PREPAID_ROWS = 3  # exact distances that the fixed cost covers
# A walk waits longer for memory as the tree outgrows each cache: log2(coordinates), and the factor.
cdef tuple WALK_SLOWDOWN = ([15, 20, 23], [0.8, 1, 2.6])


@cython.final
@cython.internal
cdef class TreeSearch(Method):
    cdef bint uses_balls

    def __init__(self, name, bint uses_balls):
        self.uses_balls = uses_balls
        self.is_sublinear = self.joins_copies = self.slows_with_k = True
        self.algorithms = (name,) if uses_balls else ("auto", name)  # A kd-tree is never slower.

    def supports(self, Metric metric):
        return metric.geometry in (L2, L1, L_INFINITY)

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef double n_axes = metric.n_axes
        cdef double growth = pow(VISIT_GROWTH, min(n_axes, MOST_GROWING_AXES))
        cdef double n_visited = min(n_rows, (VISITED_ROWS + VISITED_PER_K * k) * growth)
        cdef double row_cost = TREE_BUILD_ROW_NS + TREE_BUILD_AXIS_NS * n_axes
        row_cost += TREE_BUILD_DEPTH_NS * log(1 + n_rows / DEPTH_ROWS)
        if not metric.embeds_as_is:
            row_cost += TREE_BUILD_EMBED_NS + EMBED_DISTANCES * metric.cost
        cdef double refining = refining_cost(metric, problem.data) - TREE_REFINE_SAVING_NS
        return Cost(
            TREE_BUILD_NS + n_rows * row_cost,
            TREE_QUERY_NS + min(n_rows, REFINED_PER_K * k + 1) * (refining + TREE_SORT_NS * log(k)),
            n_visited * (TREE_VISIT_NS + TREE_VISIT_AXIS_NS * n_axes),
        )

    def build(self, Problem problem, row_ids):
        metric, parallel_for = problem.metric, problem.parallel_for
        metric.check_all(problem.data, parallel_for)
        return TreeSearcher(metric, problem.data, row_ids, self.uses_balls, parallel_for)

    def deserves_trial(self, Problem problem, Cost typical, double best):
        cdef double least = typical.build + problem.n_queries * typical.fixed
        if problem.metric.n_axes > MOST_TRIAL_AXES:
            return False
        return least < (best if problem.metric.n_axes <= FEW_AXES else best / MANY_AXES_MARGIN)

    def observed_cost(self, Problem problem, n_rows, k, double n_measured, double filter_cost):
        n_measured = max(0, n_measured - PREPAID_PER_K * k - PREPAID_ROWS)
        if n_rows != len(problem.row_ids):  # A sample overstates ties, which whole leaves absorb.
            n_measured = 0
        filter_cost *= np.interp(log2(n_rows * problem.metric.n_axes), *WALK_SLOWDOWN)
        return Method.observed_cost(self, problem, n_rows, k, n_measured, filter_cost)
