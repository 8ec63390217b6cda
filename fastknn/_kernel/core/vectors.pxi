# Loading cells of any type as vectors.

ctypedef fused cell:
    double
    float
    float16
    uint8_t
    int8_t

ctypedef fused short_float:
    float
    float16


cdef inline double value_of(const cell* cells) noexcept nogil:
    if cell is float16:
        return value_f16(cells)
    else:
        return cells[0]


cdef inline vdouble load_cells(const cell* cells) noexcept nogil:
    if cell is double:
        return load_f64(cells)
    elif cell is float:
        return load_f32(cells)
    elif cell is float16:
        return load_f16(cells)
    elif cell is uint8_t:
        return load_u8(cells)
    else:
        return load_i8(cells)


cdef inline vdouble load_some(const cell* cells, Py_ssize_t available) noexcept nogil:
    """Like `load_cells`, but read only the `available` cells, and fill the rest with zeros."""
    if available >= WIDE_LANES:
        return load_cells(cells)
    if available <= 0:
        return splat_double(0)
    if cell is double:
        return first_f64(cells, available)
    elif cell is float:
        return first_f32(cells, available)
    elif cell is float16:
        return first_f16(cells, available)
    elif cell is uint8_t:
        return first_u8(cells, available)
    else:
        return first_i8(cells, available)


cdef inline vfloat floats_at(const float* cells) noexcept nogil:
    return (<const vfloat*> cells)[0]


cdef inline vfloat load_floats(const short_float* cells, Py_ssize_t available) noexcept nogil:
    """Like `load_some`, as float32. At least one cell must be available."""
    if short_float is float:
        return first_floats(cells, available) if available < LANES else floats_at(cells)
    else:
        return first_floats_f16(cells, available) if available < LANES else floats_f16(cells)


cdef inline void store_doubles(double* cells, vdouble values) noexcept nogil:
    (<vdouble*> cells)[0] = values


cdef inline void widen_cells(const cell* cells, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < round_up(count, PADDING) by WIDE_LANES:
        store_doubles(out + j, load_some(cells + j, count - j))
