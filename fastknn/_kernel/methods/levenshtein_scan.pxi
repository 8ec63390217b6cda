# Edit distances from many queries at once, one in each lane, for strings that defeat the filter.

cdef enum:
    TEXT_VECTORS = 2  # Each of Myers' steps waits for the last, so two vectors take turns.
    TEXT_LANES = TEXT_VECTORS * LANES
    TEXT_BATCH = 8 * TEXT_LANES  # queries that are sorted by length together
    MATCH_TABLE_BYTES = 1 << 24  # the most that the lanes may take
    LONGEST_PAIRED = 63  # letters
    TEXTS_AHEAD = 8  # rows to prefetch
    CLOSED_INTERVAL = 64  # rows between two tests of whether every query is done

cdef double LANE_PAIR_NS = 10  # a row against a vector of queries
cdef double LANE_STEP_NS = 1.3  # each of Myers' steps in that
cdef double EDIT_OFFER_NS = 0.5  # offering one key to a collector
cdef double EMPTY_LANES_GAIN = 3  # how much faster than a plain scan a pass with few queries is
cdef double LEAST_FULL_LANES = 2.5  # with fewer, one query at a time is faster


cdef struct LanePatterns:
    # Like a Pattern, for TEXT_LANES queries.
    Collector** collectors
    Py_ssize_t count, n_words
    vword* matches  # by slot, word and vector
    vword* used  # by word and vector: the bits that stand for a letter
    vword* column
    float thresholds[TEXT_LANES]


@cython.final
@cython.internal
cdef class LevenshteinSearcher(Searcher):
    def __init__(self, Levenshtein metric, row_ids):
        self.hold(row_ids)
        self.batch, self.is_divisible = TEXT_BATCH, True
        self.batch_cost = self.n_rows * metric.cost / EMPTY_LANES_GAIN

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t start = ctx.part_start(self.n_rows), stop = ctx.part_stop(self.n_rows)
        cdef Py_ssize_t first
        for first from 0 <= first < count by TEXT_BATCH:
            scan_by_length(
                ctx, collectors + first, min(TEXT_BATCH, count - first),
                self.row_ids + start, stop - start,
            )
        return 0


cdef inline double lane_cost(double query_length, double row_length) noexcept nogil:
    return (LANE_PAIR_NS + LANE_STEP_NS * row_length * ceil(query_length / 32)) / LANES


cdef int scan_by_length(
    Context ctx, Collector* collectors, Py_ssize_t count, const int32_t* row_ids, Py_ssize_t n_rows
) except -1 nogil:
    """Lanes run as long as their longest query, so put queries of like length together."""
    cdef double[TEXT_BATCH + SORT_OVERRUN] lengths
    cdef int64_t[TEXT_BATCH + SORT_OVERRUN] order
    cdef (Collector*)[TEXT_BATCH] by_length
    cdef LanePatterns lanes
    cdef Py_ssize_t first, i
    for i in range(count):
        lengths[i], order[i] = text_at(ctx.queries, collectors[i].query).length, i
    prepare_to_sort(&ctx.scratch, count)
    sort_pairs(lengths, order, count, &ctx.scratch)
    for i in range(count):
        by_length[i] = collectors + order[i]
    for first from 0 <= first < count by TEXT_LANES:
        lanes.collectors, lanes.count = by_length + first, min(TEXT_LANES, count - first)
        if load_lanes(ctx, &lanes):
            scan_lanes(ctx, &lanes, row_ids, n_rows)
        else:
            for i in range(lanes.count):
                scan_rows(ctx, lanes.collectors[i], row_ids, n_rows)
    return 0


