# Levenshtein distance from one string to many, by Myers' bit-parallel algorithm (J. ACM 46, 1999).

cdef enum:
    SHORT_TEXT = 32  # letters, which fit the bits of a lane
    FEW_TEXTS = LANES // 4  # which are quicker one at a time than in the lanes of a vector


cdef struct Pattern:
    # A query, prepared for the algorithm.
    Alphabet alphabet
    Py_ssize_t length, n_words
    uint64_t* matches  # for each slot, a bit at each position where the query has that letter
    uint64_t* column  # `rises` and `falls` for each word
    Buffer memory
    uint32_t byte_matches[256]  # of a short query, by letter


ctypedef fused bits:
    uint64_t  # 64 letters of one query
    vword  # 32 letters of LANES queries


cdef inline void myers_step(
    bits matches, bits* rises, bits* falls, bits* carry_rise, bits* carry_fall
) noexcept nogil:
    """Move one word of a column of the edit table on by one letter.

    `rises` and `falls` mark the cells that are one more and one less than the cell above. The
    carries say the same of the cell above this word against its left neighbour, and are updated
    for the next word.
    """
    cdef int top = 63 if bits is uint64_t else 31
    cdef bits starts = matches | carry_fall[0]
    cdef bits as_diagonal = (((starts & rises[0]) + rises[0]) ^ rises[0]) | starts | falls[0]
    cdef bits grew = falls[0] | ~(as_diagonal | rises[0])
    cdef bits shrank = rises[0] & as_diagonal
    cdef bits grew_above = grew << 1 | carry_rise[0]
    cdef bits shrank_above = shrank << 1 | carry_fall[0]
    carry_rise[0] = grew >> top
    carry_fall[0] = shrank >> top
    rises[0] = shrank_above | ~(as_diagonal | grew_above)
    falls[0] = grew_above & as_diagonal


cdef inline Py_ssize_t edit_distance(
    const Pattern* pattern, const Text* text, uint64_t* column, Py_ssize_t n_words
) noexcept nogil:
    cdef uint64_t carry_rise, carry_fall, used
    cdef const uint64_t* matches
    cdef Py_ssize_t distance = text.length, i, word
    for word in range(n_words):
        column[2 * word], column[2 * word + 1] = ~<uint64_t> 0, 0
    for i in range(text.length):
        matches = pattern.matches + slot_at(&pattern.alphabet, text, i) * n_words
        carry_rise, carry_fall = 1, 0
        for word in range(n_words):
            myers_step(
                matches[word], &column[2 * word], &column[2 * word + 1], &carry_rise, &carry_fall
            )
    for word in range(n_words):
        used = ~<uint64_t> 0 >> max(0, 64 * (word + 1) - pattern.length)
        distance += count_bits(column[2 * word] & used) - count_bits(column[2 * word + 1] & used)
    return distance


cdef void edit_distances(
    Pattern* pattern, const Text* texts, Py_ssize_t count, double* distances
) noexcept nogil:
    """Write the distances from the pattern to up to LANES texts."""
    cdef uint64_t[2] in_registers
    cdef Py_ssize_t longest = 0, i
    for i in range(count):
        longest = max(longest, texts[i].length)
    if pattern.length and max(pattern.length, longest) <= SHORT_TEXT and count > FEW_TEXTS:
        short_edit_distances(pattern, texts, count, longest, distances)
        return
    for i in range(count):
        if pattern.n_words == 1:
            distances[i] = edit_distance(pattern, texts + i, in_registers, 1)
        else:
            distances[i] = edit_distance(pattern, texts + i, pattern.column, pattern.n_words)


cdef inline void short_edit_distances(
    const Pattern* pattern, const Text* texts, Py_ssize_t count, Py_ssize_t longest,
    double* distances,
) noexcept nogil:
    """Give each text a lane, and keep its column when it ends. A search gains 1.5 times by this."""
    cdef uint32_t[SHORT_TEXT][LANES] matches
    cdef float[LANES] lengths
    cdef int32_t[LANES] changes
    cdef vword zero = splat_word(0), used = splat_word((<uint64_t> 1 << pattern.length) - 1)
    cdef vword rises = ~zero, falls = zero, last_rises = rises, last_falls = falls
    cdef vword carry_rise, carry_fall, running
    cdef Py_ssize_t lane, slot, i
    cdef Text text
    (<vfloat*> lengths)[0] = splat_float(0)
    # A string has a zero at its length, so every lane can run to the longest with no branch.
    for lane in range(count):
        text = texts[lane]
        lengths[lane] = text.length
        if text.letter_bytes == 1:
            for i in range(longest):
                slot = (<const uint8_t*> text.letters)[min(i, text.length)]
                matches[i][lane] = pattern.byte_matches[slot]
        else:
            for i in range(longest):
                slot = slot_at(&pattern.alphabet, &text, min(i, text.length))
                matches[i][lane] = pattern.matches[slot]
    for i in range(longest):
        carry_rise, carry_fall = splat_word(1), zero
        myers_step((<vword*> matches[i])[0], &rises, &falls, &carry_rise, &carry_fall)
        running = is_at_most(splat_float(i + 1), (<vfloat*> lengths)[0])
        last_rises ^= (last_rises ^ rises) & running
        last_falls ^= (last_falls ^ falls) & running
    (<vword*> changes)[0] = add_bits(zero, last_rises & used) - add_bits(zero, last_falls & used)
    for lane in range(count):
        distances[lane] = texts[lane].length + changes[lane]
