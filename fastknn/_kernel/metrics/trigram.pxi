# The trigram distance between strings, as in PostgreSQL's pg_trgm.

cdef extern from "Python.h" nogil:
    # These only read Python's constant tables, so they need no GIL.
    bint Py_UNICODE_ISALPHA(uint32_t)
    bint Py_UNICODE_ISDECIMAL(uint32_t)
    uint32_t Py_UNICODE_TOLOWER(uint32_t)

cdef enum:
    LETTER_BITS = 21  # A trigram's id is its three code points, side by side.
    BLANK = 32
    SLOTS_PER_TRIGRAM = 8  # so that few ids collide

cdef double TRIGRAM_PAIR_NS = 20  # a distance between two strings
cdef double TRIGRAM_LETTER_NS = 4  # each letter of the row


cdef uint32_t fold_letter(uint32_t letter) noexcept nogil:
    """A letter or digit in lower case, and a blank for anything else."""
    if Py_UNICODE_ISALPHA(letter) or Py_UNICODE_ISDECIMAL(letter):
        return Py_UNICODE_TOLOWER(letter)
    return BLANK


cdef uint32_t[256] FOLDED_LATIN = [fold_letter(letter) for letter in range(256)]


cdef struct Trigrams:
    IdSet ids
    uint64_t* listed  # the same ids
    Py_ssize_t count
    Buffer memory


cdef bint find_trigrams(Text text, Trigrams* found) noexcept nogil:
    """Each word counts as having two blanks before it and one after. False if memory is short."""
    cdef uint64_t two_blanks = BLANK << LETTER_BITS | BLANK, last_two = two_blanks, trigram
    cdef Py_ssize_t count = 0, slot, i
    cdef uint32_t letter
    found.listed = <uint64_t*> try_reserve(&found.memory, 8 * (text.length + 1), False)
    if not (found.listed and reset_ids(&found.ids, SLOTS_PER_TRIGRAM * (text.length + 1))):
        return False
    cdef IdSet ids = found.ids
    for i in range(text.length + 1):
        letter = letter_at(&text, i) if i < text.length else BLANK
        letter = FOLDED_LATIN[letter] if letter < 256 else fold_letter(letter)
        if (letter != BLANK) | (last_two != two_blanks):
            trigram = last_two << LETTER_BITS | letter
            slot = slot_for(&ids, trigram)
            found.listed[count] = trigram
            count += ids.slots[slot] == 0
            ids.slots[slot] = trigram
            last_two = trigram & (1ULL << 2 * LETTER_BITS) - 1 if letter != BLANK else two_blanks
    found.count = count
    return True


@cython.final
@cython.internal
cdef class TrigramState(TokenState):
    cdef Trigrams of_query, of_row

    def __dealloc__(self):
        free(self.of_query.ids.memory.block)
        free(self.of_query.memory.block)
        free(self.of_row.ids.memory.block)
        free(self.of_row.memory.block)


cdef class Trigram(TokenMetric):
    """One less the share of two strings' trigrams that both have, or 1 if neither has any."""

    def __init__(self, double typical_length):
        cost = TRIGRAM_PAIR_NS + TRIGRAM_LETTER_NS * typical_length
        TokenMetric.__init__(self, SCORE_OVER_SIZES, False, typical_length, cost)
        self.disjoint_key = 1

    cdef MetricState new_state(self):
        return TrigramState.__new__(TrigramState, self)

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        if not find_trigrams(text_at(queries, row_id), &(<TrigramState> state).of_query):
            out_of_memory()
        return 0

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef Trigrams* query = &(<TrigramState> state).of_query
        cdef Trigrams* row = &(<TrigramState> state).of_row
        cdef Py_ssize_t in_both = 0, i
        if not find_trigrams(text_at(data, row_id), row):
            state.lacks_memory = True
            return 1
        for i in range(row.count):
            in_both += query.ids.slots[slot_for(&query.ids, row.listed[i])] != 0
        return 1 - <double> in_both / max(query.count + row.count - in_both, 1)

    cdef Py_ssize_t most_tokens(self, Matrix rows, Py_ssize_t row_id) noexcept nogil:
        return text_at(rows, row_id).length + 1

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        cdef Trigrams* row = &(<TrigramState> state).of_row
        cdef Py_ssize_t i
        if not find_trigrams(text_at(rows, row_id), row):
            out_of_memory()
        for i in range(row.count):
            add_token(tokens, row.listed[i], 1)
        tokens.size = max(row.count, 1)  # which spares a string with no word a division by zero
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return jaccard_reach(key)
