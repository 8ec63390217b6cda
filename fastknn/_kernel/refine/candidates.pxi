# Rows that a filter could not rule out.

cdef struct Candidates:
    # Rows that wait to be measured, in any order, each with a lower bound in the filter's own
    # units. The filter promises that a row within a reach r of the query has a bound of at most
    # gain * r + slack. That sum is the cutoff, and a row whose bound exceeds it may be dropped.
    # `bounds` and `positions` must have room for LANES entries past `size`.
    float* bounds
    int32_t* positions  # in the searcher's order
    Py_ssize_t size
    const int32_t* row_ids  # by position
    PyObject* copies  # a Matrix of the rows by position, or NULL if the searcher keeps none
    double gain, slack


cdef inline double cutoff_for(const Candidates* candidates, double reach) noexcept nogil:
    return candidates.gain * reach + candidates.slack


cdef inline uint32_t lanes_within(Candidates* rows, Py_ssize_t start, float cutoff) noexcept nogil:
    cdef uint32_t lanes = lanes_at_most(floats_at(rows.bounds + start), splat_float(cutoff))
    return lanes & first_lanes(rows.size - start)


cdef inline Py_ssize_t append_lanes(
    Candidates* rows, Py_ssize_t size, const void* bounds, const void* positions, uint32_t lanes
) noexcept nogil:
    """Write the chosen lanes of two vectors after the first `size` rows. Return the new size."""
    store_lanes(rows.bounds + size, bounds, lanes)
    store_lanes(rows.positions + size, positions, lanes)
    return size + count_bits(lanes)


cdef inline void drop_above(Candidates* rows, float cutoff) noexcept nogil:
    cdef Py_ssize_t size = 0, i
    cdef uint32_t lanes
    for i from 0 <= i < rows.size by LANES:
        lanes = lanes_within(rows, i, cutoff)
        size = append_lanes(rows, size, rows.bounds + i, rows.positions + i, lanes)
    rows.size = size
