# The quantized scan.

cdef enum:
    # These were found by experiment.
    STAGE_GROWTH = 4
    RUN_BYTES = 128 * 1024  # of panels, kept in the cache while each tile passes over them
    LONGEST_RUN = 64  # panels
    QUANTIZED_BATCH = 64 * TILE_QUERIES
    BATCH_WORD_BYTES = 1 << 22  # the most for the words of all its queries
    ONE_BLOCK_BATCH = 48  # More queries would share no reading, and only fill the cache.
    ONE_BLOCK_RUN = 8  # panels
    LEAST_CANDIDATE_ROOM = 512
    ROWS_PER_CANDIDATE = 64  # So many rows add room for one more candidate,
    MOST_ADDED_ROOM = 4096  # up to this.
    ROWS_PER_COPY = 32  # A query that equals one row in so many is better off with an exact scan.
cdef double PANEL_BYTE_NS = 0.022  # to read the panels from memory, once for a batch
cdef double HIT_NS = 20  # to turn a hit into candidates
cdef double CANDIDATE_NS = 15  # to keep, select and collect a candidate
cdef double GIVE_UP_FACTOR = 1.5  # A query gives up once refining costs so many exact scans,
cdef double GIVE_UP_SHARE = 0.125  # but not before it has refined this share of the rows seen.


cdef inline Py_ssize_t safe_rank(Py_ssize_t k, double share) noexcept nogil:
    """A random `share` of the rows rarely holds so many of the top k: the mean plus 3 sigma."""
    cdef double expected = k * share
    return <Py_ssize_t> min(expected + 3 * sqrt(expected * (1 - share)) + 3, k)


