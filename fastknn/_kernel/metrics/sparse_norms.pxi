# Norms of the difference between two sparse rows, with the bits of their dense twins.

cdef inline double sum_squared_gaps(CellPair pair, double gain) noexcept nogil:
    cdef PartialSums sums = no_sums()
    cdef double gap
    while next_pair(&pair):
        gap = (pair.a - pair.b) * gain
        add_at(&sums, pair.column, gap * gap)
    return total_of(&sums)


cdef double widest_gap(CellPair pair) noexcept nogil:
    cdef double widest = 0
    while next_pair(&pair):
        widest = max(widest, fabs(pair.a - pair.b))
    return widest


cdef class SparseSquaredEuclidean(SparseMetric):
    def __init__(self, n_columns, typical_length):
        SparseMetric.__init__(self, n_columns, typical_length, SIZES_LESS_SCORE, True)

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        return sum_squared_gaps(with_query(state, data, row_id), 1)

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        tokens.size = squared_length(cells_at(rows, row_id), count_cells(rows, row_id), 1) / 2
        return SparseMetric.write_tokens(self, state, rows, row_id, tokens)

    cdef double reach(self, double key) noexcept nogil:
        return key / 2


cdef class SparseEuclidean(SparseSquaredEuclidean):
    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        """As in `euclidean_norm`."""
        cdef CellPair pair = with_query(state, data, row_id)
        cdef double total = sum_squared_gaps(pair, 1)
        if is_safe_sum(total):
            return sqrt(total)
        cdef double gain = gain_for(widest_gap(pair))
        return sqrt(sum_squared_gaps(pair, gain)) / gain

    cdef double reach(self, double key) noexcept nogil:
        return key * key / 2


cdef class SparseManhattan(SparseMetric):
    def __init__(self, n_columns, typical_length):
        SparseMetric.__init__(self, n_columns, typical_length, SIZES_LESS_SCORE)

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef CellPair pair = with_query(state, data, row_id)
        cdef PartialSums sums = no_sums()
        while next_pair(&pair):
            add_at(&sums, pair.column, fabs(pair.a - pair.b))
        return total_of(&sums)

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        cdef Py_ssize_t i
        SparseMetric.write_tokens(self, state, rows, row_id, tokens)
        for i in range(tokens.count):
            tokens.size += tokens.weights[i] / 2
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return key / 2


cdef class SparseChebyshev(SparseMetric):
    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        return widest_gap(with_query(state, data, row_id))


cdef class SparseMinkowski(SparseMetric):
    """`dense` has the power and the weights. If it has one column, that stands for them all."""
    cdef Minkowski dense

    def __init__(self, n_columns, typical_length, Minkowski dense not None):
        SparseMetric.__init__(self, n_columns, typical_length)
        self.dense = dense
        self.cost *= MINKOWSKI_PASSES

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        """As in `Minkowski.distances` and `Minkowski.norm`."""
        cdef CellPair pair = with_query(state, data, row_id)
        cdef PartialSums sums = no_sums()
        cdef double p = self.dense.p, widest = 0, gap
        cdef Py_ssize_t n_gaps = 0
        while next_pair(&pair):
            gap = self.scaled_gap(&pair)
            widest, n_gaps = max(widest, gap), n_gaps + (gap != 0)
            if self.dense.weights:
                gap = power_of(fabs(pair.a - pair.b), p)
                add_at(&sums, pair.column, gap * self.dense.weights[self.dense_column(&pair)])
        cdef double total = total_of(&sums)
        if not is_safe_sum(total):
            return self.rescaled(with_query(state, data, row_id), widest)
        if p == 1 or p == 2:
            return pth_root(total, p)
        return widest if n_gaps == 1 else max(pth_root(total, p), widest)

    cdef double rescaled(self, CellPair pair, double widest) noexcept nogil:
        """As in `rescaled_norm`."""
        cdef PartialSums sums = no_sums()
        if self.dense.p == INFINITY or widest == 0 or widest == INFINITY:
            return widest
        while next_pair(&pair):
            add_at(&sums, pair.column, power_of(self.scaled_gap(&pair) / widest, self.dense.p))
        return widest * pth_root(total_of(&sums), self.dense.p)

    cdef inline Py_ssize_t dense_column(self, const CellPair* pair) noexcept nogil:
        return min(pair.column, self.dense.n_columns - 1)

    cdef inline double scaled_gap(self, const CellPair* pair) noexcept nogil:
        return fabs(pair.a - pair.b) * self.dense.factors[self.dense_column(pair)]


cdef double power_of(double base, double p) noexcept nogil:
    cdef double[WIDE_LANES] lanes
    store_doubles(lanes, raise_to(first_f64(&base, 1), p))
    return lanes[0]
