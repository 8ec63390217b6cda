# The sieve's inner loops: float32 distances (for L2, their squares) to a block of rows.
# They write a line of `bounds` for each query, and the lowest that each lane of it holds.

cdef struct Block:
    const int32_t* rows
    Py_ssize_t n_rows
    # Of PANEL rows each: a column that is infinite where a row is missing, then their points.
    vfloat* panels
    double error, widest  # the largest among its points


cdef struct Sifter:
    # A query.
    Sifting sifting
    const float* point  # a lane of some columns
    double error, widest


cdef struct Lines:
    float* bounds
    Py_ssize_t width
    aligned_vfloat[SIEVE_QUERIES] lowest


cdef inline vfloat add_axis(Geometry geometry, vfloat total, vfloat a, vfloat b) noexcept nogil:
    if geometry == L2:
        return madd_float(a - b, a - b, total)
    if geometry == NEGATED_DOT:
        return madd_float(a, -b, total)
    return join_sums(geometry, total, abs_float(a - b))


cdef inline vfloat join_sums(Geometry geometry, vfloat a, vfloat b) noexcept nogil:
    return larger_magnitude(a, b) if geometry == L_INFINITY else a + b


cdef inline void measure_tile(
    Geometry geometry, Py_ssize_t height, Py_ssize_t n_axes, const Block* block,
    const Sifter* queries, Lines* lines,
) noexcept nogil:
    cdef vfloat[SIEVE_QUERIES][TILE_VECTORS] totals
    cdef vfloat[SIEVE_QUERIES] lowest
    cdef const vfloat* panel = block.panels
    cdef const float* points = queries.point
    cdef float* bounds = lines.bounds
    cdef Py_ssize_t n_rows = block.n_rows, width = lines.width, first, q, v, j
    for q in range(height):
        lowest[q] = splat_float(INFINITY)
    for first from 0 <= first < n_rows by PANEL:
        for q in range(height):
            for v in range(TILE_VECTORS):
                totals[q][v] = panel[v]
        panel += TILE_VECTORS
        j = 0
        while True:
            for q in range(height):
                for v in range(TILE_VECTORS):
                    totals[q][v] = add_axis(
                        geometry, totals[q][v], panel[j * TILE_VECTORS + v],
                        splat_float(points[j * LANES + q]),
                    )
            j += 1
            if j == n_axes:
                break
        panel += round_up(n_axes, 4) * TILE_VECTORS
        for q in range(height):
            for v in range(TILE_VECTORS):
                (<vfloat*> (bounds + q * width + first))[v] = totals[q][v]
            for v in range(1, TILE_VECTORS):
                totals[q][0] = min_float(totals[q][0], totals[q][v])
            lowest[q] = min_float(lowest[q], totals[q][0])
    for q in range(height):
        lines.lowest[q] = lowest[q]


cdef inline void measure_height(
    Geometry geometry, Py_ssize_t height, Py_ssize_t n_axes, const Block* block,
    const Sifter* queries, Lines* lines,
) noexcept nogil:
    if height == 1:
        measure_tile(geometry, 1, n_axes, block, queries, lines)
    else:
        measure_tile(geometry, SIEVE_QUERIES, n_axes, block, queries, lines)


cdef void measure_panels(
    Geometry geometry, Py_ssize_t height, Py_ssize_t n_axes, const Block* block,
    const Sifter* queries, Lines* lines,
) noexcept nogil:
    """For up to SIEVE_QUERIES, in adjacent lanes. Each call below compiles to loops of its own."""
    if geometry == L2:
        measure_height(L2, height, n_axes, block, queries, lines)
    elif geometry == L1:
        measure_height(L1, height, n_axes, block, queries, lines)
    elif geometry == L_INFINITY:
        measure_height(L_INFINITY, height, n_axes, block, queries, lines)
    else:
        measure_height(NEGATED_DOT, height, n_axes, block, queries, lines)


# The rest serve a few queries, for which it is quicker to leave the rows as they lie.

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
        place = scaled(rows[i], is_narrow, j, available, width, reading.scaling)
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
    const Block* block, Lines* lines,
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
    Lines* lines,
) noexcept nogil:
    if reading.n_axes <= (LANES if is_narrow else WIDE_LANES):
        return measure_cells(geometry, cells, is_narrow, reading, WIDE_LANES, block, lines)
    return measure_cells(geometry, cells, is_narrow, reading, 0, block, lines)


cdef inline double measure_table(
    Geometry geometry, Rows data, Reading reading, const Block* block, Lines* lines
) noexcept nogil:
    if data.cell_type == FLOAT64:
        return measure_width(geometry, <const double*> data.cells, False, reading, block, lines)
    if data.cell_type == FLOAT32:
        return measure_width(geometry, <const float*> data.cells, True, reading, block, lines)
    return measure_width(geometry, <const uint8_t*> data.cells, False, reading, block, lines)


cdef double measure_rows(
    Geometry geometry, Rows data, Reading reading, const Block* block, Lines* lines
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
