# Norms of a linear map of the difference: Minkowski, seuclidean and Mahalanobis.

@cython.internal
cdef class Linear(Metric):
    """A norm of a linear map of the difference. The embedding is that map."""
    cdef const double* origin  # subtracted before embedding, so that an offset costs no precision

    cdef double* transform(self, MetricState state, double* vector) noexcept nogil:
        """Map `vector`, in place or into the second spare."""
        return vector

    cdef double rounding(self, const double* vector) noexcept nogil:
        """A bound on the error of `transform`, beyond a small share of each output."""
        return 0

    cdef double embed(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, double* out
    ) noexcept nogil:
        cdef double error, size
        rows.widen(row_id, state.spare)
        subtract(state.spare, self.origin, self.padded)
        error = self.rounding(state.spare)
        memcpy(out, self.transform(state, state.spare), self.padded * sizeof(double))
        size = sum_powers(out, NULL, 1, self.padded)
        if not size < LARGEST_VALUE:
            memset(out, 0, self.padded * sizeof(double))
            return INFINITY
        return error + 8 * UNIT_ROUNDOFF * size + UNDERFLOW_ERROR


cdef double L2_FROM_P = 1.5, L_INFINITY_FROM_P = 8  # where the nearest geometry to a p-norm changes
cdef double MINKOWSKI_PASSES = 6, POW_PASSES = 100  # with a cheap power, and with calls to `pow`


cdef class Minkowski(Linear):
    """The weighted p-norm of the differences. `factors` are the p-th roots of the weights."""
    cdef double p
    cdef double stretch  # the most that the geometry's norm exceeds the p-norm by
    cdef const double* weights  # NULL if the powers cannot be summed as they are
    cdef const double* factors

    def __init__(self, n_columns, double p, weights, factors, origin):
        cdef double filter_p = 1 if p < L2_FROM_P else 2 if p < L_INFINITY_FROM_P else INFINITY
        cdef bint needs_pow = p < INFINITY and not is_cheap_power(p), are_moderate = p < INFINITY
        cdef Py_ssize_t j
        Metric.__init__(
            self, n_columns, L1 if filter_p == 1 else L2 if filter_p == 2 else L_INFINITY,
            POW_PASSES if needs_pow else MINKOWSKI_PASSES,
        )
        self.p, self.is_tight, self.has_relative_error = p, p == filter_p, True
        self.stretch = pow(n_columns, max(0, 1 / filter_p - 1 / p))  # Hölder's inequality
        self.distortion = pow(n_columns, fabs(1 / filter_p - 1 / p))
        self.factors, self.origin = self.padded_copy(factors), self.padded_copy(origin)
        self.weights = self.padded_copy(weights)
        for j in range(self.n_columns):
            are_moderate &= not self.factors[j] or 2.0**-100 < self.weights[j] < 2.0**100
        if not are_moderate:
            self.weights = NULL

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef double too_far = pow(unrounded(threshold), self.p) * (1 + RELATIVE_ERROR), total = 0
        cdef double* gaps
        cdef Py_ssize_t i
        for i in range(count):
            gaps = self.gaps(state, data, row_ids[i])
            if self.weights:
                total = sum_powers(gaps, self.weights, self.p, self.padded)
            if is_safe_sum(total):
                keys[i] = INFINITY if total > too_far else self.norm(state, gaps, total)
            else:
                keys[i] = rescaled_norm(self.transform(state, gaps), self.p, self.padded)

    cdef double norm(self, MetricState state, double* gaps, double total) noexcept nogil:
        """The root of `total`. `pow` does not quite undo a power, so a lone gap is kept as is."""
        if self.p == 1 or self.p == 2:
            return pth_root(total, self.p)
        gaps = self.transform(state, gaps)
        cdef double widest = largest_magnitude(gaps, self.padded)
        if sum_terms(ANY_NONZERO, gaps, gaps, self.padded) == 1:
            return widest
        return max(pth_root(total, self.p), widest)

    cdef double reach(self, double key) noexcept nogil:
        return key * self.stretch

    cdef double* transform(self, MetricState state, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        for j from 0 <= j < self.padded by WIDE_LANES:
            store_doubles(vector + j, load_cells(vector + j) * load_cells(self.factors + j))
        return vector


cdef class Mahalanobis(Linear):
    """The length of `factor @ difference`, where `factor.T @ factor` is the inverse covariance."""
    cdef const double* factor
    cdef const double* column_sizes  # the sum of the magnitudes in each column of `factor`

    def __init__(self, n_columns, factor, origin):
        Metric.__init__(self, n_columns, L2, 3 + n_columns / 2)
        self.factor, self.origin = self.padded_copy(factor), self.padded_copy(origin)
        self.column_sizes = self.padded_copy(np.abs(factor).sum(axis=0))

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        return euclidean_norm(self.transform(state, self.gaps(state, data, row_id)), self.padded)

    cdef double* transform(self, MetricState state, double* vector) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_columns):
            state.second_spare[i] = dot(self.factor + i * self.padded, vector, self.padded)
        return state.second_spare

    cdef double rounding(self, const double* vector) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.n_columns):
            total += fabs(vector[j]) * self.column_sizes[j]
        # It is doubled since the exact distance rounds too, by at most what two embeddings do.
        return 2 * (self.n_columns + 8) * UNIT_ROUNDOFF * total
