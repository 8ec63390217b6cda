# Sums over the columns of two rows, in the one order that defines every exact distance: column j
# goes to partial sum j % 8, and the upper half of the partial sums is added to the lower until one
# is left. No instruction set, dtype or batch changes that order.
#
# Callers pass `term` and `steps` as constants, so that each gets its own loop, with no tests in it.

cdef enum Term:
    SQUARED_GAP
    GAP
    WIDEST_GAP  # a maximum, not a sum
    PRODUCT
    MISMATCH
    ONE_NONZERO
    ANY_NONZERO
    CELL  # of the row alone
    SQUARED_CELL


cdef struct Adjustment:
    # A row may be read as (cell - origin - mean) * factor, or with only some of those steps.
    double origin, mean, factor


cdef enum:
    LESS_ORIGIN = 1
    LESS_MEAN = 2
    TIMES_FACTOR = 4
    SHORT_SUM_COLUMNS = 4 * PADDING

cdef double[PADDING] ONES = [1, 1, 1, 1, 1, 1, 1, 1]


cdef inline vdouble combine(Term term, vdouble a, vdouble b) noexcept nogil:
    if term == WIDEST_GAP:
        return max_double(a, b)
    return a + b


cdef inline vdouble term_of(Term term, vdouble a, vdouble b) noexcept nogil:
    cdef vdouble zero = splat_double(0), one = splat_double(1)
    if term == SQUARED_GAP:
        return (a - b) * (a - b)
    if term == PRODUCT:
        return a * b
    if term == MISMATCH:
        return choose_double(is_equal(a, b), zero, one)
    if term == ONE_NONZERO:
        return choose_double(is_equal(a, zero) ^ is_equal(b, zero), one, zero)
    if term == ANY_NONZERO:
        return choose_double(is_equal(a, zero) & is_equal(b, zero), zero, one)
    if term == CELL:
        return b
    if term == SQUARED_CELL:
        return b * b
    return abs_double(a - b)


cdef inline vdouble load_adjusted(
    const cell* cells, Py_ssize_t available, int steps, const Adjustment* adjustment
) noexcept nogil:
    """Like `load_some`, with the chosen steps taken on the available cells."""
    cdef vdouble values = load_some(cells, available)
    cdef vdouble present = load_some(&ONES[0], available)
    if steps & LESS_ORIGIN:
        values -= present * splat_double(adjustment.origin)
    if steps & LESS_MEAN:
        values -= present * splat_double(adjustment.mean)
    if steps & TIMES_FACTOR:
        values *= splat_double(adjustment.factor)
    return values


cdef inline void add_term(Term term, vdouble* total, vdouble query, vdouble row) noexcept nogil:
    total[0] = combine(term, total[0], term_of(term, query, row))


cdef inline vdouble fold_parts(Term term, vdouble* sums) noexcept nogil:
    if PARTS == 4:
        return combine(term, combine(term, sums[0], sums[2]), combine(term, sums[1], sums[3]))
    return combine(term, sums[0], sums[1]) if PARTS == 2 else sums[0]


cdef inline void fold_pairs(Term term, vdouble* sums, int half) noexcept nogil:
    cdef int i
    for i in range(half if half < WIDE_LANES else 0):
        sums[i] = combine(
            term, lower_halves(sums[i], sums[i + half], half),
            upper_halves(sums[i], sums[i + half], half),
        )


cdef inline vdouble fold_each(Term term, vdouble* sums) noexcept nogil:
    """Fold WIDE_LANES vectors by halves, as `sum_lanes` does, into one lane each."""
    fold_pairs(term, sums, 4)
    fold_pairs(term, sums, 2)
    fold_pairs(term, sums, 1)
    return sums[0]


