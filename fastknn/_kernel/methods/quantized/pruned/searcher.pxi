# The pruned scan.

cdef enum:
    MOST_ROUNDS = 5  # enough for MOST_CELLS
    # These were found by experiment.
    PRUNED_BATCH = 1260
    FEW_CELLS = 256  # With more cells than this, the first round visits at least two, not one.
    FIRST_ROUND_ROWS_PER_K = 4  # It also visits enough to hold so many rows.
    RANK_GROWTH = 10  # in the cells visited, from one round to the next
    LAST_ROUND_GROWTH = 4  # at least
    FEWEST_TO_PREFETCH = 3  # queries
    MOST_CREDIT = 8  # in sweeps of one cell for the whole batch
cdef double RETRY_SHARE = 1 / 16.0  # of its work, that a level still does while it does not pay
cdef double LIST_FACTOR = 1.3  # Tiles from a list cost so many times those of a whole pass.


cdef struct Level:
    # One level's state during a batch.
    PyObject* panels
    QuantizedQuery* queries
    uint8_t* hit_bits  # for each tile, and each panel of a cell
    int32_t* passed  # the queries that the present panel passed
    double cost  # of a query and a panel
    double credit  # the time that it has saved lately, less the time that it took


cdef struct PrunedBatch:
    Py_ssize_t count, n_groups, n_rounds  # A group is LANES queries.
    Level[MOST_PROJECTED_LEVELS + 1] levels  # The last has whole points.
    Sweep* sweep
    QuantizedQuery* idle
    # For the cells:
    vfloat* projected  # the columns of each group
    float* errors
    float* cutoffs
    uint16_t* visits  # for each round, cell and group, a bit for each query


