# The inverted index: for each token, the rows that have it and their weights.
#
# Rows are cut into blocks, whose scores fit in the first-level cache. A weight is rounded up to the
# high half of a float32, and each token's weights are stored in one of two ways:
#
# - A *list* has a segment for each block with the token: a header, and a posting for each row. The
#   header holds the block's number and the count of postings less one. A posting holds the weight,
#   and in its low half the row's position in the block. END_OF_LIST follows the last segment.
# - A *column* is for a common token. It has every row's weight, two to a word, so that vectors can
#   add it: LANES rows in the low halves of LANES words, and the next LANES in their high halves.

cdef enum:
    POSTING_BITS = 13
    POSTING_BLOCK = 1 << POSTING_BITS  # rows
    SCORE_VECTORS = 4  # that are summed together
    SCORE_ROWS = SCORE_VECTORS * LANES

cdef uint32_t END_OF_LIST = 0xffffffffU, HIGH_HALF = 0xffff0000U
cdef double COMMON_SHARE = 0.03  # of the rows; a token that more have is quicker as a column
# Between these, no product of weights underflows float32 and no score overflows it.
cdef double LEAST_WEIGHT = 2.0**-60, GREATEST_WEIGHT = 2.0**50
cdef double LEAST_SIZE = 2.0**-100  # a smaller size counts as 0, lest float32 round it up
cdef double SIZE_SLACK = 2.0**-20  # covers the rounding of a size, and of its multiples


cdef inline float weight_as_float(double weight) noexcept nogil:
    return min(max(weight, LEAST_WEIGHT), GREATEST_WEIGHT)


cdef inline uint32_t weight_as_high_half(double weight) noexcept nogil:
    cdef float narrow = weight_as_float(weight)
    cdef uint32_t bits
    memcpy(&bits, &narrow, 4)
    return (bits + 0xffff) & HIGH_HALF


cdef inline float size_as_float(double size) noexcept nogil:
    return min(size, FLT_MAX) * (1 - SIZE_SLACK) if size >= LEAST_SIZE else 0


cdef struct TokenEntry:
    int64_t start  # of its words; while the rows are counted, the length of its list
    int32_t n_rows, last_block


