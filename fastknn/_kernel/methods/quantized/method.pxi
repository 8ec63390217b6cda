# What the quantized scans share, as the planner sees them.

cdef enum:
    MOST_QUANTIZED_AXES = 1 << 20  # beyond that, sums in float32 drift and those of bytes overflow


cdef struct QuantizerCost:
    double fit
    double encode  # one row or query
    double pair  # of the micro-kernel
    double blur  # rows that pass the filter needlessly, for each of the nearest


@cython.internal
cdef class QuantizedScan(Method):
    """A subclass says which metrics it `supports`, and gives a quantizer and its cost."""

    def __cinit__(self, *_):
        self.may_be_blind = True

    cdef Quantizer fit(self, Problem problem):
        raise NotImplementedError

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        """Set `pair`, and whatever else differs from the cost of rounding to 8 bits."""

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef double n_doublings = 0 if n_rows <= LONGEST_BLOCK else log(n_rows / 64.0) / log(2)
        cdef QuantizerCost cost = QuantizerCost(
            5000, encoding_cost(metric, problem.data), 0, 7 * sqrt(metric.n_axes) / DOT8_LARGEST
        )
        self.adjust_cost(metric, &cost)
        if not n_doublings:  # every row gets a bound
            cost.pair += 2.8 / LANES
        cdef double n_left = k * (max(1.05, 0.7 + 0.1 * n_doublings) + cost.blur) + 0.3 * n_doublings
        return Cost(
            cost.fit + n_rows * cost.encode,
            85 + cost.encode + n_doublings * (60 + 2 * k) + round_up(n_rows, PANEL) * cost.pair,
            min(n_rows, n_left + metric.rows_left(n_rows, k)) * refining_cost(metric, problem.data)
            + 2 * HIT_COST * n_doublings,
        )

    def build(self, Problem problem, row_ids):
        if self not in problem.fitted:
            problem.fitted[self] = self.fit(problem)
        return QuantizedSearcher(
            problem.fitted[self], problem.data, row_ids, problem.parallel_for,
            problem.allows_one_block,
        )
