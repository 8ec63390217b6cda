# The rows that each query must skip.

cdef enum:
    SKETCH_WORDS = 16
    LONGEST_UNSORTED = 64  # Reading so short a list is quicker than sorting it.


@cython.final
cdef class Exclusions:
    """Query i skips `row_ids[offsets[i]:offsets[i + 1]]`, of int32, with offsets of int64. Long
    lists are sorted in place.

    Nearly every row that is tested is in no list. So each query has a *sketch*, with a bit for each
    of its ids modulo 1,024, and the list is read only if that bit is set.
    """
    cdef readonly cnp.ndarray offsets, row_ids
    cdef cnp.ndarray sketch_array
    cdef const int64_t* starts
    cdef const int32_t* ids
    cdef uint64_t* sketches

    def __init__(self, cnp.ndarray offsets not None, cnp.ndarray row_ids not None):
        cdef Py_ssize_t n_queries = len(offsets) - 1, query, i
        self.offsets, self.row_ids = offsets, row_ids
        self.starts, self.ids = <int64_t*> address(offsets), <int32_t*> address(row_ids)
        self.sketch_array = np.zeros((n_queries, SKETCH_WORDS), np.uint64)
        self.sketches = <uint64_t*> address(self.sketch_array)
        for query in range(n_queries):
            if self.length(query) > LONGEST_UNSORTED:
                row_ids[self.starts[query]:self.starts[query + 1]].sort()
            for i in range(self.starts[query], self.starts[query + 1]):
                self.word_of(query, self.ids[i])[0] |= <uint64_t> 1 << (self.ids[i] & 63)

    cdef inline Py_ssize_t length(self, Py_ssize_t query) noexcept nogil:
        return self.starts[query + 1] - self.starts[query]

    cdef inline void fetch(self, Py_ssize_t query) noexcept nogil:
        prefetch_span(self.word_of(query, 0), 8 * SKETCH_WORDS)
        prefetch_span(self.ids + self.starts[query], 4 * min(self.length(query), LONGEST_UNSORTED))

    cdef inline uint64_t* word_of(self, Py_ssize_t query, size_t row) noexcept nogil:
        return self.sketches + query * SKETCH_WORDS + row // 64 % SKETCH_WORDS

    cdef inline uint64_t sketch_bit(self, Py_ssize_t query, Py_ssize_t row) noexcept nogil:
        return self.word_of(query, row)[0] >> (row & 63) & 1

    cdef inline bint holds(self, Py_ssize_t query, Py_ssize_t row) noexcept nogil:
        return self.sketch_bit(query, row) and self.is_listed(query, row)

    cdef inline uint64_t lanes_left(
        self, Py_ssize_t query, const int32_t* row_ids, uint64_t lanes
    ) noexcept nogil:
        """Those of some lanes whose rows are not listed. No branch depends on the sketch."""
        cdef uint64_t untested = lanes, suspects = 0
        cdef int lane
        while untested:
            lane, untested = lowest_bit(untested), untested & (untested - 1)
            suspects |= self.sketch_bit(query, row_ids[lane]) << lane
        while suspects:
            lane, suspects = lowest_bit(suspects), suspects & (suspects - 1)
            lanes ^= <uint64_t> self.is_listed(query, row_ids[lane]) << lane
        return lanes

    cdef bint is_listed(self, Py_ssize_t query, int32_t row) noexcept nogil:
        cdef const int32_t* ids = self.ids + self.starts[query]
        cdef Py_ssize_t size = self.length(query), half, i
        cdef int32_t n_equal = 0
        while size > LONGEST_UNSORTED:
            half = size // 2
            ids, size = ids + half * (ids[half] <= row), size - half
        for i in range(size):
            n_equal += ids[i] == row
        return n_equal > 0
