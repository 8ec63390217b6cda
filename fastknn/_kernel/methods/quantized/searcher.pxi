# The screen: every row passes through the tile, and the few survivors are verified.
#
# Rows are stored shuffled, so that any prefix is a fair sample. The sweep goes in stages, each
# several times longer than all before it. After a stage, a query verifies its most promising
# survivors and bets on a limit for the rest. The rare lost bet means a second sweep with none.
# A query that the code cannot resolve, such as one far from all rows, gives up and scans.
# A small table is left in order, and sifted in one stage.

cdef enum:
    # Found by experiment.
    STAGE_GROWTH = 4
    RUN_BYTES = 128 * 1024  # of panels, kept in the cache while each probe passes over them
    LONGEST_RUN = 64  # panels
    SCREEN_BATCH = 64 * TILE_QUERIES
    SMALL_BATCH = 48
    SIFTED_RUN = 8  # panels


cdef double HIT_COST = 20


cdef inline Py_ssize_t word_bytes(Quantizer quantizer) noexcept nogil:
    return round_up(4 * quantizer.n_words, CACHE_LINE)


cdef inline Py_ssize_t safe_rank(Py_ssize_t k, double share) noexcept nogil:
    """A number that the top k rarely reach within a random `share` of the rows."""
    cdef double expected = k * share
    return <Py_ssize_t> min(expected + 3 * sqrt(expected * (1 - share)) + 3, k)


