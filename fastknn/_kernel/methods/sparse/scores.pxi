# The inner loops: a query's score with each row of a block, and the rows that may be wanted.
#
# Scores are held negated, so that lower is nearer, as with keys.
# Callers pass `multiplies` as a constant, so that each kind of score gets loops of its own.

cdef enum:
    POSTING_STEP = 4  # postings that are read together
    SWEEP_ROWS = 64 * STRIP_ROWS  # whose strips have a bit each in one word

cdef double POSTING_NS = 0.5  # adding one posting
cdef double SEGMENT_NS = 12  # starting on a segment
cdef double SCORE_VECTOR_NS = 0.5  # testing and clearing a vector of scores
cdef double STRIP_NS = 8  # testing the whole scores of a strip
cdef double STRIP_COLUMN_NS = 1.5  # adding one column to them


cdef struct QueryToken:
    const uint32_t* words  # its column, or the segment of its list that is next
    float weight


cdef struct ScoredQuery:
    QueryToken* lists
    QueryToken* columns
    Py_ssize_t n_lists, n_columns
    QueryToken summary  # of its columns
    float size
    Py_ssize_t n_scanned  # the rows before this position need no filter: they have been dealt with
    Candidates found  # whose gain is the least share of a true score that one in float32 can be
    Py_ssize_t room  # for candidates
    bint is_speculating
    double speculative_cutoff


cdef struct ScoreTest:
    # A row passes if slope * its size - its score <= limit.
    float slope, limit
    bint is_ratio  # whether its bound is -score / sizes, or else the left side of that test


cdef inline void prefetch_lists(const ScoredQuery* query) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(query.n_lists):
        prefetch_far(query.lists[i].words)
        prefetch_far(<const char*> query.lists[i].words + CACHE_LINE)


cdef inline Py_ssize_t subtract_lists(
    bint multiplies, ScoredQuery* query, uint32_t block, float* scores
) noexcept nogil:
    """Take each list's segment for this block, if it has one. Return the count of postings."""
    cdef Py_ssize_t total = 0, count, i
    cdef uint32_t header
    for i in range(query.n_lists):
        header = query.lists[i].words[0]
        if header >> POSTING_BITS == block:
            count = header % POSTING_BLOCK + 1
            subtract_segment(multiplies, query.lists[i], count, scores)
            query.lists[i].words += 1 + count
            total += count
    return total


cdef inline void subtract_segment(
    bint multiplies, QueryToken token, Py_ssize_t count, float* scores
) noexcept nogil:
    cdef const uint32_t* postings = token.words + 1
    cdef Py_ssize_t n_whole = count & -POSTING_STEP, i, j
    cdef float[POSTING_STEP] terms
    cdef size_t[POSTING_STEP] rows
    for i from 0 <= i < n_whole by POSTING_STEP:
        for j in range(POSTING_STEP):
            rows[j] = <uint16_t> postings[i + j]
            terms[j] = posting_term(multiplies, token.weight, postings + i + j)
        for j in range(POSTING_STEP):
            scores[rows[j]] -= terms[j]
    for i in range(n_whole, count):
        scores[<uint16_t> postings[i]] -= posting_term(multiplies, token.weight, postings + i)


cdef inline float posting_term(
    bint multiplies, float weight, const uint32_t* posting
) noexcept nogil:
    cdef float row_weight = (<const float*> posting)[0]  # The position only raises it a little.
    return weight * row_weight if multiplies else min(weight, row_weight)


cdef inline vfloat subtract_column(
    bint multiplies, vfloat scores, QueryToken column, Py_ssize_t position, bint is_second
) noexcept nogil:
    """For the first or the second vector of the strip at a position."""
    cdef vword pairs = (<const vword*> (column.words + (position >> 1)))[0]
    cdef vfloat weights = from_bits(pairs << 16)
    if is_second:
        weights = from_bits(pairs & splat_word(HIGH_HALF))
    if multiplies:
        return madd_float(-splat_float(column.weight), weights, scores)
    return scores - min_float(splat_float(column.weight), weights)


cdef inline vfloat left_side(ScoreTest test, vfloat scores, const float* sizes) noexcept nogil:
    return madd_float(splat_float(test.slope), floats_at(sizes), scores) if test.slope else scores


cdef inline uint64_t find_strips(
    bint multiplies, QueryToken summary, Py_ssize_t first, Py_ssize_t n_rows, float* scores,
    const float* sizes, ScoreTest test,
) noexcept nogil:
    """Set a bit for each strip in which a row passes, if the summary stands for the columns.

    Common tokens usually weigh little, so most rows fail. Their scores are cleared.
    """
    cdef vfloat limit = splat_float(test.limit)
    cdef vfloat[2] bounds
    cdef vword* cells
    cdef uint64_t strips = 0
    cdef Py_ssize_t start, v
    for start from n_rows - STRIP_ROWS >= start >= 0 by STRIP_ROWS:
        cells = <vword*> (scores + start)
        for v in range(2):
            bounds[v] = subtract_column(multiplies, from_bits(cells[v]), summary, first + start, v)
            bounds[v] = left_side(test, bounds[v], sizes + first + start + v * LANES)
            cells[v] &= is_at_most(bounds[v], limit)
        strips = 2 * strips + (lanes_at_most(min_float(bounds[0], bounds[1]), limit) != 0)
    return strips


cdef inline void finish_scores(
    bint multiplies, const ScoredQuery* query, Py_ssize_t position, float* scores, vfloat* totals
) noexcept nogil:
    """Write the whole scores of the strip at a position, and clear those from its lists."""
    cdef Py_ssize_t i, v
    for v in range(2):
        totals[v] = floats_at(scores + v * LANES)
        (<vfloat*> scores)[v] = splat_float(0)
    for i in range(query.n_columns):
        for v in range(2):
            totals[v] = subtract_column(multiplies, totals[v], query.columns[i], position, v)
