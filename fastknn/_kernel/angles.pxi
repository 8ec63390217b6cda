# Metrics between directions, which embed on the unit sphere.

cdef inline double far_key(double product, double inverse_lengths) noexcept nogil:
    return max(0.5, min(1 - product * inverse_lengths, 2))


cdef class Cosine(Metric):
    """Up to 1/2, half the squared distance between unit vectors, so that a copy is at exactly 0.
    Beyond, 1 less the cosine, so that rows with no column in common tie at exactly 1.

    A zero vector is at 1 from everything. It embeds as the origin, which is nearer than that.
    """

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, 2.5)

    cdef void centre(self, double* values) noexcept nogil:
        pass

    cdef double vector(self, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        """Write a row at a size that is safe to square. Return one over its length, or 0."""
        rows.widen(row, out)
        self.centre(out)
        cdef double total = dot(out, out, self.padded)
        if not is_safe_sum(total):
            rows.widen(row, out)
            multiply(out, gain_for(largest_magnitude(out, self.padded)), self.padded)
            self.centre(out)
            total = dot(out, out, self.padded)
        return 1 / sqrt(total) if total else 0

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        """The query is kept twice: as a unit vector, and as it is in the second spare."""
        work.inverse_length = self.vector(queries, number, work.second_spare)
        memcpy(work.query, work.second_spare, self.padded * sizeof(double))
        multiply(work.query, work.inverse_length, self.padded)
        return 0

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        cdef double inverse = self.vector(data, row, work.spare), near, product
        if not (inverse and work.inverse_length):
            return 1
        near = sum_terms(SCALED_SQUARED_GAP, work.query, work.spare, self.padded, inverse) / 2
        if near <= 0.5:
            return near
        product = dot(work.second_spare, work.spare, self.padded)
        return far_key(product, inverse * work.inverse_length)

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        """The arithmetic of `measure_one`, on several rows at once and with no copy."""
        cdef double[MEASURE_BATCH] inverses, products
        cdef bint usual = work.inverse_length != 0, any_far = False
        cdef Py_ssize_t i
        sum_rows(SQUARED_GAP, work.zeros, data, rows, count, inverses)
        for i in range(count):
            usual &= is_safe_sum(inverses[i])
        if not usual:
            Metric.measure(self, work, data, rows, count, keys)
            return
        for i in range(count):
            keys[i] = inverses[i] = 1 / sqrt(inverses[i])
        sum_rows(SCALED_SQUARED_GAP, work.query, data, rows, count, keys)
        for i in range(count):
            keys[i] /= 2
            any_far |= (keys[i] > 0.5) & (keys[i] < work.limit + 0.01)
        if any_far:
            sum_rows(PRODUCT, work.second_spare, data, rows, count, products)
            for i in range(count):
                if keys[i] > 0.5:
                    keys[i] = far_key(products[i], inverses[i] * work.inverse_length)

    cdef double embed(self, Workspace work, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        multiply(out, self.vector(rows, row, out), self.padded)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return sqrt(2 * key)

    cdef bint ties_with_all(self, Workspace work, Rows queries, Py_ssize_t number) noexcept nogil:
        return not self.vector(queries, number, work.spare)


cdef class Correlation(Cosine):
    cdef object ones
    cdef const double* one_cells

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, 5)
        self.ones = self.padded_copy(np.ones(n_columns))
        self.one_cells = <const double*> address(self.ones)

    cdef void centre(self, double* values) noexcept nogil:
        self.shift(values, values[0])  # which leaves a constant row exactly zero
        self.shift(values, dot(values, self.one_cells, self.padded) / self.n_columns)

    cdef inline void shift(self, double* values, double amount) noexcept nogil:
        cdef Py_ssize_t j
        for j from 0 <= j < self.padded by WIDE_LANES:
            store(values + j, load(values + j) - load(self.one_cells + j) * splat_double(amount))

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        Metric.measure(self, work, data, rows, count, keys)


cdef class Haversine(Metric):
    """The angle between two (latitude, longitude) pairs. They embed on the unit sphere."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, 15)
        self.n_axes = 3

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        queries.widen(number, work.query)
        work.query[2] = cos(work.query[0])
        return 0

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        data.widen(row, work.spare)
        cdef double north = sin((work.spare[0] - work.query[0]) / 2)
        cdef double east = sin((work.spare[1] - work.query[1]) / 2)
        cdef double narrowing = work.query[2] * cos(work.spare[0]), gain = 1
        if fabs(north) + fabs(east) < 1e-100:
            gain = 2.0**600
            north *= gain
            east *= gain
        return 2 * asin(min(sqrt(max(north * north + narrowing * (east * east), 0)) / gain, 1))

    cdef double embed(self, Workspace work, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        rows.widen(row, out)
        cdef double latitude = out[0], longitude = out[1]
        out[0] = cos(latitude) * cos(longitude)
        out[1] = cos(latitude) * sin(longitude)
        out[2] = sin(latitude)
        return 2.0**-46 * (1 + fabs(longitude))

    cdef double reach(self, double key) noexcept nogil:
        return 2 * sin(min(key, M_PI) / 2) if key < INFINITY else key
