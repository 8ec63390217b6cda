# The float32 scan, for few queries or few rows.

cdef enum:
    FLOAT32_BATCH = 256  # queries that share the packing of a block
    BLOCK_BYTES = 1 << 19  # of panels, which stay in the second-level cache
    USUAL_BLOCK = 1024  # rows: enough to set a threshold, while more would only fill the cache
    BLOCK_ROWS_PER_K = 48  # unless k needs more
cdef double FLOAT32_PAIR_NS = 0.8  # for one query and LANES packed rows
cdef double FLOAT32_AXIS_NS = 0.16  # and for each of their axes
cdef double IN_PLACE_ROW_NS = 0.5  # for a row that is read in place, as a trial counts it
cdef double IN_PLACE_CELL_NS = 0.05  # and for each of its cells


@cython.final
@cython.internal
cdef class Float32Searcher(Searcher):
    """Bounds every row by its distance in float32, with next to nothing built beforehand.

    It packs a block of rows into panels and, while they are in the cache, bounds and refines them
    for each query of the batch. The bounds are so tight that hardly more than k rows are refined.
    A matrix of one block is packed only once, and for a query or two the rows are read in place.
    The row ids must rise.
    """
    cdef Normalizer normalizer
    cdef Geometry geometry
    cdef Py_ssize_t n_axes, panel_bytes, longest_block
    cdef double gain  # from a reach to a cutoff
    cdef double stretch  # the most by which rounding multiplies a sum
    cdef double rounding  # the most that it adds, for each unit of the widest coordinates
    cdef Buffer memory
    cdef Float32Block kept  # empty, unless it is the only block

    def __init__(self, Metric metric, Matrix data, row_ids, bint allows_one_block):
        self.hold(row_ids)
        self.batch, self.is_divisible = FLOAT32_BATCH, True
        self.geometry, self.n_axes = metric.geometry, metric.n_axes
        self.normalizer = Normalizer(metric, metric.n_axes)
        self.normalizer.fit(data, self.rows, 0 if self.geometry == NEGATED_DOT else 3)
        self.panel_bytes = 4 * PANEL * (1 + round_up(self.n_axes, 4))
        self.longest_block = min(max(BLOCK_BYTES // self.panel_bytes, 1) * PANEL, LONGEST_BLOCK)
        self.stretch = 1 + summing_error(self.n_axes)
        if self.geometry == NEGATED_DOT:
            self.gain = self.normalizer.gain * self.normalizer.gain
            self.rounding = (self.stretch - 1) * self.n_axes
        else:
            self.gain = self.normalizer.gain * self.stretch
            self.rounding = 2 * POINT_ERROR * unit_diagonal(self.geometry, self.n_axes)
        if allows_one_block and self.n_rows <= self.longest_block:
            self.pack_once(metric, data)
        else:
            self.batch_cost = self.n_rows * normalizing_cost(metric, data)

    def __dealloc__(self):
        free(self.memory.block)

    cdef int pack_once(self, Metric metric, Matrix data) except -1:
        cdef Py_ssize_t size = parts_of(self.n_rows, PANEL) * self.panel_bytes
        cdef char* memory = reserve(&self.memory, size + embedding_bytes(metric), False)
        cdef Points points
        points.embeddings, points.ahead = <double*> (memory + size), 0
        self.kept = Float32Block(self.row_ids, self.n_rows, self.n_axes, <vfloat*> memory, 0, 0)
        self.is_divisible, self.batch = False, 2 * LANES
        return self.pack(metric.new_state(), data, &self.kept, &points)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t enough = min(<Py_ssize_t> enough_rows(self.binding_k(ctx)), self.n_rows), i
        cdef Py_ssize_t step = self.kept.n_rows or min(self.longest_block, round_up(enough, PANEL))
        cdef Py_ssize_t query_bytes = 4 * round_up(count, LANES) * round_up(self.n_axes, 4)
        cdef BoundTable table
        cdef Points points
        table.stride = bounds_stride(step)
        cdef char* memory = reserve(&ctx.searcher_memory, (
            count * sizeof(Float32Query) + query_bytes + 4 * FLOAT32_QUERIES * table.stride
            + embedding_bytes(ctx.metric) + 4 * CACHE_LINE
            + (0 if self.kept.n_rows else (1 + step // PANEL) * self.panel_bytes)
        ), False)
        cdef Float32Query* queries = <Float32Query*> carve(&memory, count * sizeof(Float32Query))
        table.bounds = <float*> carve(&memory, 4 * FLOAT32_QUERIES * table.stride)
        points.columns = Columns(<vfloat*> carve(&memory, query_bytes), 1)
        points.embeddings, points.ahead = <double*> carve(&memory, embedding_bytes(ctx.metric)), 0
        for i from 0 <= i < count by LANES:
            points.count = min(LANES, count - i)
            self.start_queries(ctx, collectors + i, queries + i, &points)
            points.columns.first += round_up(self.n_axes, 4)
        if self.kept.n_rows:
            return self.search_panels(ctx, &self.kept, queries, count, &table)
        return self.stream(ctx, queries, count, step, &table, &points, memory)

    cdef int start_queries(
        self, Context ctx, Collector* collectors, Float32Query* queries, Points* points
    ) except -1 nogil:
        cdef int32_t[LANES] query_ids
        cdef BlockRefinement* refinement
        cdef Py_ssize_t i
        for i in range(LANES):
            query_ids[i] = collectors[min(i, points.count - 1)].query
        self.normalizer.normalize(ctx.state, ctx.queries, query_ids, points)
        for i in range(points.count):
            queries[i].point, refinement = <float*> points.columns.first + i, &queries[i].refinement
            queries[i].error = lane_of(&points.errors, i)
            queries[i].widest = lane_of(&points.widest, i)
            refinement.collector, refinement.is_squared = collectors + i, self.geometry == L2
            refinement.reach = ctx.metric.safe_reach(collectors[i].threshold)
            refinement.rows.gain, refinement.rows.copies = self.gain, NULL
        return 0

    cdef int stream(
        self, Context ctx, Float32Query* queries, Py_ssize_t count, Py_ssize_t step,
        BoundTable* table, Points* points, char* memory,
    ) except -1 nogil:
        """Search `step` rows at a time. `memory` has a panel for the queries, and then a block."""
        cdef Py_ssize_t start = ctx.part_start(self.n_rows), stop = ctx.part_stop(self.n_rows)
        cdef Py_ssize_t padded = round_up(self.n_axes, LANES), i, j
        cdef float* as_rows = <float*> memory
        cdef vfloat* panels = <vfloat*> (memory + self.panel_bytes)
        cdef Float32Block block = Float32Block(NULL, 0, self.n_axes, panels, 0, 0)
        cdef bint is_in_place = (
            count <= most_in_place(ctx.metric, ctx.data) and self.normalizer.shows_bad_cells()
            and (ctx.data.cell_type not in (FLOAT32, FLOAT16) or self.normalizer.centre32 != NULL)
        )
        for i in range(count if is_in_place else 0):
            for j in range(padded):
                as_rows[i * padded + j] = queries[i].point[j * LANES] if j < self.n_axes else 0
        points.ahead = max(ctx.data.rows_in_flight, LANES)
        while start < stop:
            block.row_ids, block.n_rows, i = self.row_ids + start, min(step, stop - start), 0
            if is_in_place and block.n_rows >= LANES:
                block.n_rows &= -LANES
                while i < count and self.search_in_place(
                    ctx, &block, queries + i, as_rows + i * padded, table
                ):
                    i += 1
            if i < count:
                self.pack(ctx.state, ctx.data, &block, points)
                ctx.spend(block.n_rows * self.batch_cost / self.n_rows)
                self.search_panels(ctx, &block, queries + i, count - i, table)
            start += block.n_rows
        return 0

    cdef int pack(
        self, MetricState state, Matrix data, Float32Block* block, Points* points
    ) except -1 nogil:
        cdef vfloat widest = splat_float(0), errors = widest
        cdef vword is_missing
        cdef vfloat* columns
        cdef Py_ssize_t first, j
        for first from 0 <= first < round_up(block.n_rows, PANEL) by LANES:
            points.count = min(LANES, block.n_rows - first)
            is_missing = is_at_most(splat_float(points.count), to_float(count_from(0)))
            columns = <vfloat*> (<char*> block.panels + first // PANEL * self.panel_bytes)
            columns += first % PANEL // LANES
            columns[0] = choose_float(is_missing, splat_float(INFINITY), splat_float(0))
            points.columns = Columns(columns + TILE_VECTORS, TILE_VECTORS)
            if points.count > 0:
                self.normalizer.normalize(state, data, block.row_ids + first, points)
                widest, errors = max_float(widest, points.widest), max_float(errors, points.errors)
            for j in range(self.n_axes if points.count <= 0 else 0):
                column_at(points.columns, j)[0] = splat_float(0)
        block.widest, block.error = max_float_lane(widest), max_float_lane(errors)
        return 0

    cdef int search_in_place(
        self, Context ctx, Float32Block* block, Float32Query* query, float* point, BoundTable* table
    ) except -1 nogil:
        """Return False, with nothing collected, if a point may be out of range."""
        cdef Py_ssize_t ahead = max(ctx.data.rows_in_flight, LANES) * ctx.data.row_bytes
        cdef InPlace scan = InPlace(point, self.normalizer.scaling(), ahead, block[0], table)
        block.error, block.widest = 0, bound_in_place(self.geometry, ctx.data, scan)
        if not block.widest + query.widest < WIDEST_COORDINATE / 2:
            return False
        self.refine_tile(ctx, block, query, 1, table)
        ctx.spend(block.n_rows * (IN_PLACE_ROW_NS + IN_PLACE_CELL_NS * self.n_axes))
        return True

    cdef int search_panels(
        self, Context ctx, Float32Block* block, Float32Query* queries, int count, BoundTable* table
    ) except -1 nogil:
        cdef Py_ssize_t first, height, i
        for first from 0 <= first < count by FLOAT32_QUERIES:
            height = min(FLOAT32_QUERIES, count - first)
            for i in range(height if self.kept.n_rows else 0):  # Prefetch the next batch.
                ctx.queries.fetch(queries[first + i].refinement.collector.query + count)
            bound_panels(self.geometry, height, block, queries[first].point, table)
            self.refine_tile(ctx, block, queries + first, height, table)
        return ctx.spend(block.n_rows * count * float32_pair_cost(ctx.metric))

    cdef inline double slack(self, Float32Block* block, Float32Query* query) noexcept nogil:
        """How far rounding can raise a bound. The powers of two allow for underflow."""
        cdef double errors = block.error + query.error + 2.0**-60
        if self.geometry != NEGATED_DOT:
            return self.stretch * (errors + self.rounding * query.widest)
        if max(block.widest, query.widest) >= WIDEST_COORDINATE:  # Clamping voids the bound.
            return INFINITY
        return self.rounding * query.widest * block.widest + 2.0**-90

    cdef inline int refine_tile(
        self, Context ctx, Float32Block* block, Float32Query* queries, int count, BoundTable* table
    ) except -1 nogil:
        cdef (BlockRefinement*)[FLOAT32_QUERIES] pending
        cdef BlockRefinement* refinement
        cdef Py_ssize_t n_pending = 0, i
        for i in range(count):
            refinement = pending[n_pending] = &queries[i].refinement
            refinement.rows.bounds = table.bounds + i * table.stride
            refinement.rows.row_ids, refinement.rows.size = block.row_ids, block.n_rows
            refinement.rows.slack = self.slack(block, queries + i)
            refinement.margin, refinement.lowest = 3 * refinement.rows.slack, &table.lowest[i]
            n_pending += start_block_refinement(ctx, refinement)
        return refine_blocks(ctx, pending, n_pending) if n_pending else 0


cdef inline double enough_rows(double k) noexcept nogil:
    return max(<double> USUAL_BLOCK, k * BLOCK_ROWS_PER_K)


cdef inline Py_ssize_t most_in_place(Metric metric, Matrix data) noexcept nogil:
    """The most queries for which reading the rows in place is quicker than packing them."""
    if not metric.embeds_as_is:
        return 0
    return 1 if data.cell_type not in (FLOAT32, FLOAT16) else 2 if metric.n_axes <= 32 else 3


cdef inline double float32_pair_cost(Metric metric) noexcept nogil:
    return (FLOAT32_PAIR_NS + FLOAT32_AXIS_NS * metric.n_axes) / LANES