@cython.final
@cython.internal
cdef class QuantizedSearcher(Panels):
    cdef Py_ssize_t run_length
    cdef double row_cost

    def __init__(self, Quantizer quantizer, Matrix data, rows, parallel_for, bint may_sift):
        Panels.__init__(self, quantizer, data, rows, parallel_for, may_sift and len(rows) <= LONGEST_BLOCK)
        self.is_divisible = not self.is_small
        self.batch = max(1, min(SCREEN_BATCH, (1 << 22) // word_bytes(quantizer)))
        self.run_length = max(1, min(RUN_BYTES // self.panel_bytes, LONGEST_RUN))
        if self.is_small:  # more queries would share no reading, and only crowd the cache
            self.batch = min(self.batch, SMALL_BATCH)
        self.batch_cost = 0.022 * self.n_panels * self.panel_bytes
        self.row_cost = tile_cost(quantizer.step, quantizer.n_words)

    cdef inline Py_ssize_t shortlist_room(self, Context ctx) noexcept nogil:
        cdef Py_ssize_t room = 512 + min(self.n_rows // 64, 4096) + 4 * self.binding_k(ctx)
        return 0 if self.is_small else min(room, self.n_rows) + 2 * PANEL

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t list_bytes = round_up(4 * (self.shortlist_room(ctx) + LANES), CACHE_LINE)
        cdef Py_ssize_t n_hits = max(self.run_length, SIFTED_RUN) * TILE_QUERIES + 1, n_lost = 0, i
        cdef char* memory = reserve(
            &ctx.searcher_memory,
            count * (sizeof(QuantizedQuery) + word_bytes(self.quantizer) + 2 * list_bytes)
            + (count + TILE_QUERIES) * sizeof(QuantizedQuery*) + encoder_bytes(self.quantizer) + self.panel_bytes
            + n_hits * (sizeof(Hit) + 4 * PANEL) + 5 * CACHE_LINE
            + 4 * TILE_QUERIES * bounds_stride(self.n_rows if self.is_small else 0),
            False,
        )
        cdef QuantizedQuery* probes = <QuantizedQuery*> carve(&memory, count * sizeof(QuantizedQuery))
        cdef QuantizedQuery** active = <QuantizedQuery**> carve(&memory, (count + TILE_QUERIES) * sizeof(QuantizedQuery*))
        cdef Sweep sweep
        sweep.n_words = self.quantizer.n_words
        sweep.hits = <Hit*> carve(&memory, n_hits * sizeof(Hit))
        sweep.totals = <vword*> carve(&memory, n_hits * 4 * PANEL)
        cdef Encoder encoder
        start_encoder(&encoder, self.quantizer, &memory)
        encoder.words = <vword*> carve(&memory, self.panel_bytes)
        memset(probes, 0, count * sizeof(QuantizedQuery))
        for i in range(count):
            active[i] = probes + i
            probes[i].collector = collectors + i
            probes[i].may_speculate = collectors[i].size == 0  # a lost bet empties the collector
            probes[i].words = <uint32_t*> carve(&memory, word_bytes(self.quantizer))
            probes[i].candidates.bounds = <float*> carve(&memory, list_bytes)
            probes[i].candidates.positions = <int32_t*> carve(&memory, list_bytes)
            probes[i].candidates.row_ids = self.row_ids
        self.encode_queries(ctx, probes, count, &encoder)
        sweep.lines = <float*> memory
        self.sweep_in_stages(ctx, active, count, &sweep)
        for i in range(count):
            if collectors[i].is_speculative and not probes[i].gave_up:
                reset_collector(collectors + i)
                probes[i].may_speculate = False
                active[n_lost] = probes + i
                n_lost += 1
        if n_lost:
            self.sweep_in_stages(ctx, active, n_lost, &sweep)
        return self.scan_instead(ctx, probes, count, <Collector**> active)

    cdef int scan_instead(
        self, Context ctx, QuantizedQuery* probes, Py_ssize_t count, Collector** collectors
    ) except -1 nogil:
        cdef Py_ssize_t start = ctx.part_start(self.n_panels) * PANEL, n_collectors = 0, i
        cdef Py_ssize_t stop = min(ctx.part_stop(self.n_panels) * PANEL, self.n_rows)
        cdef const int32_t* rows = self.row_ids + start
        if ctx.n_parts == 1:
            rows = <const int32_t*> cnp.PyArray_DATA(self.rising_row_ids)
        for i in range(count):
            if probes[i].gave_up:
                reset_collector(probes[i].collector)
                collectors[n_collectors] = probes[i].collector
                n_collectors += 1
        return scan_blocks(ctx, collectors, n_collectors, rows, stop - start, ctx.n_parts == 1)

    cdef int encode_queries(
        self, Context ctx, QuantizedQuery* probes, Py_ssize_t count, Encoder* encoder
    ) except -1 nogil:
        cdef int32_t[LANES] numbers
        cdef vword[LANES] square
        cdef Py_ssize_t n_words = self.quantizer.n_words, first, size, word, i
        for first from 0 <= first < count by LANES:
            size = min(LANES, count - first)
            for i in range(size):
                numbers[i] = probes[first + i].collector.query
            self.quantizer.locate(ctx.state, ctx.queries, numbers, size, True, encoder)
            self.quantizer.encode_queries(encoder, probes + first)
            for word from 0 <= word < n_words by LANES:
                for i in range(LANES):
                    square[i] = encoder.words[min(word + i, n_words - 1) * TILE_VECTORS]
                transpose(square)
                for i in range(LANES):
                    if i < size:
                        (<vword*> (probes[first + i].words + word))[0] = square[i]
        return 0

    cdef int sweep_in_stages(
        self, Context ctx, QuantizedQuery** probes, Py_ssize_t count, Sweep* sweep
    ) except -1 nogil:
        cdef Py_ssize_t first = ctx.part_start(self.n_panels), start = first, stop, i
        cdef Py_ssize_t total = ctx.part_stop(self.n_panels) - first
        cdef QuantizedQuery idle = probes[0][0]  # fills the last tile
        idle.least = INFINITY
        idle.weight = idle.allowance = 0
        for i in range(TILE_QUERIES):
            probes[count + i] = &idle
        if self.is_small:
            return self.search_one_block(ctx, probes, count, sweep)
        cdef Py_ssize_t divisor = self.first_divisor(total, ctx.request.k)
        for i in range(count):
            self.aim(ctx, probes[i])
        while divisor and count:
            stop = first + parts_of(total, divisor)
            self.sweep_stage(ctx, probes, count, sweep, start, stop)
            for i in range(count):
                if divisor > 1:
                    self.bet(ctx, probes[i], <double> (stop - first) / total)
                else:
                    refine_until(ctx, probes[i].collector, &probes[i].candidates, 0)
                    tighten(probes[i].collector)
            start, divisor = stop, divisor // STAGE_GROWTH
            count = drop_given_up(probes, count)
        return 0

    cdef Py_ssize_t first_divisor(self, Py_ssize_t n_panels, Py_ssize_t k) noexcept nogil:
        """The first stage takes one panel in so many: few, but enough to bet on."""
        cdef Py_ssize_t divisor = 1, shorter = STAGE_GROWTH
        cdef Py_ssize_t n_rows = n_panels * PANEL
        while n_panels > shorter // 2 and n_rows // shorter >= 2 * safe_rank(k, 1.0 / shorter):
            divisor, shorter = shorter, shorter * STAGE_GROWTH
        return divisor

    cdef int search_one_block(
        self, Context ctx, QuantizedQuery** probes, Py_ssize_t count, Sweep* sweep
    ) except -1 nogil:
        """Give every row a bound, and refine them as one block. It is 1.67 times as fast."""
        cdef BlockRefinement[TILE_QUERIES] refinements
        cdef (BlockRefinement*)[TILE_QUERIES] left
        cdef aligned_vfloat[TILE_QUERIES] lowest
        cdef Py_ssize_t n_rows = self.n_rows, first, height, n_left, i
        cdef BlockRefinement* each
        for first from 0 <= first < count by TILE_QUERIES:
            height, n_left, sweep.probes = min(TILE_QUERIES, count - first), 0, probes + first
            sweep.upcoming = <const char*> ctx.queries.row(probes[first].collector.query + count)
            sweep.upcoming_lines = parts_of(
                height * ctx.queries.fetch_bytes, CACHE_LINE * self.n_panels
            )
            self.write_lines(sweep, height)
            for i in range(height):
                each = left[n_left] = refinements + i
                each.collector, each.rows = sweep.probes[i].collector, sweep.probes[i].candidates
                each.rows.bounds, each.rows.size = sweep.lines + i * bounds_stride(n_rows), n_rows
                each.squared, each.is_rising = False, True
                each.reach = ctx.metric.safe_reach(each.collector.threshold)
                each.margin, each.lowest = sweep.probes[i].margin, &lowest[i]
                lowest[i] = lowest_bounds(each.rows.bounds, n_rows)
                n_left += start_block_refinement(ctx, each)
            refine_block(ctx, left, n_left)
            ctx.spend(height * n_rows * self.row_cost)
        return 0

    cdef void write_lines(self, Sweep* sweep, Py_ssize_t height) noexcept nogil:
        cdef Py_ssize_t n_panels = self.n_panels, width = bounds_stride(self.n_rows), first, i
        cdef Hit hit
        for i in range(height):
            sweep.probes[i].least = -INFINITY
        for first from 0 <= first < n_panels by SIFTED_RUN:
            sweep.panels = self.panel(first)
            sweep.n_panels = min(SIFTED_RUN, n_panels - first)
            for i in range(sweep_panels(self.quantizer.step, height == 1, sweep)):
                hit = sweep.hits[i]
                self.quantizer.write_bounds(
                    sweep.probes[hit.probe], sweep.totals + i * TILE_VECTORS,
                    self.terms_of(first + hit.panel), TILE_VECTORS,
                    <vfloat*> (sweep.lines + hit.probe * width + (first + hit.panel) * PANEL),
                )
            sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE

    cdef inline void aim(self, Context ctx, QuantizedQuery* probe) noexcept nogil:
        cdef double cutoff = cutoff_now(ctx, probe.collector, &probe.candidates)
        drop_above(&probe.candidates, cutoff)
        self.quantizer.aim(probe, cutoff)
        if probe.gave_up:
            probe.least, probe.candidates.size = INFINITY, 0

    cdef int relieve(self, Context ctx, QuantizedQuery* probe, Py_ssize_t n_seen) except -1 nogil:
        """Make room in a full shortlist, and give up if scanning would be cheaper."""
        cdef Py_ssize_t before = ctx.n_measured
        refine_until(ctx, probe.collector, &probe.candidates, probe.candidates.size // 2)
        probe.n_refined += ctx.n_measured - before
        cdef double share = max(0.125, 1.5 * ctx.state.cost / (ctx.state.cost + 15 + ctx.data.fetch_cost))
        if probe.n_refined > share * n_seen + 4 * self.binding_k(ctx):
            probe.gave_up = probe.may_speculate
        self.aim(ctx, probe)
        return 0

    cdef int bet(self, Context ctx, QuantizedQuery* probe, double share_seen) except -1 nogil:
        cdef Collector* collector = probe.collector
        cdef Py_ssize_t rank = safe_rank(collector.k, share_seen if probe.may_speculate else 1)
        cdef Py_ssize_t wanted = max(rank - collector.size, rank - rank // STAGE_GROWTH)
        cdef Py_ssize_t before = ctx.n_measured, n_near
        refine_lowest(ctx, collector, &probe.candidates, wanted + (collector.own_row >= 0))
        tighten(collector)
        if rank < collector.k:
            speculate(collector, rank)
        self.aim(ctx, probe)
        # Among a crowd of its own copies, a scan in row order ends almost at once.
        if collector.threshold == ctx.metric.least_key and probe.may_speculate and ctx.n_parts == 1:
            n_near = ctx.n_measured - before + probe.candidates.size
            probe.gave_up |= n_near > with_spare(wanted) + 4 + share_seen * self.n_rows / 32
            self.aim(ctx, probe)
        return 0

    cdef int sweep_stage(
        self, Context ctx, QuantizedQuery** probes, Py_ssize_t count, Sweep* sweep,
        Py_ssize_t start, Py_ssize_t stop,
    ) except -1 nogil:
        cdef Py_ssize_t panel_lines = self.panel_bytes // CACHE_LINE
        cdef Py_ssize_t n_tiles = parts_of(count, TILE_QUERIES), tile, n_hits
        while start < stop:
            sweep.panels, sweep.n_panels = self.panel(start), min(self.run_length, stop - start)
            # Between them, the tiles fetch the next run.
            sweep.upcoming = <const char*> self.panel(start + sweep.n_panels)
            sweep.upcoming_lines = parts_of(panel_lines, n_tiles) if count > 1 else 0
            for tile in range(n_tiles):
                sweep.probes = probes + tile * TILE_QUERIES
                n_hits = sweep_panels(self.quantizer.step, count - tile * TILE_QUERIES == 1, sweep)
                self.shortlist_hits(ctx, sweep, start, n_hits)
                sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE
            ctx.spend(count * sweep.n_panels * PANEL * self.row_cost)
            start += sweep.n_panels
        return 0

    cdef int shortlist_hits(
        self, Context ctx, const Sweep* sweep, Py_ssize_t first_panel, Py_ssize_t n_hits
    ) except -1 nogil:
        cdef Py_ssize_t room = self.shortlist_room(ctx), hit, panel, v
        cdef const vword* totals
        cdef const vfloat* terms
        cdef Candidates* candidates
        cdef QuantizedQuery* probe
        cdef uint64_t lanes, chosen
        cdef vfloat bounds
        cdef vword places
        for hit in range(n_hits):
            probe, panel = sweep.probes[sweep.hits[hit].probe], first_panel + sweep.hits[hit].panel
            candidates = &probe.candidates
            if candidates.size + PANEL > room:
                self.relieve(ctx, probe, (panel - ctx.part_start(self.n_panels)) * PANEL)
            totals = sweep.totals + hit * TILE_VECTORS
            terms = self.terms_of(panel)
            lanes = survivors(totals, terms, probe)
            lanes &= ~<uint64_t> 0 >> 64 - min(PANEL, self.n_rows - panel * PANEL)
            if ctx.is_restricted:
                lanes = eligible_lanes(
                    ctx, probe.collector, self.row_ids + panel * PANEL, lanes
                )
            while lanes:
                v = lowest_bit(lanes) // LANES
                self.quantizer.write_bounds(probe, totals + v, terms + v, 1, &bounds)
                places = count_from(panel * PANEL + v * LANES)
                chosen = lanes >> v * LANES & first_lanes(LANES)
                candidates.size = append_lanes(candidates, candidates.size, &bounds, &places, chosen)
                lanes ^= chosen << v * LANES
        return ctx.spend_on_filter(n_hits * HIT_COST)


cdef Py_ssize_t drop_given_up(QuantizedQuery** probes, Py_ssize_t count) noexcept nogil:
    """Move them behind the rest, where they idle, and return how many are left."""
    cdef Py_ssize_t n_left = 0, i
    for i in range(count):
        probes[n_left], probes[i] = probes[i], probes[n_left]
        n_left += not probes[n_left].gave_up
    return n_left


cdef uint64_t eligible_lanes(
    Context ctx, const Collector* collector, const int32_t* rows, uint64_t lanes
) noexcept nogil:
    cdef uint64_t eligible = 0
    cdef int lane
    while lanes:
        lane = lowest_bit(lanes)
        eligible |= <uint64_t> ctx.is_eligible(collector, rows[lane]) << lane
        lanes &= lanes - 1
    return eligible