@cython.final
@cython.internal
cdef class PrunedSearcher(QuantizedSearcher):
    """A quantized scan that skips most pairs of a query and a panel.

    Its rows are ordered, so that the few which matter to a query share few panels. A pair must
    pass the box of the panel's cell, and then some *levels*: the micro-kernel on ever more
    principal axes. The last level has whole points, and gives candidates as any quantized scan
    does. A query visits the cells in rounds, nearest first, and lowers its threshold after each.
    A level that costs more than it saves, as for queries unlike the rows, is passed over.
    """
    cdef CellTable cells
    cdef Matrix data
    cdef readonly tuple levels  # the Panels of each
    cdef PyObject** level_items
    cdef Py_ssize_t last, level_bytes  # the last level's number, and a query's words in the others

    def __init__(self, Survey survey, Problem problem, row_ids):
        cell_rows = cell_rows_for(len(row_ids)) if problem.allows_one_block else PANEL
        self.data, self.quantizer, widths = problem.data, survey.quantizer, survey.widths
        self.is_divisible, self.run_length = True, cell_rows // PANEL
        # Rows that need a wide first level also need more axes to be told apart.
        projection = survey.leading(min(round_up(min(widths, default=2) // 2, 16), MOST_CELL_AXES))
        row_ids = np.ascontiguousarray(row_ids, np.int32)
        cdef Ordering ordering = Ordering(self.quantizer, projection, problem, row_ids, cell_rows)
        self.cells, ordered = CellTable(projection, ordering, problem), row_ids[ordering.order]
        ordering = None
        self.levels = pack(survey.quantizers(), problem, ordered, False)
        self.last, self.level_bytes = len(widths), sum([round_up(w, CACHE_LINE) for w in widths])
        self.panels = self.levels[self.last]
        self.level_items = PySequence_Fast_ITEMS(self.levels)
        self.panels.given_row_ids = row_ids  # A query that gives up wants them rising.
        self.hold(self.panels.row_ids)
        self.word_bytes = round_up(4 * self.quantizer.n_words, CACHE_LINE)
        self.batch = min(PRUNED_BATCH, BATCH_WORD_BYTES // self.word_bytes)
        cdef Panels first = self.levels[0]
        self.batch_cost = PANEL_BYTE_NS * first.count * first.panel_bytes

    cdef Py_ssize_t candidate_room(self, Context ctx) noexcept nogil:
        return min(LEAST_CANDIDATE_ROOM + 4 * self.binding_k(ctx), self.n_rows) + 2 * PANEL

    cdef Py_ssize_t extra_bytes(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t n_groups = parts_of(count, LANES)
        cdef Py_ssize_t lists = (4 + self.run_length) * count + VECTOR_BYTES + 3 * CACHE_LINE
        return (
            self.last * (count * sizeof(QuantizedQuery) + lists) + count * self.level_bytes
            + n_groups * VECTOR_BYTES * (self.cells.width + 3) + VECTOR_BYTES
            + self.cells.count * 2 * MOST_ROUNDS * n_groups + self.cells.remoteness_bytes()
            + (VECTOR_BYTES + PANEL) * MOST_PROJECTED_AXES + 8 * CACHE_LINE
        )

    cdef int search_rows(
        self, Context ctx, QuantizedQuery** queries, Py_ssize_t count, Sweep* sweep,
        Encoder* encoder, char* memory,
    ) except -1 nogil:
        cdef PrunedBatch batch
        cdef Py_ssize_t turn, cell, i
        batch.count, batch.n_groups, batch.sweep = count, parts_of(count, LANES), sweep
        batch.idle = queries[count]
        self.start_levels(&batch, queries[0], &memory)
        cdef int32_t* visitors = <int32_t*> carve(&memory, (batch.n_groups + 1) * VECTOR_BYTES)
        self.start_queries(ctx, &batch, encoder, memory)
        for i in range(count):
            self.update_levels(ctx, &batch, i)
        for turn in range(batch.n_rounds):
            for i in range(self.last):
                batch.levels[i].credit = turn * count * self.run_length * batch.levels[i].cost
            # Threads that share the rows take alternate cells, so that each finds near ones.
            for cell from ctx.part <= cell < self.cells.count by ctx.n_parts:
                self.visit(ctx, &batch, turn, cell, visitors)
            self.end_round(ctx, &batch, turn == batch.n_rounds - 1)
        return 0

    cdef int end_round(self, Context ctx, PrunedBatch* batch, bint is_last) except -1 nogil:
        """Until the last, refine just enough for a threshold: later rows displace the others."""
        cdef QuantizedQuery* queries = batch.levels[self.last].queries
        cdef Py_ssize_t query_bytes = min(ctx.queries.row_bytes, PREFETCH_BYTES), i
        cdef Py_ssize_t wanted = self.binding_k(ctx) + ctx.request.skips_own_row
        for i in range(batch.count):
            if i + 1 < batch.count and queries[i + 1].candidates.size:
                prefetch_span(ctx.queries.row(queries[i + 1].collector.query), query_bytes)
            if not queries[i].candidates.size:
                continue
            if is_last:
                refine_until(ctx, queries[i].collector, &queries[i].candidates, 0)
                tighten(queries[i].collector)
            else:
                refine_lowest(ctx, queries[i].collector, &queries[i].candidates, wanted)
                tighten(queries[i].collector)
                self.update_levels(ctx, batch, i)
        return 0

    cdef void start_levels(
        self, PrunedBatch* batch, QuantizedQuery* whole, char** memory
    ) noexcept nogil:
        cdef Py_ssize_t count = batch.count, n_words, number, i
        cdef Level* level
        for number in range(self.last + 1):
            level = batch.levels + number
            level.panels = self.level_items[number]
            n_words = (<Panels> level.panels).quantizer.n_words
            level.cost, level.credit = PANEL * tile_cost(DOT8, n_words), 0
            if number == self.last:
                level.queries = whole
                break
            level.queries = <QuantizedQuery*> carve(memory, count * sizeof(QuantizedQuery))
            level.hit_bits = <uint8_t*> carve(memory, self.run_length * count)
            level.passed = <int32_t*> carve(memory, 4 * (count + LANES))
            memset(level.queries, 0, count * sizeof(QuantizedQuery))
            for i in range(count):
                level.queries[i].words = <uint32_t*> carve(memory, 4 * n_words)

    cdef int start_queries(
        self, Context ctx, PrunedBatch* batch, Encoder* encoder, char* memory
    ) except -1 nogil:
        """Encode the queries for each level, and plan their visits."""
        cdef Py_ssize_t n_groups = batch.n_groups, n_cells = self.cells.count, group, number, i
        cdef QuantizedQuery* whole = batch.levels[self.last].queries
        cdef Points projected
        cdef Level* level
        batch.projected = <vfloat*> carve(&memory, n_groups * VECTOR_BYTES * self.cells.width)
        batch.errors = <float*> carve(&memory, n_groups * VECTOR_BYTES)
        batch.cutoffs = <float*> carve(&memory, n_groups * VECTOR_BYTES)
        batch.visits = <uint16_t*> carve(&memory, 2 * MOST_ROUNDS * n_cells * n_groups)
        cdef vfloat* remoteness = <vfloat*> carve(&memory, self.cells.remoteness_bytes())
        encoder.projected = <vfloat*> carve(&memory, VECTOR_BYTES * MOST_PROJECTED_AXES)
        cdef vword* words = <vword*> carve(&memory, PANEL * MOST_PROJECTED_AXES)
        cdef vword* whole_words = encoder.words
        for group in range(n_groups):
            i, encoder.words = group * LANES, whole_words
            encoder.points.count = min(LANES, batch.count - i)
            self.encode(ctx, whole + i, encoder)
            encoder.words = words
            for number in range(self.last):
                level = batch.levels + number
                encode_loaded((<Panels> level.panels).quantizer, level.queries + i, encoder)
            projected.columns = Columns(batch.projected + group * self.cells.width, 1)
            self.cells.projection.project(&encoder.points, &projected)
            (<vfloat*> batch.errors)[group] = (<vfloat*> batch.cutoffs)[group] = projected.errors
            self.cells.write_remoteness(projected.columns.first, remoteness)
            self.plan_visits(ctx, batch, group, remoteness)
        for i in range(batch.count):
            whole[i].may_speculate &= ctx.n_parts == 1  # An exact scan cannot take alternate cells.
        return 0

    cdef void plan_visits(
        self, Context ctx, PrunedBatch* batch, Py_ssize_t group, const vfloat* remoteness
    ) noexcept nogil:
        """Choose the round in which each query of a group visits each cell."""
        cdef Py_ssize_t n_cells = self.cells.count, n_rounds = 0, cell, turn
        cdef Py_ssize_t n_wanted = FIRST_ROUND_ROWS_PER_K * self.binding_k(ctx)
        cdef Py_ssize_t rank = parts_of(n_wanted, self.run_length * PANEL)
        cdef aligned_vfloat[MOST_ROUNDS] ends
        cdef uint32_t lanes, left
        rank = max(rank, 1 if n_cells <= FEW_CELLS else 2)
        while n_wanted and rank * ctx.n_parts * LAST_ROUND_GROWTH <= n_cells:
            ends[n_rounds] = self.cells.remoteness_at(remoteness, rank * ctx.n_parts)
            n_rounds, rank = n_rounds + 1, rank * RANK_GROWTH
        for cell in range(n_cells):
            left = first_lanes(batch.count - group * LANES)
            for turn in range(n_rounds):
                lanes = left & lanes_at_most(remoteness[cell], ends[turn])
                self.visits_of(batch, turn, cell)[group], left = lanes, left ^ lanes
            self.visits_of(batch, n_rounds, cell)[group] = left
        batch.n_rounds = n_rounds + 1

    cdef inline uint16_t* visits_of(
        self, PrunedBatch* batch, size_t turn, size_t cell
    ) noexcept nogil:
        return batch.visits + (turn * self.cells.count + cell) * batch.n_groups

    cdef void update_levels(self, Context ctx, PrunedBatch* batch, Py_ssize_t i) noexcept nogil:
        """Apply a query's threshold to each of its filters."""
        cdef QuantizedQuery* whole = batch.levels[self.last].queries + i
        cdef QuantizedQuery* query
        cdef double reach = ctx.metric.safe_reach(whole.collector.threshold)
        cdef Py_ssize_t number
        self.update_filter(ctx, whole)
        for number in range(self.last):
            query = batch.levels[number].queries + i
            (<Panels> batch.levels[number].panels).quantizer.set_cutoff(
                query, cutoff_for(&query.candidates, reach)
            )
        batch.cutoffs[i] = -INFINITY if whole.gave_up else (
            whole.candidates.gain * reach + batch.errors[i]
        )

    cdef int visit(
        self, Context ctx, PrunedBatch* batch, Py_ssize_t turn, Py_ssize_t cell, int32_t* visitors
    ) except -1 nogil:
        cdef uint16_t* visits = self.visits_of(batch, turn, cell)
        cdef Py_ssize_t first = cell * self.run_length, count = 0, group
        cdef vword numbers
        for group in range(batch.n_groups if ctx.metric.geometry == L2 else 0):
            if visits[group]:
                visits[group] &= self.cells.lanes_reaching(
                    cell, batch.projected + group * self.cells.width,
                    floats_at(batch.cutoffs + group * LANES),
                )
        for group in range(batch.n_groups):
            numbers = count_from(group * LANES)
            store_lanes(visitors + count, &numbers, visits[group])
            count += count_bits(visits[group])
        cdef Py_ssize_t n_panels = min(self.run_length, self.panels.count - first)
        return self.descend(ctx, batch, 0, first, n_panels, visitors, count) if count else 0

    cdef int descend(
        self, Context ctx, PrunedBatch* batch, Py_ssize_t number, Py_ssize_t first,
        Py_ssize_t n_panels, const int32_t* queries, Py_ssize_t count,
    ) except -1 nogil:
        """Take some queries and consecutive panels through the levels from `number` on."""
        cdef Level* level = batch.levels + number
        cdef Level* following = level + 1
        cdef Py_ssize_t n_pairs = count * n_panels, n_skipped = n_pairs, n_passed, panel
        if level.credit < 0:
            level.credit += RETRY_SHARE * n_pairs * level.cost
            return self.descend(ctx, batch, number + 1, first, n_panels, queries, count)
        ctx.spend_on_filter(LIST_FACTOR * n_pairs * level.cost)
        self.sweep_level(ctx, batch, number, first, n_panels, queries, count)
        if number == self.last:
            return 0
        for panel in range(n_panels):
            n_passed = list_hits(level.hit_bits + panel, n_panels, queries, count, level.passed)
            n_skipped -= n_passed
            if n_passed:
                self.descend(ctx, batch, number + 1, first + panel, 1, level.passed, n_passed)
        while following.credit < 0:
            following += 1
        level.credit += n_skipped * following.cost - n_pairs * level.cost
        level.credit = min(level.credit, MOST_CREDIT * batch.count * self.run_length * level.cost)
        return 0

    cdef inline int sweep_level(
        self, Context ctx, PrunedBatch* batch, Py_ssize_t number, Py_ssize_t first,
        Py_ssize_t n_panels, const int32_t* queries, Py_ssize_t count,
    ) except -1 nogil:
        """Note which queries each panel passes or, at the last level, add their candidates."""
        cdef Level* level = batch.levels + number
        cdef Sweep* sweep = batch.sweep
        cdef (QuantizedQuery*)[TILE_QUERIES] tile
        cdef Py_ssize_t height, n_measured, start, i
        sweep.queries, sweep.panels = tile, (<Panels> level.panels).words_of(first)
        sweep.n_words, sweep.n_panels = (<Panels> level.panels).quantizer.n_words, n_panels
        # Where many queries come, some will come to the next panels too: the tiles prefetch those.
        sweep.upcoming = <const char*> (<Panels> level.panels).words_of(first + n_panels)
        sweep.upcoming_lines = 0 if count < FEWEST_TO_PREFETCH else parts_of(
            (<Panels> level.panels).panel_bytes // CACHE_LINE, parts_of(count, TILE_QUERIES)
        )
        for start from 0 <= start < count by TILE_QUERIES:
            height = min(count - start, TILE_QUERIES)
            for i in range(TILE_QUERIES):
                tile[i] = level.queries + queries[start + i] if i < height else batch.idle
            if number == self.last:
                n_measured = ctx.n_measured
                self.add_candidates(ctx, sweep, first, sweep_panels(DOT8, height == 1, sweep))
                for i in range(height if ctx.n_measured > n_measured else 0):
                    self.update_levels(ctx, batch, queries[start + i])
            else:
                sweep.hit_bits = level.hit_bits + start // TILE_QUERIES * n_panels
                if height == 1:
                    sweep_tile(DOT8, 1, False, sweep)
                else:
                    sweep_tile(DOT8, TILE_QUERIES, False, sweep)
            sweep.upcoming += sweep.upcoming_lines * n_panels * CACHE_LINE
        return 0

    cdef int make_room(self, Context ctx, QuantizedQuery* query, Py_ssize_t n_seen) except -1 nogil:
        """The order of the visits says nothing of the rows to come, so a query gives up late."""
        QuantizedSearcher.make_room(self, ctx, query, self.n_rows // STAGE_GROWTH)
        # With c copies of the query, an exact scan in row order stops after about k * n / c rows.
        cdef double n_copies = query.n_refined * (query.collector.threshold == ctx.metric.least_key)
        if query.may_speculate and n_copies * n_copies > <double> query.collector.k * self.n_rows:
            query.gave_up = True
            self.update_filter(ctx, query)
        return 0

    def query_order(self, Metric metric, Matrix queries, query_ids, parallel_for):
        """Sort the queries by their nearest cells, so that a batch skips the same panels."""
        if query_ids is None and queries is self.data and queries.n_rows == self.n_rows:
            return self.rows
        ids = np.arange(queries.n_rows) if query_ids is None else query_ids
        ids, homes = ids.astype(np.int32), np.empty(round_up(len(ids), LANES), np.float32)
        cost = LANES * (encoding_cost(metric, queries) + projecting_cost(
            metric.n_axes + self.cells.count, self.cells.width
        ))
        parallel_for(
            lambda i, j: self.find_homes(queries, ids, homes, i, j), len(homes) // LANES, cost
        )
        return np.argsort(homes[:len(ids)].astype(np.uint16), kind="stable")

    cdef find_homes(self, Matrix queries, query_ids, homes, Py_ssize_t start, Py_ssize_t stop):
        cdef MetricState state = self.quantizer.metric.new_state()
        scratch = aligned_bytes(self.quantizer.encoder_bytes() + self.cells.remoteness_bytes())
        cdef char* memory = <char*> address(scratch)
        cdef const int32_t* ids = <const int32_t*> address(query_ids)
        cdef vfloat* out = <vfloat*> address(homes)
        cdef Py_ssize_t count = len(query_ids), group
        cdef vfloat[MOST_CELL_AXES] columns
        cdef Encoder encoder
        cdef Points projected
        projected.columns = Columns(&columns[0], 1)
        self.quantizer.start_encoder(&encoder, &memory, True)
        with nogil:
            for group in range(start, stop):
                encoder.points.count = min(LANES, count - group * LANES)
                self.quantizer.load(state, queries, ids + group * LANES, &encoder)
                self.cells.projection.project(&encoder.points, &projected)
                self.cells.write_remoteness(columns, <vfloat*> memory)
                out[group] = self.cells.nearest(<vfloat*> memory)


cdef inline Py_ssize_t list_hits(
    const uint8_t* hit_bits, Py_ssize_t stride, const int32_t* queries, Py_ssize_t count,
    int32_t* out,
) noexcept nogil:
    """Copy the queries whose bits are set, a tile at a time, and return their number."""
    cdef Py_ssize_t n_hits = 0, start
    for start from 0 <= start < count by TILE_QUERIES:
        store_lanes(out + n_hits, queries + start, hit_bits[0])
        n_hits, hit_bits = n_hits + count_bits(hit_bits[0]), hit_bits + stride
    return n_hits
