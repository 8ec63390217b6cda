# Edit distances from many queries at once, one in each lane, for strings that no filter can
# tell apart.

cdef enum:
    TEXT_VECTORS = 2  # independent chains of dependent instructions
    TEXT_LANES = TEXT_VECTORS * LANES
    TEXT_BATCH = 8 * TEXT_LANES
    MATCH_TABLE_BYTES = 1 << 24


cdef struct Lanes:
    # Like a Pattern, for TEXT_LANES queries.
    Collector** collectors
    Py_ssize_t count, n_words
    vword* matches  # by slot, word and vector
    vword* used  # by word and vector: the bits that stand for a letter
    vword* column


@cython.final
cdef class TextScan(Finder):
    def __init__(self, Levenshtein metric, rows):
        self.hold(rows)
        self.name, self.batch, self.divisible = "scan", TEXT_BATCH, True
        self.query_cost = self.n_rows * lane_cost(metric.typical_length, metric.typical_length)

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t start = run.part_start(self.n_rows)
        cdef Py_ssize_t stop = run.part_stop(self.n_rows)
        cdef Py_ssize_t first
        for first from 0 <= first < count by TEXT_BATCH:
            scan_by_length(
                run, collectors + first, min(TEXT_BATCH, count - first),
                self.row_numbers + start, stop - start,
            )
        return 0


cdef inline double lane_cost(double query_length, double row_length) noexcept nogil:
    return (10 + 1.3 * row_length * ceil(query_length / 32)) / LANES


cdef int scan_by_length(
    Run run, Collector* collectors, Py_ssize_t count, const int32_t* rows, Py_ssize_t n_rows
) except -1 nogil:
    """Lanes run as long as their longest query, so put queries of like length together."""
    cdef double[TEXT_BATCH + SORT_OVERRUN] lengths
    cdef int64_t[TEXT_BATCH + SORT_OVERRUN] order
    cdef (Collector*)[TEXT_BATCH] by_length
    cdef Lanes lanes
    cdef Py_ssize_t first, i
    for i in range(count):
        lengths[i], order[i] = text_at(run.queries, collectors[i].query).length, i
    prepare_to_sort(&run.scratch, count)
    sort(lengths, order, count, &run.scratch)
    for i in range(count):
        by_length[i] = collectors + order[i]
    for first from 0 <= first < count by TEXT_LANES:
        lanes.collectors, lanes.count = by_length + first, min(TEXT_LANES, count - first)
        if load_lanes(run, &lanes):
            scan_lanes(run, &lanes, rows, n_rows)
        else:
            for i in range(lanes.count):
                scan_rows(run, lanes.collectors[i], rows, n_rows)
    return 0


cdef int load_lanes(Run run, Lanes* lanes) except -1 nogil:
    """Build the table of matches, unless one query at a time is the better way."""
    cdef Alphabet* alphabet = &run.pattern.alphabet
    cdef Text[TEXT_LANES] texts
    cdef Py_ssize_t n_letters = 0, longest = 0, word_size, lane, i
    cdef uint32_t highest = 0
    for lane in range(lanes.count):
        texts[lane] = text_at(run.queries, lanes.collectors[lane].query)
        n_letters += texts[lane].length
        longest = max(longest, texts[lane].length)
        highest = max(highest, texts[lane].highest_letter)
    run.loaded_query = -1  # its alphabet is ours now
    reset_alphabet(alphabet, highest, n_letters)
    for lane in range(lanes.count):
        learn_letters(alphabet, &texts[lane])
    lanes.n_words = parts_of(longest, 32)
    word_size = lanes.n_words * TEXT_VECTORS
    if n_letters <= longest or alphabet.size * word_size * VECTOR_BYTES > MATCH_TABLE_BYTES:
        return False
    lanes.matches = <vword*> reserve(
        &run.finder_memory, (alphabet.size + 3) * word_size * VECTOR_BYTES, False
    )
    lanes.used = lanes.matches + alphabet.size * word_size
    lanes.column = lanes.used + word_size
    memset(lanes.matches, 0, (alphabet.size + 1) * word_size * VECTOR_BYTES)
    for lane in range(lanes.count):
        for i in range(texts[lane].length):
            set_lane_bit(lanes.matches + slot_at(alphabet, &texts[lane], i) * word_size, lane, i)
            set_lane_bit(lanes.used, lane, i)
    return True


