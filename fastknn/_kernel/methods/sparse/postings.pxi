# The inverted index: for each token, the rows that have it and their weights.
#
# Rows are cut into blocks, whose scores fit in the first-level cache. A weight is rounded up to the
# high half of a float32, and each token's weights are stored in one of two ways:
#
# - A *list* has a segment for each block with the token: a header, and a posting for each row. The
#   header holds the block's number and the count of postings less one. A posting holds the weight,
#   and in its low half the row's position in the block. A word of ones ends the list.
# - A *column* is for a common token. It has every row's weight, two to a word, so that vectors can
#   add it: LANES rows in the low halves of LANES words, and the next LANES in their high halves.

cdef enum:
    POSTING_BITS = 13
    POSTING_BLOCK = 1 << POSTING_BITS  # rows
    SCORE_VECTORS = 4  # that are summed together
    SCORE_ROWS = SCORE_VECTORS * LANES

cdef uint32_t HIGH_HALF = 0xffff0000U
cdef double COMMON_SHARE = 0.04  # of the rows; a token that more have is quicker as a column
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


cdef struct Occurrence:
    uint32_t token, posting  # the token's number, and a posting for the row that has it


@cython.final
@cython.internal
cdef class Postings:
    """Built in two passes: one notes and counts each token's rows, and one writes its words."""
    cdef IdSet ids
    cdef uint32_t* numbers  # of the token in each slot
    cdef TokenEntry* entries  # by number
    cdef Py_ssize_t n_tokens
    cdef Py_ssize_t n_padded, fewest_common  # rows in a column, and with a common token
    cdef uint32_t* words
    cdef float* sizes  # by position
    cdef bint has_huge_weight  # so that the scores are no bounds
    cdef cnp.ndarray word_array, size_array

    def __init__(self, TokenMetric metric, Matrix data, cnp.ndarray row_ids):
        self.n_padded = round_up(len(row_ids), SCORE_ROWS)
        self.fewest_common = <Py_ssize_t> (COMMON_SHARE * self.n_padded) + 2
        self.size_array = np.zeros(self.n_padded, np.float32)
        self.sizes = <float*> address(self.size_array)
        self.grow()
        blocks = [
            self.read_block(metric, data, row_ids[first:first + POSTING_BLOCK], first)
            for first in range(0, len(row_ids), POSTING_BLOCK)
        ]
        self.lay_out()
        while blocks:  # A list grows towards its front, so the last block comes first.
            occurrences = blocks.pop()
            self.write_block(occurrences, len(blocks))

    def __dealloc__(self):
        free(self.ids.memory.block)
        free(self.numbers)
        free(self.entries)

    cdef inline const TokenEntry* find(self, uint64_t id) noexcept nogil:
        cdef Py_ssize_t slot = slot_for(&self.ids, id)
        return self.entries + self.numbers[slot] if self.ids.slots[slot] else NULL

    cdef inline bint is_common(self, const TokenEntry* entry) noexcept nogil:
        return entry.n_rows >= self.fewest_common

    cdef read_block(self, TokenMetric metric, Matrix data, cnp.ndarray rows, Py_ssize_t first):
        """Count the tokens of one block's rows, and return their occurrences."""
        cdef MetricState state = metric.new_state()
        cdef const int32_t* row_ids = <const int32_t*> address(rows)
        cdef Py_ssize_t n_rows = len(rows), count = 0, row, i
        cdef Tokens tokens
        for row in range(n_rows):
            count += metric.most_tokens(data, row_ids[row])
        found, count = np.empty(count, np.uint64), 0
        cdef Occurrence* occurrences = <Occurrence*> address(found)
        with nogil:
            for row in range(n_rows):
                metric.read_tokens(state, data, row_ids[row], &tokens)
                self.sizes[first + row] = size_as_float(tokens.size)
                for i in range(tokens.count):
                    self.has_huge_weight |= tokens.weights[i] > GREATEST_WEIGHT
                    occurrences[count].token = self.count(tokens.ids[i], first >> POSTING_BITS)
                    occurrences[count].posting = weight_as_high_half(tokens.weights[i]) | row
                    count += 1
        PyErr_CheckSignals()
        return found[:count]

    cdef inline Py_ssize_t count(self, uint64_t id, Py_ssize_t block) except -1 nogil:
        """Count one more row for a token, and return its number."""
        cdef Py_ssize_t slot = slot_for(&self.ids, id)
        if not self.ids.slots[slot]:
            if 2 * self.n_tokens == self.ids.n_slots:
                self.grow()
                slot = slot_for(&self.ids, id)
            self.ids.slots[slot], self.numbers[slot] = id, self.n_tokens
            self.entries[self.n_tokens] = TokenEntry(0, 0, -1)
            self.n_tokens += 1
        cdef TokenEntry* entry = self.entries + self.numbers[slot]
        entry.start += 1 + (entry.last_block != block)
        entry.n_rows, entry.last_block = entry.n_rows + 1, block
        return self.numbers[slot]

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
        self.word_array = aligned_bytes(4 * n_words)
        self.words = <uint32_t*> address(self.word_array)
        memset(self.words, 0, 4 * column_words)
        memset(self.words + column_words, 0xff, 4 * (n_words - column_words))

    cdef write_block(self, cnp.ndarray found, uint32_t block):
        cdef const Occurrence* occurrences = <const Occurrence*> address(found)
        cdef Py_ssize_t count = len(found), i
        with nogil:
            for i in range(count):
                self.put(self.entries + occurrences[i].token, block, occurrences[i].posting)
        PyErr_CheckSignals()

    cdef inline void put(self, TokenEntry* entry, uint32_t block, uint32_t posting) noexcept nogil:
        cdef size_t position = block << POSTING_BITS | <uint16_t> posting, word
        cdef uint32_t header
        cdef bint is_new_segment
        if self.is_common(entry):
            word = entry.start + position // (2 * LANES) * LANES + position % LANES
            self.words[word] |= posting >> 16 << 16 * (position // LANES % 2)
        else:
            header = self.words[entry.start]
            is_new_segment = header >> POSTING_BITS != block
            entry.start -= 1 + is_new_segment
            self.words[entry.start] = block << POSTING_BITS if is_new_segment else header + 1
            self.words[entry.start + 1] = posting
