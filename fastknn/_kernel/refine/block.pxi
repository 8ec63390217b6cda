# Verifying a block of rows when a query has a bound for every one of them.
#
# Marking rows by a cutoff costs a fifth of what packing them on a shortlist does. So mark those
# that seem the nearest, verify them, and then mark any that their distances leave within reach.

cdef enum:
    MARK_WORDS = 64
    LONGEST_BLOCK = 64 * MARK_WORDS  # rows


cdef struct BlockRefinement:
    Collector* collector
    Candidates rows  # all of the block's, with no positions
    bint is_rising  # by row number
    const vfloat* lowest  # that each lane of the bounds holds
    bint squared  # whether the bounds are the squares of what `rows` says
    double margin  # by which the cutoff for a row is likely to exceed its bound
    double reach
    float cutoff
    float done  # bounds up to this have been verified; at first NaN
    Py_ssize_t wanted


cdef struct Marks:
    uint64_t[MARK_WORDS] words  # a bit for each row
    uint64_t used  # a bit for each word that is not zero
    Py_ssize_t count


cdef inline Py_ssize_t bounds_stride(Py_ssize_t n_rows) noexcept nogil:
    """The room that the bounds need."""
    return round_up(n_rows, 64) + 2 * LANES


cdef inline void update_cutoff(BlockRefinement* each) noexcept nogil:
    cdef double cutoff = cutoff_for(&each.rows, each.reach)
    if each.rows.slack == INFINITY:  # which a product's reach could cancel
        cutoff = INFINITY
    each.cutoff = cutoff * cutoff if each.squared else cutoff


cdef inline bint is_over(Context ctx, const BlockRefinement* each, Py_ssize_t place) noexcept nogil:
    return each.is_rising and ctx.is_closed(each.collector, each.rows.row_ids[place])


cdef inline vfloat lowest_bounds(float* bounds, Py_ssize_t n_rows) noexcept nogil:
    cdef vfloat lowest = splat_float(INFINITY), other = lowest
    cdef Py_ssize_t i
    (<vfloat*> (bounds + n_rows))[0] = (<vfloat*> (bounds + n_rows))[1] = lowest
    for i from 0 <= i < n_rows by 2 * LANES:
        lowest = min_float(lowest, floats_at(bounds + i))
        other = min_float(other, floats_at(bounds + i + LANES))
    return min_float(lowest, other)


cdef inline bint start_block_refinement(Context ctx, BlockRefinement* each) noexcept nogil:
    """Return whether any row is within reach."""
    update_cutoff(each)
    each.done, each.wanted = NAN, each.collector.k + (each.collector.own_row >= 0)
    return lanes_at_most(each.lowest[0], splat_float(each.cutoff)) and not is_over(ctx, each, 0)


cdef int refine_block(Context ctx, BlockRefinement** left, Py_ssize_t n_left) except -1 nogil:
    """Each step is taken for all the queries in turn, so that their waits overlap."""
    cdef Marks[TILE_QUERIES + FLOAT32_QUERIES] marks  # enough for either tile
    cdef BlockRefinement* each
    cdef Py_ssize_t count, i
    while n_left:
        count, n_left = n_left, 0
        for i in range(count):
            mark_next(left[i], marks + i)
        for i in range(count):
            refine_marked(ctx, left[i], marks + i)
        for i in range(count):
            each = left[n_left] = left[i]
            tighten_roughly(each.collector)
            each.reach, each.wanted = ctx.metric.safe_reach(each.collector.threshold), 3 * each.wanted
            update_cutoff(each)
            n_left += each.done < each.cutoff
    return 0


cdef inline void mark_next(BlockRefinement* each, Marks* marks) noexcept nogil:
    """Mark the rows within the cutoff or, if they are many, about the `wanted` lowest."""
    cdef float cutoff = each.cutoff
    cdef Py_ssize_t most = 2 * each.wanted + LANES if cutoff < INFINITY else with_spare(each.wanted)
    marks.count = each.rows.size
    if cutoff < INFINITY or each.rows.size <= most:
        mark_between(&each.rows, each.done, cutoff, marks)
    if marks.count > most:
        cutoff = min(cutoff, likely_cutoff(each))
        mark_between(&each.rows, each.done, cutoff, marks)
    if not cutoff < each.done:
        each.done = cutoff


cdef inline float likely_cutoff(BlockRefinement* each) noexcept nogil:
    """What verifying the `wanted` lowest bounds will probably leave, or a little more."""
    cdef double bound
    if each.wanted == 1:
        bound = min_float_lane(each.lowest[0])
    elif 2 * each.wanted <= LANES:
        bound = lowest_of_lanes(each.lowest, each.wanted)
    else:
        bound = cutoff_of_lowest(&each.rows, each.wanted)
    bound = sqrtf(bound) if each.squared else bound
    bound = max(bound, bound * (each.collector.widening + 2.0**-14)) + each.margin
    return bound * bound if each.squared else bound


cdef inline uint64_t word_within(const float* bounds, float cutoff) noexcept nogil:
    cdef uint64_t word = 0
    cdef int i
    for i from 0 <= i < 64 by LANES:
        word |= <uint64_t> lanes_at_most(floats_at(bounds + i), splat_float(cutoff)) << i
    return word


cdef inline void mark_between(
    const Candidates* rows, float low, float high, Marks* marks
) noexcept nogil:
    """Mark the rows whose bounds are at most `high`, but not at most `low`."""
    cdef Py_ssize_t n_rows = rows.size, count = 0, i
    cdef const float* bounds = rows.bounds
    cdef uint64_t word, used = 0
    for i in range(parts_of(n_rows, 64)):
        word = word_within(bounds + 64 * i, high)
        if low == low:
            word &= ~word_within(bounds + 64 * i, low)
        word &= ~<uint64_t> 0 >> max(0, 64 * (i + 1) - n_rows)
        marks.words[i], count = word, count + count_bits(word)
        used |= <uint64_t> (word != 0) << i
    marks.used, marks.count = used, count


cdef inline void list_marked(Marks* marks, Py_ssize_t n_rows, int32_t* positions) noexcept nogil:
    cdef Py_ssize_t count = 0, start, i
    cdef uint64_t used = marks.used, word
    cdef vword numbers
    if marks.count * LANES < n_rows + 4 * LANES:
        for count in range(marks.count):  # a single loop is mispredicted only once
            i = lowest_bit(used)
            word = marks.words[i]
            positions[count], marks.words[i] = 64 * i + lowest_bit(word), word & (word - 1)
            used ^= <uint64_t> (word & (word - 1) == 0) << i
        return
    for start from 0 <= start < n_rows by LANES:
        word = marks.words[start // 64] >> start % 64 & first_lanes(LANES)
        numbers = count_from(start)
        store_lanes(positions + count, &numbers, word)
        count += count_bits(word)


cdef inline int refine_marked(Context ctx, const BlockRefinement* each, Marks* marks) except -1 nogil:
    cdef int32_t[LONGEST_BLOCK + LANES] positions
    cdef Py_ssize_t start = 0, count = min(2 * each.wanted + LANES, MEASURE_BATCH)
    list_marked(marks, each.rows.size, positions)
    while start < marks.count:
        if start and each.collector.size >= 2 * each.collector.capacity:  # a crowd of ties
            tighten(each.collector)
        if is_over(ctx, each, positions[start]):
            break
        refine(ctx, each.collector, &each.rows, positions + start, min(count, marks.count - start))
        start, count = start + count, MEASURE_BATCH
    return 0
