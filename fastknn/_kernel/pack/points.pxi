# Transposing LANES rows of any cell type into columns of float32, scaled on the way.

cdef struct Points:
    # LANES points, one in each lane. The lanes past `count` repeat the last point.
    Columns columns  # padded with zeros to a multiple of four
    Py_ssize_t count
    Py_ssize_t ahead  # While a row is read, the one so many further on is prefetched.
    double* embeddings  # scratch, of `embedding_bytes`
    aligned_vfloat widest  # the largest magnitude among each point's coordinates
    aligned_vfloat errors  # how far each may be from its true embedding, rounding to float32 aside


cdef struct Scaling:
    # The map from a cell to gain * (cell - centre).
    const double* centre
    const float* centre32  # the same, or NULL unless float32 holds the centre and the gain exactly
    double gain


cdef inline void transpose_rows(
    Matrix matrix, const int32_t* row_ids, Scaling scaling, Points* points
) noexcept nogil:
    cdef (const void*)[LANES] rows
    cdef Py_ssize_t bytes_ahead = points.ahead * matrix.row_bytes, i
    if points.count == LANES:  # The compiler vectorizes this case only as a loop of its own.
        for i in range(LANES):
            rows[i] = matrix.row(row_ids[i])
    else:
        for i in range(LANES):
            rows[i] = matrix.row(row_ids[min(i, points.count - 1)])
    write_columns(matrix.cell_type, rows, matrix.n_columns, bytes_ahead, scaling, points)


cdef void write_columns(
    CellType cell_type, const void** rows, Py_ssize_t n_columns, Py_ssize_t bytes_ahead,
    Scaling scaling, Points* points,
) noexcept nogil:
    """Each call below compiles to loops of its own."""
    if cell_type == FLOAT64:
        write_cells(<const double**> rows, False, n_columns, bytes_ahead, scaling, points)
    elif cell_type == UINT8:
        write_cells(<const uint8_t**> rows, False, n_columns, bytes_ahead, scaling, points)
    elif cell_type == INT8:
        write_cells(<const int8_t**> rows, False, n_columns, bytes_ahead, scaling, points)
    elif cell_type == FLOAT16 and scaling.centre32:
        write_cells(<const float16**> rows, True, n_columns, bytes_ahead, scaling, points)
    elif cell_type == FLOAT16:
        write_cells(<const float16**> rows, False, n_columns, bytes_ahead, scaling, points)
    elif scaling.centre32:
        write_cells(<const float**> rows, True, n_columns, bytes_ahead, scaling, points)
    else:
        write_cells(<const float**> rows, False, n_columns, bytes_ahead, scaling, points)


cdef inline void write_cells(
    const cell** rows, bint in_float32, Py_ssize_t n_columns, Py_ssize_t bytes_ahead,
    Scaling scaling, Points* points,
) noexcept nogil:
    cdef Columns out = points.columns
    cdef vfloat[2] widest
    cdef Py_ssize_t j, left = n_columns % LANES
    widest[0] = widest[1] = splat_float(0)
    for j from 0 <= j < n_columns - left by LANES:
        write_square(rows, in_float32, j, LANES, LANES, bytes_ahead, scaling, out, widest)
    j = n_columns - left
    if LANES > 8 and left > 8:
        write_square(rows, in_float32, j, left, LANES, bytes_ahead, scaling, out, widest)
    elif LANES > 4 and left > 4:
        write_square(rows, in_float32, j, left, 8, bytes_ahead, scaling, out, widest)
    elif left:
        write_square(rows, in_float32, j, left, 4, bytes_ahead, scaling, out, widest)
    points.widest = larger_magnitude(widest[0], widest[1])


cdef inline void write_square(
    const cell** rows, bint in_float32, Py_ssize_t start, Py_ssize_t available, int width,
    Py_ssize_t bytes_ahead, Scaling scaling, Columns out, vfloat* widest,
) noexcept nogil:
    """Write `width` columns, with zeros past those available. A constant width saves shuffles."""
    cdef vword[LANES] square
    cdef Py_ssize_t i
    for i in range(LANES):
        prefetch_cells(rows[i] + start, width, bytes_ahead)
        square[i] = bits_of(load_scaled(rows[i], in_float32, start, available, width, scaling))
    transpose(square)
    for i in range(width):
        if i < 12 or available > 12:  # There is room only up to the next multiple of four.
            column_at(out, start + i)[0] = from_bits(square[i])
            widest[i % 2] = larger_magnitude(widest[i % 2], abs_float(from_bits(square[i])))


cdef inline void prefetch_cells(const cell* cells, int count, Py_ssize_t ahead) noexcept nogil:
    prefetch(<const char*> cells + ahead)
    if count * sizeof(cell) > CACHE_LINE:
        prefetch(<const char*> cells + ahead + CACHE_LINE)


cdef inline vfloat load_scaled(
    const cell* row, bint in_float32, Py_ssize_t j, Py_ssize_t available, int width, Scaling scaling
) noexcept nogil:
    cdef vdouble gain = splat_double(scaling.gain), first, second = splat_double(0)
    if cell in short_float:
        if in_float32:
            return splat_float(scaling.gain) * (
                load_floats(row + j, available) - floats_at(scaling.centre32 + j)
            )
    first = gain * (load_some(row + j, available) - load_cells(scaling.centre + j))
    if width > WIDE_LANES:
        j, available = j + WIDE_LANES, available - WIDE_LANES
        second = gain * (load_some(row + j, available) - load_cells(scaling.centre + j))
    return join_as_floats(first, second)