@cython.internal
cdef class QuantizedSearcher(Searcher):
    """Passes every row through the micro-kernel, and refines the few candidates.

    It sweeps its shuffled panels in stages, each several times as long as all before it. After a
    stage, a query refines its best candidates and speculates on a threshold for the rest. In the
    rare case that exact keys do not confirm it, the query sweeps again without speculating. A query
    for which the filter rules out too little, such as one far from all rows, gives up and takes an
    exact scan. A matrix of one block stays in order and takes one stage. The row ids must rise.
    """
    cdef readonly Panels panels
    cdef Quantizer quantizer
    cdef bint is_one_block
    cdef Py_ssize_t run_length, word_bytes
    cdef double pair_cost

    def __init__(self, Quantizer quantizer, Problem problem, row_ids):
        self.is_one_block = problem.allows_one_block and len(row_ids) <= LONGEST_BLOCK
        self.quantizer, self.is_divisible = quantizer, not self.is_one_block
        self.panels = pack([quantizer], problem, row_ids, not self.is_one_block)[0]
        self.hold(self.panels.row_ids)
        self.word_bytes = round_up(4 * quantizer.n_words, CACHE_LINE)
        self.batch = ONE_BLOCK_BATCH if self.is_one_block else QUANTIZED_BATCH
        self.batch = max(1, min(self.batch, BATCH_WORD_BYTES // self.word_bytes))
        self.run_length = max(1, min(RUN_BYTES // self.panels.panel_bytes, LONGEST_RUN))
        self.batch_cost = PANEL_BYTE_NS * self.panels.count * self.panels.panel_bytes
        self.pair_cost = tile_cost(quantizer.op, quantizer.n_words)

    cdef Py_ssize_t candidate_room(self, Context ctx) noexcept nogil:
        cdef Py_ssize_t room = min(self.n_rows // ROWS_PER_CANDIDATE, MOST_ADDED_ROOM)
        room += LEAST_CANDIDATE_ROOM + 4 * self.binding_k(ctx)
        return 0 if self.is_one_block else min(room, self.n_rows) + 2 * PANEL

    cdef Py_ssize_t extra_bytes(self, Py_ssize_t count) noexcept nogil:
        return 4 * TILE_QUERIES * bounds_stride(self.n_rows if self.is_one_block else 0)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t list_bytes = round_up(4 * (self.candidate_room(ctx) + LANES), CACHE_LINE)
        cdef Py_ssize_t n_hits = max(self.run_length, ONE_BLOCK_RUN) * TILE_QUERIES + 1
        cdef Py_ssize_t pointer_bytes = (count + TILE_QUERIES) * sizeof(void*), i
        cdef char* memory = reserve(&ctx.searcher_memory, (
            count * (sizeof(QuantizedQuery) + self.word_bytes + 2 * list_bytes) + pointer_bytes
            + self.quantizer.encoder_bytes() + self.panels.panel_bytes
            + n_hits * (sizeof(Hit) + 4 * PANEL) + 5 * CACHE_LINE + self.extra_bytes(count)
        ), False)
        cdef QuantizedQuery* queries = <QuantizedQuery*> carve(&memory, count * sizeof(queries[0]))
        cdef QuantizedQuery** active = <QuantizedQuery**> carve(&memory, pointer_bytes)
        cdef Sweep sweep
        cdef Encoder encoder
        sweep.n_words = self.quantizer.n_words
        sweep.hits = <Hit*> carve(&memory, n_hits * sizeof(Hit))
        sweep.totals = <vword*> carve(&memory, n_hits * 4 * PANEL)
        self.quantizer.start_encoder(&encoder, &memory, True)
        encoder.radius = self.panels.radius
        encoder.words = <vword*> carve(&memory, self.panels.panel_bytes)
        memset(queries, 0, count * sizeof(QuantizedQuery))
        for i in range(count):
            active[i], queries[i].collector = queries + i, collectors + i
            queries[i].may_speculate = collectors[i].size == 0
            queries[i].words = <uint32_t*> carve(&memory, self.word_bytes)
            queries[i].candidates.bounds = <float*> carve(&memory, list_bytes)
            queries[i].candidates.positions = <int32_t*> carve(&memory, list_bytes)
            queries[i].candidates.row_ids = self.row_ids
        cdef QuantizedQuery idle = queries[0]  # It fills the last tile, and no row passes for it.
        idle.min_score = INFINITY
        for i in range(TILE_QUERIES):
            active[count + i] = &idle
        self.search_rows(ctx, active, count, &sweep, &encoder, memory)
        return self.scan_given_up(ctx, queries, count, <Collector**> active)

    cdef int search_rows(
        self, Context ctx, QuantizedQuery** active, Py_ssize_t count, Sweep* sweep,
        Encoder* encoder, char* memory,
    ) except -1 nogil:
        """`active` points to consecutive queries, then idle ones. `memory` has `extra_bytes`."""
        cdef QuantizedQuery* queries = active[0]
        cdef Py_ssize_t n_failed = 0, i
        for i from 0 <= i < count by LANES:
            encoder.points.count = min(LANES, count - i)
            self.encode(ctx, queries + i, encoder)
        if self.is_one_block:
            return self.search_one_block(ctx, active, count, sweep, <float*> memory)
        self.search_in_stages(ctx, active, count, sweep)
        for i in range(count):
            active[i] = active[count]
            if queries[i].collector.is_speculative and not queries[i].gave_up:
                reset_collector(queries[i].collector)
                queries[i].may_speculate, active[n_failed] = False, queries + i
                n_failed += 1
        return self.search_in_stages(ctx, active, n_failed, sweep) if n_failed else 0

    cdef int encode(self, Context ctx, QuantizedQuery* queries, Encoder* encoder) except -1 nogil:
        """Load and encode up to LANES queries."""
        cdef int32_t[LANES] query_ids
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            query_ids[i] = queries[i].collector.query
        self.quantizer.load(ctx.state, ctx.queries, query_ids, encoder)
        encode_loaded(self.quantizer, queries, encoder)
        return 0

    cdef int search_one_block(
        self, Context ctx, QuantizedQuery** queries, Py_ssize_t count, Sweep* sweep, float* bounds
    ) except -1 nogil:
        """Give every row a bound, and refine them as one block: 1.67 times as fast as stages."""
        cdef BlockRefinement[TILE_QUERIES] blocks
        cdef (BlockRefinement*)[TILE_QUERIES] pending
        cdef aligned_vfloat[TILE_QUERIES] lowest
        cdef Py_ssize_t n_rows = self.n_rows, first, height, n_pending, n_bytes, i
        cdef BlockRefinement* block
        cdef QuantizedQuery* query
        for first from 0 <= first < count by TILE_QUERIES:
            height, n_pending, sweep.queries = min(TILE_QUERIES, count - first), 0, queries + first
            # Meanwhile, prefetch the next batch of queries.
            sweep.upcoming = <const char*> ctx.queries.row(queries[first].collector.query + count)
            n_bytes = height * ctx.queries.fetch_bytes
            sweep.upcoming_lines = parts_of(n_bytes, CACHE_LINE * self.panels.count)
            self.bound_all(sweep, height, bounds)
            for i in range(height):
                block = pending[n_pending] = blocks + i
                query = sweep.queries[i]
                block.collector, block.rows = query.collector, query.candidates
                block.rows.bounds, block.rows.size = bounds + i * bounds_stride(n_rows), n_rows
                block.reach = ctx.metric.safe_reach(block.collector.threshold)
                block.margin, block.is_squared = query.margin, False
                lowest[i], block.lowest = lowest_bounds(block.rows.bounds, n_rows), &lowest[i]
                n_pending += start_block_refinement(ctx, block)
            refine_blocks(ctx, pending, n_pending)
            ctx.spend(height * n_rows * self.pair_cost)
        return 0

    cdef void bound_all(self, Sweep* sweep, Py_ssize_t height, float* bounds) noexcept nogil:
        cdef Py_ssize_t stride = bounds_stride(self.n_rows), first, panel, q, i
        for i in range(height):
            sweep.queries[i].min_score = -INFINITY  # Every panel is then a hit.
        for first from 0 <= first < self.panels.count by ONE_BLOCK_RUN:
            sweep.panels = self.panels.words_of(first)
            sweep.n_panels = min(ONE_BLOCK_RUN, self.panels.count - first)
            for i in range(sweep_panels(self.quantizer.op, height == 1, sweep)):
                q, panel = sweep.hits[i].query, first + sweep.hits[i].panel
                self.quantizer.write_bounds(
                    sweep.queries[q], sweep.totals + i * TILE_VECTORS, self.panels.terms_of(panel),
                    TILE_VECTORS, <vfloat*> (bounds + q * stride + panel * PANEL),
                )
            sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE

    cdef int search_in_stages(
        self, Context ctx, QuantizedQuery** queries, Py_ssize_t count, Sweep* sweep
    ) except -1 nogil:
        """Each stage ends after one panel in `divisor`. Idle queries must follow the `count`."""
        cdef Py_ssize_t first = ctx.part_start(self.panels.count), start = first, stop, n_left, i
        cdef Py_ssize_t total = ctx.part_stop(self.panels.count) - first
        cdef Py_ssize_t divisor = first_divisor(total, ctx.request.k)
        for i in range(count):
            self.update_filter(ctx, queries[i])
        while divisor and count:
            stop, n_left = first + parts_of(total, divisor), 0
            self.sweep_stage(ctx, queries, count, sweep, start, stop)
            for i in range(count):
                if divisor > 1:
                    self.end_stage(ctx, queries[i], <double> (stop - first) / total)
                else:
                    refine_until(ctx, queries[i].collector, &queries[i].candidates, 0)
                    tighten(queries[i].collector)
                # Those that gave up move behind the rest, where they are idle.
                queries[n_left], queries[i] = queries[i], queries[n_left]
                n_left += not queries[n_left].gave_up
            start, divisor, count = stop, divisor // STAGE_GROWTH, n_left
        return 0

    cdef int sweep_stage(
        self, Context ctx, QuantizedQuery** queries, Py_ssize_t count, Sweep* sweep,
        Py_ssize_t start, Py_ssize_t stop,
    ) except -1 nogil:
        cdef Py_ssize_t n_tiles = parts_of(count, TILE_QUERIES), first, n_hits
        cdef Py_ssize_t panel_lines = self.panels.panel_bytes // CACHE_LINE
        # Between them, the tiles prefetch the next run of panels.
        sweep.upcoming_lines = parts_of(panel_lines, n_tiles) if count > 1 else 0
        while start < stop:
            sweep.panels = self.panels.words_of(start)
            sweep.n_panels = min(self.run_length, stop - start)
            sweep.upcoming = <const char*> self.panels.words_of(start + sweep.n_panels)
            for first from 0 <= first < count by TILE_QUERIES:
                sweep.queries = queries + first
                n_hits = sweep_panels(self.quantizer.op, count - first == 1, sweep)
                self.add_candidates(ctx, sweep, start, n_hits)
                sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE
            ctx.spend(count * sweep.n_panels * PANEL * self.pair_cost)
            start += sweep.n_panels
        return 0

    @cython.final
    cdef int add_candidates(
        self, Context ctx, const Sweep* sweep, Py_ssize_t first_panel, Py_ssize_t n_hits
    ) except -1 nogil:
        cdef Py_ssize_t room = self.candidate_room(ctx), hit, panel, v
        cdef const vword* totals
        cdef const vfloat* terms
        cdef Candidates* rows
        cdef QuantizedQuery* query
        cdef uint64_t lanes, chosen
        cdef vfloat bounds
        cdef vword positions
        for hit in range(n_hits):
            query, panel = sweep.queries[sweep.hits[hit].query], first_panel + sweep.hits[hit].panel
            rows = &query.candidates
            if rows.size + PANEL > room:
                self.make_room(ctx, query, (panel - ctx.part_start(self.panels.count)) * PANEL)
            totals, terms = sweep.totals + hit * TILE_VECTORS, self.panels.terms_of(panel)
            lanes = passing_rows(totals, terms, query)
            lanes &= ~<uint64_t> 0 >> 64 - min(PANEL, self.n_rows - panel * PANEL)
            if ctx.is_restricted:
                lanes = eligible_lanes(ctx, query.collector, self.row_ids + panel * PANEL, lanes)
            while lanes:
                v = lowest_bit(lanes) // LANES
                self.quantizer.write_bounds(query, totals + v, terms + v, 1, &bounds)
                positions = count_from(panel * PANEL + v * LANES)
                chosen = lanes >> v * LANES & first_lanes(LANES)
                rows.size = append_lanes(rows, rows.size, &bounds, &positions, chosen)
                lanes ^= chosen << v * LANES
        return ctx.spend_on_filter(n_hits * HIT_NS)

    @cython.final
    cdef inline void update_filter(self, Context ctx, QuantizedQuery* query) noexcept nogil:
        """Apply the collector's threshold to the candidates, and to the rows still to come."""
        cdef double reach = ctx.metric.safe_reach(query.collector.threshold)
        cdef double cutoff = cutoff_for(&query.candidates, reach)
        drop_above(&query.candidates, cutoff)
        self.quantizer.set_cutoff(query, cutoff)
        if query.gave_up:
            query.min_score, query.candidates.size = INFINITY, 0

    cdef int make_room(self, Context ctx, QuantizedQuery* query, Py_ssize_t n_seen) except -1 nogil:
        """Halve a full list of candidates, and give up if an exact scan would be cheaper."""
        cdef Py_ssize_t before = ctx.n_measured
        refine_until(ctx, query.collector, &query.candidates, query.candidates.size // 2)
        query.n_refined += ctx.n_measured - before
        cdef double refining = ctx.state.cost + CANDIDATE_NS + ctx.data.fetch_cost
        cdef double share = max(GIVE_UP_SHARE, GIVE_UP_FACTOR * ctx.state.cost / refining)
        if query.n_refined > share * n_seen + 4 * self.binding_k(ctx):
            query.gave_up = query.may_speculate
        self.update_filter(ctx, query)
        return 0

    cdef int end_stage(self, Context ctx, QuantizedQuery* query, double share_seen) except -1 nogil:
        """Refine the best candidates, and speculate that the top k lie within the `rank`-th."""
        cdef Collector* collector = query.collector
        cdef Py_ssize_t rank = safe_rank(collector.k, share_seen if query.may_speculate else 1)
        cdef Py_ssize_t wanted = max(rank - collector.size, rank - rank // STAGE_GROWTH)
        cdef Py_ssize_t before = ctx.n_measured, n_copies
        refine_lowest(ctx, collector, &query.candidates, wanted + (collector.own_row >= 0))
        tighten(collector)
        if rank < collector.k:
            speculate(collector, rank)
        self.update_filter(ctx, query)
        # If the query has many copies, an exact scan in row order can stop after the first k.
        if collector.threshold == ctx.metric.least_key and query.may_speculate and ctx.n_parts == 1:
            n_copies = ctx.n_measured - before + query.candidates.size - with_spare(wanted)
            query.gave_up |= n_copies > 4 + share_seen * self.n_rows / ROWS_PER_COPY
            self.update_filter(ctx, query)
        return 0

    cdef int scan_given_up(
        self, Context ctx, QuantizedQuery* queries, Py_ssize_t count, Collector** collectors
    ) except -1 nogil:
        cdef Py_ssize_t start = ctx.part_start(self.panels.count) * PANEL, n_collectors = 0, i
        cdef Py_ssize_t stop = min(ctx.part_stop(self.panels.count) * PANEL, self.n_rows)
        cdef const int32_t* row_ids = self.row_ids + start
        if ctx.n_parts == 1:
            row_ids = <const int32_t*> cnp.PyArray_DATA(self.panels.given_row_ids)
        for i in range(count):
            if queries[i].gave_up:
                reset_collector(queries[i].collector)
                collectors[n_collectors] = queries[i].collector
                n_collectors += 1
        return scan_blocks(ctx, collectors, n_collectors, row_ids, stop - start, ctx.n_parts == 1)


cdef void encode_loaded(
    Quantizer quantizer, QuantizedQuery* queries, Encoder* encoder
) noexcept nogil:
    """Encode the queries just loaded, and move each one's words from its lane to its own array."""
    cdef vword[LANES] square
    cdef Py_ssize_t n_words = quantizer.n_words, count = encoder.points.count, word, i
    quantizer.encode_queries(encoder, queries)
    for word from 0 <= word < n_words by LANES:
        for i in range(LANES):
            square[i] = encoder.words[min(word + i, n_words - 1) * TILE_VECTORS]
        transpose(square)
        for i in range(LANES):
            if i < count:
                (<vword*> (queries[i].words + word))[0] = square[i]


cdef Py_ssize_t first_divisor(Py_ssize_t n_panels, Py_ssize_t k) noexcept nogil:
    """The first stage takes one panel in so many: few, but enough to speculate on."""
    cdef Py_ssize_t divisor = 1, larger = STAGE_GROWTH, n_rows = n_panels * PANEL
    while n_panels > larger // 2 and n_rows // larger >= 2 * safe_rank(k, 1.0 / larger):
        divisor, larger = larger, larger * STAGE_GROWTH
    return divisor
