# Refining candidates: measuring them exactly, lowest bound first, into the collector.

cdef enum:
    TAKEN = 4 * MEASURE_BATCH  # rows taken off the list at a time


cdef int refine(
    Context ctx, Collector* collector, const Candidates* candidates, int32_t* positions, Py_ssize_t count
) except -1 nogil:
    """Measure and collect the eligible rows among up to TAKEN + LANES."""
    cdef double[MEASURE_BATCH + WIDE_LANES] keys
    cdef int32_t[TAKEN + LANES] rows
    cdef PyObject* table = candidates.copies if candidates.copies else <PyObject*> ctx.data
    cdef const int32_t* in_table = positions if candidates.copies else rows
    cdef Py_ssize_t step = ctx.data.rows_in_flight
    cdef Py_ssize_t start = 0, size = 0, i
    cdef Py_ssize_t fetched = 0 if ctx.data.fetch_bytes and not candidates.copies else count
    for i in range(count):
        rows[i] = candidates.row_ids[positions[i]]
    if ctx.is_restricted or collector.own_row >= 0:
        for i in range(count):
            rows[size], positions[size] = rows[i], positions[i]
            size += ctx.is_eligible(collector, rows[i])
        count = size
    while start < count:
        size = min(step, count - start)
        while fetched < min(start + 2 * step, count):
            ctx.data.fetch(rows[fetched])
            fetched += 1
        ctx.measure(collector, <Matrix> table, in_table + start, size, keys)
        ctx.collect(collector, keys, rows + start, size)
        start += size
    return ctx.spend(count * ctx.data.fetch_cost)


cdef int refine_lowest(
    Context ctx, Collector* collector, Candidates* candidates, Py_ssize_t wanted
) except -1 nogil:
    """Take at least `wanted` rows with the lowest bounds off the list, into the collector."""
    cdef int32_t[TAKEN + LANES] taken
    cdef Py_ssize_t n_taken = 0, size = 0, start
    cdef uint32_t lowest
    if candidates.size <= with_spare(wanted):
        size, candidates.size = candidates.size, 0
        for start from 0 <= start < size by TAKEN:
            refine(ctx, collector, candidates, candidates.positions + start, min(TAKEN, size - start))
        return 0
    cdef float cutoff = cutoff_of_lowest(candidates, wanted)
    for start from 0 <= start < candidates.size by LANES:
        lowest = lanes_within(candidates, start, cutoff)
        store_lanes(taken + n_taken, candidates.positions + start, lowest)
        n_taken += count_bits(lowest)
        size = append_lanes(
            candidates, size, candidates.bounds + start, candidates.positions + start,
            lowest ^ first_lanes(candidates.size - start),
        )
        if n_taken > TAKEN:
            refine(ctx, collector, candidates, taken, n_taken)
            n_taken = 0
    candidates.size = size
    return refine(ctx, collector, candidates, taken, n_taken)


cdef int refine_until(
    Context ctx, Collector* collector, Candidates* candidates, Py_ssize_t keep
) except -1 nogil:
    """Verify the lowest bounds, and drop those beyond the limit, until only `keep` are left."""
    cdef Py_ssize_t wanted = max(collector.k - collector.size, collector.k // 2 + 1)
    wanted += collector.own_row >= 0
    while candidates.size > keep:
        refine_lowest(ctx, collector, candidates, wanted)
        tighten_roughly(collector)
        if candidates.size:
            drop_above(candidates, cutoff_now(ctx, collector, candidates))
            wanted += wanted // 2 + 1
    return 0
