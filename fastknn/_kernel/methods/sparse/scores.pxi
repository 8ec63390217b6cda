# The inner loops: a query's score with each row of a block, and the rows that may be wanted.
#
# Callers pass `multiplies` as a constant, so that each kind of score gets loops of its own.

cdef double POSTING_NS = 0.8  # adding one posting
cdef double SEGMENT_NS = 15  # starting on a segment
cdef double SCORE_VECTOR_NS = 0.5  # testing and clearing a vector of scores
cdef double COLUMN_VECTOR_NS = 0.4  # adding a vector of one column


cdef struct QueryToken:
    const uint32_t* words  # its column, or the segment of its list that is next
    float weight


cdef struct ScoredQuery:
    QueryToken* lists
    QueryToken* columns
    Py_ssize_t n_lists, n_columns
    Py_ssize_t n_scanned  # the rows before this position were measured without the filter
    float size
    double shrink  # a score in float32 is at least this share of the true one


cdef struct ScoreTest:
    # A row passes if slope * its size - its score <= limit.
    float slope, limit
    bint is_ratio  # whether its bound is -score / sizes, or else the left side of that test


cdef inline void prefetch_lists(const ScoredQuery* query) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(query.n_lists):
        prefetch_far(query.lists[i].words)
        prefetch_far(<const char*> query.lists[i].words + CACHE_LINE)


cdef inline Py_ssize_t add_lists(
    bint multiplies, ScoredQuery* query, uint32_t block, float* scores
) noexcept nogil:
    """Add each list's segment for this block, if it has one. Return the count of postings."""
    cdef Py_ssize_t total = 0, count, i, j
    cdef const uint32_t* postings
    cdef uint32_t header
    cdef float weight, row_weight
    for i in range(query.n_lists):
        header, weight = query.lists[i].words[0], query.lists[i].weight
        if header >> POSTING_BITS == block:
            postings, count = query.lists[i].words + 1, header % POSTING_BLOCK + 1
            for j in range(count):
                row_weight = (<const float*> postings)[j]  # The position only raises it a little.
                scores[<uint16_t> postings[j]] += (
                    weight * row_weight if multiplies else min(weight, row_weight)
                )
            query.lists[i].words = postings + count
            total += count
    return total


cdef inline vfloat column_weights(const vword* pairs, Py_ssize_t vector) noexcept nogil:
    if vector % 2:
        return from_bits(pairs[vector // 2] & splat_word(HIGH_HALF))
    return from_bits(pairs[vector // 2] << 16)


cdef inline vfloat add_weights(bint multiplies, vfloat total, vfloat a, vfloat b) noexcept nogil:
    if multiplies:
        return madd_float(a, b, total)
    return total + min_float(a, b)


cdef inline void sweep_scores(
    bint multiplies, const ScoredQuery* query, Py_ssize_t first, Py_ssize_t n_rows, float* scores,
    const float* sizes, ScoreTest test, Candidates* found,
) noexcept nogil:
    """Add the columns to a block's scores, list the rows that pass, and clear the scores."""
    cdef vfloat[SCORE_VECTORS] totals, bounds
    cdef vfloat slope = splat_float(test.slope), limit = splat_float(test.limit), weight, lowest
    cdef const QueryToken* columns = query.columns
    cdef const vword* pairs
    cdef vword positions
    cdef Py_ssize_t n_columns = query.n_columns, n_found = 0, start, at, i, v
    cdef uint32_t lanes
    for start from 0 <= start < n_rows by SCORE_ROWS:
        at = first + start
        for v in range(SCORE_VECTORS):
            totals[v] = floats_at(scores + start + v * LANES)
            (<vfloat*> (scores + start))[v] = splat_float(0)
        for i in range(n_columns):
            pairs = <const vword*> (columns[i].words + (at >> 1))
            weight = splat_float(columns[i].weight)
            for v in range(SCORE_VECTORS):
                totals[v] = add_weights(multiplies, totals[v], weight, column_weights(pairs, v))
        lowest = splat_float(INFINITY)
        for v in range(SCORE_VECTORS):
            bounds[v] = -totals[v]
            if test.slope:
                bounds[v] = madd_float(slope, floats_at(sizes + at + v * LANES), bounds[v])
            lowest = min_float(lowest, bounds[v])
        if not lanes_at_most(lowest, limit):
            continue
        for v in range(SCORE_VECTORS):
            lanes = lanes_at_most(bounds[v], limit)
            lanes &= first_lanes(n_rows - start - v * LANES)
            lanes &= ~first_lanes(query.n_scanned - at - v * LANES)
            weight, positions = bounds[v], count_from(at + v * LANES)
            if test.is_ratio:
                weight = -totals[v] / (floats_at(sizes + at + v * LANES) + splat_float(query.size))
            n_found = append_lanes(found, n_found, &weight, &positions, lanes)
    found.size = n_found
