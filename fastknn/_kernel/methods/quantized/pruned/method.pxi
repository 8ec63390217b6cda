# The pruned scan as the planner sees it.

cdef enum:
    FEWEST_PRUNED_AXES = 32  # With fewer, a level saves too little to be worth a trial.
    MOST_PRUNED_AXES = 1 << 14
    FEWEST_PRUNED_ROWS = 8 * CELL_ROWS
    TYPICAL_SHORTENING = 4  # from the columns to the axes of all levels together
    TYPICAL_PASSES = 3  # over the rows, in a build
cdef double SURVEY_NS = 3e6  # beyond fitting the axes
cdef double FIT_FACTOR = 2  # Fitting takes so many times as long as its matrix products.
cdef double PRUNED_QUERY_NS = 1500  # to start a query, and to end its rounds
cdef double REFINED_PER_NEIGHBOR = 3
cdef double TYPICAL_SWEEP_SHARE = 0.3  # of the cost of a whole pass
cdef double TRIAL_COST_SHARE = 0.8  # A trial needs an expected cost under this share of the best.
cdef double CLEAR_GAIN = 0.7  # the most that a sweep may cost, as a share of a whole pass
cdef double CHEAP_SURVEY_SHARE = 0.04  # of the best, which may be spent in vain
cdef double MAY_PRUNE = 0.6, WILL_PRUNE = 0.08  # effective dimensions, as a share of all


@cython.final
@cython.internal
cdef class PrunedScan(Method):
    def __cinit__(self, *_):
        self.may_be_blind = self.is_sublinear = self.slows_with_k = True

    def supports(self, Metric metric):
        return metric.geometry in (L2, NEGATED_DOT) and metric.n_axes <= MOST_PRUNED_AXES

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef Py_ssize_t n_axes = metric.n_axes
        cdef Py_ssize_t width = min(n_axes // TYPICAL_SHORTENING, MOST_PROJECTED_AXES)
        cdef double encode = TYPICAL_PASSES * encoding_cost(metric, problem.data)
        encode += projecting_cost(n_axes, width + BOX_AXES)
        cdef double ordering = SPLIT_ROW_NS * log2(1.0 + n_rows // PANEL)
        return Cost(
            survey_cost(n_rows, n_axes) + n_rows * (encode + ordering),
            PRUNED_QUERY_NS + encode + parts_of(n_rows, cell_rows_for(n_rows)) * CELL_NS / LANES,
            min(REFINED_PER_NEIGHBOR * k, n_rows) * refining_cost(metric, problem.data)
            + TYPICAL_SWEEP_SHARE * n_rows * level_cost(n_axes),
        )

    def deserves_trial(self, Problem problem, Cost typical, double best):
        """Each test costs more than the one before, and the last makes the survey."""
        cdef Py_ssize_t n_axes = problem.metric.n_axes, n_rows = len(problem.row_ids)
        cdef bint is_cheap = survey_cost(n_rows, n_axes) < CHEAP_SURVEY_SHARE * best
        return (
            n_axes >= FEWEST_PRUNED_AXES and n_rows >= FEWEST_PRUNED_ROWS
            and typical.total(problem.n_queries) < TRIAL_COST_SHARE * best
            and effective_dimensions(problem) < n_axes * (MAY_PRUNE if is_cheap else WILL_PRUNE)
            and self.survey(problem).pair_cost < CLEAR_GAIN * level_cost(n_axes)
        )

    def observed_cost(self, Problem problem, n_rows, k, double n_measured, double filter_cost):
        if n_rows < len(problem.row_ids):  # A small sample has too few cells to skip any.
            filter_cost = len(problem.row_ids) * self.survey(problem).pair_cost
        return Method.observed_cost(self, problem, n_rows, k, n_measured, filter_cost)

    def build(self, Problem problem, row_ids):
        return PrunedSearcher(self.survey(problem), problem, row_ids)

    cdef Survey survey(self, Problem problem):
        if self not in problem.fitted:
            problem.fitted[self] = Survey(problem)
        return problem.fitted[self]


cdef double survey_cost(Py_ssize_t n_rows, Py_ssize_t n_axes) noexcept:
    cdef Py_ssize_t n_sampled = min(sample_size(n_rows), MOST_SAMPLED_CELLS // n_axes)
    cdef Py_ssize_t width = min(<Py_ssize_t> (WIDEST_LEVEL_SHARE * n_axes), MOST_PROJECTED_AXES)
    return SURVEY_NS + FIT_FACTOR * min(fitting_costs(n_sampled, n_axes, width))
