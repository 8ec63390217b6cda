# LANES rows, transposed: each row has a lane, so each column is one vector.

cdef enum:
    SUMMED_TOGETHER = 32  # terms in a partial sum, which keeps the rounding of a long sum small
    PANEL = TILE_VECTORS * LANES  # rows that a micro-kernel takes at once


cdef struct Columns:
    vfloat* first
    Py_ssize_t step  # vectors from one column to the next


cdef inline vfloat* column_at(Columns columns, Py_ssize_t j) noexcept nogil:
    return columns.first + j * columns.step


cdef inline float lane_of(const vfloat* values, Py_ssize_t lane) noexcept nogil:
    return (<const float*> values)[lane]


cdef inline void swap_halves(vword* rows, int half) noexcept nogil:
    cdef int i
    for i in range(LANES if half < LANES else 0):
        if not i & half:
            rows[i], rows[i + half] = (
                lower_words(rows[i], rows[i + half], half),
                upper_words(rows[i], rows[i + half], half),
            )


cdef inline void transpose(vword* square) noexcept nogil:
    """Transpose LANES vectors in registers. The compiler drops the work for unused results."""
    swap_halves(square, 8)
    swap_halves(square, 4)
    swap_halves(square, 2)
    swap_halves(square, 1)


cdef inline vfloat sum_of_columns(
    Columns columns, Py_ssize_t count, vfloat origin, bint of_squares
) noexcept nogil:
    """For each lane, the sum of its values minus `origin`, or of the squares of those gaps."""
    cdef vfloat total = splat_float(0), part, gap
    cdef Py_ssize_t start, j
    for start from 0 <= start < count by SUMMED_TOGETHER:
        part = splat_float(0)
        for j in range(start, min(start + SUMMED_TOGETHER, count)):
            gap = column_at(columns, j)[0] - origin
            part = madd_float(gap, gap, part) if of_squares else part + gap
        total += part
    return total


cdef inline vfloat larger_magnitude(vfloat a, vfloat b) noexcept nogil:
    """The larger of two magnitudes. They are compared as bits, so that NaN wins and is not lost."""
    return from_bits(max_words(bits_of(a), bits_of(b)))


cdef inline float max_float_lane(vfloat values) noexcept nogil:
    return -min_float_lane(-values)


cdef inline bint all_at_most(vfloat values, vfloat most) noexcept nogil:
    return <uint32_t> lanes_at_most(values, most) == first_lanes(LANES)  # false if any is NaN


cdef inline float lowest_of_lanes(const vfloat* values, Py_ssize_t rank) noexcept nogil:
    """The `rank`-th lowest lane, counting from 1."""
    cdef vword counts = splat_word(0), more = counts
    cdef Py_ssize_t i
    for i in range(LANES // 2):
        counts -= is_at_most(splat_float(lane_of(values, 2 * i)), values[0])
        more -= is_at_most(splat_float(lane_of(values, 2 * i + 1)), values[0])
    return min_float_lane(choose_float(
        is_at_most(splat_float(rank), to_float(counts + more)), values[0], splat_float(INFINITY)
    ))
