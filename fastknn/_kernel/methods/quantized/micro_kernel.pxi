# The quantized micro-kernel: a register tile of queries against panels of encoded rows.
#
# A panel holds PANEL rows, one in each lane: their first 32-bit word of codes, then their second,
# and so on, then their three terms as floats. The micro-kernel folds the words of a row and a query
# into an exact integer `total`. The row passes the filter if its score is high enough:
#
#     scale * total + (first + second * allowance) * weight >= min_score.
#
# The three terms are the row's, the other three the query's, and a quantizer gives them meaning.
# `second` is never negative, so a tile may test all its queries with their largest allowance.
# Only hits are stored: a query and a panel of which some row passed, with all the panel's totals.
# A caller that needs no totals gets one bit for each query instead.

cdef enum:
    N_TERMS = 3
    SCALE = 0  # where the vectors of each term start
    FIRST_TERM = TILE_VECTORS
    SECOND_TERM = 2 * TILE_VECTORS
    NIBBLE_WORDS = 32  # whose bits can be counted in bytes before those overflow


cdef enum TileOp:
    DOT8
    DOT16
    SUM_OF_LARGER_BYTES
    WIDEST_BYTE_GAP
    BIT_DIFFERENCE  # whose terms are all alike, so that the least total has the best score
    WEIGHTED_BIT_DIFFERENCE


cdef struct QuantizedQuery:
    uint32_t* words
    uint32_t start  # the initial value of each total
    float allowance, weight, min_score
    double scale, offset  # for the quantizer's own use
    double margin  # as in BlockRefinement
    Collector* collector
    Candidates candidates
    bint may_speculate  # or give up: both may empty the collector, so it must have started empty
    bint gave_up
    Py_ssize_t n_refined  # to make room for more candidates


cdef struct Hit:
    int32_t panel, query  # counted from the sweep's first


cdef struct Sweep:
    # One call of the micro-kernel: a tile of queries against consecutive panels.
    QuantizedQuery** queries
    const vword* panels
    Py_ssize_t n_words, n_panels
    Hit* hits
    vword* totals  # TILE_VECTORS for each hit
    const char* upcoming  # memory to prefetch meanwhile
    Py_ssize_t upcoming_lines  # cache lines of it for each panel
    uint8_t* hit_bits  # for each panel, a bit for each query, in place of `hits` and `totals`


cdef inline vword accumulate(
    TileOp op, vword total, const vword* rows, const uint32_t* query
) noexcept nogil:
    cdef vword word = splat_word(query[0])
    if op == DOT8:
        return dot8(total, rows, query)
    if op == DOT16:
        return dot16(total, rows[0], word)
    if op == SUM_OF_LARGER_BYTES:
        return add_bytes(total, max_bytes(rows[0], word))
    if op == WIDEST_BYTE_GAP:
        return max_bytes(total, max_bytes(rows[0], word) - min_bytes(rows[0], word))
    if not COUNTS_NIBBLES:
        return add_bits(total, rows[0] ^ word)
    return total + count_nibble_bits(rows[0] ^ word)


cdef inline bint counts_in_bytes(TileOp op) noexcept nogil:
    return COUNTS_NIBBLES and op in (BIT_DIFFERENCE, WEIGHTED_BIT_DIFFERENCE)


cdef inline vword largest_byte(vword word) noexcept nogil:
    word = max_bytes(word, word >> 16)
    return max_bytes(word, word >> 8) & splat_word(0xff)


cdef inline vfloat row_bias(const vfloat* terms, float allowance) noexcept nogil:
    return madd_float(terms[SECOND_TERM], splat_float(allowance), terms[FIRST_TERM])


cdef inline vfloat row_score(vword total, vfloat scale, vfloat bias, float weight) noexcept nogil:
    return madd_float(bias, splat_float(weight), scale * to_float(total))


cdef inline vfloat best_score(
    TileOp op, const vword* totals, const vfloat* scales, const vfloat* biases, float weight
) noexcept nogil:
    cdef vfloat best = row_score(totals[0], scales[0], biases[0], weight)
    cdef vword least = totals[0]
    cdef Py_ssize_t v
    for v in range(1, TILE_VECTORS):
        best = max_float(best, row_score(totals[v], scales[v], biases[v], weight))
        least = min_words(least, totals[v])
    return -to_float(least) if op == BIT_DIFFERENCE else best


