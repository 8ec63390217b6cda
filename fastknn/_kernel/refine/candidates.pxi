# Rows that a filter could not rule out, waiting with their lower bounds to be measured.
# Both arrays must have room for LANES entries past their end.

cdef struct Candidates:
    float* bounds
    int32_t* positions  # in the finder's order
    Py_ssize_t size
    const int32_t* row_ids  # by place
    PyObject* copies  # the Rows again, by place, if the finder keeps them
    # A row within a reach r has a bound of at most gain * r + slack.
    double gain, slack


cdef inline double cutoff_for(const Candidates* candidates, double reach) noexcept nogil:
    return candidates.gain * reach + candidates.slack


cdef inline double cutoff_now(
    Context ctx, const Collector* collector, const Candidates* candidates
) noexcept nogil:
    return cutoff_for(candidates, ctx.metric.safe_reach(collector.threshold))


cdef inline uint32_t lanes_within(
    const Candidates* candidates, Py_ssize_t start, float cutoff
) noexcept nogil:
    return first_lanes(candidates.size - start) & lanes_at_most(
        bounds_at(candidates, start), splat_float(cutoff)
    )


cdef inline Py_ssize_t append_lanes(
    Candidates* candidates, Py_ssize_t size, const void* bounds, const void* positions, uint32_t lanes
) noexcept nogil:
    store_lanes(candidates.bounds + size, bounds, lanes)
    store_lanes(candidates.positions + size, positions, lanes)
    return size + count_bits(lanes)


cdef inline void drop_above(Candidates* candidates, float cutoff) noexcept nogil:
    cdef Py_ssize_t size = 0, start
    for start from 0 <= start < candidates.size by LANES:
        size = append_lanes(
            candidates, size, candidates.bounds + start, candidates.positions + start,
            lanes_within(candidates, start, cutoff),
        )
    candidates.size = size


cdef inline vfloat bounds_at(const Candidates* candidates, Py_ssize_t start) noexcept nogil:
    return (<vfloat*> (candidates.bounds + start))[0]


cdef inline Py_ssize_t with_spare(Py_ssize_t wanted) noexcept nogil:
    """How many will do when `wanted` are asked for."""
    return wanted + wanted // 8 + 2
