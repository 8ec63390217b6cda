# Where answers are written, and how those for parts of the rows are joined.

@cython.internal
cdef class Output:
    """Takes one thread's finished answers."""

    cdef void expect(self, Py_ssize_t position) noexcept nogil:
        """Prefetch the memory for an answer that will soon be written."""

    cdef int write(self, Context ctx, const Collector* collector) except -1 nogil:
        return 0


@cython.final
@cython.internal
cdef class TableOutput(Output):
    """Two arrays with a row for each query. Slots without a neighbour get infinity and -1."""
    cdef object arrays
    cdef double* keys
    cdef int64_t* rows
    cdef Py_ssize_t width
    cdef int64_t* positions  # if set, answers are written in turn and their positions noted here
    cdef Py_ssize_t n_written

    @staticmethod
    cdef TableOutput of(keys, rows, Py_ssize_t width):
        cdef TableOutput table = TableOutput.__new__(TableOutput)
        table.arrays, table.width = (keys, rows), width
        table.keys, table.rows = <double*> address(keys), <int64_t*> address(rows)
        return table

    cdef void expect(self, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t first = position * self.width, last = first + min(self.width, 32) - 1, i
        if self.positions:
            return
        for i from first <= i < last + CACHE_LINE // 8 by CACHE_LINE // 8:
            prefetch_to_write(self.keys + min(i, last))
            prefetch_to_write(self.rows + min(i, last))

    cdef int write(self, Context ctx, const Collector* collector) except -1 nogil:
        cdef Py_ssize_t row = self.n_written if self.positions else collector.position, i
        cdef double* keys = self.keys + row * self.width
        cdef int64_t* rows = self.rows + row * self.width
        if self.positions:
            self.positions[row] = collector.position
            self.n_written += 1
        for i in range(collector.size):
            keys[i], rows[i] = collector.keys[i], collector.row_ids[i]
        for i in range(collector.size, self.width):
            keys[i], rows[i] = INFINITY, -1
        return 0


@cython.final
@cython.internal
cdef class CountOutput(Output):
    """The size of each answer."""
    cdef int64_t* counts

    cdef int write(self, Context ctx, const Collector* collector) except -1 nogil:
        self.counts[collector.position] = collector.size + collector.n_dropped
        return 0


@cython.final
cdef class RaggedOutput(Output):
    """Answers of any length, end to end, in the order they were written."""
    cdef Collector pairs
    cdef readonly cnp.ndarray positions, counts
    cdef Py_ssize_t n_answers

    def __cinit__(self, Py_ssize_t n_answers):
        self.positions, self.counts = np.empty((2, n_answers), np.int64)

    def __dealloc__(self):
        free(self.pairs.keys)
        free(self.pairs.row_ids)

    cdef int write(self, Context ctx, const Collector* collector) except -1 nogil:
        cdef Py_ssize_t size = self.pairs.size + collector.size
        if size + ctx.request.n_found > ctx.request.most_found:
            too_many_found(ctx.request.most_found)
        if size > self.pairs.room:
            grow_collector(&self.pairs, size + size // 2 + 1024)
        if collector.size:
            memcpy(self.pairs.keys + self.pairs.size, collector.keys, 8 * collector.size)
            memcpy(self.pairs.row_ids + self.pairs.size, collector.row_ids, 8 * collector.size)
        (<int64_t*> cnp.PyArray_DATA(self.positions))[self.n_answers] = collector.position
        (<int64_t*> cnp.PyArray_DATA(self.counts))[self.n_answers] = collector.size
        self.pairs.size = size
        self.n_answers += 1
        return 0

    def move_to(self, offsets, keys, rows):
        """Put each answer at its offset in the flat result, and release it here."""
        cdef const int64_t* starts = <const int64_t*> address(offsets)
        cdef const int64_t* positions = <const int64_t*> address(self.positions)
        cdef const int64_t* counts = <const int64_t*> address(self.counts)
        cdef double* all_keys = <double*> address(keys)
        cdef int64_t* all_rows = <int64_t*> address(rows)
        cdef Py_ssize_t taken = 0, i
        with nogil:
            for i in range(self.n_answers):
                if counts[i]:
                    memcpy(all_keys + starts[positions[i]], self.pairs.keys + taken, 8 * counts[i])
                    memcpy(
                        all_rows + starts[positions[i]], self.pairs.row_ids + taken, 8 * counts[i]
                    )
                    taken += counts[i]
            self.n_answers = 0
            grow_collector(&self.pairs, 0)


@cython.final
@cython.internal
cdef class MergeSearcher(Searcher):
    """Offers what a thread found, for every query, in its part of the rows."""
    cdef RaggedOutput found
    cdef cnp.ndarray spans

    def __init__(self, RaggedOutput found):
        stops = np.cumsum(found.counts)
        self.found, self.spans = found, np.empty((len(stops), 2), np.int64)
        self.spans[found.positions, 0], self.spans[found.positions, 1] = stops - found.counts, stops

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef const int64_t* spans = <const int64_t*> cnp.PyArray_DATA(self.spans)
        cdef Py_ssize_t span, pair, i
        cdef int32_t row
        for i in range(count):
            span = 2 * collectors[i].position
            for pair in range(spans[span], spans[span + 1]):
                row = self.found.pairs.row_ids[pair]
                ctx.collect(collectors + i, self.found.pairs.keys + pair, &row, 1)
        return 0
