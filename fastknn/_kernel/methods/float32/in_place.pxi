# Float32 distances from a few queries to rows that are read where they lie, with no packing.

cdef struct Reading:
    const float* point  # the query's, as a padded row
    Scaling scaling
    Py_ssize_t n_axes, bytes_ahead


cdef inline void add_cells(
    Geometry geometry, const cell** rows, bint is_narrow, Reading reading, Py_ssize_t j,
    Py_ssize_t available, int width, vfloat* totals, vfloat* widest,
) noexcept nogil:
    cdef vfloat place
    cdef Py_ssize_t i
    for i in range(4):
        prefetch_cells(rows[i] + j, width, reading.bytes_ahead)
        place = load_scaled(rows[i], is_narrow, j, available, width, reading.scaling)
        totals[i] = add_axis(geometry, totals[i], place, floats_at(reading.point + j))
        if geometry == NEGATED_DOT:
            widest[i] = larger_magnitude(widest[i], abs_float(place))


cdef inline vfloat fold_sums(Geometry geometry, vfloat a, vfloat b, int half) noexcept nogil:
    return join_sums(
        geometry, from_bits(lower_words(bits_of(a), bits_of(b), half)),
        from_bits(upper_words(bits_of(a), bits_of(b), half)),
    )


cdef inline vfloat measure_four(
    Geometry geometry, const cell** rows, bint is_narrow, Reading reading, int width, vfloat* widest
) noexcept nogil:
    """Each row's partial sums, in a quarter of the lanes. `width` is 0 for long rows."""
    cdef vfloat[4] totals
    cdef Py_ssize_t last = 0 if width else (reading.n_axes - 1) & -LANES, j
    cdef Py_ssize_t n_left = reading.n_axes - last
    for j in range(4):
        totals[j] = splat_float(-0.0 if geometry != L_INFINITY else 0)  # which adds nothing
    for j from 0 <= j < last by LANES:
        add_cells(geometry, rows, is_narrow, reading, j, LANES, LANES, totals, widest)
    add_cells(geometry, rows, is_narrow, reading, last, n_left, width or LANES, totals, widest)
    return fold_sums(
        geometry, fold_sums(geometry, totals[0], totals[2], LANES // 2),
        fold_sums(geometry, totals[1], totals[3], LANES // 2), LANES // 4,
    )


cdef inline double measure_cells(
    Geometry geometry, const cell* cells, bint is_narrow, Reading reading, int width,
    const Block* block, BoundTable* lines,
) noexcept nogil:
    cdef vfloat[4] quarters, widest
    cdef (const cell*)[4] rows
    cdef vfloat lowest = splat_float(INFINITY), totals
    cdef Py_ssize_t n_rows = block.n_rows, first, part, i
    cdef const int32_t* numbers = block.rows
    cdef float* bounds = lines.bounds
    for i in range(4):
        widest[i] = splat_float(0)
    for first from 0 <= first < n_rows by LANES:
        for part in range(LANES // 4):
            for i in range(4):
                rows[i] = cells + numbers[first + i * (LANES // 4) + part] * reading.n_axes
            quarters[part] = measure_four(geometry, rows, is_narrow, reading, width, widest)
        for i in range(2 if LANES == 16 else 0):
            quarters[i] = fold_sums(geometry, quarters[i], quarters[i + 2], 2)
        totals = fold_sums(geometry, quarters[0], quarters[1], 1) if LANES > 4 else quarters[0]
        (<vfloat*> (bounds + first))[0], lowest = totals, min_float(lowest, totals)
        if geometry != NEGATED_DOT:
            widest[0] = larger_magnitude(widest[0], abs_float(totals))
    lines.lowest[0] = lowest
    for i in range(1, 4):
        widest[0] = larger_magnitude(widest[0], widest[i])
    return max_float_lane(widest[0]) if all_at_most(widest[0], widest[0]) else INFINITY


cdef inline double measure_width(
    Geometry geometry, const cell* cells, bint is_narrow, Reading reading, const Block* block,
    BoundTable* lines,
) noexcept nogil:
    if reading.n_axes <= (LANES if is_narrow else WIDE_LANES):
        return measure_cells(geometry, cells, is_narrow, reading, WIDE_LANES, block, lines)
    return measure_cells(geometry, cells, is_narrow, reading, 0, block, lines)


cdef inline double measure_table(
    Geometry geometry, Matrix data, Reading reading, const Block* block, BoundTable* lines
) noexcept nogil:
    if data.cell_type == FLOAT64:
        return measure_width(geometry, <const double*> data.cells, False, reading, block, lines)
    if data.cell_type == FLOAT32:
        return measure_width(geometry, <const float*> data.cells, True, reading, block, lines)
    return measure_width(geometry, <const uint8_t*> data.cells, False, reading, block, lines)


cdef double measure_rows(
    Geometry geometry, Matrix data, Reading reading, const Block* block, BoundTable* lines
) noexcept nogil:
    """For whole vectors of rows, which are neither checked nor clamped. Return the largest
    distance, or for a product the widest coordinate: infinity if any is NaN.
    """
    if geometry == L2:
        return sqrt(measure_table(L2, data, reading, block, lines))
    if geometry == L1:
        return measure_table(L1, data, reading, block, lines)
    if geometry == L_INFINITY:
        return measure_table(L_INFINITY, data, reading, block, lines)
    return measure_table(NEGATED_DOT, data, reading, block, lines)
