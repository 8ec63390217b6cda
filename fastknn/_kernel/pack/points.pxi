# Reading LANES rows as columns of float32.

cdef struct Points:
    # LANES of them. Past `count`, the last is repeated.
    Columns columns  # padded with zeros to a multiple of four
    Py_ssize_t count
    Py_ssize_t ahead  # rows, from each to the one that is fetched meanwhile
    double* embeddings  # scratch, of `embedding_bytes`
    aligned_vfloat widest  # the largest magnitude among each point's coordinates
    aligned_vfloat errors  # of their embeddings


cdef struct Scaling:
    # gain * (cell - centre)
    const double* centre
    const float* narrow_centre  # the same, if float32 arithmetic will do
    double gain


cdef inline void write_rows(
    Matrix table, const int32_t* rows, Scaling scaling, Points* points
) noexcept nogil:
    cdef (const void*)[LANES] starts
    cdef Py_ssize_t i
    if points.count == LANES:  # as a loop of its own, this one is done in vectors
        for i in range(LANES):
            starts[i] = table.row(rows[i])
    else:
        for i in range(LANES):
            starts[i] = table.row(rows[min(i, points.count - 1)])
    write_columns(
        table.cell_type, starts, table.n_columns, points.ahead * table.row_bytes, scaling, points
    )


cdef void write_columns(
    CellType cell_type, const void** rows, Py_ssize_t n_columns, Py_ssize_t bytes_ahead,
    Scaling scaling, Points* points,
) noexcept nogil:
    """Each call below compiles to loops of its own."""
    if cell_type == FLOAT64:
        write_cells(<const double**> rows, False, n_columns, bytes_ahead, scaling, points)
    elif cell_type == UINT8:
        write_cells(<const uint8_t**> rows, False, n_columns, bytes_ahead, scaling, points)
    elif scaling.narrow_centre:
        write_cells(<const float**> rows, True, n_columns, bytes_ahead, scaling, points)
    else:
        write_cells(<const float**> rows, False, n_columns, bytes_ahead, scaling, points)


cdef inline void write_cells(
    const cell** rows, bint is_narrow, Py_ssize_t n_columns, Py_ssize_t bytes_ahead,
    Scaling scaling, Points* points,
) noexcept nogil:
    cdef Columns out = points.columns
    cdef vfloat[2] widest
    cdef Py_ssize_t j, left = n_columns % LANES
    widest[0] = widest[1] = splat_float(0)
    for j from 0 <= j < n_columns - left by LANES:
        write_square(rows, is_narrow, j, LANES, LANES, bytes_ahead, scaling, out, widest)
    j = n_columns - left
    if LANES > 8 and left > 8:
        write_square(rows, is_narrow, j, left, LANES, bytes_ahead, scaling, out, widest)
    elif LANES > 4 and left > 4:
        write_square(rows, is_narrow, j, left, 8, bytes_ahead, scaling, out, widest)
    elif left:
        write_square(rows, is_narrow, j, left, 4, bytes_ahead, scaling, out, widest)
    points.widest = larger_magnitude(widest[0], widest[1])


cdef inline void write_square(
    const cell** rows, bint is_narrow, Py_ssize_t start, Py_ssize_t available, int width,
    Py_ssize_t bytes_ahead, Scaling scaling, Columns out, vfloat* widest,
) noexcept nogil:
    """`width` columns, with zeros past those available."""
    cdef vword[LANES] square
    cdef Py_ssize_t i
    for i in range(LANES):
        prefetch_cells(rows[i] + start, width, bytes_ahead)
        square[i] = bits_of(load_scaled(rows[i], is_narrow, start, available, width, scaling))
    transpose(square)
    for i in range(width):
        if i < 12 or available > 12:  # columns are padded to a multiple of four
            column_at(out, start + i)[0] = from_bits(square[i])
            widest[i % 2] = larger_magnitude(widest[i % 2], abs_float(from_bits(square[i])))


cdef inline void prefetch_cells(const cell* cells, int count, Py_ssize_t ahead) noexcept nogil:
    prefetch(<const char*> cells + ahead)
    if count * sizeof(cell) > CACHE_LINE:
        prefetch(<const char*> cells + ahead + CACHE_LINE)


cdef inline vfloat load_scaled(
    const cell* row, bint is_narrow, Py_ssize_t j, Py_ssize_t available, int width, Scaling scaling
) noexcept nogil:
    cdef vdouble gain = splat_double(scaling.gain), first, second = splat_double(0)
    if cell is float:
        if is_narrow:
            return splat_float(scaling.gain) * (
                (first_floats(row + j, available) if available < LANES else floats_at(row + j))
                - floats_at(scaling.narrow_centre + j)
            )
    first = gain * (load_some(row + j, available) - load_cells(scaling.centre + j))
    if width > WIDE_LANES:
        j, available = j + WIDE_LANES, available - WIDE_LANES
        second = gain * (load_some(row + j, available) - load_cells(scaling.centre + j))
    return join_as_floats(first, second)
