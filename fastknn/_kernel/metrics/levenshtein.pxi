# The metric for strings.

cdef enum:
    LETTER_BUCKETS = 32  # one for each bit of a word

cdef double EDIT_PAIR_NS = 12  # a distance between two strings
cdef double EDIT_STEP_NS = 1.8  # each of Myers' steps in it


cdef inline double edit_cost(double query_length, double row_length) noexcept nogil:
    return EDIT_PAIR_NS + EDIT_STEP_NS * row_length * ceil(query_length / 64)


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
    """The edit distance. A string embeds as a counter for each bucket of letters, and one for its
    length. They are Johnson counters, in which counting one up or down flips exactly one bit.

    An edit moves at most two counters by one: those of two letters, or of a letter and the length.
    So strings that are t edits apart differ in at most 2t bits.
    """
    cdef Py_ssize_t letter_words, length_words  # enough that typical strings do not wrap a counter
    cdef double typical_length

    def __init__(self, double typical_length):
        Metric.__init__(self, 1, DIFFERING_BITS)
        self.typical_length, self.is_tight = typical_length, False
        self.letter_words = min(3 + <Py_ssize_t> (typical_length / 8), 64)
        self.length_words = min(1 + <Py_ssize_t> (typical_length / 64), 16)
        self.cost = edit_cost(typical_length, typical_length)

    cdef MetricState new_state(self):
        return LevenshteinState.__new__(LevenshteinState, self)

    cdef double extra_candidates(self, double n_rows, double k) noexcept:
        """This curve was fitted to words and to unrelated phrases."""
        return 2 * n_rows * pow(k / n_rows, 4 / (1 + self.typical_length))

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        cdef Pattern* pattern = pattern_of(state)
        cdef Text text = text_at(queries, row_id)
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
        cdef int32_t[MEASURE_BATCH] candidates
        cdef double[LANES] distances
        cdef PyObject** strings = <PyObject**> data.cells
        cdef Py_ssize_t most = <Py_ssize_t> max(-1, min(threshold, 1e18))
        cdef Py_ssize_t n_candidates = 0, first, size, gap, i
        for i in range(count):
            prefetch_span(strings[row_ids[i]], CACHE_LINE)
        for i in range(count):  # No distance is less than the gap between the lengths.
            gap = PyUnicode_GET_LENGTH(strings[row_ids[i]]) - pattern_of(state).length
            keys[i], candidates[n_candidates] = INFINITY, i
            n_candidates += (gap <= most) & (-gap <= most)
        for first from 0 <= first < n_candidates by LANES:
            size = min(LANES, n_candidates - first)
            for i in range(size):
                texts[i] = text_at(data, row_ids[candidates[first + i]])
            edit_distances(pattern_of(state), texts, size, distances)
            for i in range(size):
                keys[candidates[first + i]] = distances[i]

    cdef double reach(self, double key) noexcept nogil:
        return 2 * key

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return 32 * (self.letter_words + self.length_words)

    cdef void embed_bits(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, uint32_t* zeroed
    ) noexcept nogil:
        cdef Text text = text_at(rows, row_id)
        cdef uint8_t[LETTER_BUCKETS] next_word
        cdef uint32_t* length_bits = zeroed + self.letter_words
        cdef uint32_t bucket, next_bit = 0
        cdef Py_ssize_t i
        memset(next_word, 0, sizeof(next_word))
        for i in range(text.length):
            bucket = letter_at(&text, i) % LETTER_BUCKETS
            zeroed[next_word[bucket]] ^= <uint32_t> 1 << bucket
            length_bits[next_bit // 32] ^= <uint32_t> 1 << next_bit % 32
            next_word[bucket] = next_in_cycle(next_word[bucket], self.letter_words)
            next_bit = next_in_cycle(next_bit, 32 * self.length_words)


cdef inline uint32_t next_in_cycle(uint32_t position, uint32_t size) noexcept nogil:
    return position + 1 if position + 1 < size else 0
