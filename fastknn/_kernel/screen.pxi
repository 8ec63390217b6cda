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
    SIFTED_ROWS = 2048  # at most, if more stages follow
    SIFTED_RUN = 8  # panels


cdef double HIT_COST = 20


cdef inline Py_ssize_t word_bytes(Code code) noexcept nogil:
    return round_up(4 * code.n_words, CACHE_LINE)


cdef inline Py_ssize_t safe_rank(Py_ssize_t k, double share) noexcept nogil:
    """A number that the top k rarely reach within a random `share` of the rows."""
    cdef double expected = k * share
    return <Py_ssize_t> min(expected + 3 * sqrt(expected * (1 - share)) + 3, k)


@cython.final
cdef class Screen(Panels):
    cdef Py_ssize_t run_length
    cdef double row_cost
    cdef bint is_tight  # whether its bounds leave few rows beside the nearest

    def __init__(self, Code code, Rows data, rows, spread, bint may_sift=True):
        Panels.__init__(self, code, data, rows, spread, may_sift and len(rows) <= LONGEST_BLOCK)
        self.name, self.divisible = code.name, not self.is_small
        self.batch = max(1, min(SCREEN_BATCH, (1 << 22) // word_bytes(code)))
        self.run_length = max(1, min(RUN_BYTES // self.panel_bytes, LONGEST_RUN))
        if self.is_small:  # more queries would share no reading, and only crowd the cache
            self.batch = min(self.batch, SMALL_BATCH)
        self.is_tight = code.metric.is_tight and not code.locate_cost
        self.batch_cost = 0.022 * self.n_panels * self.panel_bytes
        self.row_cost = tile_cost(code.step, code.n_words)

    cdef inline Py_ssize_t shortlist_room(self, Run run) noexcept nogil:
        cdef Py_ssize_t room = 512 + min(self.n_rows // 64, 4096) + 4 * self.binding_k(run)
        return 0 if self.is_small else min(room, self.n_rows) + 2 * PANEL

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t list_bytes = round_up(4 * (self.shortlist_room(run) + LANES), CACHE_LINE)
        cdef Py_ssize_t n_hits = max(self.run_length, SIFTED_RUN) * TILE_QUERIES + 1, n_lost = 0, i
        cdef char* memory = reserve(
            &run.finder_memory,
            count * (sizeof(Probe) + word_bytes(self.code) + 2 * list_bytes)
            + (count + TILE_QUERIES) * sizeof(Probe*) + encoder_bytes(self.code) + self.panel_bytes
            + n_hits * (sizeof(Hit) + 4 * PANEL) + 5 * CACHE_LINE
            + 4 * TILE_QUERIES * line_width(min(self.n_rows, LONGEST_BLOCK)),
            False,
        )
        cdef Probe* probes = <Probe*> carve(&memory, count * sizeof(Probe))
        cdef Probe** active = <Probe**> carve(&memory, (count + TILE_QUERIES) * sizeof(Probe*))
        cdef Sweep sweep
        sweep.n_words = self.code.n_words
        sweep.hits = <Hit*> carve(&memory, n_hits * sizeof(Hit))
        sweep.totals = <vword*> carve(&memory, n_hits * 4 * PANEL)
        cdef Encoder encoder
        start_encoder(&encoder, self.code, &memory)
        encoder.words = <vword*> carve(&memory, self.panel_bytes)
        memset(probes, 0, count * sizeof(Probe))
        for i in range(count):
            active[i] = probes + i
            probes[i].collector = collectors + i
            probes[i].may_guess = collectors[i].size == 0  # a lost bet empties the collector
            probes[i].words = <uint32_t*> carve(&memory, word_bytes(self.code))
            probes[i].shortlist.bounds = <float*> carve(&memory, list_bytes)
            probes[i].shortlist.places = <int32_t*> carve(&memory, list_bytes)
            probes[i].shortlist.row_numbers = self.row_numbers
        self.encode_queries(run, probes, count, &encoder)
        sweep.lines = <float*> memory
        self.sweep_in_stages(run, active, count, &sweep)
        for i in range(count):
            if collectors[i].guessed and not probes[i].gave_up:
                empty(collectors + i)
                probes[i].may_guess = False
                active[n_lost] = probes + i
                n_lost += 1
        if n_lost:
            self.sweep_in_stages(run, active, n_lost, &sweep)
        return self.scan_instead(run, probes, count, <Collector**> active)

    cdef int scan_instead(
        self, Run run, Probe* probes, Py_ssize_t count, Collector** collectors
    ) except -1 nogil:
        cdef Py_ssize_t start = run.part_start(self.n_panels) * PANEL, n_collectors = 0, i
        cdef Py_ssize_t stop = min(run.part_stop(self.n_panels) * PANEL, self.n_rows)
        cdef const int32_t* rows = self.row_numbers + start
        if run.n_parts == 1:
            rows = <const int32_t*> cnp.PyArray_DATA(self.rising_rows)
        for i in range(count):
            if probes[i].gave_up:
                empty(probes[i].collector)
                collectors[n_collectors] = probes[i].collector
                n_collectors += 1
        return scan_blocks(run, collectors, n_collectors, rows, stop - start, run.n_parts == 1)

    cdef int encode_queries(
        self, Run run, Probe* probes, Py_ssize_t count, Encoder* encoder
    ) except -1 nogil:
        cdef int32_t[LANES] numbers
        cdef vword[LANES] square
        cdef Py_ssize_t n_words = self.code.n_words, first, size, word, i
        for first from 0 <= first < count by LANES:
            size = min(LANES, count - first)
            for i in range(size):
                numbers[i] = probes[first + i].collector.query
            self.code.locate(run, run.queries, numbers, size, True, encoder)
            self.code.encode_queries(encoder, probes + first)
            for word from 0 <= word < n_words by LANES:
                for i in range(LANES):
                    square[i] = encoder.words[min(word + i, n_words - 1) * TILE_VECTORS]
                transpose(square)
                for i in range(LANES):
                    if i < size:
                        (<vword*> (probes[first + i].words + word))[0] = square[i]
        return 0

    cdef int sweep_in_stages(
        self, Run run, Probe** probes, Py_ssize_t count, Sweep* sweep
    ) except -1 nogil:
        cdef Py_ssize_t first = run.part_start(self.n_panels), start = first, stop, i
        cdef Py_ssize_t total = run.part_stop(self.n_panels) - first
        cdef Probe idle = probes[0][0]  # fills the last tile
        idle.least = INFINITY
        idle.weight = idle.allowance = 0
        for i in range(TILE_QUERIES):
            probes[count + i] = &idle
        if self.is_small:
            return self.sift_stage(run, probes, count, sweep, 0, self.n_panels, 1)
        cdef Py_ssize_t divisor = self.first_divisor(total, run.request.k)
        if self.is_tight and divisor > 1 and parts_of(total, divisor) * PANEL <= LONGEST_BLOCK:
            stop = first + parts_of(total, divisor)
            self.sift_stage(run, probes, count, sweep, first, stop, <double> (stop - first) / total)
            start, divisor = stop, divisor // STAGE_GROWTH
        for i in range(count):
            self.aim(run, probes[i])
        while divisor and count:
            stop = first + parts_of(total, divisor)
            self.sweep_stage(run, probes, count, sweep, start, stop)
            for i in range(count):
                if divisor > 1:
                    self.bet(run, probes[i], <double> (stop - first) / total)
                else:
                    settle(run, probes[i].collector, &probes[i].shortlist, 0)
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
            if self.is_tight and n_rows // divisor <= SIFTED_ROWS:
                break
        return divisor

    cdef int sift_stage(
        self, Run run, Probe** probes, Py_ssize_t count, Sweep* sweep, Py_ssize_t start,
        Py_ssize_t stop, double share,
    ) except -1 nogil:
        """Give every row a bound, and find as many of the nearest as a bet on this share needs."""
        cdef Sifting[TILE_QUERIES] siftings
        cdef (Sifting*)[TILE_QUERIES] left
        cdef aligned_vfloat[TILE_QUERIES] lowest
        cdef Py_ssize_t n_rows = min(stop * PANEL, self.n_rows) - start * PANEL, k = run.request.k
        cdef Py_ssize_t rank = safe_rank(k, share), first, height, n_left, i
        cdef Sifting* each
        for first from 0 <= first < count by TILE_QUERIES:
            height, n_left, sweep.probes = min(TILE_QUERIES, count - first), 0, probes + first
            sweep.upcoming = <const char*> run.queries.row(probes[first].collector.query + count)
            sweep.upcoming_lines = parts_of(
                height * run.queries.fetch_bytes * self.is_small, CACHE_LINE * (stop - start)
            )
            self.write_lines(sweep, height, start, n_rows)
            for i in range(height):
                each = left[n_left] = siftings + i
                each.collector, each.rows = sweep.probes[i].collector, sweep.probes[i].shortlist
                each.rows.bounds, each.rows.size = sweep.lines + i * line_width(n_rows), n_rows
                each.rows.row_numbers += start * PANEL
                each.collector.k = rank if sweep.probes[i].may_guess else k
                each.squared, each.is_rising = False, self.is_small
                each.reach = run.metric.safe_reach(each.collector.limit)
                each.margin, each.lowest = sweep.probes[i].margin, &lowest[i]
                lowest[i] = lowest_in_line(each.rows.bounds, n_rows)
                n_left += begin_sifting(run, each)
            sift(run, left, n_left)
            for i in range(height if share < 1 else 0):
                raise_k(sweep.probes[i].collector, k)
            run.spend(height * n_rows * self.row_cost)
        return 0

    cdef void write_lines(
        self, Sweep* sweep, Py_ssize_t height, Py_ssize_t start, Py_ssize_t n_rows
    ) noexcept nogil:
        cdef Py_ssize_t n_panels = parts_of(n_rows, PANEL), width = line_width(n_rows), first, i
        cdef Hit hit
        for i in range(height):
            sweep.probes[i].least = -INFINITY
        for first from 0 <= first < n_panels by SIFTED_RUN:
            sweep.panels = self.panel(start + first)
            sweep.n_panels = min(SIFTED_RUN, n_panels - first)
            for i in range(sweep_panels(self.code.step, height == 1, sweep)):
                hit = sweep.hits[i]
                self.code.write_bounds(
                    sweep.probes[hit.probe], sweep.totals + i * TILE_VECTORS,
                    self.terms_of(start + first + hit.panel), TILE_VECTORS,
                    <vfloat*> (sweep.lines + hit.probe * width + (first + hit.panel) * PANEL),
                )
            sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE

    cdef inline void aim(self, Run run, Probe* probe) noexcept nogil:
        cdef double cutoff = cutoff_now(run, probe.collector, &probe.shortlist)
        drop_above(&probe.shortlist, cutoff)
        self.code.aim(probe, cutoff)
        if probe.gave_up:
            probe.least, probe.shortlist.size = INFINITY, 0

    cdef int relieve(self, Run run, Probe* probe, Py_ssize_t n_seen) except -1 nogil:
        """Make room in a full shortlist, and give up if scanning would be cheaper."""
        cdef Py_ssize_t before = run.n_measured
        settle(run, probe.collector, &probe.shortlist, probe.shortlist.size // 2)
        probe.n_verified += run.n_measured - before
        cdef double share = max(0.125, 1.5 * run.cost / (run.cost + 15 + run.data.fetch_cost))
        if probe.n_verified > share * n_seen + 4 * self.binding_k(run):
            probe.gave_up = probe.may_guess
        self.aim(run, probe)
        return 0

    cdef int bet(self, Run run, Probe* probe, double share_seen) except -1 nogil:
        cdef Collector* collector = probe.collector
        cdef Py_ssize_t rank = safe_rank(collector.k, share_seen if probe.may_guess else 1)
        cdef Py_ssize_t wanted = max(rank - collector.size, rank - rank // STAGE_GROWTH)
        cdef Py_ssize_t before = run.n_measured, n_near
        verify_lowest(run, collector, &probe.shortlist, wanted + (collector.own_row >= 0))
        tighten(collector)
        if rank < collector.k:
            guess_limit(collector, rank)
        self.aim(run, probe)
        # Among a crowd of its own copies, a scan in row order ends almost at once.
        if collector.limit == run.metric.least_key and probe.may_guess and run.n_parts == 1:
            n_near = run.n_measured - before + probe.shortlist.size
            probe.gave_up |= n_near > about(wanted) + 4 + share_seen * self.n_rows / 32
            self.aim(run, probe)
        return 0

    cdef int sweep_stage(
        self, Run run, Probe** probes, Py_ssize_t count, Sweep* sweep,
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
                n_hits = sweep_panels(self.code.step, count - tile * TILE_QUERIES == 1, sweep)
                self.shortlist_hits(run, sweep, start, n_hits)
                sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE
            run.spend(count * sweep.n_panels * PANEL * self.row_cost)
            start += sweep.n_panels
        return 0

    cdef int shortlist_hits(
        self, Run run, const Sweep* sweep, Py_ssize_t first_panel, Py_ssize_t n_hits
    ) except -1 nogil:
        cdef Py_ssize_t room = self.shortlist_room(run), hit, panel, v
        cdef const vword* totals
        cdef const vfloat* terms
        cdef Shortlist* shortlist
        cdef Probe* probe
        cdef uint64_t lanes, chosen
        cdef vfloat bounds
        cdef vword places
        for hit in range(n_hits):
            probe, panel = sweep.probes[sweep.hits[hit].probe], first_panel + sweep.hits[hit].panel
            shortlist = &probe.shortlist
            if shortlist.size + PANEL > room:
                self.relieve(run, probe, (panel - run.part_start(self.n_panels)) * PANEL)
            totals = sweep.totals + hit * TILE_VECTORS
            terms = self.terms_of(panel)
            lanes = survivors(totals, terms, probe)
            lanes &= ~<uint64_t> 0 >> 64 - min(PANEL, self.n_rows - panel * PANEL)
            if run.filtered:
                lanes = eligible_lanes(
                    run, probe.collector, self.row_numbers + panel * PANEL, lanes
                )
            while lanes:
                v = lowest_bit(lanes) // LANES
                self.code.write_bounds(probe, totals + v, terms + v, 1, &bounds)
                places = count_from(panel * PANEL + v * LANES)
                chosen = lanes >> v * LANES & first_lanes(LANES)
                shortlist.size = append_lanes(shortlist, shortlist.size, &bounds, &places, chosen)
                lanes ^= chosen << v * LANES
        return run.spend_filtering(n_hits * HIT_COST)


cdef Py_ssize_t drop_given_up(Probe** probes, Py_ssize_t count) noexcept nogil:
    """Move them behind the rest, where they idle, and return how many are left."""
    cdef Py_ssize_t n_left = 0, i
    for i in range(count):
        probes[n_left], probes[i] = probes[i], probes[n_left]
        n_left += not probes[n_left].gave_up
    return n_left


cdef uint64_t eligible_lanes(
    Run run, const Collector* collector, const int32_t* rows, uint64_t lanes
) noexcept nogil:
    cdef uint64_t eligible = 0
    cdef int lane
    while lanes:
        lane = lowest_bit(lanes)
        eligible |= <uint64_t> run.is_eligible(collector, rows[lane]) << lane
        lanes &= lanes - 1
    return eligible
