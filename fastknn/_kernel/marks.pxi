# A bit for each row of a block, set by comparing its bound with a cutoff.

cdef enum:
    MARK_WORDS = 64
    LONGEST_BLOCK = 64 * MARK_WORDS  # rows


cdef struct Marks:
    uint64_t[MARK_WORDS] words
    uint64_t used  # a bit for each word that is not zero
    Py_ssize_t count


cdef inline uint64_t word_within(const float* bounds, float cutoff) noexcept nogil:
    cdef uint64_t word = 0
    cdef int i
    for i from 0 <= i < 64 by LANES:
        word |= <uint64_t> lanes_at_most(floats_at(bounds + i), splat_float(cutoff)) << i
    return word


cdef inline void mark_between(
    const Shortlist* rows, float low, float high, Marks* marks
) noexcept nogil:
    """Mark the rows whose bounds are above `low` and at most `high`."""
    cdef Py_ssize_t n_rows = rows.size, count = 0, i
    cdef const float* bounds = rows.bounds
    cdef uint64_t word, used = 0
    for i in range(parts_of(n_rows, 64)):
        word = word_within(bounds + 64 * i, high)
        if low > -INFINITY:
            word &= ~word_within(bounds + 64 * i, low)
        word &= ~<uint64_t> 0 >> max(0, 64 * (i + 1) - n_rows)
        marks.words[i], count = word, count + count_bits(word)
        used |= <uint64_t> (word != 0) << i
    marks.used, marks.count = used, count


cdef inline int verify_marked(
    Run run, Collector* collector, const Shortlist* rows, Marks* marks
) except -1 nogil:
    cdef int32_t[LONGEST_BLOCK + LANES] places
    cdef Py_ssize_t count = 0, start, i
    cdef uint64_t used = marks.used, word
    cdef vword numbers
    if marks.count * LANES < rows.size + 4 * LANES:
        for count in range(marks.count):  # a single loop is mispredicted only once
            i = lowest_bit(used)
            word = marks.words[i]
            places[count], marks.words[i] = 64 * i + lowest_bit(word), word & (word - 1)
            used ^= <uint64_t> (word & (word - 1) == 0) << i
    else:
        for start from 0 <= start < rows.size by LANES:
            word, numbers = marks.words[start // 64] >> start % 64 & first_lanes(LANES), count_from(start)
            store_lanes(places + count, &numbers, word)
            count += count_bits(word)
    for start from 0 <= start < marks.count by TAKEN:
        verify(run, collector, rows, places + start, min(TAKEN, marks.count - start))
    return 0
