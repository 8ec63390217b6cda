# The metric for strings.

cdef enum:
    LETTER_BUCKETS = 32


cdef inline double edit_cost(double query_length, double row_length) noexcept nogil:
    return 12 + 1.8 * row_length * ceil(query_length / 64)


@cython.final
@cython.internal
cdef class LevenshteinState(MetricState):
    cdef Pattern pattern

    def __dealloc__(self):
        free(self.pattern.alphabet.slot_memory.block)
        free(self.pattern.alphabet.letter_memory.block)
        free(self.pattern.memory.block)


cdef inline Pattern* pattern_of(MetricState state) noexcept nogil:
    return &(<LevenshteinState> state).pattern


cdef class Levenshtein(Metric):
    """Strings embed as counters of their letters and length, in which a step flips one bit.

    An edit takes two steps: a letter for another, or a letter and the length.
    """
    cdef Py_ssize_t letter_words, length_words  # the counters' sizes
    cdef double typical_length

    def __init__(self, double typical_length):
        Metric.__init__(self, 1, DIFFERING_BITS)
        self.typical_length, self.is_tight = typical_length, False
        self.letter_words = min(3 + <Py_ssize_t> (typical_length / 8), 64)
        self.length_words = min(1 + <Py_ssize_t> (typical_length / 64), 16)
        self.cost = edit_cost(typical_length, typical_length)

    cdef MetricState new_state(self):
        return LevenshteinState.__new__(LevenshteinState, self)

    cdef double rows_left(self, double n_rows, double k) noexcept:
        """As found for words and unrelated phrases."""
        return 2 * n_rows * pow(k / n_rows, 4 / (1 + self.typical_length))

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t number) except -1 nogil:
        cdef Pattern* pattern = pattern_of(state)
        cdef Text text = text_at(queries, number)
        cdef Py_ssize_t n_words = parts_of(text.length, 64), n_matches, i
        reset_alphabet(&pattern.alphabet, text.highest_letter, text.length)
        learn_letters(&pattern.alphabet, &text)
        n_matches = pattern.alphabet.size * n_words
        pattern.matches = <uint64_t*> reserve(&pattern.memory, 8 * (n_matches + 2 * n_words), False)
        pattern.column = pattern.matches + n_matches
        pattern.length, pattern.n_words = text.length, n_words
        state.cost = edit_cost(text.length, self.typical_length)
        memset(pattern.matches, 0, 8 * n_matches)
        for i in range(text.length):
            pattern.matches[slot_at(&pattern.alphabet, &text, i) * n_words + i // 64] |= (
                <uint64_t> 1 << i % 64
            )
        if text.length <= SHORT_TEXT:
            memset(pattern.byte_matches, 0, sizeof(pattern.byte_matches))
            for i in range(text.length):
                if letter_at(&text, i) < 256:
                    pattern.byte_matches[letter_at(&text, i)] |= <uint32_t> 1 << i
        return 0

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef Text[LANES] texts
        cdef int32_t[MEASURE_BATCH] hopeful
        cdef double[LANES] distances
        cdef PyObject** strings = <PyObject**> data.cells
        cdef Py_ssize_t most = <Py_ssize_t> max(-1, min(threshold, 1e18))
        cdef Py_ssize_t n_hopeful = 0, first, size, gap, i
        for i in range(count):
            prefetch_span(strings[row_ids[i]], CACHE_LINE)
        for i in range(count):  # no distance is less than the gap between the lengths
            gap = PyUnicode_GET_LENGTH(strings[row_ids[i]]) - pattern_of(state).length
            keys[i], hopeful[n_hopeful] = INFINITY, i
            n_hopeful += (gap <= most) & (-gap <= most)
        for first from 0 <= first < n_hopeful by LANES:
            size = min(LANES, n_hopeful - first)
            for i in range(size):
                texts[i] = text_at(data, row_ids[hopeful[first + i]])
            edit_distances(pattern_of(state), texts, size, distances)
            for i in range(size):
                keys[hopeful[first + i]] = distances[i]

    cdef double reach(self, double key) noexcept nogil:
        return 2 * key

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return 32 * (self.letter_words + self.length_words)

    cdef void embed_bits(
        self, MetricState state, Matrix rows, Py_ssize_t row, uint32_t* zeroed
    ) noexcept nogil:
        cdef Text text = text_at(rows, row)
        cdef uint8_t[LETTER_BUCKETS] next_word
        cdef uint32_t* length_bits = zeroed + self.letter_words
        cdef uint32_t bucket, next_bit = 0
        cdef Py_ssize_t i
        memset(next_word, 0, sizeof(next_word))
        for i in range(text.length):
            bucket = letter_at(&text, i) % LETTER_BUCKETS
            zeroed[next_word[bucket]] ^= <uint32_t> 1 << bucket
            length_bits[next_bit // 32] ^= <uint32_t> 1 << next_bit % 32
            next_word[bucket] = next_round(next_word[bucket], self.letter_words)
            next_bit = next_round(next_bit, 32 * self.length_words)


cdef inline uint32_t next_round(uint32_t place, uint32_t size) noexcept nogil:
    return place + 1 if place + 1 < size else 0
