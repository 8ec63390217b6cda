# The sieve: a scan in float32, with nothing to build, for few queries or few rows.
#
# It turns a block of rows into columns, while they are in the cache, and takes each query's
# distances from all of them. Those are within a hair of the exact ones, so hardly more than k rows
# need verifying. A table that makes just one block is kept in that form, and for a query or two
# the rows are read as they lie.

cdef enum:
    SIEVE_BATCH = 256
    BLOCK_BYTES = 1 << 19  # of columns, which stay in the second-level cache


@cython.final
@cython.internal
cdef class Float32Searcher(Searcher):
    cdef Normalizer normalizer
    cdef Geometry geometry
    cdef Py_ssize_t n_axes, panel_bytes
    cdef double gain, stretch, blur
    cdef Buffer memory
    cdef Block kept

    def __init__(self, Metric metric, Matrix data, rows, bint keeps_block):
        self.hold(rows)
        self.batch, self.is_divisible = SIEVE_BATCH, True
        self.geometry, self.n_axes = metric.geometry, metric.n_axes
        self.normalizer = Normalizer(metric, metric.n_axes)
        self.normalizer.fit(data, self.rows, 0 if self.geometry == NEGATED_DOT else 3)
        self.panel_bytes = 4 * PANEL * (1 + round_up(self.n_axes, 4))
        self.stretch = 1 + summing_error(self.n_axes)
        self.gain = self.normalizer.gain
        # What rounding can do to a distance, for each unit of the points' widest coordinates.
        if self.geometry == NEGATED_DOT:
            self.gain *= self.normalizer.gain
            self.blur = (self.stretch - 1) * self.n_axes
        else:
            self.gain *= self.stretch
            self.blur = 2 * POINT_ERROR * unit_diagonal(self.geometry, self.n_axes)
        if keeps_block and self.n_rows <= self.block_rows():
            self.keep(metric.new_state(), data)
        else:
            self.batch_cost = self.n_rows * normalizing_cost(metric, data)

    def __dealloc__(self):
        free(self.memory.block)

    cdef inline Py_ssize_t block_rows(self) noexcept nogil:
        return min(max(BLOCK_BYTES // self.panel_bytes, 1) * PANEL, LONGEST_BLOCK)

    cdef int keep(self, MetricState state, Matrix data) except -1:
        cdef Py_ssize_t size = parts_of(self.n_rows, PANEL) * self.panel_bytes
        cdef char* memory = reserve(&self.memory, size + embedding_bytes(self.normalizer.metric), False)
        cdef Points points
        points.embeddings, points.ahead = <double*> (memory + size), 0
        self.kept = Block(self.row_ids, self.n_rows, <vfloat*> memory, 0, 0)
        self.is_divisible, self.batch = False, 2 * LANES
        return self.pack(state, data, &self.kept, &points)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t step = self.kept.n_rows or self.step_for(ctx), i
        cdef Py_ssize_t query_bytes = 4 * round_up(count, LANES) * round_up(self.n_axes, 4)
        cdef BoundTable lines
        cdef Points points
        lines.width = bounds_stride(step)
        cdef char* memory = reserve(
            &ctx.searcher_memory,
            count * sizeof(Float32Query) + query_bytes + 4 * FLOAT32_QUERIES * lines.width
            + embedding_bytes(ctx.metric) + 4 * CACHE_LINE
            + (0 if self.kept.n_rows else (1 + step // PANEL) * self.panel_bytes),
            False,
        )
        cdef Float32Query* sifters = <Float32Query*> carve(&memory, count * sizeof(Float32Query))
        lines.bounds = <float*> carve(&memory, 4 * FLOAT32_QUERIES * lines.width)
        points.columns = Columns(<vfloat*> carve(&memory, query_bytes), 1)
        points.embeddings, points.ahead = <double*> carve(&memory, embedding_bytes(ctx.metric)), 0
        for i from 0 <= i < count by LANES:
            self.start_sifters(ctx, collectors + i, min(LANES, count - i), sifters + i, &points)
        if self.kept.n_rows:
            return self.sift_panels(ctx, &self.kept, sifters, count, &lines)
        return self.stream(ctx, sifters, count, step, &lines, &points, memory)

    cdef int stream(
        self, Context ctx, Float32Query* queries, Py_ssize_t count, Py_ssize_t step, BoundTable* lines,
        Points* points, char* memory,
    ) except -1 nogil:
        """`memory` holds a block, and a panel more for the queries as rows."""
        cdef Py_ssize_t start = ctx.part_start(self.n_rows), stop = ctx.part_stop(self.n_rows)
        cdef Py_ssize_t padded = round_up(self.n_axes, LANES), i, j
        cdef float* as_rows = <float*> memory
        cdef Block block = Block(NULL, 0, <vfloat*> (memory + self.panel_bytes), 0, 0)
        cdef bint is_direct = (
            count <= most_direct(ctx.metric, ctx.data) and self.normalizer.shows_bad_cells()
            and (ctx.data.cell_type != FLOAT32 or self.normalizer.narrow_centre != NULL)
        )
        for i in range(count if is_direct else 0):
            for j in range(padded):
                as_rows[i * padded + j] = queries[i].point[j * LANES] if j < self.n_axes else 0
        points.ahead = max(ctx.data.rows_in_flight, LANES)
        while start < stop:
            block.rows, block.n_rows, i = self.row_ids + start, min(step, stop - start), 0
            if is_direct and block.n_rows >= LANES:
                block.n_rows &= -LANES
                while i < count and self.sift_rows(
                    ctx, &block, queries + i, as_rows + i * padded, lines
                ):
                    i += 1
            if i < count:
                self.pack(ctx.state, ctx.data, &block, points)
                ctx.spend(block.n_rows * self.batch_cost / self.n_rows)
                self.sift_panels(ctx, &block, queries + i, count - i, lines)
            start += block.n_rows
        return 0

    cdef inline Py_ssize_t step_for(self, Context ctx) noexcept nogil:
        cdef Py_ssize_t enough = <Py_ssize_t> enough_rows(self.binding_k(ctx))
        return min(self.block_rows(), round_up(min(enough, self.n_rows), PANEL))

    cdef int start_sifters(
        self, Context ctx, Collector* collectors, Py_ssize_t count, Float32Query* sifters, Points* points
    ) except -1 nogil:
        """Leaves `points` past the columns that it has used."""
        cdef int32_t[LANES] numbers
        cdef Float32Query* query
        cdef Py_ssize_t i
        for i in range(LANES):
            numbers[i] = collectors[min(i, count - 1)].query
        self.normalizer.normalize(ctx.state, ctx.queries, numbers, count, points)
        for i in range(count):
            query = sifters + i
            query.point = <float*> points.columns.first + i
            query.error, query.widest = lane_of(&points.errors, i), lane_of(&points.widest, i)
            query.refinement.collector, query.refinement.squared = collectors + i, self.geometry == L2
            query.refinement.is_rising = True
            query.refinement.reach = ctx.metric.safe_reach(collectors[i].threshold)
            query.refinement.rows.gain, query.refinement.rows.copies = self.gain, NULL
        points.columns.first += round_up(self.n_axes, 4)
        return 0

    cdef int pack(self, MetricState state, Matrix data, Block* block, Points* points) except -1 nogil:
        cdef vfloat widest = splat_float(0), errors = widest
        cdef vfloat* columns
        cdef Py_ssize_t first, count, j
        for first from 0 <= first < round_up(block.n_rows, PANEL) by LANES:
            count = min(LANES, block.n_rows - first)
            columns = <vfloat*> (<char*> block.panels + first // PANEL * self.panel_bytes)
            columns += first % PANEL // LANES
            columns[0] = choose_float(
                is_at_most(splat_float(count), to_float(count_from(0))),
                splat_float(INFINITY), splat_float(0),
            )
            points.columns = Columns(columns + TILE_VECTORS, TILE_VECTORS)
            if count > 0:
                self.normalizer.normalize(state, data, block.rows + first, count, points)
                widest, errors = max_float(widest, points.widest), max_float(errors, points.errors)
            for j in range(self.n_axes if count <= 0 else 0):
                column_at(points.columns, j)[0] = splat_float(0)
        block.widest, block.error = max_float_lane(widest), max_float_lane(errors)
        return 0

    cdef int sift_rows(
        self, Context ctx, Block* block, Float32Query* query, const float* point, BoundTable* lines
    ) except -1 nogil:
        """Return False, with nothing done, if a point may be out of range."""
        cdef Reading reading = Reading(
            point, self.normalizer.scaling(), self.n_axes,
            max(ctx.data.rows_in_flight, LANES) * ctx.data.row_bytes,
        )
        block.error, block.widest = 0, measure_rows(self.geometry, ctx.data, reading, block, lines)
        if not block.widest + query.widest < WIDEST_COORDINATE / 2:
            return False
        self.sift_lines(ctx, block, query, 1, lines)
        ctx.spend(block.n_rows * (0.5 + 0.05 * self.n_axes))
        return True

    cdef int sift_panels(
        self, Context ctx, const Block* block, Float32Query* sifters, Py_ssize_t count, BoundTable* lines
    ) except -1 nogil:
        cdef Py_ssize_t first = 0, height, i
        while first < count:
            height = min(FLOAT32_QUERIES, count - first)
            for i in range(height if self.kept.n_rows else 0):
                ctx.queries.fetch(sifters[first + i].refinement.collector.query + count)
            measure_panels(self.geometry, height, self.n_axes, block, sifters + first, lines)
            self.sift_lines(ctx, block, sifters + first, height, lines)
            first += height
        return ctx.spend(block.n_rows * count * sifting_cost(ctx.metric))

    cdef inline double slack(self, const Block* block, const Float32Query* query) noexcept nogil:
        cdef double errors = block.error + query.error + 2.0**-60
        if self.geometry != NEGATED_DOT:
            return self.stretch * (errors + self.blur * query.widest)
        if max(block.widest, query.widest) >= WIDEST_COORDINATE:  # was clamped
            return INFINITY
        return self.blur * query.widest * block.widest + 2.0**-90

    cdef inline int sift_lines(
        self, Context ctx, const Block* block, Float32Query* queries, Py_ssize_t count, BoundTable* lines
    ) except -1 nogil:
        cdef (BlockRefinement*)[FLOAT32_QUERIES] left
        cdef BlockRefinement* each
        cdef Py_ssize_t n_left = 0, i
        for i in range(count):
            each = left[n_left] = &queries[i].refinement
            each.rows.bounds, each.lowest = lines.bounds + i * lines.width, &lines.lowest[i]
            each.rows.row_ids, each.rows.size = block.rows, block.n_rows
            each.rows.slack = self.slack(block, queries + i)
            each.margin = 3 * each.rows.slack
            n_left += start_block_refinement(ctx, each)
        return refine_block(ctx, left, n_left) if n_left else 0


cdef inline double enough_rows(double k) noexcept nogil:
    """For a block: the first sets a limit, and a longer one would only crowd the cache."""
    return max(1024, 48 * k)


cdef inline Py_ssize_t most_direct(Metric metric, Matrix data) noexcept nogil:
    """So many queries are quicker to answer from the rows as they lie."""
    if not metric.embeds_as_is:
        return 0
    return 1 if data.cell_type != FLOAT32 else 2 if metric.n_axes <= 32 else 3


cdef inline double sifting_cost(Metric metric) noexcept nogil:
    """Rough nanoseconds for one row of a panel and one query."""
    return (0.8 + 0.16 * metric.n_axes) / LANES
