# Rows that a filter could not rule out, waiting with their lower bounds to be measured.
# Both arrays must have room for LANES entries past their end.

cdef struct Shortlist:
    float* bounds
    int32_t* places  # in the finder's order
    Py_ssize_t size
    const int32_t* row_numbers  # by place
    PyObject* copies  # the Rows again, by place, if the finder keeps them
    # A row within a reach r has a bound of at most gain * r + slack.
    double gain, slack


cdef enum:
    TAKEN = 4 * MEASURE_BATCH  # rows taken off the list at a time
    GROUPS_PER_WANTED = 8
    MOST_GROUPS = 128  # vectors of them


cdef inline double cutoff_for(const Shortlist* shortlist, double reach) noexcept nogil:
    return shortlist.gain * reach + shortlist.slack


cdef inline double cutoff_now(
    Run run, const Collector* collector, const Shortlist* shortlist
) noexcept nogil:
    return cutoff_for(shortlist, run.metric.safe_reach(collector.limit))


cdef inline uint32_t lanes_within(
    const Shortlist* shortlist, Py_ssize_t start, float cutoff
) noexcept nogil:
    return first_lanes(shortlist.size - start) & lanes_at_most(
        bounds_at(shortlist, start), splat_float(cutoff)
    )


cdef inline Py_ssize_t append_lanes(
    Shortlist* shortlist, Py_ssize_t size, const void* bounds, const void* places, uint32_t lanes
) noexcept nogil:
    store_lanes(shortlist.bounds + size, bounds, lanes)
    store_lanes(shortlist.places + size, places, lanes)
    return size + count_bits(lanes)


cdef inline void drop_above(Shortlist* shortlist, float cutoff) noexcept nogil:
    cdef Py_ssize_t size = 0, start
    for start from 0 <= start < shortlist.size by LANES:
        size = append_lanes(
            shortlist, size, shortlist.bounds + start, shortlist.places + start,
            lanes_within(shortlist, start, cutoff),
        )
    shortlist.size = size


cdef inline vfloat bounds_at(const Shortlist* shortlist, Py_ssize_t start) noexcept nogil:
    return (<vfloat*> (shortlist.bounds + start))[0]


cdef inline Py_ssize_t about(Py_ssize_t wanted) noexcept nogil:
    """How many will do when `wanted` are asked for."""
    return wanted + wanted // 8 + 2


cdef inline float cutoff_of_lowest(Shortlist* shortlist, Py_ssize_t wanted) noexcept nogil:
    """A cutoff that at least `wanted` bounds are within, and seldom many more."""
    cdef float cutoff = cutoff_by_lanes(shortlist, wanted) if 2 * wanted <= 3 * LANES else INFINITY
    return cutoff if cutoff < INFINITY else cutoff_by_bisection(shortlist, wanted)


cdef float cutoff_by_lanes(Shortlist* shortlist, Py_ssize_t wanted) noexcept nogil:
    """Choose among the two lowest bounds of each lane, with no branch to mispredict."""
    cdef float[2][LANES] lowest
    cdef vfloat infinity = splat_float(INFINITY), firsts = infinity, seconds = infinity, cutoffs
    cdef vword counts = splat_word(0), more = counts
    cdef Py_ssize_t i
    (<vfloat*> (shortlist.bounds + shortlist.size))[0] = infinity
    for i from 0 <= i < shortlist.size by LANES:
        seconds = min_float(seconds, max_float(firsts, bounds_at(shortlist, i)))
        firsts = min_float(firsts, bounds_at(shortlist, i))
    (<vfloat*> lowest[0])[0], (<vfloat*> lowest[1])[0] = firsts, seconds
    cutoffs = firsts if wanted <= LANES else seconds
    for i in range(LANES):
        counts -= is_at_most(splat_float(lowest[0][i]), cutoffs)
        more -= is_at_most(splat_float(lowest[1][i]), cutoffs)
    return min_float_lane(
        choose_float(is_at_most(splat_float(wanted), to_float(counts + more)), cutoffs, infinity)
    )


cdef inline int32_t in_float_order(int32_t bits) noexcept nogil:
    """From a float's bits to its place among all floats, and back."""
    return bits ^ (bits >> 31 & 0x7fffffff)


cdef inline float middle_float(float low, float high) noexcept nogil:
    """With as many floats on either side, which closes in fast on what an outlier has dwarfed."""
    cdef int32_t low_bits, high_bits
    memcpy(&low_bits, &low, 4)
    memcpy(&high_bits, &high, 4)
    low_bits = in_float_order((<int64_t> in_float_order(low_bits) + in_float_order(high_bits)) >> 1)
    memcpy(&low, &low_bits, 4)
    return low