cdef inline void sum_columns(
    Term term, const double* padded, const cell** rows, Py_ssize_t n_rows, Py_ssize_t n_columns,
    int steps, const Adjustment* adjustments, vdouble* out,
) noexcept nogil:
    """For each of up to WIDE_LANES rows, the partial sums folded into one vector."""
    cdef vdouble[WIDE_LANES][PARTS] sums
    cdef vdouble values
    cdef Py_ssize_t whole = n_columns & -PADDING, start, i, j, part
    for i in range(n_rows):
        for part in range(PARTS):
            sums[i][part] = splat_double(0)
    for start from 0 <= start < whole by PADDING:
        for part in range(PARTS):
            j = start + part * WIDE_LANES
            for i in range(n_rows):
                values = load_adjusted(rows[i] + j, WIDE_LANES, steps, adjustments + i)
                add_term(term, &sums[i][part], load_cells(padded + j), values)
    for part in range(PARTS):
        j = whole + part * WIDE_LANES
        if j < n_columns:
            for i in range(n_rows):
                values = load_adjusted(rows[i] + j, n_columns - j, steps, adjustments + i)
                add_term(term, &sums[i][part], load_cells(padded + j), values)
    for i in range(n_rows):
        out[i] = fold_parts(term, sums[i])


cdef inline double fold_lanes(Term term, vdouble sums) noexcept nogil:
    return max_lane(sums) if term == WIDEST_GAP else sum_lanes(sums)


cdef inline double sum_terms(
    Term term, const double* padded, const cell* row, Py_ssize_t n_columns
) noexcept nogil:
    cdef vdouble total
    sum_columns(term, padded, &row, 1, n_columns, 0, NULL, &total)
    return fold_lanes(term, total)


cdef inline void sum_rows(
    Term term, const double* query, Matrix data, const int32_t* row_ids, Py_ssize_t count,
    double* out,
) noexcept nogil:
    """Sum a term between the query and each of some rows. `out` is written in whole vectors."""
    sum_adjusted_rows(term, query, data, row_ids, count, 0, NULL, out)


cdef inline void sum_adjusted_rows(
    Term term, const double* query, Matrix data, const int32_t* row_ids, Py_ssize_t count,
    int steps, const Adjustment* adjustments, double* out,
) noexcept nogil:
    """Like `sum_rows`, with `steps` taken on each row. `adjustments` is read in whole vectors."""
    cdef const char* cells = data.cells
    cdef Py_ssize_t n = data.n_columns
    if data.cell_type == FLOAT64:
        sum_rows_of(term, query, <const double*> cells, n, row_ids, count, steps, adjustments, out)
    elif data.cell_type == FLOAT32:
        sum_rows_of(term, query, <const float*> cells, n, row_ids, count, steps, adjustments, out)
    elif data.cell_type == FLOAT16:
        sum_rows_of(term, query, <const float16*> cells, n, row_ids, count, steps, adjustments, out)
    elif data.cell_type == UINT8:
        sum_rows_of(term, query, <const uint8_t*> cells, n, row_ids, count, steps, adjustments, out)
    else:
        sum_rows_of(term, query, <const int8_t*> cells, n, row_ids, count, steps, adjustments, out)


cdef inline void sum_rows_of(
    Term term, const double* query, const cell* cells, Py_ssize_t n_columns,
    const int32_t* row_ids, Py_ssize_t count, int steps, const Adjustment* adjustments, double* out,
) noexcept nogil:
    cdef (const cell*)[WIDE_LANES] group
    cdef vdouble[WIDE_LANES] sums
    # Short rows fill their last group with repeats, which costs less than another loop.
    cdef Py_ssize_t grouped = count if n_columns <= SHORT_SUM_COLUMNS else count & -WIDE_LANES
    cdef Py_ssize_t first, i
    for first from 0 <= first < grouped by WIDE_LANES:
        if first + WIDE_LANES <= count:
            for i in range(WIDE_LANES):
                group[i] = cells + row_ids[first + i] * n_columns
        else:
            for i in range(WIDE_LANES):
                group[i] = cells + row_ids[min(first + i, count - 1)] * n_columns
        sum_columns(term, query, group, WIDE_LANES, n_columns, steps, adjustments + first, sums)
        store_doubles(out + first, fold_each(term, sums))
    for i in range(grouped, count):
        group[0] = cells + row_ids[i] * n_columns
        sum_columns(term, query, group, 1, n_columns, steps, adjustments + i, sums)
        out[i] = fold_lanes(term, sums[0])