@cython.final
@cython.internal
cdef class Postings:
    """Built in two passes over the rows: one counts each token's words, and one writes them."""
    cdef IdSet ids
    cdef uint32_t* numbers  # of the token in each slot
    cdef TokenEntry* entries  # by number
    cdef Py_ssize_t n_tokens
    cdef Py_ssize_t n_padded, fewest_common  # rows in a column, and with a common token
    cdef uint32_t* words
    cdef float* sizes  # by position
    cdef bint has_huge_weight  # so that the scores are no bounds
    cdef object arrays

    def __init__(self, TokenMetric metric, Matrix data, cnp.ndarray rows):
        cdef MetricState state = metric.new_state()
        cdef const int32_t* row_ids = <const int32_t*> address(rows)
        cdef Py_ssize_t n_rows = len(rows), n_blocks = parts_of(n_rows, POSTING_BLOCK), block
        self.n_padded = round_up(n_rows, SCORE_ROWS)
        self.fewest_common = <Py_ssize_t> (COMMON_SHARE * self.n_padded) + 2
        self.grow()
        for block in range(n_blocks):
            with nogil:
                self.visit(metric, state, data, row_ids, n_rows, block, False)
            PyErr_CheckSignals()
        self.lay_out()
        for block in range(n_blocks - 1, -1, -1):
            with nogil:
                self.visit(metric, state, data, row_ids, n_rows, block, True)
            PyErr_CheckSignals()

    def __dealloc__(self):
        free(self.ids.memory.block)
        free(self.numbers)
        free(self.entries)

    cdef inline TokenEntry* find(self, uint64_t id) noexcept nogil:
        cdef Py_ssize_t slot = slot_for(&self.ids, id)
        return self.entries + self.numbers[slot] if self.ids.slots[slot] else NULL

    cdef inline bint is_common(self, const TokenEntry* entry) noexcept nogil:
        return entry.n_rows >= self.fewest_common

    cdef inline int visit(
        self, TokenMetric metric, MetricState state, Matrix data, const int32_t* row_ids,
        Py_ssize_t n_rows, Py_ssize_t block, bint writes,
    ) except -1 nogil:
        cdef Py_ssize_t first = block * POSTING_BLOCK, position, i
        cdef Tokens tokens
        for position in range(first, min(first + POSTING_BLOCK, n_rows)):
            metric.read_tokens(state, data, row_ids[position], &tokens)
            for i in range(tokens.count):
                if writes:
                    self.write(self.find(tokens.ids[i]), position, tokens.weights[i])
                else:
                    self.count(tokens.ids[i], block)
            if writes:
                self.sizes[position] = size_as_float(tokens.size)
        return 0

    cdef inline int count(self, uint64_t id, Py_ssize_t block) except -1 nogil:
        cdef TokenEntry* entry = self.find(id)
        cdef Py_ssize_t slot
        if not entry:
            if 2 * self.n_tokens == self.ids.n_slots:
                self.grow()
            slot, entry = slot_for(&self.ids, id), self.entries + self.n_tokens
            self.ids.slots[slot], self.numbers[slot] = id, self.n_tokens
            entry[0] = TokenEntry(0, 0, -1)
            self.n_tokens += 1
        entry.start += 1 + (entry.last_block != block)
        entry.n_rows, entry.last_block = entry.n_rows + 1, block
        return 0

    cdef int grow(self) except -1 nogil:
        """Double the slots. Half of them may be filled."""
        cdef IdSet old = self.ids
        cdef uint32_t* old_numbers = self.numbers
        cdef Py_ssize_t slot, i
        memset(&self.ids, 0, sizeof(IdSet))
        self.numbers = NULL
        try:
            if self.n_tokens >> 32 or not reset_ids(&self.ids, 2 * old.n_slots):
                out_of_memory()
            self.numbers = <uint32_t*> reallocate(NULL, self.ids.n_slots * sizeof(uint32_t))
            for i in range(old.n_slots):
                if old.slots[i]:
                    slot = slot_for(&self.ids, old.slots[i])
                    self.ids.slots[slot], self.numbers[slot] = old.slots[i], old_numbers[i]
        finally:
            free(old.memory.block)
            free(old_numbers)
        self.entries = <TokenEntry*> reallocate(
            self.entries, self.ids.n_slots // 2 * sizeof(TokenEntry)
        )
        return 0

    cdef lay_out(self):
        """Give each token its words, the columns first. A list starts empty, at its end."""
        cdef Py_ssize_t n_words = 0, i
        for i in range(self.n_tokens):
            if self.is_common(self.entries + i):
                self.entries[i].start = n_words
                n_words += self.n_padded // 2
        cdef Py_ssize_t column_words = n_words
        for i in range(self.n_tokens):
            if not self.is_common(self.entries + i):
                self.entries[i].start += n_words
                n_words = self.entries[i].start + 1
        self.arrays = words, sizes = aligned_bytes(4 * n_words), aligned_bytes(4 * self.n_padded)
        self.words, self.sizes = <uint32_t*> address(words), <float*> address(sizes)
        memset(self.words, 0, 4 * column_words)
        memset(self.words + column_words, 0xff, 4 * (n_words - column_words))
        memset(self.sizes, 0, 4 * self.n_padded)

    cdef inline void write(self, TokenEntry* entry, size_t position, double weight) noexcept nogil:
        """A list grows towards its front, so the blocks must come in falling order."""
        cdef uint32_t* words = self.words + entry.start
        cdef uint32_t high_half = weight_as_high_half(weight), block = position >> POSTING_BITS
        cdef uint32_t header = words[0]
        cdef bint is_new_segment
        self.has_huge_weight |= weight > GREATEST_WEIGHT
        if self.is_common(entry):
            words += position // (2 * LANES) * LANES + position % LANES
            words[0] |= high_half if position & LANES else high_half >> 16
        else:
            is_new_segment = header >> POSTING_BITS != block
            entry.start -= 1 + is_new_segment
            self.words[entry.start] = block << POSTING_BITS if is_new_segment else header + 1
            self.words[entry.start + 1] = high_half | position % POSTING_BLOCK