cdef int load_lanes(Context ctx, LanePatterns* lanes) except -1 nogil:
    """Build the table of matches. Return False if one query at a time is the better way."""
    cdef Alphabet* alphabet = &pattern_of(ctx.state).alphabet
    cdef Text[TEXT_LANES] texts
    cdef Py_ssize_t n_letters = 0, longest = 0, word_size, lane, i
    cdef uint32_t highest = 0
    for lane in range(lanes.count):
        texts[lane] = text_at(ctx.queries, lanes.collectors[lane].query)
        n_letters += texts[lane].length
        longest = max(longest, texts[lane].length)
        highest = max(highest, texts[lane].highest_letter)
    ctx.loaded_query = -1  # The loaded query's alphabet is about to be overwritten.
    reset_alphabet(alphabet, highest, n_letters)
    for lane in range(lanes.count):
        learn_letters(alphabet, &texts[lane])
    lanes.n_words = parts_of(longest, 32)
    word_size = lanes.n_words * TEXT_VECTORS
    cdef Py_ssize_t table_bytes = alphabet.size * word_size * VECTOR_BYTES
    if n_letters <= LEAST_FULL_LANES * longest or table_bytes > MATCH_TABLE_BYTES:
        return False
    lanes.matches = <vword*> reserve(
        &ctx.searcher_memory, (alphabet.size + 3) * word_size * VECTOR_BYTES, False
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


cdef int scan_lanes(
    Context ctx, LanePatterns* lanes, const int32_t* row_ids, Py_ssize_t n_rows
) except -1 nogil:
    """Pair short rows of one length, so that their steps overlap. A search gains 1.56 times."""
    cdef int32_t[LONGEST_PAIRED + 1] waiting
    cdef int32_t[2] pair
    cdef Py_ssize_t length, i
    cdef PyObject** strings = <PyObject**> ctx.data.cells
    memset(waiting, -1, sizeof(waiting))
    for i in range(TEXT_LANES):
        lanes.thresholds[i] = lanes.collectors[i].threshold if i < lanes.count else -1
    for i in range(n_rows):
        prefetch_span(strings[row_ids[min(i + TEXTS_AHEAD, n_rows - 1)]], 2 * CACHE_LINE)
        length = PyUnicode_GET_LENGTH(strings[row_ids[i]])
        if lanes.n_words > 1 or length > LONGEST_PAIRED:
            scan_row(ctx, lanes, row_ids[i])
        elif waiting[length] < 0:
            waiting[length] = row_ids[i]
        else:
            pair[0], pair[1], waiting[length] = waiting[length], row_ids[i], -1
            scan_together(ctx, lanes, pair, 2, 1)
        if i % CLOSED_INTERVAL == CLOSED_INTERVAL - 1 and all_closed(ctx, lanes, row_ids[i]):
            break
    for length in range(LONGEST_PAIRED + 1):
        if waiting[length] >= 0:
            scan_row(ctx, lanes, waiting[length])
    return 0


cdef int scan_row(Context ctx, LanePatterns* lanes, int32_t row_id) except -1 nogil:
    """A constant number of words lets the column stay in registers."""
    if lanes.n_words == 1:
        return scan_together(ctx, lanes, &row_id, 1, 1)
    if lanes.n_words == 2:
        return scan_together(ctx, lanes, &row_id, 1, 2)
    if lanes.n_words == 3:
        return scan_together(ctx, lanes, &row_id, 1, 3)
    return scan_together(ctx, lanes, &row_id, 1, lanes.n_words)


cdef inline int scan_together(
    Context ctx, LanePatterns* lanes, const int32_t* row_ids, Py_ssize_t n_rows, Py_ssize_t n_words
) except -1 nogil:
    """Measure and collect one row, or two of the same length."""
    cdef vword[2 * 3 * TEXT_VECTORS] in_registers
    cdef vword* columns = &in_registers[0] if n_rows * n_words <= 3 else lanes.column
    cdef vword[2][TEXT_VECTORS] distances
    cdef Text[2] texts
    cdef Py_ssize_t size = 2 * n_words * TEXT_VECTORS, slot, i, r
    for r in range(n_rows):
        texts[r] = text_at(ctx.data, row_ids[r])
    for i in range(n_rows * n_words * TEXT_VECTORS):
        columns[2 * i], columns[2 * i + 1] = ~splat_word(0), splat_word(0)
    for i in range(texts[0].length):
        for r in range(n_rows):
            slot = slot_at(&pattern_of(ctx.state).alphabet, texts + r, i)
            advance_lanes(lanes.matches + slot * (size // 2), columns + r * size, n_words)
    for r in range(n_rows):
        read_lanes(lanes, columns + r * size, n_words, texts[0].length, distances[r])
    for r in range(n_rows):
        collect_lanes(ctx, lanes, distances[r], row_ids[r])
    return ctx.spend(n_rows * TEXT_LANES * lane_cost(32 * n_words, texts[0].length))


cdef inline int collect_lanes(
    Context ctx, LanePatterns* lanes, const vword* distances, int32_t row_id
) except -1 nogil:
    cdef Collector* collector
    cdef Py_ssize_t lane, v
    cdef uint64_t near = 0
    cdef double key
    for v in range(TEXT_VECTORS):
        near |= <uint64_t> lanes_at_most(
            to_float(distances[v]), (<vfloat*> lanes.thresholds)[v]
        ) << v * LANES
    while near:
        lane = lowest_bit(near)
        near &= near - 1
        collector, key = lanes.collectors[lane], (<const int32_t*> distances)[lane]
        if ctx.is_eligible(collector, row_id):
            ctx.collect(collector, &key, &row_id, 1)
        if collector.size >= 2 * collector.capacity + 4:
            tighten(collector)
        lanes.thresholds[lane] = collector.threshold
    return 0


cdef bint all_closed(Context ctx, const LanePatterns* lanes, Py_ssize_t row_id) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(lanes.count):
        if not ctx.is_closed(lanes.collectors[lane], row_id):
            return False
    return True


cdef inline void advance_lanes(
    const vword* matches, vword* column, Py_ssize_t n_words
) noexcept nogil:
    cdef vword carry_rise, carry_fall
    cdef Py_ssize_t v, word, at
    for v in range(TEXT_VECTORS):
        carry_rise, carry_fall = splat_word(1), splat_word(0)
        for word in range(n_words):
            at = word * TEXT_VECTORS + v
            myers_step(matches[at], &column[2 * at], &column[2 * at + 1], &carry_rise, &carry_fall)


cdef inline void read_lanes(
    const LanePatterns* lanes, const vword* column, Py_ssize_t n_words, Py_ssize_t row_length,
    vword* distances,
) noexcept nogil:
    cdef vword rises, falls
    cdef Py_ssize_t v, word, at
    for v in range(TEXT_VECTORS):
        rises, falls = splat_word(row_length), splat_word(0)
        for word in range(n_words):
            at = word * TEXT_VECTORS + v
            rises = add_bits(rises, column[2 * at] & lanes.used[at])
            falls = add_bits(falls, column[2 * at + 1] & lanes.used[at])
        distances[v] = rises - falls


@cython.final
@cython.internal
cdef class LevenshteinScan(Method):
    def supports(self, Metric metric):
        return isinstance(metric, Levenshtein)

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Levenshtein metric = problem.metric
        cdef double length = metric.typical_length, pair_cost = metric.cost + EDIT_OFFER_NS
        if problem.n_queries > 2:
            pair_cost = lane_cost(length, length)
            pair_cost += metric.cost / EMPTY_LANES_GAIN / problem.n_queries
        return exhaustive_cost(problem.data, n_rows, k, pair_cost)

    def build(self, Problem problem, row_ids):
        return LevenshteinSearcher(problem.metric, row_ids)
