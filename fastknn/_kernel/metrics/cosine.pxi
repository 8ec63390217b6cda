# Metrics between directions, which embed on the unit sphere.

cdef enum:
    CENTRED = LESS_ORIGIN | LESS_MEAN
    MEMO_SLOTS = 4096
    MEMO_AFTER_ROWS = MEMO_SLOTS // 8  # a thread that measures fewer would not repay the memory

cdef double COSINE_PASSES = 1.8, CORRELATION_PASSES = 2.8


cdef struct CosineMemo:
    # The queries of one thread often meet the same rows, so their adjustments are remembered.
    # With `was_far`, this makes a search 1.5 times as fast.
    const void* rows[MEMO_SLOTS]
    Adjustment adjustments[MEMO_SLOTS]


cdef inline double far_key(double product, double inverse_lengths) noexcept nogil:
    return max(0.5, min(1 - product * inverse_lengths, 2))


@cython.final
@cython.internal
cdef class CosineState(MetricState):
    cdef double inverse_length  # of the query
    cdef bint was_far  # whether the last rows measured needed the formula for far rows
    cdef Buffer memo
    cdef Py_ssize_t n_computed  # adjustments, before there was a memo

    def __dealloc__(self):
        free(self.memo.block)


cdef class Cosine(Metric):
    """It has two formulas. Up to 1/2, it is half the squared distance between unit vectors, which
    puts a copy at exactly 0. Beyond, it is 1 - cosine, so rows with no column in common tie at 1.

    A zero vector is at 1 from everything. It embeds as the origin, which is nearer than that.
    """

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, COSINE_PASSES)
        self.embeds_direction = True

    cdef MetricState new_state(self):
        return CosineState.__new__(CosineState, self)

    cdef void centre(self, double* values) noexcept nogil:
        pass

    cdef double read_row(self, Matrix rows, Py_ssize_t row_id, double* out) noexcept nogil:
        """Write a row, centred and safe to square. Return 1 / its length, or 0 if it has none."""
        rows.widen(row_id, out)
        self.centre(out)
        cdef double total = dot(out, out, self.padded)
        if not is_safe_sum(total):
            rows.widen(row_id, out)
            multiply(out, gain_for(largest_magnitude(out, self.padded)), self.padded)
            self.centre(out)
            total = dot(out, out, self.padded)
        return 1 / sqrt(total) if total else 0

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        """Keep the query for both formulas: as a unit vector, and unscaled in the second spare."""
        cdef double inverse_length = self.read_row(queries, row_id, state.second_spare)
        memcpy(state.query, state.second_spare, self.padded * sizeof(double))
        multiply(state.query, inverse_length, self.padded)
        (<CosineState> state).inverse_length = inverse_length
        if (<CosineState> state).n_computed > MEMO_AFTER_ROWS:
            reserve(&(<CosineState> state).memo, sizeof(CosineMemo), True)
        return 0

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef double inverse = self.read_row(data, row_id, state.spare)
        cdef double query_inverse = (<CosineState> state).inverse_length
        if not (inverse and query_inverse):
            return 1
        cdef double product = dot(state.second_spare, state.spare, self.padded)
        multiply(state.spare, inverse, self.padded)
        cdef double near = sum_terms(SQUARED_GAP, state.query, state.spare, self.padded) / 2
        return near if near <= 0.5 else far_key(product, inverse * query_inverse)

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        measure_angles(self, 0, <CosineState> state, data, row_ids, count, threshold, keys)

    cdef double embed(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, double* out
    ) noexcept nogil:
        multiply(out, self.read_row(rows, row_id, out), self.padded)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return sqrt(2 * key)

    cdef bint ties_with_all(
        self, MetricState state, Matrix queries, Py_ssize_t row_id
    ) noexcept nogil:
        return not self.read_row(queries, row_id, state.spare)


cdef class Correlation(Cosine):
    """The cosine distance between rows from which their means are subtracted."""
    cdef const double* ones  # one for each column, so that the padding stays zero

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, L2, CORRELATION_PASSES)
        self.embeds_direction = self.centres_rows = True
        self.ones = self.padded_copy(np.ones(n_columns))

    cdef void centre(self, double* values) noexcept nogil:
        self.shift(values, values[0])  # which leaves a constant row exactly zero
        self.shift(values, dot(values, self.ones, self.padded) / self.n_columns)

    cdef inline void shift(self, double* values, double amount) noexcept nogil:
        cdef vdouble step = splat_double(amount)
        cdef Py_ssize_t j
        for j from 0 <= j < self.padded by WIDE_LANES:
            store_doubles(values + j, load_cells(values + j) - load_cells(self.ones + j) * step)

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        measure_angles(self, CENTRED, <CosineState> state, data, row_ids, count, threshold, keys)


