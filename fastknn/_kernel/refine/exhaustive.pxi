# Measuring every one of some rows, for searchers that have no filter or whose filter has failed.

cdef enum:
    SCAN_BLOCK_BYTES = 32768  # of rows, kept in the cache while each query passes over them
    SHORTEST_SCAN_BLOCK = 16  # rows
    LONGEST_SCAN_BLOCK = 512
cdef double EXHAUSTIVE_QUERY_NS = 50  # to start and finish a query
cdef double EXHAUSTIVE_ACCEPT_NS = 15  # for each row that enters the top k on the way


cdef Cost exhaustive_cost(Matrix data, Py_ssize_t n_rows, double k, double pair_cost):
    cdef double accepting = EXHAUSTIVE_ACCEPT_NS * k * log(2 * n_rows / k)
    return Cost(n_rows * data.stream_cost, n_rows * pair_cost + EXHAUSTIVE_QUERY_NS + accepting, 0)


cdef inline Py_ssize_t scan_block_rows(Context ctx) noexcept nogil:
    cdef Py_ssize_t n_rows = max(SCAN_BLOCK_BYTES // ctx.data.row_bytes, SHORTEST_SCAN_BLOCK)
    return min(round_up(n_rows, WIDE_LANES), LONGEST_SCAN_BLOCK)


cdef int scan_blocks(
    Context ctx, Collector** collectors, Py_ssize_t count, const int32_t* row_ids,
    Py_ssize_t n_rows, bint is_rising,
) except -1 nogil:
    """If the ids rise, a collector is dropped from the array once it can take no later row."""
    cdef Py_ssize_t block = scan_block_rows(ctx), start = 0, i
    while start < n_rows and count:
        for i in range(count - 1, -1, -1):
            if is_rising and ctx.is_closed(collectors[i], row_ids[start]):
                count -= 1
                collectors[i] = collectors[count]
            else:
                scan_rows(ctx, collectors[i], row_ids + start, min(block, n_rows - start))
        start += block
    return 0


cdef int scan_rows(
    Context ctx, Collector* collector, const int32_t* row_ids, Py_ssize_t count
) except -1 nogil:
    cdef double[MEASURE_BATCH + WIDE_LANES] keys
    cdef Py_ssize_t start, size
    for start from 0 <= start < count by MEASURE_BATCH:
        size = min(MEASURE_BATCH, count - start)
        ctx.measure(collector, ctx.data, row_ids + start, size, keys)
        ctx.collect_eligible(collector, keys, row_ids + start, size)
    return 0
