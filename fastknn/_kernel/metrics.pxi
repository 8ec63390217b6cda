# The exact distances between rows of numbers.

cpdef enum Geometry:
    # What a filter measures between the embeddings of two rows.
    NO_GEOMETRY
    L2
    L1
    L_INFINITY
    NEGATED_DOT
    DIFFERING_BITS
    DIFFERING_SHARE  # of the bits that either has set


# Rounding moves an exact distance by less than this share, plus this amount if it underflows.
cdef double RELATIVE_ERROR = 2.0**-28
cdef double UNDERFLOW_ERROR = 2.0**-1000
cdef double UNIT_ROUNDOFF = 2.0**-53
cdef double LARGEST_VALUE = 8e307  # in an embedding, so that every difference is finite


cdef inline double unrounded(double key) noexcept nogil:
    """The most that a key can have been before rounding."""
    return key + fabs(key) * RELATIVE_ERROR + UNDERFLOW_ERROR


cdef class Workspace:
    """One thread's memory for one metric."""
    cdef Buffer vectors
    cdef double* query  # as the metric's `load_query` left it
    cdef double* spare
    cdef double* second_spare
    cdef const double* zeros
    cdef double limit  # keys above it are not wanted, so any other above it may stand for them
    cdef Pattern pattern  # a query that is a string

    def __cinit__(self, Metric metric, *_):
        cdef Py_ssize_t size = metric.padded + PADDING
        self.query = <double*> reserve(&self.vectors, 4 * size * sizeof(double), True)
        self.spare = self.query + size
        self.second_spare = self.spare + size
        self.zeros = self.second_spare + size

    def __dealloc__(self):
        free(self.vectors.block)
        free_pattern(&self.pattern)


