# Rows that a filter could not rule out, waiting with their lower bounds to be measured.
# Both arrays must have room for LANES entries past their end.

cdef struct Shortlist:
    float* bounds
    int32_t* rows
    Py_ssize_t size
    # A row within a reach r has a bound of at most (gain * r + slack), squared if so marked.
    double gain, slack
    bint squared


cdef enum:
    PREFETCH_BYTES = 4096  # of rows, requested ahead of the one being measured


cdef inline double cutoff_for(const Shortlist* shortlist, double reach) noexcept nogil:
    cdef double cutoff = shortlist.gain * reach + shortlist.slack
    return cutoff * cutoff if shortlist.squared else cutoff


cdef inline double cutoff_now(
    Run run, const Collector* collector, const Shortlist* shortlist
) noexcept nogil:
    return cutoff_for(shortlist, run.metric.safe_reach(collector.limit))


cdef inline uint32_t first_lanes(Py_ssize_t count) noexcept nogil:
    return (<uint32_t> 1 << max(0, min(count, LANES))) - 1


cdef inline uint32_t lanes_within(
    const Shortlist* shortlist, Py_ssize_t start, float cutoff
) noexcept nogil:
    return first_lanes(shortlist.size - start) & lanes_at_most(
        bounds_at(shortlist, start), splat_float(cutoff)
    )


cdef inline Py_ssize_t append_lanes(
    Shortlist* shortlist, Py_ssize_t size, const void* bounds, const int32_t* rows, uint32_t lanes
) noexcept nogil:
    store_lanes(shortlist.bounds + size, bounds, lanes)
    store_lanes(shortlist.rows + size, rows, lanes)
    return size + count_bits(lanes)


cdef inline void drop_above(Shortlist* shortlist, float cutoff) noexcept nogil:
    cdef Py_ssize_t size = 0, start
    for start from 0 <= start < shortlist.size by LANES:
        size = append_lanes(
            shortlist, size, shortlist.bounds + start, shortlist.rows + start,
            lanes_within(shortlist, start, cutoff),
        )
    shortlist.size = size


cdef void drop_ineligible(Run run, const Collector* collector, Shortlist* shortlist) noexcept nogil:
    cdef Py_ssize_t size = 0, i
    for i in range(shortlist.size):
        shortlist.bounds[size], shortlist.rows[size] = shortlist.bounds[i], shortlist.rows[i]
        size += run.is_eligible(collector, shortlist.rows[i])
    shortlist.size = size


cdef inline Py_ssize_t count_within(const Shortlist* shortlist, float cutoff) noexcept nogil:
    cdef Py_ssize_t count = 0, start
    for start from 0 <= start < shortlist.size by LANES:
        count += count_bits(lanes_within(shortlist, start, cutoff))
    return count


cdef inline vfloat bounds_at(const Shortlist* shortlist, Py_ssize_t start) noexcept nogil:
    return (<vfloat*> (shortlist.bounds + start))[0]


cdef float cutoff_of_lowest(Shortlist* shortlist, Py_ssize_t wanted) noexcept nogil:
    """A cutoff that at least `wanted` bounds are within, and seldom many more."""
    cdef Py_ssize_t most = wanted + wanted // 8 + 2, count, i, _
    cdef float low, high, middle
    if shortlist.size <= most:
        return INFINITY
    (<vfloat*> (shortlist.bounds + shortlist.size))[0] = splat_float(shortlist.bounds[0])
    cdef vfloat lows = bounds_at(shortlist, 0), highs = lows
    for i from LANES <= i < shortlist.size by LANES:
        lows = min_float(lows, bounds_at(shortlist, i))
        highs = max_float(highs, bounds_at(shortlist, i))
    if wanted <= LANES and shortlist.size <= 8 * LANES:
        high = lowest_sufficient(shortlist, lows, wanted)
        if high < INFINITY:
            return high
    low, high = min_float_lane(lows), -min_float_lane(-highs)
    for _ in range(16):
        middle = low + (high - low) / 2
        count = count_within(shortlist, middle)
        if count < wanted:
            low = middle
        else:
            high = middle
            if count <= most:
                break
    return high


cdef inline float lowest_sufficient(
    const Shortlist* shortlist, vfloat cutoffs, Py_ssize_t wanted
) noexcept nogil:
    """Try a cutoff in each lane at once, which unlike bisection needs no branch."""
    cdef vword counts = splat_word(0)
    cdef Py_ssize_t i
    for i in range(shortlist.size):
        counts -= is_at_most(splat_float(shortlist.bounds[i]), cutoffs)
    return min_float_lane(choose_float(
        is_at_most(splat_float(wanted), to_float(counts)), cutoffs, splat_float(INFINITY)
    ))


cdef inline double fetch_cost(Rows data) noexcept nogil:
    return 6 + 0.03 * data.row_bytes


cdef int verify(Run run, Collector* collector, const int32_t* rows, Py_ssize_t count) except -1 nogil:
    """Measure and collect rows that are scattered in memory."""
    cdef double[MEASURE_BATCH] keys
    cdef Py_ssize_t span = min(run.data.row_bytes, PREFETCH_BYTES)
    cdef Py_ssize_t step = min(<int> PREFETCH_BYTES // <int> span, MEASURE_BATCH)
    cdef Py_ssize_t start = 0, fetched = 0, size
    while start < count:
        size = min(step, count - start)
        while fetched < min(start + 2 * step, count):
            prefetch_span(run.data.row(rows[fetched]), span)
            fetched += 1
        run.measure(collector, rows + start, size, keys)
        run.collect(collector, keys, rows + start, size)
        start += size
    return run.spend(count * fetch_cost(run.data))


cdef int verify_lowest(
    Run run, Collector* collector, Shortlist* shortlist, Py_ssize_t wanted
) except -1 nogil:
    """Take at least `wanted` rows with the lowest bounds off the list, into the collector."""
    cdef int32_t[4 * MEASURE_BATCH + LANES] taken
    cdef float cutoff = cutoff_of_lowest(shortlist, wanted)
    cdef Py_ssize_t n_taken = 0, size = 0, start
    cdef uint32_t lowest
    for start from 0 <= start < shortlist.size by LANES:
        lowest = lanes_within(shortlist, start, cutoff)
        store_lanes(taken + n_taken, shortlist.rows + start, lowest)
        n_taken += count_bits(lowest)
        size = append_lanes(
            shortlist, size, shortlist.bounds + start, shortlist.rows + start,
            lowest ^ first_lanes(shortlist.size - start),
        )
        if n_taken > 4 * MEASURE_BATCH:
            verify(run, collector, taken, n_taken)
            n_taken = 0
    shortlist.size = size
    return verify(run, collector, taken, n_taken)


cdef int settle(Run run, Collector* collector, Shortlist* shortlist) except -1 nogil:
    """Empty the list: verify the lowest bounds until the rest are beyond the limit."""
    cdef Py_ssize_t wanted = max(collector.k - collector.size, collector.k // 2 + 1)
    while shortlist.size:
        verify_lowest(run, collector, shortlist, wanted)
        tighten_roughly(collector)
        if shortlist.size:
            drop_above(shortlist, cutoff_now(run, collector, shortlist))
            wanted += wanted // 2 + 1
    return 0
