# What the quantized scans share, as the planner sees them.

cdef enum:
    MOST_QUANTIZED_AXES = 1 << 20  # Beyond it, sums in float32 drift and those of bytes overflow.
cdef double QUANTIZER_FIT_NS = 5000  # to sample the rows
cdef double QUANTIZED_QUERY_NS = 85  # to start and finish a query
cdef double DOUBLING_NS = 60  # for a query's stages, each time that the rows double
cdef double DOUBLING_PER_K_NS = 2  # and for each of its k neighbours
cdef double BOUND_VECTOR_NS = 2.8  # to write and mark LANES bounds, where every row gets one
cdef double FALSE_POSITIVES = 7  # per neighbour, for each unit of a point's relative error


cdef struct QuantizerCost:
    double fit, encode  # once, and for each row or query
    double pair  # of the micro-kernel
    double false_positives  # rows that pass the filter needlessly, for each neighbour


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
            QUANTIZER_FIT_NS, encoding_cost(metric, problem.data), 0,
            FALSE_POSITIVES * sqrt(metric.n_axes) / DOT8_LARGEST,
        )
        self.adjust_cost(metric, &cost)
        cost.pair += 0 if n_doublings else BOUND_VECTOR_NS / LANES
        # A fit to counts: each stage refines some rows that later ones displace.
        cdef double n_refined = k * (max(1.05, 0.7 + 0.1 * n_doublings) + cost.false_positives)
        n_refined = min(n_rows, n_refined + 0.3 * n_doublings + metric.extra_candidates(n_rows, k))
        cdef double stages = n_doublings * (DOUBLING_NS + DOUBLING_PER_K_NS * k)
        return Cost(
            cost.fit + n_rows * cost.encode,
            QUANTIZED_QUERY_NS + cost.encode + stages + round_up(n_rows, PANEL) * cost.pair,
            n_refined * refining_cost(metric, problem.data) + 2 * HIT_NS * n_doublings,
        )

    def build(self, Problem problem, row_ids):
        if self not in problem.fitted:
            problem.fitted[self] = self.fit(problem)
        return QuantizedSearcher(problem.fitted[self], problem, row_ids)
