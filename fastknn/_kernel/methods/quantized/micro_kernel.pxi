# The screen's inner loop: a register tile of queries against panels of coded rows.
#
# A panel holds PANEL rows, one in each lane: their first 32-bit word of code, then their second,
# and so on, then their three terms as floats. The tile folds the words of a row and a query into
# an integer `total`, and the row survives if
#
#     scale * total + (first + second * allowance) * weight >= least.
#
# `second` is never negative, so a tile may test all its queries with their largest allowance.

cdef enum:
    N_TERMS = 3
    NIBBLE_WORDS = 32  # counted in bytes before widening
    # Where the vectors of each term start.
    SCALE = 0
    FIRST_TERM = TILE_VECTORS
    SECOND_TERM = 2 * TILE_VECTORS


cdef enum Step:
    DOT8
    DOT16
    SUM_OF_LARGER_BYTES
    WIDEST_BYTE_GAP
    BIT_DIFFERENCE  # whose terms are all alike, so that the least total has the best score
    WEIGHED_BIT_DIFFERENCE


cdef struct QuantizedQuery:
    # A coded query.
    uint32_t* words
    uint32_t start  # of `total`
    float allowance, weight, least
    double scale, offset  # for its Code to use
    double margin  # as in a Sifting
    Collector* collector
    Candidates candidates
    bint may_speculate  # or give up, as its collector can be emptied
    bint gave_up
    Py_ssize_t n_refined  # when its shortlist overflowed


cdef struct Hit:
    # A query that some row of a panel survived for.
    int32_t panel, probe


cdef struct Sweep:
    # A few probes against consecutive panels.
    QuantizedQuery** probes
    const vword* panels
    Py_ssize_t n_words, n_panels
    Hit* hits
    vword* totals  # TILE_VECTORS for each hit
    float* lines  # of bounds, when every row gets one
    const char* upcoming  # memory to fetch meanwhile
    Py_ssize_t upcoming_lines  # for each panel


cdef inline Py_ssize_t panel_vectors(Py_ssize_t n_words) noexcept nogil:
    return (n_words + N_TERMS) * TILE_VECTORS


cdef inline vword accumulate(
    Step step, vword total, const vword* rows, const uint32_t* query
) noexcept nogil:
    cdef vword word = splat_word(query[0])
    if step == DOT8:
        return dot8(total, rows, query)
    if step == DOT16:
        return dot16(total, rows[0], word)
    if step == SUM_OF_LARGER_BYTES:
        return add_bytes(total, max_bytes(rows[0], word))
    if step == WIDEST_BYTE_GAP:
        return max_bytes(total, max_bytes(rows[0], word) - min_bytes(rows[0], word))
    if not COUNTS_NIBBLES:
        return add_bits(total, rows[0] ^ word)
    return total + count_nibble_bits(rows[0] ^ word)


cdef inline bint counts_in_bytes(Step step) noexcept nogil:
    return COUNTS_NIBBLES and step in (BIT_DIFFERENCE, WEIGHED_BIT_DIFFERENCE)


cdef inline vword largest_byte(vword word) noexcept nogil:
    word = max_bytes(word, word >> 16)
    return max_bytes(word, word >> 8) & splat_word(0xff)


cdef inline vfloat row_terms(const vfloat* terms, float allowance) noexcept nogil:
    return madd_float(terms[SECOND_TERM], splat_float(allowance), terms[FIRST_TERM])


cdef inline vfloat row_score(vfloat total, vfloat scale, vfloat rest, float weight) noexcept nogil:
    return madd_float(rest, splat_float(weight), scale * total)


cdef inline vfloat best_score(
    Step step, const vword* totals, const vfloat* scales, const vfloat* rests, float weight
) noexcept nogil:
    cdef vfloat best = row_score(to_float(totals[0]), scales[0], rests[0], weight)
    cdef vword least = totals[0]
    cdef Py_ssize_t v
    for v in range(1, TILE_VECTORS):
        best = max_float(best, row_score(to_float(totals[v]), scales[v], rests[v], weight))
        least = min_words(least, totals[v])
    return -to_float(least) if step == BIT_DIFFERENCE else best


