# A self-search that takes each pair of rows through the micro-kernel once.
#
# If two rows are within the reach of either, they are within the longer one. So the rows are sorted
# by falling reach, and each sweeps only those after it, with its own cutoff and the usual test. A
# row that passes is a candidate of the query, and the query may be one of that row.
#
# Reaches start loose, so the pairs are swept in stages. The rows are dealt at random into segments,
# and in round r segment s meets segment s XOR r. After any r rounds, each row has thus met a fair
# sample of r segments, from which it can speculate on a shorter reach.

cdef enum:
    N_SEGMENTS = 16  # a power of two
    PAIR_BATCH = 2 * QUANTIZED_BATCH  # queries
    EDGE_BATCH = 64


def pairing_costs(planned, Problem problem):
    """For a quantized scan, the costs of sweeping all the rows and of encoding one. Else None."""
    if type(planned) is not QuantizedSearcher:  # A pruned scan already skips most pairs.
        return None
    cdef QuantizedSearcher searcher = planned
    cdef double encoding = encoding_cost(problem.metric, problem.data) + problem.data.fetch_cost
    return searcher.pair_cost * problem.data.n_rows, encoding + searcher.quantizer.load_cost


cdef struct PairBatch:
    # One thread's queries, which are the rows at consecutive positions of one segment.
    Py_ssize_t start, count
    QuantizedQuery** queries  # followed by a tile of idle ones
    Py_ssize_t* first_panels  # for each tile
    Sweep sweep
    NewEdge[EDGE_BATCH + 2 * PANEL] edges  # that wait to be added to the graph
    Py_ssize_t n_edges
    void* scratch  # for the graph


