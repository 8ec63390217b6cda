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
#
# One more column, the *summary*, has a norm of each row's weights in all the others.

cdef enum:
    POSTING_BITS = 13
    POSTING_BLOCK = 1 << POSTING_BITS  # rows
    STRIP_ROWS = 2 * LANES  # rows, whose weights in a column fill a vector

cdef double INVERT_ROW_NS = 60, INVERT_TOKEN_NS = 20  # to build, for each row and each token
cdef uint32_t HIGH_HALF = 0xffff0000U
cdef double COMMON_SHARE = 0.08  # of the rows; a token that more have is quicker as a column
# Between these, no product of weights underflows float32 and no score overflows it.
cdef double LEAST_WEIGHT = 2.0**-60, GREATEST_WEIGHT = 2.0**50
cdef double LEAST_SIZE = 2.0**-100  # a smaller size counts as 0, lest float32 round it up
cdef double SIZE_SLACK = 2.0**-20  # covers the rounding of a size, and of its multiples


cdef inline float weight_as_float(double weight) noexcept nogil:
    return min(max(weight, LEAST_WEIGHT), GREATEST_WEIGHT)


cdef inline uint32_t as_high_half(float weight) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &weight, 4)
    return (bits + 0xffff) & HIGH_HALF


cdef inline float size_as_float(double size) noexcept nogil:
    return min(size, FLT_MAX) * (1 - SIZE_SLACK) if size >= LEAST_SIZE else 0


cdef inline double summary_term(bint multiplies, double weight) noexcept nogil:
    return weight * weight if multiplies else weight


cdef inline float summary_weight(bint multiplies, double total) noexcept nogil:
    """Two rows score no more on some tokens than on one whose weights are these norms of theirs."""
    return sqrt(total) if multiplies else total


