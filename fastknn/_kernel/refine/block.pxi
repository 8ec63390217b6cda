# Refining a block of rows when a query has a bound for every one of them.

cdef enum:
    MARK_WORDS = 64
    LONGEST_BLOCK = 64 * MARK_WORDS  # rows
    ROUND_GROWTH = 3
cdef double LIKELY_WIDENING = 2.0**-14  # the share by which a cutoff may well exceed its bound


cdef struct BlockRefinement:
    # One query's progress through up to LONGEST_BLOCK rows, whose ids rise. It goes in rounds:
    # mark the rows that seem nearest, refine them, and lower the cutoff to the new threshold. It
    # ends once every bound within the cutoff has been refined, and refines none twice. Marking
    # rows in a bitmap costs a fifth of what moving them to a list does.
    # The searcher sets these, and calls `start_block_refinement`:
    Collector* collector
    Candidates rows  # the whole block, so `positions` is not used
    const vfloat* lowest  # the minimum of each lane of the bounds
    bint is_squared  # whether the bounds must be compared with the square of the cutoff
    double margin  # by which the cutoff for a row's own key is likely to exceed its bound
    double reach
    # The rounds keep these:
    float cutoff, done  # bounds up to `done` have been refined; at first it is NaN
    Py_ssize_t wanted  # how many rows the next round aims for


cdef struct Marks:
    uint64_t[MARK_WORDS] words  # a bit for each row
    uint64_t used  # a bit for each word that is not zero
    Py_ssize_t count


cdef inline Py_ssize_t bounds_stride(Py_ssize_t n_rows) noexcept nogil:
    """The room for one query's bounds, which are read and padded in whole words of marks."""
    return round_up(n_rows, 64) + 2 * LANES


cdef inline vfloat lowest_bounds(float* bounds, Py_ssize_t n_rows) noexcept nogil:
    cdef vfloat lowest = splat_float(INFINITY), other = lowest
    cdef Py_ssize_t i
    (<vfloat*> (bounds + n_rows))[0] = (<vfloat*> (bounds + n_rows))[1] = lowest
    for i from 0 <= i < n_rows by 2 * LANES:
        lowest = min_float(lowest, floats_at(bounds + i))
        other = min_float(other, floats_at(bounds + i + LANES))
    return min_float(lowest, other)


cdef inline void update_cutoff(BlockRefinement* block) noexcept nogil:
    cdef double cutoff = cutoff_for(&block.rows, block.reach)
    if block.rows.slack == INFINITY:  # An inner product's negative reach could make the sum NaN.
        cutoff = INFINITY
    block.cutoff = cutoff * cutoff if block.is_squared else cutoff


cdef inline bint start_block_refinement(Context ctx, BlockRefinement* block) noexcept nogil:
    """Return whether any row is within reach, so that it must be passed to `refine_blocks`."""
    update_cutoff(block)
    block.done, block.wanted = NAN, block.collector.k + (block.collector.own_row >= 0)
    cdef bint is_near = lanes_at_most(block.lowest[0], splat_float(block.cutoff)) != 0
    return is_near and not ctx.is_closed(block.collector, block.rows.row_ids[0])


cdef int refine_blocks(Context ctx, BlockRefinement** pending, Py_ssize_t count) except -1 nogil:
    """Finish a tile's refinements. Each step is taken for all in turn, so their stalls overlap."""
    cdef Marks[TILE_QUERIES + FLOAT32_QUERIES] marks  # enough for either micro-kernel's tile
    cdef BlockRefinement* block
    cdef Py_ssize_t n_left, i
    while count:
        for i in range(count):
            mark_next(pending[i], marks + i)
        for i in range(count):
            refine_marked(ctx, pending[i], marks + i)
        n_left = 0
        for i in range(count):
            block = pending[n_left] = pending[i]
            tighten_roughly(block.collector)
            block.reach = ctx.metric.safe_reach(block.collector.threshold)
            block.wanted *= ROUND_GROWTH
            update_cutoff(block)
            n_left += block.done < block.cutoff
        count = n_left
    return 0


