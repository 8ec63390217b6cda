# Finders with no filter: every row is measured.

cdef enum:
    SCAN_BLOCK_BYTES = 32768  # of rows, kept in the cache while each query passes over them
    LONGEST_SCAN_BLOCK = 512  # rows


@cython.final
cdef class Scan(Finder):
    def __init__(self, Metric metric, rows):
        self.hold(rows)
        self.name, self.batch, self.divisible = "scan", 64, True
        self.query_cost = self.n_rows * (metric.cost + 0.5)

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t start = run.part_start(self.n_rows), stop = run.part_stop(self.n_rows), i
        cdef Collector** each = <Collector**> reserve(
            &run.finder_memory, count * sizeof(void*), False
        )
        cdef Py_ssize_t step = scan_block(run) if run.data.is_unchecked else stop
        while start < stop:
            step = min(step, stop - start)
            run.data.check(self.row_numbers[start], step)  # unchecked, all rows are here, in order
            for i in range(count):
                each[i] = collectors + i
            scan_blocks(run, each, count, self.row_numbers + start, step, True)
            start += step
        return 0


cdef inline Py_ssize_t scan_block(Run run) noexcept nogil:
    cdef Py_ssize_t n_rows = max(SCAN_BLOCK_BYTES // run.data.row_bytes, 16)
    return min(round_up(n_rows, WIDE_LANES), LONGEST_SCAN_BLOCK)


cdef int scan_blocks(
    Run run, Collector** collectors, Py_ssize_t count, const int32_t* rows, Py_ssize_t n_rows,
    bint rising,
) except -1 nogil:
    cdef Py_ssize_t block = scan_block(run), start = 0, i
    while start < n_rows and count:
        for i in range(count - 1, -1, -1):
            if rising and run.is_closed(collectors[i], rows[start]):
                count -= 1
                collectors[i] = collectors[count]
            else:
                scan_rows(run, collectors[i], rows + start, min(block, n_rows - start))
        start += block
    return 0


cdef int scan_rows(
    Run run, Collector* collector, const int32_t* rows, Py_ssize_t count
) except -1 nogil:
    cdef double[MEASURE_BATCH + WIDE_LANES] keys
    cdef Py_ssize_t start, size
    for start from 0 <= start < count by MEASURE_BATCH:
        size = min(MEASURE_BATCH, count - start)
        run.measure(collector, run.data, rows + start, size, keys)
        run.collect_eligible(collector, keys, rows + start, size)
    return 0


@cython.final
cdef class Blocks(Finder):
    """A scan whose keys come from Python: `keys_of(queries, rows)` gives a matrix of them."""
    cdef object keys_of
    cdef Py_ssize_t block

    def __init__(self, keys_of, rows, double pair_cost, Py_ssize_t batch, Py_ssize_t block):
        self.hold(rows)
        self.name, self.batch, self.divisible = "blocks", batch, True
        self.query_cost = self.n_rows * pair_cost
        self.keys_of, self.block = keys_of, block

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        with gil:
            stop = run.part_stop(self.n_rows)
            for start from run.part_start(self.n_rows) <= start < stop by self.block:
                self.search_block(run, collectors, count, start, min(self.block, stop - start))
                run.poll()
        return 0

    cdef search_block(
        self, Run run, Collector* collectors, Py_ssize_t count, Py_ssize_t start, Py_ssize_t size
    ):
        cdef const int32_t* rows = self.row_numbers + start
        cdef Py_ssize_t i
        queries = run.queries.array[[collectors[i].query for i in range(count)]]
        keys = self.keys_of(queries, run.data.array[self.rows[start:start + size]])
        keys = np.ascontiguousarray(keys, np.float64).reshape(count, size)
        for i, j in np.argwhere(np.isnan(keys)):
            if run.is_eligible(collectors + i, rows[j]):
                raise ValueError(
                    f"metric gave NaN for query {collectors[i].query} and row {rows[j]}"
                )
        cdef const double* cells = <const double*> address(keys)
        with nogil:
            for i in range(count):
                run.collect_eligible(collectors + i, cells + i * size, rows, size)