cdef inline Py_ssize_t sweep_tile(
    TileOp op, Py_ssize_t height, bint keeps_totals, const Sweep* sweep
) noexcept nogil:
    cdef vword[TILE_QUERIES][TILE_VECTORS] totals, widened
    cdef (const uint32_t*)[TILE_QUERIES] words
    cdef Py_ssize_t n_words = sweep.n_words, n_hits = 0, panel, word, stop, q, v, _
    cdef bint in_bytes = counts_in_bytes(op)
    cdef Py_ssize_t stride = DOT8_WORDS if op == DOT8 else 1
    cdef const vword* rows = sweep.panels
    cdef const char* upcoming = sweep.upcoming
    cdef QuantizedQuery** queries = sweep.queries
    cdef Hit* hits = sweep.hits
    cdef vword* hit_totals = sweep.totals
    cdef vfloat[TILE_VECTORS] scales, biases
    cdef vfloat best
    cdef float allowance = 0
    cdef uint32_t is_hit, bits
    for q in range(height):
        words[q], allowance = queries[q].words, max(allowance, queries[q].allowance)
    for panel in range(sweep.n_panels):
        for _ in range(sweep.upcoming_lines):
            prefetch_far(upcoming)
            upcoming += CACHE_LINE
        for q in range(height):
            for v in range(TILE_VECTORS):
                totals[q][v] = splat_word(0 if in_bytes else queries[q].start)
                widened[q][v] = splat_word(0)
        word = bits = 0
        while True:
            stop = min(word + NIBBLE_WORDS, n_words) if in_bytes else n_words
            while True:
                for q in range(height):
                    for v in range(TILE_VECTORS):
                        totals[q][v] = accumulate(op, totals[q][v], rows + v, words[q] + word)
                word, rows = word + stride, rows + stride * TILE_VECTORS
                if word == stop:
                    break
            if stop == n_words:
                break
            for q in range(height):
                for v in range(TILE_VECTORS):
                    widened[q][v] = add_bytes(widened[q][v], totals[q][v])
                    totals[q][v] = splat_word(0)
        for v in range(TILE_VECTORS):
            scales[v] = (<const vfloat*> rows)[v]
            biases[v] = row_bias(<const vfloat*> rows + v, allowance)
        for q in range(height):  # Every pair is written, and only a hit is kept: no branch.
            for v in range(TILE_VECTORS):
                if op == WIDEST_BYTE_GAP:
                    totals[q][v] = largest_byte(totals[q][v])
                elif in_bytes:
                    totals[q][v] = add_bytes(widened[q][v], totals[q][v])
                if keeps_totals:
                    hit_totals[n_hits * TILE_VECTORS + v] = totals[q][v]
            best = best_score(op, totals[q], scales, biases, queries[q].weight)
            is_hit = lanes_at_most(splat_float(queries[q].min_score), best) != 0
            if keeps_totals:
                hits[n_hits].panel, hits[n_hits].query = panel, q
            n_hits, bits = n_hits + is_hit, bits | is_hit << q
        if not keeps_totals:
            sweep.hit_bits[panel] = bits
        rows += N_TERMS * TILE_VECTORS
    return n_hits


cdef inline Py_ssize_t sweep_one_or_tile(TileOp op, bint single, const Sweep* sweep) noexcept nogil:
    return sweep_tile(op, 1, True, sweep) if single else sweep_tile(op, TILE_QUERIES, True, sweep)


cdef Py_ssize_t sweep_panels(TileOp op, bint single, const Sweep* sweep) noexcept nogil:
    """Count the hits of one query or TILE_QUERIES. Each call below compiles to its own loops."""
    if op == DOT8:
        return sweep_one_or_tile(DOT8, single, sweep)
    if op == DOT16:
        return sweep_one_or_tile(DOT16, single, sweep)
    if op == SUM_OF_LARGER_BYTES:
        return sweep_one_or_tile(SUM_OF_LARGER_BYTES, single, sweep)
    if op == WIDEST_BYTE_GAP:
        return sweep_one_or_tile(WIDEST_BYTE_GAP, single, sweep)
    if op == BIT_DIFFERENCE:
        return sweep_one_or_tile(BIT_DIFFERENCE, single, sweep)
    return sweep_one_or_tile(WEIGHTED_BIT_DIFFERENCE, single, sweep)


cdef inline uint64_t passing_rows(
    const vword* totals, const vfloat* terms, const QuantizedQuery* query
) noexcept nogil:
    """Repeat the test for a hit, with the query's own allowance: one bit for each row."""
    cdef uint64_t rows = 0
    cdef vfloat scores
    cdef Py_ssize_t v
    for v in range(TILE_VECTORS):
        scores = row_score(totals[v], terms[v], row_bias(terms + v, query.allowance), query.weight)
        rows |= <uint64_t> lanes_at_most(splat_float(query.min_score), scores) << v * LANES
    return rows


cdef double TILE_TEST_NS = 0.85  # to test a vector of totals; each word before it takes WORD_NS
cdef double SLOW_WORD_FACTOR = 1.6  # for the operations that take more instructions than a dot


cdef double tile_cost(TileOp op, Py_ssize_t n_words) noexcept nogil:
    """For one row and one query."""
    cdef double factor = 1 if op in (DOT8, DOT16) or counts_in_bytes(op) else SLOW_WORD_FACTOR
    return (TILE_TEST_NS + WORD_NS * factor * n_words) / LANES