cdef inline void set_lane_bit(vword* words, Py_ssize_t lane, Py_ssize_t bit) noexcept nogil:
    (<uint32_t*> words)[bit // 32 * TEXT_LANES + lane] |= <uint32_t> 1 << bit % 32


cdef int scan_lanes(Run run, Lanes* lanes, const int32_t* rows, Py_ssize_t n_rows) except -1 nogil:
    cdef vword[2 * 3 * TEXT_VECTORS] in_registers
    cdef int32_t[TEXT_LANES] distances
    cdef float[TEXT_LANES] limits
    cdef Alphabet* alphabet = &run.pattern.alphabet
    cdef Py_ssize_t i, lane, v
    cdef uint64_t near
    cdef double key
    cdef Text text
    for lane in range(TEXT_LANES):
        limits[lane] = lanes.collectors[lane].limit if lane < lanes.count else -1
    for i in range(n_rows):
        prefetch_span((<PyObject**> run.data.cells)[rows[min(i + 4, n_rows - 1)]], 2 * CACHE_LINE)
        text = text_at(run.data, rows[i])
        if lanes.n_words == 1:
            lane_distances(lanes, alphabet, &text, in_registers, 1, distances)
        elif lanes.n_words == 2:
            lane_distances(lanes, alphabet, &text, in_registers, 2, distances)
        elif lanes.n_words == 3:
            lane_distances(lanes, alphabet, &text, in_registers, 3, distances)
        else:
            lane_distances(lanes, alphabet, &text, lanes.column, lanes.n_words, distances)
        near = 0
        for v in range(TEXT_VECTORS):
            near |= <uint64_t> lanes_at_most(
                to_float((<vword*> distances)[v]), (<vfloat*> limits)[v]
            ) << v * LANES
        while near:
            lane = lowest_bit(near)
            near &= near - 1
            key = distances[lane]
            run.collect_eligible(lanes.collectors[lane], &key, rows + i, 1)
            limits[lane] = lanes.collectors[lane].limit
        if i % 64 == 63 and are_all_closed(run, lanes, rows[i]):
            break
        run.spend(TEXT_LANES * lane_cost(32 * lanes.n_words, text.length))
    return 0


cdef bint are_all_closed(Run run, const Lanes* lanes, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(lanes.count):
        if not run.is_closed(lanes.collectors[lane], row):
            return False
    return True


cdef inline void lane_distances(
    const Lanes* lanes, const Alphabet* alphabet, const Text* text, vword* column,
    Py_ssize_t n_words, int32_t* distances,
) noexcept nogil:
    cdef vword carry_rise, carry_fall, rises, falls, zero = splat_word(0)
    cdef const vword* matches
    cdef Py_ssize_t i, v, word, at
    for at in range(n_words * TEXT_VECTORS):
        column[2 * at], column[2 * at + 1] = ~zero, zero
    for i in range(text.length):
        matches = lanes.matches + slot_at(alphabet, text, i) * n_words * TEXT_VECTORS
        for v in range(TEXT_VECTORS):
            carry_rise, carry_fall = splat_word(1), zero
            for word in range(n_words):
                at = word * TEXT_VECTORS + v
                advance(matches[at], &column[2 * at], &column[2 * at + 1], &carry_rise, &carry_fall)
    for v in range(TEXT_VECTORS):
        rises, falls = splat_word(text.length), zero
        for word in range(n_words):
            at = word * TEXT_VECTORS + v
            rises = add_bits(rises, column[2 * at] & lanes.used[at])
            falls = add_bits(falls, column[2 * at + 1] & lanes.used[at])
        (<vword*> distances)[v] = rises - falls