cdef inline void mark_next(BlockRefinement* block, Marks* marks) noexcept nogil:
    """Mark the rows within the cutoff or, if they are many, about the `wanted` lowest."""
    cdef float cutoff = block.cutoff
    cdef Py_ssize_t wanted = block.wanted
    cdef Py_ssize_t most = 2 * wanted + LANES if cutoff < INFINITY else with_spare(wanted)
    marks.count = block.rows.size
    if cutoff < INFINITY or block.rows.size <= most:
        mark_up_to(block, cutoff, marks)
    if marks.count > most:
        cutoff = min(cutoff, likely_cutoff(block))
        mark_up_to(block, cutoff, marks)
    if not cutoff < block.done:
        block.done = cutoff


cdef inline float likely_cutoff(BlockRefinement* block) noexcept nogil:
    """A little above the cutoff that refining the `wanted` lowest bounds will probably leave."""
    cdef double bound = (
        min_float_lane(block.lowest[0]) if block.wanted == 1
        else lowest_of_lanes(block.lowest, block.wanted) if 2 * block.wanted <= LANES
        else cutoff_of_lowest(&block.rows, block.wanted)
    )
    bound = sqrtf(bound) if block.is_squared else bound
    bound = max(bound, bound * (block.collector.widening + LIKELY_WIDENING)) + block.margin
    return bound * bound if block.is_squared else bound


cdef inline uint64_t word_within(const float* bounds, float cutoff) noexcept nogil:
    cdef uint64_t word = 0
    cdef int i
    for i from 0 <= i < 64 by LANES:
        word |= <uint64_t> lanes_at_most(floats_at(bounds + i), splat_float(cutoff)) << i
    return word


cdef inline void mark_up_to(BlockRefinement* block, float cutoff, Marks* marks) noexcept nogil:
    """Mark the rows within `cutoff` that have not been refined."""
    cdef Py_ssize_t n_rows = block.rows.size, count = 0, i
    cdef const float* bounds = block.rows.bounds
    cdef float done = block.done
    cdef uint64_t word, used = 0
    for i in range(parts_of(n_rows, 64)):
        word = word_within(bounds + 64 * i, cutoff)
        if done == done:
            word &= ~word_within(bounds + 64 * i, done)
        word &= ~<uint64_t> 0 >> max(0, 64 * (i + 1) - n_rows)
        marks.words[i], count = word, count + count_bits(word)
        used |= <uint64_t> (word != 0) << i
    marks.used, marks.count = used, count


cdef inline void list_marked(Marks* marks, Py_ssize_t n_rows, int32_t* positions) noexcept nogil:
    cdef Py_ssize_t count = 0, start, i
    cdef uint64_t used = marks.used, word
    cdef vword rising
    if marks.count * LANES < n_rows + 4 * LANES:  # Sparse marks are quicker to visit one by one.
        for count in range(marks.count):  # A single flat loop is mispredicted only once.
            i = lowest_bit(used)
            word = marks.words[i]
            positions[count], marks.words[i] = 64 * i + lowest_bit(word), word & (word - 1)
            used ^= <uint64_t> (word & (word - 1) == 0) << i
        return
    for start from 0 <= start < n_rows by LANES:
        word = marks.words[start // 64] >> start % 64 & first_lanes(LANES)
        rising = count_from(start)
        store_lanes(positions + count, &rising, word)
        count += count_bits(word)


cdef inline int refine_marked(Context ctx, BlockRefinement* block, Marks* marks) except -1 nogil:
    cdef int32_t[LONGEST_BLOCK + LANES] positions
    cdef Collector* collector = block.collector
    cdef Py_ssize_t start = 0, count = min(2 * block.wanted + LANES, MEASURE_BATCH)
    list_marked(marks, block.rows.size, positions)
    while start < marks.count:
        if start and collector.size >= 2 * collector.capacity:  # Many ties may close it early.
            tighten(collector)
        if ctx.is_closed(collector, block.rows.row_ids[positions[start]]):
            break
        refine(ctx, collector, &block.rows, positions + start, min(count, marks.count - start))
        start, count = start + count, MEASURE_BATCH
    return 0