cdef inline void put_in_column(uint32_t* column, size_t position, uint32_t weight) noexcept nogil:
    cdef size_t word = position // STRIP_ROWS * LANES + position % LANES
    column[word] |= weight >> 16 << 16 * (position // LANES % 2)


cdef struct TokenEntry:
    int64_t start  # of its words
    int32_t n_rows, n_blocks


cdef struct Segment:
    uint64_t id  # of its token
    int64_t start  # of its header in the index
    uint32_t token, count  # the token's number in the index, and its postings in the block


cdef struct Occurrence:
    uint32_t token, posting  # the token's number in the block, and a posting for a row that has it


@cython.final
@cython.internal
cdef class InvertedBlock:
    """The postings of one block of rows, by token, on their way into the index."""
    cdef Py_ssize_t number, n_segments
    cdef Segment* segments
    cdef uint32_t* postings  # those of each segment in turn
    cdef bint has_huge_weight

    def __dealloc__(self):
        free(self.segments)
        free(self.postings)

    cdef read(self, TokenMetric metric, Matrix data, cnp.ndarray rows, float* sizes):
        cdef MetricState state = metric.new_state()
        cdef Vocabulary vocabulary = Vocabulary()
        cdef const int32_t* row_ids = <const int32_t*> address(rows)
        cdef Py_ssize_t n_rows = len(rows), count = 0, row, i
        cdef Occurrence* found
        cdef Tokens tokens
        with nogil:
            for row in range(n_rows):
                count += metric.most_tokens(data, row_ids[row])
        memory = np.empty(count, np.uint64)
        found, count = <Occurrence*> address(memory), 0
        with nogil:
            for row in range(n_rows):
                metric.read_tokens(state, data, row_ids[row], &tokens)
                sizes[row] = size_as_float(tokens.size)
                for i in range(tokens.count):
                    self.has_huge_weight |= tokens.weights[i] > GREATEST_WEIGHT
                    found[count].token = vocabulary.learn(tokens.ids[i])
                    found[count].posting = as_high_half(weight_as_float(tokens.weights[i])) | row
                    count += 1
            self.sort(vocabulary, found, count)

    cdef int sort(
        self, Vocabulary vocabulary, const Occurrence* found, Py_ssize_t count
    ) except -1 nogil:
        """A counting sort, during which a segment's `start` is where its next posting goes."""
        cdef Py_ssize_t total = 0, i
        self.n_segments = vocabulary.size
        self.segments = <Segment*> reallocate(NULL, (self.n_segments + 1) * sizeof(Segment))
        self.postings = <uint32_t*> reallocate(NULL, 4 * (count + 1))
        cdef Segment* segments = self.segments
        for i in range(self.n_segments):
            segments[i] = Segment(vocabulary.ids[i], 0, 0, 0)
        for i in range(count):
            segments[found[i].token].count += 1
        for i in range(self.n_segments):
            segments[i].start, total = total, total + segments[i].count
        for i in range(count):
            self.postings[segments[found[i].token].start] = found[i].posting
            segments[found[i].token].start += 1
        return 0


@cython.final
@cython.internal
cdef class Postings:
    """Threads invert the blocks. One then finds a place for each segment, and all write them."""
    cdef Vocabulary vocabulary
    cdef TokenEntry* entries  # by number
    cdef Py_ssize_t n_padded, fewest_common  # rows in a column, and with a common token
    cdef uint32_t* words  # the summary comes first
    cdef float* sizes  # by position
    cdef bint has_huge_weight  # so that the scores are no bounds
    cdef cnp.ndarray entry_array, word_array, size_array

    def __init__(self, TokenMetric metric, Matrix data, cnp.ndarray row_ids, parallel_for):
        self.n_padded = round_up(len(row_ids), STRIP_ROWS)
        self.fewest_common = <Py_ssize_t> (COMMON_SHARE * self.n_padded) + 2
        self.size_array = np.zeros(self.n_padded, np.float32)
        self.sizes = <float*> address(self.size_array)
        blocks = [None] * parts_of(len(row_ids), POSTING_BLOCK)
        cost = POSTING_BLOCK * (INVERT_ROW_NS + INVERT_TOKEN_NS * metric.typical_length)
        parallel_for(partial(self.invert, metric, data, row_ids, blocks), len(blocks), cost)
        self.count_tokens(blocks)
        self.lay_out(blocks)
        parallel_for(partial(self.write, metric.multiplies, blocks), len(blocks), cost / 4)

    cdef inline const TokenEntry* find(self, uint64_t id) noexcept nogil:
        cdef Py_ssize_t number = self.vocabulary.find(id)
        return self.entries + number if number >= 0 else NULL

    cdef inline bint is_common(self, const TokenEntry* entry) noexcept nogil:
        return entry.n_rows >= self.fewest_common

    def invert(self, TokenMetric metric, Matrix data, row_ids, list blocks, start, stop):
        cdef InvertedBlock block
        cdef Py_ssize_t first
        for number in range(start, stop):
            block = blocks[number] = InvertedBlock()
            block.number, first = number, number * POSTING_BLOCK
            block.read(metric, data, row_ids[first:first + POSTING_BLOCK], self.sizes + first)
            PyErr_CheckSignals()

    cdef count_tokens(self, list blocks):
        cdef InvertedBlock block
        cdef Segment segment
        cdef Py_ssize_t i
        self.vocabulary = Vocabulary()
        for block in blocks:
            self.has_huge_weight = self.has_huge_weight or block.has_huge_weight
            with nogil:
                for i in range(block.n_segments):
                    block.segments[i].token = self.vocabulary.learn(block.segments[i].id)
            PyErr_CheckSignals()
        self.entry_array = np.zeros(self.vocabulary.size * sizeof(TokenEntry), np.uint8)
        self.entries = <TokenEntry*> address(self.entry_array)
        for block in blocks:
            for segment in block.segments[:block.n_segments]:
                self.entries[segment.token].n_rows += segment.count
                self.entries[segment.token].n_blocks += 1

    cdef lay_out(self, list blocks):
        """Give each token its words, the columns first, and each segment its place in them."""
        cdef Py_ssize_t n_words = self.n_padded // 2, n_tokens = self.vocabulary.size, i
        cdef InvertedBlock block
        cdef TokenEntry* entry
        for entry in self.entries[:n_tokens]:
            if self.is_common(entry):
                entry.start, n_words = n_words, n_words + self.n_padded // 2
        cdef Py_ssize_t column_words = n_words
        for entry in self.entries[:n_tokens]:
            if not self.is_common(entry):
                entry.start = n_words + entry.n_rows + entry.n_blocks
                n_words = entry.start + 1
        for block in reversed(blocks):  # A list starts empty, and grows towards its front.
            for i in range(block.n_segments):
                entry = self.entries + block.segments[i].token
                if not self.is_common(entry):
                    entry.start -= 1 + block.segments[i].count
                block.segments[i].start = entry.start
        self.word_array = aligned_bytes(4 * n_words)
        self.words = <uint32_t*> address(self.word_array)
        memset(self.words, 0, 4 * column_words)
        memset(self.words + column_words, 0xff, 4 * (n_words - column_words))

    def write(self, bint multiplies, list blocks, start, stop):
        cdef InvertedBlock block
        memory = np.empty(min(self.n_padded, POSTING_BLOCK))
        cdef double* totals = <double*> address(memory)
        for number in range(start, stop):
            block, blocks[number] = blocks[number], None
            with nogil:
                self.write_block(multiplies, block, totals)
            PyErr_CheckSignals()

    cdef void write_block(
        self, bint multiplies, InvertedBlock block, double* totals
    ) noexcept nogil:
        cdef Py_ssize_t first = block.number * POSTING_BLOCK, row, i
        cdef Py_ssize_t n_rows = min(POSTING_BLOCK, self.n_padded - first)
        cdef const uint32_t* postings = block.postings
        cdef uint32_t* words
        cdef Segment segment
        memset(totals, 0, n_rows * sizeof(double))
        for segment in block.segments[:block.n_segments]:
            words = self.words + segment.start
            if self.is_common(self.entries + segment.token):
                for i in range(segment.count):
                    row = <uint16_t> postings[i]
                    put_in_column(words, first + row, postings[i])
                    totals[row] += summary_term(multiplies, (<const float*> postings)[i])
            else:
                words[0] = first | segment.count - 1
                memcpy(words + 1, postings, 4 * segment.count)
            postings += segment.count
        for row in range(n_rows):
            put_in_column(
                self.words, first + row, as_high_half(summary_weight(multiplies, totals[row]))
            )
