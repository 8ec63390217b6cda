# Loading cells of any type as vectors of float64.

ctypedef fused cell:
    double
    float
    uint8_t


cdef inline vdouble load_cells(const cell* cells) noexcept nogil:
    if cell is double:
        return load_f64(cells)
    elif cell is float:
        return load_f32(cells)
    else:
        return load_u8(cells)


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
    else:
        return first_u8(cells, available)


cdef inline vfloat floats_at(const float* cells) noexcept nogil:
    return (<const vfloat*> cells)[0]


cdef inline void store_doubles(double* cells, vdouble values) noexcept nogil:
    (<vdouble*> cells)[0] = values


cdef inline void widen_cells(const cell* cells, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < round_up(count, PADDING) by WIDE_LANES:
        store_doubles(out + j, load_some(cells + j, count - j))