@cython.final
cdef class PairStage:
    """Some rounds of a self-search, on rows that are sorted by their present reaches.

    Every stage of a search must be given the same `shuffled` row ids, as int32.
    """
    cdef CandidateGraph graph
    cdef QuantizedSearcher sampler
    cdef Quantizer quantizer
    cdef Panels panels
    cdef cnp.ndarray reach_array
    cdef const float* reaches  # by position, as they were when the stage began
    cdef const int32_t* row_ids
    cdef Py_ssize_t n_rows, segment_size, first_round, stop_round
    cdef readonly double row_cost

    def __init__(self, CandidateGraph graph, Problem problem, shuffled, first_round, stop_round):
        self.graph, self.sampler, self.n_rows = graph, graph.sampler, graph.n_rows
        self.quantizer = graph.sampler.quantizer
        self.first_round, self.stop_round = first_round, stop_round
        self.segment_size = size = round_up(parts_of(self.n_rows, N_SEGMENTS), PANEL)
        self.row_cost = self.sampler.pair_cost * size * (stop_round - first_round) / 2
        segments = np.split(shuffled, range(size, self.n_rows, size))
        row_ids = np.concatenate([ids[np.argsort(-graph.reaches[ids])] for ids in segments])
        self.panels = pack([self.quantizer], problem, row_ids, False)[0]
        self.reach_array = graph.reaches[row_ids]
        self.reaches = <const float*> address(self.reach_array)
        self.row_ids = <const int32_t*> address(self.panels.row_ids)

    cdef inline bint sweeps(self, Py_ssize_t query, Py_ssize_t row) noexcept nogil:
        """Of two different positions, exactly one sweeps the other."""
        return precedes(-self.reaches[query], query, -self.reaches[row], row)

    cdef Py_ssize_t first_swept(self, Py_ssize_t query, Py_ssize_t segment) noexcept nogil:
        cdef Py_ssize_t low = segment * self.segment_size, high = self.end_of(segment), middle
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self.sweeps(query, middle) else (middle + 1, high)
        return low

    cdef inline Py_ssize_t end_of(self, Py_ssize_t segment) noexcept nogil:
        return min((segment + 1) * self.segment_size, self.n_rows)

    def sweep(self, Request request, Py_ssize_t start, Py_ssize_t stop):
        """Take the rows at these positions as the queries."""
        cdef Py_ssize_t most = max(1, min(PAIR_BATCH, BATCH_WORD_BYTES // self.sampler.word_bytes))
        cdef Py_ssize_t segment, number
        cdef Context ctx = Context.__new__(Context, request, most)
        cdef PairBatch batch
        batch.n_edges = 0
        with nogil:
            while start < stop:
                segment, batch.start = start // self.segment_size, start
                batch.count = min(most, stop - start, self.end_of(segment) - start)
                start += batch.count
                while batch.count and self.reaches[batch.start + batch.count - 1] == -INFINITY:
                    batch.count -= 1  # It has given up, like all the rows that it would sweep.
                self.encode(ctx, &batch)
                for number in range(self.first_round, self.stop_round if batch.count else 0):
                    self.sweep_segment(ctx, &batch, segment ^ number)
                self.flush(ctx, &batch)

    cdef inline void flush(self, Context ctx, PairBatch* batch) noexcept nogil:
        self.graph.add(ctx, batch.edges, batch.n_edges, batch.scratch)
        batch.n_edges = 0

    cdef int encode(self, Context ctx, PairBatch* batch) except -1 nogil:
        cdef Py_ssize_t count = batch.count, n_slots = count + TILE_QUERIES, i, j
        cdef Py_ssize_t n_hits = self.sampler.run_length * TILE_QUERIES + 1
        cdef char* memory = reserve(&ctx.searcher_memory, (
            n_slots * (sizeof(QuantizedQuery) + self.sampler.word_bytes + 16)
            + self.quantizer.encoder_bytes() + self.panels.panel_bytes + self.graph.scratch_bytes()
            + n_hits * (sizeof(Hit) + 4 * PANEL) + 7 * CACHE_LINE
        ), False)
        cdef QuantizedQuery* queries
        cdef Encoder encoder
        queries = <QuantizedQuery*> carve(&memory, n_slots * sizeof(QuantizedQuery))
        batch.queries = <QuantizedQuery**> carve(&memory, 8 * n_slots)
        batch.first_panels = <Py_ssize_t*> carve(&memory, 8 * n_slots)
        batch.scratch = carve(&memory, self.graph.scratch_bytes())
        batch.sweep.n_words = self.quantizer.n_words
        batch.sweep.hits = <Hit*> carve(&memory, n_hits * sizeof(Hit))
        batch.sweep.totals = <vword*> carve(&memory, n_hits * 4 * PANEL)
        self.quantizer.start_encoder(&encoder, &memory, True)
        encoder.words = <vword*> carve(&memory, self.panels.panel_bytes)
        memset(queries, 0, n_slots * sizeof(QuantizedQuery))
        for i in range(n_slots):
            batch.queries[i], queries[i].min_score = queries + i, INFINITY
            queries[i].words = <uint32_t*> carve(&memory, self.sampler.word_bytes)
            memset(queries[i].words, 0, self.sampler.word_bytes)
        for i in range(count):
            queries[i].collector = ctx.collectors + i
            ctx.collectors[i].query = self.row_ids[batch.start + i]
        for i from 0 <= i < count by LANES:
            for j in range(i + LANES, min(i + 2 * LANES, count)):
                ctx.queries.fetch(self.row_ids[batch.start + j])
            encoder.points.count = min(LANES, count - i)
            self.sampler.encode(ctx, queries + i, &encoder)
        for i in range(count):
            self.quantizer.set_cutoff(
                queries + i, cutoff_for(&queries[i].candidates, self.reaches[batch.start + i])
            )
        return 0

    cdef int sweep_segment(self, Context ctx, PairBatch* batch, Py_ssize_t segment) except -1 nogil:
        cdef Py_ssize_t n_tiles = parts_of(batch.count, TILE_QUERIES), tile, first, run_stop, n_hits
        cdef Py_ssize_t stop = parts_of(self.end_of(segment), PANEL)
        cdef Sweep* sweep = &batch.sweep
        for tile in range(n_tiles):
            first = self.first_swept(batch.start + tile * TILE_QUERIES, segment)
            batch.first_panels[tile] = first // PANEL
        cdef Py_ssize_t start = batch.first_panels[0]
        # Between them, the tiles prefetch the next run of panels.
        sweep.upcoming_lines = parts_of(self.panels.panel_bytes // CACHE_LINE, n_tiles)
        while start < stop:
            run_stop = min(start + self.sampler.run_length, stop)
            sweep.upcoming = <const char*> self.panels.words_of(run_stop)
            for tile in range(n_tiles):
                first = max(start, batch.first_panels[tile])
                if first >= run_stop:
                    break
                sweep.queries = batch.queries + tile * TILE_QUERIES
                sweep.panels, sweep.n_panels = self.panels.words_of(first), run_stop - first
                n_hits = sweep_panels(self.quantizer.op, False, sweep)
                self.add_edges(ctx, batch, batch.start + tile * TILE_QUERIES, first, n_hits)
                sweep.upcoming += sweep.upcoming_lines * sweep.n_panels * CACHE_LINE
                ctx.spend(n_hits * HIT_NS)
            ctx.spend(batch.count * (run_stop - start) * PANEL * self.sampler.pair_cost)
            start = run_stop
        return 0

    cdef void add_edges(
        self, Context ctx, PairBatch* batch, Py_ssize_t first_query, Py_ssize_t first_panel,
        Py_ssize_t n_hits,
    ) noexcept nogil:
        cdef const Sweep* sweep = &batch.sweep
        cdef Py_ssize_t hit, panel, own, other, lane, v
        cdef QuantizedQuery* query
        cdef const vword* totals
        cdef const vfloat* terms
        cdef uint64_t lanes
        cdef vfloat bounds
        cdef float bound
        cdef int32_t own_id, other_id
        for hit in range(n_hits):
            query, own = sweep.queries[sweep.hits[hit].query], first_query + sweep.hits[hit].query
            panel = first_panel + sweep.hits[hit].panel
            totals, terms = sweep.totals + hit * TILE_VECTORS, self.panels.terms_of(panel)
            lanes = passing_rows(totals, terms, query)
            lanes &= ~<uint64_t> 0 >> 64 - min(PANEL, self.n_rows - panel * PANEL)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                other, v = panel * PANEL + lane, lane // LANES
                if not self.sweeps(own, other):
                    continue
                self.quantizer.write_bounds(query, totals + v, terms + v, 1, &bounds)
                bound = as_reach(&query.candidates, lane_of(&bounds, lane % LANES))
                own_id, other_id = self.row_ids[own], self.row_ids[other]
                prefetch_to_write(self.graph.vertices + own_id)
                prefetch_to_write(self.graph.vertices + other_id)
                batch.edges[batch.n_edges] = NewEdge(own_id, Edge(bound, other_id))
                batch.edges[batch.n_edges + 1] = NewEdge(other_id, Edge(bound, own_id))
                batch.n_edges += 1 + (bound <= self.reaches[other])
            if batch.n_edges >= EDGE_BATCH:
                self.flush(ctx, batch)


cdef inline float as_reach(const Candidates* candidates, double bound) noexcept nogil:
    """The least reach whose cutoff lets this bound through."""
    return (bound - candidates.slack) / candidates.gain