cdef inline Py_ssize_t sweep_tile(Step step, Py_ssize_t height, const Sweep* sweep) noexcept nogil:
    """Record the hits without a branch, and return their number."""
    cdef vword[TILE_QUERIES][TILE_VECTORS] totals, widened
    cdef (const uint32_t*)[TILE_QUERIES] words
    cdef Py_ssize_t n_words = sweep.n_words, n_hits = 0, panel, word, stop, q, v, _
    cdef bint in_bytes = counts_in_bytes(step)
    cdef Py_ssize_t stride = DOT8_WORDS if step == DOT8 else 1
    cdef const vword* rows = sweep.panels
    cdef const char* upcoming = sweep.upcoming
    cdef QuantizedQuery** probes = sweep.probes
    cdef Hit* hits = sweep.hits
    cdef vword* hit_totals = sweep.totals
    cdef vfloat[TILE_VECTORS] scales, rests
    cdef vfloat best
    cdef float allowance = 0
    for q in range(height):
        words[q] = probes[q].words
        allowance = max(allowance, probes[q].allowance)
    for panel in range(sweep.n_panels):
        for _ in range(sweep.upcoming_lines):
            prefetch_far(upcoming)
            upcoming += CACHE_LINE
        for q in range(height):
            for v in range(TILE_VECTORS):
                totals[q][v] = splat_word(0 if in_bytes else probes[q].start)
                widened[q][v] = splat_word(0)
        word = 0
        while True:
            stop = min(word + NIBBLE_WORDS, n_words) if in_bytes else n_words
            while True:
                for q in range(height):
                    for v in range(TILE_VECTORS):
                        totals[q][v] = accumulate(step, totals[q][v], rows + v, words[q] + word)
                word += stride
                rows += stride * TILE_VECTORS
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
            rests[v] = row_terms(<const vfloat*> rows + v, allowance)
        for q in range(height):
            for v in range(TILE_VECTORS):
                if step == WIDEST_BYTE_GAP:
                    totals[q][v] = largest_byte(totals[q][v])
                elif in_bytes:
                    totals[q][v] = add_bytes(widened[q][v], totals[q][v])
                hit_totals[n_hits * TILE_VECTORS + v] = totals[q][v]
            best = best_score(step, totals[q], scales, rests, probes[q].weight)
            hits[n_hits].panel, hits[n_hits].probe = panel, q
            n_hits += lanes_at_most(splat_float(probes[q].least), best) != 0
        rows += N_TERMS * TILE_VECTORS
    return n_hits


cdef inline Py_ssize_t sweep_step(Step step, bint single, const Sweep* sweep) noexcept nogil:
    return sweep_tile(step, 1, sweep) if single else sweep_tile(step, TILE_QUERIES, sweep)


cdef Py_ssize_t sweep_panels(Step step, bint single, const Sweep* sweep) noexcept nogil:
    """Run one probe or TILE_QUERIES. Each call below compiles to a loop of its own."""
    if step == DOT8:
        return sweep_step(DOT8, single, sweep)
    if step == DOT16:
        return sweep_step(DOT16, single, sweep)
    if step == SUM_OF_LARGER_BYTES:
        return sweep_step(SUM_OF_LARGER_BYTES, single, sweep)
    if step == WIDEST_BYTE_GAP:
        return sweep_step(WIDEST_BYTE_GAP, single, sweep)
    if step == BIT_DIFFERENCE:
        return sweep_step(BIT_DIFFERENCE, single, sweep)
    return sweep_step(WEIGHED_BIT_DIFFERENCE, single, sweep)


cdef inline uint64_t survivors(
    const vword* totals, const vfloat* terms, const QuantizedQuery* probe
) noexcept nogil:
    """One bit for each row of a panel."""
    cdef uint64_t rows = 0
    cdef vfloat rest
    cdef Py_ssize_t v
    for v in range(TILE_VECTORS):
        rest = row_terms(terms + v, probe.allowance)
        rows |= <uint64_t> lanes_at_most(
            splat_float(probe.least), row_score(to_float(totals[v]), terms[v], rest, probe.weight)
        ) << v * LANES
    return rows


cdef double tile_cost(Step step, Py_ssize_t n_words) noexcept nogil:
    """Rough nanoseconds for one row and one query."""
    cdef double word_cost = 0.135 if LANES == 16 else 0.17 if LANES == 8 else 0.3
    if step != DOT8 and step != DOT16 and not counts_in_bytes(step):
        word_cost *= 1.6
    return (0.85 + word_cost * n_words) / LANES