cdef void sum_centred_rows(
    Term term, int centring, const double* query, Matrix data, const int32_t* row_ids,
    Py_ssize_t count, const Adjustment* adjustments, double* out,
) noexcept nogil:
    """The sums that are needed in several places. As this is not inlined, each is compiled once."""
    if term == CELL:
        sum_adjusted_rows(CELL, query, data, row_ids, count, LESS_ORIGIN, adjustments, out)
    elif term == SQUARED_CELL and centring:
        sum_adjusted_rows(SQUARED_CELL, query, data, row_ids, count, CENTRED, adjustments, out)
    elif term == SQUARED_CELL:
        sum_rows(SQUARED_CELL, query, data, row_ids, count, out)
    elif centring:
        sum_adjusted_rows(PRODUCT, query, data, row_ids, count, CENTRED, adjustments, out)
    else:
        sum_rows(PRODUCT, query, data, row_ids, count, out)


cdef inline bint compute_adjustments(
    int centring, CosineState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
    Adjustment* adjustments,
) noexcept nogil:
    """Find what makes a unit vector of each row. Return False if one is zero or needs rescaling."""
    cdef double[MEASURE_BATCH] sums
    cdef Py_ssize_t whole = round_up(count, WIDE_LANES), i
    cdef int all_safe = True
    memset(adjustments + count, 0, (whole - count) * sizeof(Adjustment))
    if centring:
        for i in range(count):
            adjustments[i].origin = data.cell(row_ids[i] * data.n_columns)
        sum_centred_rows(CELL, centring, state.query, data, row_ids, count, adjustments, sums)
        for i in range(count):
            adjustments[i].mean = sums[i] / data.n_columns
    sum_centred_rows(SQUARED_CELL, centring, state.query, data, row_ids, count, adjustments, sums)
    for i in range(count):
        all_safe &= is_safe_sum(sums[i])
    for i from 0 <= i < count by WIDE_LANES:
        store_doubles(sums + i, splat_double(1) / sqrt_double(load_some(sums + i, count - i)))
    for i in range(count):
        adjustments[i].factor = sums[i]
    return all_safe


cdef inline bint get_adjustments(
    int centring, CosineState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
    Adjustment* adjustments,
) noexcept nogil:
    """Like `compute_adjustments`, but take from the memo those that it holds."""
    cdef CosineMemo* memo = <CosineMemo*> state.memo.start
    cdef Adjustment[MEASURE_BATCH] fresh
    cdef int32_t[MEASURE_BATCH] missing, positions
    cdef Py_ssize_t n_missing = 0, slot, i
    memset(adjustments + count, 0, (round_up(count, WIDE_LANES) - count) * sizeof(Adjustment))
    if not memo:
        state.n_computed += count
        return compute_adjustments(centring, state, data, row_ids, count, adjustments)
    for i in range(count):
        slot = row_ids[i] & (MEMO_SLOTS - 1)
        adjustments[i] = memo.adjustments[slot]
        missing[n_missing], positions[n_missing] = row_ids[i], i
        n_missing += memo.rows[slot] != data.row(row_ids[i])
    if n_missing and not compute_adjustments(centring, state, data, missing, n_missing, fresh):
        return False
    for i in range(n_missing):
        slot = missing[i] & (MEMO_SLOTS - 1)
        memo.rows[slot] = data.row(missing[i])
        memo.adjustments[slot] = adjustments[positions[i]] = fresh[i]
    return True


cdef inline void measure_angles(
    Cosine metric, int centring, CosineState state, Matrix data, const int32_t* row_ids,
    Py_ssize_t count, double threshold, double* keys,
) noexcept nogil:
    """Do the arithmetic of `Cosine.distance` on several rows at once. Start with the formula that
    the last rows needed, and skip the other if no row within the threshold needs it."""
    cdef Adjustment[MEASURE_BATCH] adjustments
    cdef double[MEASURE_BATCH] near
    cdef int any_near = False, any_far = False
    cdef double wanted = threshold + COSINE_FORMULA_GAP
    cdef Py_ssize_t i
    if not (
        state.inverse_length and get_adjustments(centring, state, data, row_ids, count, adjustments)
    ):
        Metric.distances(metric, state, data, row_ids, count, threshold, keys)
        return
    cdef bint far_first = state.was_far and wanted > 0.5
    if far_first:
        far_keys(centring, state, data, row_ids, count, adjustments, keys)
        for i in range(count):
            any_near |= keys[i] < 0.5 + COSINE_FORMULA_GAP
        if not any_near:
            return
    sum_adjusted_rows(
        SQUARED_GAP, state.query, data, row_ids, count, centring | TIMES_FACTOR, adjustments, near
    )
    for i in range(count):
        near[i] /= 2
        any_far |= (near[i] > 0.5) & (near[i] < wanted)
    if any_far and not far_first:
        far_keys(centring, state, data, row_ids, count, adjustments, keys)
    for i in range(count):
        keys[i] = keys[i] if any_far & (near[i] > 0.5) else near[i]
    state.was_far = any_far


cdef inline void far_keys(
    int centring, CosineState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
    const Adjustment* adjustments, double* keys,
) noexcept nogil:
    cdef double inverse_length = state.inverse_length
    cdef const double* query = state.second_spare
    cdef Py_ssize_t i
    sum_centred_rows(PRODUCT, centring, query, data, row_ids, count, adjustments, keys)
    for i in range(count):
        keys[i] = far_key(keys[i], adjustments[i].factor * inverse_length)