cdef class Metric:
    """Gives keys, for which smaller is nearer: distances, or negated similarities.

    Also relates them to a geometry: if two rows have a key of at most t, their true embeddings
    are at most `reach(t)` apart. This base class measures nothing, and serves `Blocks`.
    """
    cdef readonly Geometry geometry
    cdef readonly Py_ssize_t n_columns, n_axes  # of a row, and of its embedding
    cdef readonly double cost  # of one exact distance, in rough nanoseconds
    cdef Py_ssize_t padded
    cdef bint embeds_as_is
    cdef bint is_tight  # whether rows are, as a rule, the whole `reach` of their key apart

    def __init__(self, Py_ssize_t n_columns, Geometry geometry=NO_GEOMETRY, double passes=1):
        self.n_columns = self.n_axes = n_columns
        self.padded = round_up(n_columns, PADDING)
        self.geometry, self.is_tight = geometry, True
        self.cost = passes * ((0.7 if passes <= 2 else 2) + 0.45 * self.padded / WIDE_LANES)

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        queries.widen(number, work.query)
        return 0

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        """The keys of some rows for the loaded query. May write up to a whole vector more."""
        cdef Py_ssize_t i
        for i in range(count):
            keys[i] = self.measure_one(work, data, rows[i])

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        return INFINITY

    cdef double embed(self, Workspace work, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        """Write a row's embedding, padded; return how far it may be from the true one."""
        rows.widen(row, out)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return key

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return self.n_columns

    cdef void embed_bits(
        self, Workspace work, Rows rows, Py_ssize_t row, uint32_t* zeroed
    ) noexcept nogil:
        """The embedding for the geometries of bits."""
        cdef Py_ssize_t j
        rows.widen(row, work.spare)
        for j in range(self.n_columns):
            zeroed[j // 32] |= <uint32_t> (work.spare[j] != 0) << j % 32

    cdef inline double safe_reach(self, double key) noexcept nogil:
        """`reach` for a key that was rounded, with room for a filter's own float64 rounding."""
        cdef double reach = self.reach(unrounded(key))
        return reach + fabs(reach) * RELATIVE_ERROR

    cdef inline double* gaps(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        data.widen(row, work.spare)
        subtract(work.spare, work.query, self.padded)
        return work.spare

    cdef object padded_copy(self, values):
        copy = np.zeros((np.size(values) // self.n_columns, self.padded))
        copy[:, :self.n_columns] = values
        return copy


cdef class SquaredEuclidean(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2)
        self.embeds_as_is = True

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        sum_rows(SQUARED_GAP, work.query, data, rows, count, keys)

    cdef double reach(self, double key) noexcept nogil:
        return sqrt(key)


cdef class Euclidean(SquaredEuclidean):
    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef Py_ssize_t first, i
        cdef uint32_t unsafe
        cdef vdouble sums
        SquaredEuclidean.measure(self, work, data, rows, count, keys)
        for first from 0 <= first < count by WIDE_LANES:
            sums = load_f64(keys + first)
            store(keys + first, sqrt_double(sums))
            unsafe = unsafe_lanes(sums) & first_lanes(count - first)
            while unsafe:
                i = first + lowest_bit(unsafe)
                keys[i] = length(self.gaps(work, data, rows[i]), self.padded)
                unsafe &= unsafe - 1

    cdef double reach(self, double key) noexcept nogil:
        return key


cdef class Manhattan(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L1)
        self.embeds_as_is = True

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        sum_rows(GAP, work.query, data, rows, count, keys)


cdef class Chebyshev(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L_INFINITY)
        self.embeds_as_is = True

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        sum_rows(WIDEST_GAP, work.query, data, rows, count, keys)


cdef class InnerProduct(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, NEGATED_DOT)

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef Py_ssize_t i
        sum_rows(PRODUCT, work.query, data, rows, count, keys)
        for i in range(count):
            keys[i] = -keys[i]


cdef class Linear(Metric):
    """The p-norm of a linear map of the difference. The embedding is that map."""
    cdef double p
    cdef double stretch  # the most that the geometry's norm exceeds the p-norm by
    cdef object origin  # subtracted before embedding, so that an offset costs no precision
    cdef const double* origin_cells

    cdef double* transform(self, Workspace work, double* vector) noexcept nogil:
        """Map `vector`, in place or into the second spare."""
        return vector

    cdef double rounding(self, const double* vector) noexcept nogil:
        """A bound on the error of `transform`, beyond a small share of each output."""
        return 0

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef double too_far = pow(unrounded(work.limit), self.p) * (1 + RELATIVE_ERROR)
        cdef Py_ssize_t i
        for i in range(count):
            keys[i] = p_norm(
                self.transform(work, self.gaps(work, data, rows[i])), self.p, self.padded, too_far
            )

    cdef double embed(self, Workspace work, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        cdef double error, size
        rows.widen(row, work.spare)
        subtract(work.spare, self.origin_cells, self.padded)
        error = self.rounding(work.spare)
        memcpy(out, self.transform(work, work.spare), self.padded * sizeof(double))
        size = sum_powers(out, 1, self.padded)
        if not size < LARGEST_VALUE:
            memset(out, 0, self.padded * sizeof(double))
            return INFINITY
        return error + 4 * UNIT_ROUNDOFF * size + UNDERFLOW_ERROR

    cdef double reach(self, double key) noexcept nogil:
        return key * self.stretch


cdef class Minkowski(Linear):
    """The p-norm of the differences, each times its column's factor."""
    cdef object factors
    cdef const double* factor_cells

    def __init__(self, n_columns, double p, factors, origin):
        cdef double filter_p = 1 if p < 1.5 else 2 if p < 8 else INFINITY
        cdef bint needs_pow = p < INFINITY and not is_cheap_power(p)
        Metric.__init__(
            self, n_columns, L1 if filter_p == 1 else L2 if filter_p == 2 else L_INFINITY,
            100 if needs_pow else 6,
        )
        self.p, self.is_tight = p, p == filter_p
        self.stretch = pow(n_columns, max(0, 1 / filter_p - 1 / p))  # Hölder's inequality
        self.factors, self.origin = self.padded_copy(factors), self.padded_copy(origin)
        self.factor_cells = <const double*> address(self.factors)
        self.origin_cells = <const double*> address(self.origin)

    cdef double* transform(self, Workspace work, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        for j from 0 <= j < self.padded by WIDE_LANES:
            store(vector + j, load(vector + j) * load(self.factor_cells + j))
        return vector


cdef class Mahalanobis(Linear):
    """The length of `factor @ difference`, where `factor.T @ factor` is the inverse covariance."""
    cdef object factor, column_sizes
    cdef const double* factor_cells
    cdef const double* column_size_cells

    def __init__(self, n_columns, factor, origin):
        Metric.__init__(self, n_columns, L2, 3 + n_columns / 2)
        self.p = 2
        self.stretch = 1
        self.factor, self.origin = self.padded_copy(factor), self.padded_copy(origin)
        self.column_sizes = self.padded_copy(np.abs(factor).sum(axis=0))
        self.factor_cells = <const double*> address(self.factor)
        self.origin_cells = <const double*> address(self.origin)
        self.column_size_cells = <const double*> address(self.column_sizes)

    cdef double* transform(self, Workspace work, double* vector) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_columns):
            work.second_spare[i] = dot(self.factor_cells + i * self.padded, vector, self.padded)
        return work.second_spare

    cdef double rounding(self, const double* vector) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.n_columns):
            total += fabs(vector[j]) * self.column_size_cells[j]
        # Doubled: the exact distance rounds too, by at most what its two rows' embeddings do.
        return 2 * (self.n_columns + 8) * UNIT_ROUNDOFF * total


cdef class Cosine(Metric):
    """Half the squared distance between unit vectors, so that a copy is at exactly 0.

    A zero vector is at 1 from everything. It embeds as the origin, which is nearer than that.
    """

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, 2)

    cdef void centre(self, double* values) noexcept nogil:
        pass

    cdef bint direction(self, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        """Write the unit vector, and return whether there is one."""
        rows.widen(row, out)
        self.centre(out)
        cdef double total = dot(out, out, self.padded)
        if not is_safe_sum(total):
            rows.widen(row, out)
            multiply(out, gain_for(largest_magnitude(out, self.padded)), self.padded)
            self.centre(out)
            total = dot(out, out, self.padded)
        if total:
            multiply(out, 1 / sqrt(total), self.padded)
        return total != 0

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        work.query[self.padded] = self.direction(queries, number, work.query)
        return 0

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        if not (work.query[self.padded] and self.direction(data, row, work.spare)):
            return 1
        return min(sum_terms(SQUARED_GAP, work.query, work.spare, self.padded, 1) / 2, 2)

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        """The arithmetic of `measure_one`, on several rows at once and with no copy."""
        cdef bint usual = work.query[self.padded] != 0
        cdef Py_ssize_t i
        sum_rows(SQUARED_GAP, work.zeros, data, rows, count, keys)
        for i in range(count):
            usual &= is_safe_sum(keys[i])
        if not usual:
            Metric.measure(self, work, data, rows, count, keys)
            return
        for i from 0 <= i < count by WIDE_LANES:
            store(keys + i, splat_double(1) / sqrt_double(load_f64(keys + i)))
        sum_rows(SCALED_SQUARED_GAP, work.query, data, rows, count, keys)
        for i from 0 <= i < count by WIDE_LANES:
            store(keys + i, min_double(load_f64(keys + i) * splat_double(0.5), splat_double(2)))

    cdef double embed(self, Workspace work, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        self.direction(rows, row, out)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return sqrt(2 * key)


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


cdef class Hamming(Metric):
    """The share of columns that differ. Cells differ at least where just one is zero."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_BITS)

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef Py_ssize_t i
        sum_rows(MISMATCH, work.query, data, rows, count, keys)
        for i in range(count):
            keys[i] /= self.n_columns

    cdef double reach(self, double key) noexcept nogil:
        return key * self.n_columns


cdef class Jaccard(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_SHARE, 3)

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        data.widen(row, work.spare)
        cdef double either = sum_terms(ANY_NONZERO, work.query, work.spare, self.padded, 1)
        return sum_terms(ONE_NONZERO, work.query, work.spare, self.padded, 1) / max(either, 1)


cdef class PackedHamming(Metric):
    """The number of differing bits between rows of uint8."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_BITS)
        self.cost = 2.5 + 0.025 * n_columns

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        memcpy(work.query, queries.row(number), self.n_columns)
        return 0

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef const uint8_t* query = <const uint8_t*> work.query
        cdef const uint8_t* row
        cdef Py_ssize_t whole = self.n_columns - self.n_columns % 8, i, j, bits
        cdef uint64_t a, b
        for i in range(count):
            row = <const uint8_t*> data.row(rows[i])
            bits = 0
            for j from 0 <= j < whole by 8:
                memcpy(&a, query + j, 8)
                memcpy(&b, row + j, 8)
                bits += count_bits(a ^ b)
            for j in range(whole, self.n_columns):
                bits += count_bits(query[j] ^ row[j])
            keys[i] = bits

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return 8 * self.n_columns

    cdef void embed_bits(
        self, Workspace work, Rows rows, Py_ssize_t row, uint32_t* zeroed
    ) noexcept nogil:
        memcpy(zeroed, rows.row(row), self.n_columns)