cdef float cutoff_by_bisection(Shortlist* shortlist, Py_ssize_t wanted) noexcept nogil:
    """A long list is first thinned to the minima of so many groups that few hold two wanted."""
    cdef aligned_vfloat[MOST_GROUPS] minima
    cdef const vfloat* bounds = <const vfloat*> shortlist.bounds
    cdef Py_ssize_t n_vectors = parts_of(shortlist.size, LANES), most = about(wanted), count, i, j
    cdef Py_ssize_t n_groups = parts_of(GROUPS_PER_WANTED * wanted, LANES)
    cdef vfloat infinity = splat_float(INFINITY), lows = infinity, highs = -infinity, least
    cdef float low, high, middle
    (<vfloat*> (shortlist.bounds + shortlist.size))[0] = infinity
    if n_groups <= min(MOST_GROUPS, n_vectors // 2):
        for i in range(n_groups):
            least, j = bounds[i], i + n_groups
            while j < n_vectors:
                least, j = min_float(least, bounds[j]), j + n_groups
            minima[i] = least
        bounds, n_vectors, most = minima, n_groups, (wanted + most) // 2
    for i in range(n_vectors):
        lows = min_float(lows, bounds[i])
        highs = max_float(highs, choose_float(is_at_most(infinity, bounds[i]), highs, bounds[i]))
    low, middle, high = min_float_lane(lows), max_float_lane(highs), INFINITY
    for j in range(22):
        count = 0
        for i in range(n_vectors):
            count += count_bits(lanes_at_most(bounds[i], splat_float(middle)))
        low, high = (middle, high) if count < wanted else (low, middle)
        if wanted <= count <= most:
            break
        middle = low / 2 + high / 2 if j < 6 and low > -FLT_MAX else middle_float(low, high)
    return high


cdef int verify(
    Run run, Collector* collector, const Shortlist* shortlist, int32_t* places, Py_ssize_t count
) except -1 nogil:
    """Measure and collect the eligible rows among up to TAKEN + LANES."""
    cdef double[MEASURE_BATCH + WIDE_LANES] keys
    cdef int32_t[TAKEN + LANES] rows
    cdef PyObject* table = shortlist.copies if shortlist.copies else <PyObject*> run.data
    cdef const int32_t* in_table = places if shortlist.copies else rows
    cdef Py_ssize_t step = run.data.rows_in_flight
    cdef Py_ssize_t start = 0, size = 0, i
    cdef Py_ssize_t fetched = 0 if run.data.fetch_bytes and not shortlist.copies else count
    for i in range(count):
        rows[i] = shortlist.row_numbers[places[i]]
    if run.filtered or collector.own_row >= 0:
        for i in range(count):
            rows[size], places[size] = rows[i], places[i]
            size += run.is_eligible(collector, rows[i])
        count = size
    while start < count:
        size = min(step, count - start)
        while fetched < min(start + 2 * step, count):
            run.data.fetch(rows[fetched])
            fetched += 1
        run.measure(collector, <Rows> table, in_table + start, size, keys)
        run.collect(collector, keys, rows + start, size)
        start += size
    return run.spend(count * run.data.fetch_cost)


cdef int verify_lowest(
    Run run, Collector* collector, Shortlist* shortlist, Py_ssize_t wanted
) except -1 nogil:
    """Take at least `wanted` rows with the lowest bounds off the list, into the collector."""
    cdef int32_t[TAKEN + LANES] taken
    cdef Py_ssize_t n_taken = 0, size = 0, start
    cdef uint32_t lowest
    if shortlist.size <= about(wanted):
        size, shortlist.size = shortlist.size, 0
        for start from 0 <= start < size by TAKEN:
            verify(run, collector, shortlist, shortlist.places + start, min(TAKEN, size - start))
        return 0
    cdef float cutoff = cutoff_of_lowest(shortlist, wanted)
    for start from 0 <= start < shortlist.size by LANES:
        lowest = lanes_within(shortlist, start, cutoff)
        store_lanes(taken + n_taken, shortlist.places + start, lowest)
        n_taken += count_bits(lowest)
        size = append_lanes(
            shortlist, size, shortlist.bounds + start, shortlist.places + start,
            lowest ^ first_lanes(shortlist.size - start),
        )
        if n_taken > TAKEN:
            verify(run, collector, shortlist, taken, n_taken)
            n_taken = 0
    shortlist.size = size
    return verify(run, collector, shortlist, taken, n_taken)


cdef int settle(
    Run run, Collector* collector, Shortlist* shortlist, Py_ssize_t keep
) except -1 nogil:
    """Verify the lowest bounds, and drop those beyond the limit, until only `keep` are left."""
    cdef Py_ssize_t wanted = max(collector.k - collector.size, collector.k // 2 + 1)
    wanted += collector.own_row >= 0
    while shortlist.size > keep:
        verify_lowest(run, collector, shortlist, wanted)
        tighten_roughly(collector)
        if shortlist.size:
            drop_above(shortlist, cutoff_now(run, collector, shortlist))
            wanted += wanted // 2 + 1
    return 0
