# Refining candidates: measuring them exactly, lowest bound first, into the collector.

cdef enum:
    REFINE_BATCH = 4 * MEASURE_BATCH


cdef int refine(
    Context ctx, Collector* collector, const Candidates* rows, int32_t* positions, Py_ssize_t count
) except -1 nogil:
    """Measure and collect the eligible rows at up to REFINE_BATCH + LANES positions."""
    cdef double[MEASURE_BATCH + WIDE_LANES] keys
    cdef int32_t[REFINE_BATCH + LANES] row_ids
    cdef PyObject* matrix = rows.copies if rows.copies else <PyObject*> ctx.data
    cdef const int32_t* in_matrix = positions if rows.copies else row_ids
    cdef Py_ssize_t step = ctx.data.rows_in_flight, start = 0, size = 0, i
    cdef Py_ssize_t n_fetched = 0 if ctx.data.fetch_bytes and not rows.copies else count
    for i in range(count):
        row_ids[i] = rows.row_ids[positions[i]]
    if ctx.is_restricted or collector.own_row >= 0:
        for i in range(count):
            row_ids[size], positions[size] = row_ids[i], positions[i]
            size += ctx.is_eligible(collector, row_ids[i])
        count = size
    while start < count:
        size = min(step, count - start)
        while n_fetched < min(start + 2 * step, count):
            ctx.data.fetch(row_ids[n_fetched])
            n_fetched += 1
        ctx.measure(collector, <Matrix> matrix, in_matrix + start, size, keys)
        ctx.collect(collector, keys, row_ids + start, size)
        start += size
    return ctx.spend(count * ctx.data.fetch_cost)


cdef int refine_lowest(
    Context ctx, Collector* collector, Candidates* rows, Py_ssize_t wanted
) except -1 nogil:
    """Refine and remove the `wanted` candidates with the lowest bounds, and perhaps a few more."""
    cdef int32_t[REFINE_BATCH + LANES] taken
    cdef Py_ssize_t n_taken = 0, size = 0, i
    cdef uint32_t lowest, others
    if rows.size <= with_spare(wanted):
        size, rows.size = rows.size, 0
        for i from 0 <= i < size by REFINE_BATCH:
            refine(ctx, collector, rows, rows.positions + i, min(REFINE_BATCH, size - i))
        return 0
    cdef float cutoff = cutoff_of_lowest(rows, wanted)
    for i from 0 <= i < rows.size by LANES:
        lowest = lanes_within(rows, i, cutoff)
        others = lowest ^ first_lanes(rows.size - i)
        store_lanes(taken + n_taken, rows.positions + i, lowest)
        n_taken += count_bits(lowest)
        size = append_lanes(rows, size, rows.bounds + i, rows.positions + i, others)
        if n_taken > REFINE_BATCH:
            refine(ctx, collector, rows, taken, n_taken)
            n_taken = 0
    rows.size = size
    return refine(ctx, collector, rows, taken, n_taken)


cdef int refine_until(
    Context ctx, Collector* collector, Candidates* rows, Py_ssize_t keep
) except -1 nogil:
    """Refine the lowest bounds and drop those beyond the threshold, until only `keep` are left."""
    cdef Py_ssize_t wanted = max(collector.k - collector.size, collector.k // 2 + 1)
    wanted += collector.own_row >= 0
    while rows.size > keep:
        refine_lowest(ctx, collector, rows, wanted)
        tighten_roughly(collector)
        if rows.size:
            drop_above(rows, cutoff_for(rows, ctx.metric.safe_reach(collector.threshold)))
            wanted += wanted // 2 + 1
    return 0
