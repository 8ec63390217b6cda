# Where answers are written, and how those for parts of the rows are joined.

cdef class Sink:
    """Where finished answers go."""

    cdef void expect(self, Py_ssize_t line) noexcept nogil:
        pass

    cdef int write(self, Run run, const Collector* collector) except -1 nogil:
        return 0


@cython.final
cdef class Table(Sink):
    """Two arrays with a line for each query. Slots without a neighbour get infinity and -1."""
    cdef object arrays
    cdef double* keys
    cdef int64_t* rows
    cdef Py_ssize_t width
    cdef int64_t* lines  # if not NULL, answers are written in turn, and their lines noted here
    cdef Py_ssize_t n_written

    @staticmethod
    cdef Table of(keys, rows, Py_ssize_t width):
        cdef Table table = Table.__new__(Table)
        table.arrays, table.width = (keys, rows), width
        table.keys, table.rows = <double*> address(keys), <int64_t*> address(rows)
        return table

    cdef void expect(self, Py_ssize_t line) noexcept nogil:
        cdef Py_ssize_t first = line * self.width, last = first + min(self.width, 32) - 1, i
        if self.lines:
            return
        for i from first <= i < last + CACHE_LINE // 8 by CACHE_LINE // 8:
            prefetch_to_write(self.keys + min(i, last))
            prefetch_to_write(self.rows + min(i, last))

    cdef int write(self, Run run, const Collector* collector) except -1 nogil:
        cdef Py_ssize_t place = self.n_written if self.lines else collector.line, i
        cdef double* keys = self.keys + place * self.width
        cdef int64_t* rows = self.rows + place * self.width
        if self.lines:
            self.lines[place] = collector.line
            self.n_written += 1
        for i in range(collector.size):
            keys[i], rows[i] = collector.keys[i], collector.rows[i]
        for i in range(collector.size, self.width):
            keys[i], rows[i] = INFINITY, -1
        return 0


@cython.final
cdef class Ragged(Sink):
    """Answers of any length, end to end, in the order they were written."""
    cdef Collector pairs
    cdef readonly cnp.ndarray lines, counts
    cdef Py_ssize_t n_lines

    def __cinit__(self, Py_ssize_t n_lines):
        self.lines, self.counts = np.empty(n_lines, np.int64), np.empty(n_lines, np.int64)

    def __dealloc__(self):
        free(self.pairs.keys)
        free(self.pairs.rows)

    cdef int write(self, Run run, const Collector* collector) except -1 nogil:
        cdef Py_ssize_t size = self.pairs.size + collector.size
        if size + run.request.n_found > run.request.most_found:
            too_many_found(run.request.most_found)
        if size > self.pairs.room:
            grow(&self.pairs, size + size // 2 + 1024)
        if collector.size:
            memcpy(self.pairs.keys + self.pairs.size, collector.keys, 8 * collector.size)
            memcpy(self.pairs.rows + self.pairs.size, collector.rows, 8 * collector.size)
        (<int64_t*> cnp.PyArray_DATA(self.lines))[self.n_lines] = collector.line
        (<int64_t*> cnp.PyArray_DATA(self.counts))[self.n_lines] = collector.size
        self.pairs.size = size
        self.n_lines += 1
        return 0

    def move_to(self, offsets, keys, rows):
        """Put each line's answer at its offset in the flat result, and release it here."""
        cdef const int64_t* starts = <const int64_t*> address(offsets)
        cdef const int64_t* lines = <const int64_t*> address(self.lines)
        cdef const int64_t* counts = <const int64_t*> address(self.counts)
        cdef double* all_keys = <double*> address(keys)
        cdef int64_t* all_rows = <int64_t*> address(rows)
        cdef Py_ssize_t taken = 0, i
        with nogil:
            for i in range(self.n_lines):
                if counts[i]:
                    memcpy(all_keys + starts[lines[i]], self.pairs.keys + taken, 8 * counts[i])
                    memcpy(all_rows + starts[lines[i]], self.pairs.rows + taken, 8 * counts[i])
                    taken += counts[i]
            self.n_lines = 0
            grow(&self.pairs, 0)


@cython.final
cdef class Merge(Finder):
    """Offers what a thread found, for every line, in its part of the rows."""
    cdef Ragged found
    cdef cnp.ndarray spans

    def __init__(self, Ragged found):
        stops = np.cumsum(found.counts)
        self.found, self.spans = found, np.empty((len(stops), 2), np.int64)
        self.spans[found.lines, 0], self.spans[found.lines, 1] = stops - found.counts, stops

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef const int64_t* spans = <const int64_t*> cnp.PyArray_DATA(self.spans)
        cdef Py_ssize_t i, pair
        cdef int32_t row
        for i in range(count):
            for pair in range(spans[2 * collectors[i].line], spans[2 * collectors[i].line + 1]):
                row = self.found.pairs.rows[pair]
                run.collect(collectors + i, self.found.pairs.keys + pair, &row, 1)
        return 0
