# Norms of the difference between two rows, and the inner product.

cdef class SquaredEuclidean(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2)
        self.embeds_as_is = self.has_exact_reach = True

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        sum_rows(SQUARED_GAP, state.query, data, row_ids, count, keys)

    cdef double reach(self, double key) noexcept nogil:
        return sqrt(key)


cdef class Euclidean(SquaredEuclidean):
    """Roots are taken only of sums within the threshold. An unsafe sum is taken again, rescaled."""

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef Py_ssize_t first, i
        cdef double farthest = unrounded(threshold)
        cdef double too_far = max(farthest * farthest, SMALLEST_SAFE_SUM)
        cdef uint32_t unsafe
        cdef vdouble sums
        SquaredEuclidean.distances(self, state, data, row_ids, count, threshold, keys)
        for first from 0 <= first < count by WIDE_LANES:
            sums = load_f64(keys + first)
            if not wide_lanes_at_most(sums, splat_double(too_far)):
                store_doubles(keys + first, splat_double(INFINITY))
                continue
            store_doubles(keys + first, sqrt_double(sums))
            unsafe = unsafe_lanes(sums) & first_lanes(count - first)
            while unsafe:
                i = first + lowest_bit(unsafe)
                keys[i] = euclidean_norm(self.gaps(state, data, row_ids[i]), self.padded)
                unsafe &= unsafe - 1

    cdef double reach(self, double key) noexcept nogil:
        return key


cdef class Manhattan(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L1)
        self.embeds_as_is = self.has_exact_reach = True

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        sum_rows(GAP, state.query, data, row_ids, count, keys)


cdef class Chebyshev(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L_INFINITY)
        self.embeds_as_is = self.has_exact_reach = True

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        sum_rows(WIDEST_GAP, state.query, data, row_ids, count, keys)


cdef class InnerProduct(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, NEGATED_DOT)
        self.largest_cell = 1e150
        self.domain = "this metric would overflow beyond 1e+150; scale the data down"
        self.embeds_as_is = True

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef Py_ssize_t i
        sum_rows(PRODUCT, state.query, data, row_ids, count, keys)
        for i in range(count):
            keys[i] = -keys[i]

    cdef bint ties_with_all(
        self, MetricState state, Matrix queries, Py_ssize_t row_id
    ) noexcept nogil:
        queries.widen(row_id, state.spare)
        return largest_magnitude(state.spare, self.padded) == 0
