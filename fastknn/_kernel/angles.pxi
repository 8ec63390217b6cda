# Metrics between directions, which embed on the unit sphere.

cdef enum:
    CENTRED = LESS_ORIGIN | LESS_MEAN
    MEMO_SLOTS = 4096


cdef struct Memo:
    # The queries of one thread often meet the same rows, which need be gauged only once.
    const void* rows[MEMO_SLOTS]
    Adjustment adjustments[MEMO_SLOTS]


cdef double FORMULAS_AGREE = 1e-6  # far more than Cosine's two can differ by


cdef inline double far_key(double product, double inverse_lengths) noexcept nogil:
    return max(0.5, min(1 - product * inverse_lengths, 2))


cdef class Cosine(Metric):
    """Up to 1/2, half the squared distance between unit vectors, so that a copy is at exactly 0.
    Beyond, 1 less the cosine, so that rows with no column in common tie at exactly 1.

    A zero vector is at 1 from everything. It embeds as the origin, which is nearer than that.
    """

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, 1.8)
        self.embeds_direction = True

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
        if work.n_gauged > MEMO_SLOTS // 8:
            reserve(&work.memo, sizeof(Memo), True)
        return 0

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        cdef double inverse = self.vector(data, row, work.spare)
        if not (inverse and work.inverse_length):
            return 1
        cdef double product = dot(work.second_spare, work.spare, self.padded)
        multiply(work.spare, inverse, self.padded)
        cdef double near = sum_terms(SQUARED_GAP, work.query, work.spare, self.padded) / 2
        return near if near <= 0.5 else far_key(product, inverse * work.inverse_length)

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        measure_angles(self, 0, work, data, rows, count, keys)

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
        Metric.__init__(self, n_columns, L2, 2.8)
        self.embeds_direction = self.centres_rows = True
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
        measure_angles(self, CENTRED, work, data, rows, count, keys)


cdef inline bint gauge(
    int centring, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count,
    Adjustment* adjustments,
) noexcept nogil:
    """Find what makes a unit vector of each row. False if one is zero or needs rescaling."""
    cdef double[MEASURE_BATCH] sums
    cdef Py_ssize_t whole = round_up(count, WIDE_LANES), i
    cdef int usual = True
    memset(adjustments + count, 0, (whole - count) * sizeof(Adjustment))
    if centring:
        for i in range(count):
            adjustments[i].origin = first_cell(data, rows[i])
        sum_adjusted_rows(CELL, work.query, data, rows, count, LESS_ORIGIN, adjustments, sums)
        for i in range(count):
            adjustments[i].mean = sums[i] / data.n_columns
    sum_adjusted_rows(SQUARED_CELL, work.query, data, rows, count, centring, adjustments, sums)
    for i in range(count):
        usual &= is_safe_sum(sums[i])
    for i from 0 <= i < count by WIDE_LANES:
        store(sums + i, splat_double(1) / sqrt_double(load_some(sums + i, count - i)))
    for i in range(count):
        adjustments[i].factor = sums[i]
    return usual


cdef inline bint recall_or_gauge(
    int centring, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count,
    Adjustment* adjustments,
) noexcept nogil:
    cdef Memo* memo = <Memo*> work.memo.start
    cdef Adjustment[MEASURE_BATCH] fresh
    cdef int32_t[MEASURE_BATCH] missing, places
    cdef Py_ssize_t n_missing = 0, slot, i
    memset(adjustments + count, 0, (round_up(count, WIDE_LANES) - count) * sizeof(Adjustment))
    if not memo:
        work.n_gauged += count
        return gauge(centring, work, data, rows, count, adjustments)
    for i in range(count):
        slot = rows[i] & (MEMO_SLOTS - 1)
        adjustments[i] = memo.adjustments[slot]
        missing[n_missing], places[n_missing] = rows[i], i
        n_missing += memo.rows[slot] != data.row(rows[i])
    if n_missing and not gauge(centring, work, data, missing, n_missing, fresh):
        return False
    for i in range(n_missing):
        slot = missing[i] & (MEMO_SLOTS - 1)
        memo.rows[slot] = data.row(missing[i])
        memo.adjustments[slot] = adjustments[places[i]] = fresh[i]
    return True


cdef inline double first_cell(Rows data, Py_ssize_t row) noexcept nogil:
    if data.cell_type == FLOAT64:
        return (<const double*> data.row(row))[0]
    if data.cell_type == FLOAT32:
        return (<const float*> data.row(row))[0]
    return (<const uint8_t*> data.row(row))[0]


cdef inline void measure_angles(
    Cosine metric, int centring, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count,
    double* keys,
) noexcept nogil:
    """The arithmetic of `measure_one` on several rows at once, by just one formula if it can."""
    cdef Adjustment[MEASURE_BATCH] adjustments
    cdef double[MEASURE_BATCH] near
    cdef int any_near = True, any_far = False
    cdef double wanted = work.limit + FORMULAS_AGREE
    cdef Py_ssize_t i
    if not (
        work.inverse_length and recall_or_gauge(centring, work, data, rows, count, adjustments)
    ):
        Metric.measure(metric, work, data, rows, count, keys)
        return
    cdef bint far_first = work.was_far and wanted > 0.5
    if far_first:
        far_keys(centring, work, data, rows, count, adjustments, keys)
        any_near = False
        for i in range(count):
            any_near |= keys[i] < 0.5 + FORMULAS_AGREE
    if not any_near:
        return
    sum_adjusted_rows(
        SQUARED_GAP, work.query, data, rows, count, centring | TIMES_FACTOR, adjustments, near
    )
    for i in range(count):
        near[i] /= 2
        any_far |= (near[i] > 0.5) & (near[i] < wanted)
    if any_far and not far_first:
        far_keys(centring, work, data, rows, count, adjustments, keys)
    for i in range(count):
        keys[i] = keys[i] if any_far & (near[i] > 0.5) else near[i]
    work.was_far = any_far


cdef inline void far_keys(
    int centring, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count,
    const Adjustment* adjustments, double* keys,
) noexcept nogil:
    cdef double inverse_length = work.inverse_length
    cdef Py_ssize_t i
    sum_adjusted_rows(PRODUCT, work.second_spare, data, rows, count, centring, adjustments, keys)
    for i in range(count):
        keys[i] = far_key(keys[i], adjustments[i].factor * inverse_length)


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
