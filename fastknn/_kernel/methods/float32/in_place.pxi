# The same bounds for one query, from rows that are read in place. A vector holds adjacent cells of
# one row, so nothing is transposed but the sums. For a lone query it is 1.9 times as fast.

cdef struct InPlace:
    const float* point  # the query's, as a padded row
    Scaling scaling  # If the cells are float32 or float16, it must have a `centre32`.
    Py_ssize_t bytes_ahead
    Float32Block block  # of whole vectors of rows; its panels are not used
    BoundTable* out


cdef inline void add_cells(
    Geometry geometry, const cell** rows, InPlace scan, Py_ssize_t j, Py_ssize_t available,
    int width, vfloat* totals, vfloat* widest,
) noexcept nogil:
    cdef vfloat values
    cdef Py_ssize_t i
    for i in range(4):
        prefetch_cells(rows[i] + j, width, scan.bytes_ahead)
        values = load_scaled(rows[i], True, j, available, width, scan.scaling)
        totals[i] = add_axis(geometry, totals[i], values, floats_at(scan.point + j))
        if geometry == NEGATED_DOT:
            widest[i] = larger_magnitude(widest[i], abs_float(values))


cdef inline vfloat fold_sums(Geometry geometry, vfloat a, vfloat b, int half) noexcept nogil:
    cdef vfloat lower = from_bits(lower_words(bits_of(a), bits_of(b), half))
    return join_sums(geometry, lower, from_bits(upper_words(bits_of(a), bits_of(b), half)))


cdef inline vfloat sum_four_rows(
    Geometry geometry, const cell** rows, InPlace scan, int width, vfloat* widest
) noexcept nogil:
    """Each row's partial sums, in a quarter of the lanes. `width` is 0 unless one load is a row."""
    cdef vfloat[4] totals
    cdef Py_ssize_t n_axes = scan.block.n_axes, last = 0 if width else (n_axes - 1) & -LANES, j
    for j in range(4):  # The compiler may drop an addition to -0, but not one to 0.
        totals[j] = splat_float(-0.0 if geometry != L_INFINITY else 0)
    for j from 0 <= j < last by LANES:
        add_cells(geometry, rows, scan, j, LANES, LANES, totals, widest)
    add_cells(geometry, rows, scan, last, n_axes - last, width or LANES, totals, widest)
    for j in range(2):
        totals[j] = fold_sums(geometry, totals[j], totals[j + 2], LANES // 2)
    return fold_sums(geometry, totals[0], totals[1], LANES // 4)


cdef inline double bound_rows(
    Geometry geometry, const cell* cells, InPlace scan, int width
) noexcept nogil:
    cdef vfloat[4] quarters, widest
    cdef (const cell*)[4] rows
    cdef vfloat lowest = splat_float(INFINITY), totals
    cdef Py_ssize_t n_rows = scan.block.n_rows, first, part, i
    cdef const int32_t* row_ids = scan.block.row_ids
    cdef float* bounds = scan.out.bounds
    widest[0] = widest[1] = widest[2] = widest[3] = splat_float(0)
    for first from 0 <= first < n_rows by LANES:
        for part in range(LANES // 4):
            for i in range(4):
                rows[i] = cells + row_ids[first + i * (LANES // 4) + part] * scan.block.n_axes
            quarters[part] = sum_four_rows(geometry, rows, scan, width, widest)
        for i in range(2 if LANES == 16 else 0):
            quarters[i] = fold_sums(geometry, quarters[i], quarters[i + 2], 2)
        totals = fold_sums(geometry, quarters[0], quarters[1], 1) if LANES > 4 else quarters[0]
        (<vfloat*> (bounds + first))[0], lowest = totals, min_float(lowest, totals)
        if geometry != NEGATED_DOT:
            widest[0] = larger_magnitude(widest[0], abs_float(totals))
    scan.out.lowest[0] = lowest
    for i in range(1, 4):
        widest[0] = larger_magnitude(widest[0], widest[i])
    return max_float_lane(widest[0]) if all_at_most(widest[0], widest[0]) else INFINITY


cdef inline double bound_cells(Geometry geometry, const cell* cells, InPlace scan) noexcept nogil:
    if scan.block.n_axes <= (LANES if sizeof(cell) in (2, 4) else WIDE_LANES):  # one load
        return bound_rows(geometry, cells, scan, WIDE_LANES)
    return bound_rows(geometry, cells, scan, 0)


cdef inline double bound_matrix(Geometry geometry, Matrix data, InPlace scan) noexcept nogil:
    if data.cell_type == FLOAT64:
        return bound_cells(geometry, <const double*> data.cells, scan)
    if data.cell_type == FLOAT32:
        return bound_cells(geometry, <const float*> data.cells, scan)
    if data.cell_type == FLOAT16:
        return bound_cells(geometry, <const float16*> data.cells, scan)
    if data.cell_type == UINT8:
        return bound_cells(geometry, <const uint8_t*> data.cells, scan)
    return bound_cells(geometry, <const int8_t*> data.cells, scan)


cdef double bound_in_place(Geometry geometry, Matrix data, InPlace scan) noexcept nogil:
    """The rows are neither checked nor clamped. So that the caller can tell if that mattered,
    return the largest distance (for an inner product, coordinate), or infinity if any is NaN.
    """
    if geometry == L2:
        return sqrt(bound_matrix(L2, data, scan))
    if geometry == L1:
        return bound_matrix(L1, data, scan)
    if geometry == L_INFINITY:
        return bound_matrix(L_INFINITY, data, scan)
    return bound_matrix(NEGATED_DOT, data, scan)
