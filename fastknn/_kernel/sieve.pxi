# The sieve: a scan in float32, with nothing to build, for few queries or few rows.
#
# It turns a block of rows into columns, while they are in the cache, and takes each query's
# distances from all of them. Those are within a hair of the exact ones, so hardly more than k rows
# need verifying. A table that makes just one block is kept in that form, and for a query or two
# the rows are read as they lie.

cdef enum:
    SIEVE_BATCH = 256
    BLOCK_BYTES = 1 << 19  # of columns, which stay in the second-level cache
    SMALL_BLOCK_BYTES = 1 << 14  # or in the first, when they are hardly used again


@cython.final
cdef class Sieve(Finder):
    cdef Frame frame
    cdef Geometry geometry
    cdef Py_ssize_t n_axes, panel_bytes
    cdef double gain, stretch, blur
    cdef Buffer memory
    cdef Block kept

    def __init__(self, Metric metric, Rows data, rows, bint keeps_block):
        self.hold(rows)
        self.name, self.batch, self.divisible = "sieve", SIEVE_BATCH, True
        self.geometry, self.n_axes = metric.geometry, metric.n_axes
        self.frame = Frame(metric, metric.n_axes)
        self.frame.fit(data, self.rows, 0 if self.geometry == NEGATED_DOT else 3)
        self.panel_bytes = 4 * PANEL * (1 + round_up(self.n_axes, 4))
        self.stretch = 1 + summing_error(self.n_axes)
        self.gain = self.frame.gain
        # What rounding can do to a distance, for each unit of the points' widest coordinates.
        if self.geometry == NEGATED_DOT:
            self.gain *= self.frame.gain
            self.blur = (self.stretch - 1) * self.n_axes
        else:
            self.gain *= self.stretch
            self.blur = 2 * POINT_ERROR * unit_diagonal(self.geometry, self.n_axes)
        self.query_cost = self.n_rows * sifting_cost(metric)
        if keeps_block and self.n_rows <= self.block_rows(BLOCK_BYTES):
            self.keep(Workspace(metric), data)
        else:
            self.batch_cost = self.n_rows * placing_cost(metric, data)

    def __dealloc__(self):
        free(self.memory.block)

    cdef inline Py_ssize_t block_rows(self, Py_ssize_t size) noexcept nogil:
        return min(max(size // self.panel_bytes, 1) * PANEL, LONGEST_BLOCK)

    cdef int keep(self, Workspace work, Rows data) except -1:
        cdef Py_ssize_t size = parts_of(self.n_rows, PANEL) * self.panel_bytes
        cdef char* memory = reserve(&self.memory, size + embedding_bytes(self.frame.metric), False)
        cdef Points points
        points.embeddings, points.ahead = <double*> (memory + size), 0
        self.kept = Block(self.row_numbers, self.n_rows, <vfloat*> memory, 0, 0)
        self.divisible, self.batch = False, 2 * LANES
        return self.pack(work, data, &self.kept, &points)

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t step = self.kept.n_rows or self.step_for(run, count), i
        cdef Py_ssize_t query_bytes = 4 * round_up(count, LANES) * round_up(self.n_axes, 4)
        cdef Lines lines
        cdef Points points
        lines.width = line_width(step)
        cdef char* memory = reserve(
            &run.finder_memory,
            count * sizeof(Sifter) + query_bytes + 4 * SIEVE_QUERIES * lines.width
            + embedding_bytes(run.metric) + 4 * CACHE_LINE
            + (0 if self.kept.n_rows else (1 + step // PANEL) * self.panel_bytes),
            False,
        )
        cdef Sifter* sifters = <Sifter*> carve(&memory, count * sizeof(Sifter))
        lines.bounds = <float*> carve(&memory, 4 * SIEVE_QUERIES * lines.width)
        points.columns = Columns(<vfloat*> carve(&memory, query_bytes), 1)
        points.embeddings, points.ahead = <double*> carve(&memory, embedding_bytes(run.metric)), 0
        for i from 0 <= i < count by LANES:
            self.start_sifters(run, collectors + i, min(LANES, count - i), sifters + i, &points)
        if self.kept.n_rows:
            return self.sift_panels(run, &self.kept, sifters, count, &lines)
        return self.stream(run, sifters, count, step, &lines, &points, memory)

    cdef int stream(
        self, Run run, Sifter* queries, Py_ssize_t count, Py_ssize_t step, Lines* lines,
        Points* points, char* memory,
    ) except -1 nogil:
        """`memory` holds a block, and a panel more for the queries as rows."""
        cdef Py_ssize_t start = run.part_start(self.n_rows), stop = run.part_stop(self.n_rows)
        cdef Py_ssize_t padded = round_up(self.n_axes, LANES), i, j
        cdef float* as_rows = <float*> memory
        cdef Block block = Block(NULL, 0, <vfloat*> (memory + self.panel_bytes), 0, 0)
        cdef bint is_direct = (
            count <= most_direct(run.metric, run.data) and self.frame.shows_bad_cells()
            and (run.data.cell_type != FLOAT32 or self.frame.narrow_centre != NULL)
        )
        for i in range(count if is_direct else 0):
            for j in range(padded):
                as_rows[i * padded + j] = queries[i].point[j * LANES] if j < self.n_axes else 0
        points.ahead = max(run.data.rows_in_flight, LANES)
        while start < stop:
            block.rows, block.n_rows, i = self.row_numbers + start, min(step, stop - start), 0
            if is_direct and block.n_rows >= LANES:
                block.n_rows &= -LANES
                while i < count and self.sift_rows(
                    run, &block, queries + i, as_rows + i * padded, lines
                ):
                    i += 1
            if i < count:
                self.pack(run, run.data, &block, points)
                run.spend(block.n_rows * self.batch_cost / self.n_rows)
                self.sift_panels(run, &block, queries + i, count - i, lines)
            start += block.n_rows
        return 0

    cdef inline Py_ssize_t step_for(self, Run run, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t k = self.binding_k(run)
        cdef bint is_small = 1 < count <= 16 and 8 * k < self.block_rows(SMALL_BLOCK_BYTES)
        return min(
            self.block_rows(SMALL_BLOCK_BYTES if is_small else BLOCK_BYTES),
            round_up(min(<Py_ssize_t> enough_rows(k), self.n_rows), PANEL),
        )

    cdef int start_sifters(
        self, Run run, Collector* collectors, Py_ssize_t count, Sifter* sifters, Points* points
    ) except -1 nogil:
        """Leaves `points` past the columns that it has used."""
        cdef int32_t[LANES] numbers
        cdef Sifter* query
        cdef Py_ssize_t i
        for i in range(LANES):
            numbers[i] = collectors[min(i, count - 1)].query
        self.frame.place(run, run.queries, numbers, count, points)
        for i in range(count):
            query = sifters + i
            query.point = <float*> points.columns.first + i
            query.error, query.widest = lane_of(&points.errors, i), lane_of(&points.widest, i)
            query.sifting.collector, query.sifting.squared = collectors + i, self.geometry == L2
            query.sifting.is_rising = True
            query.sifting.reach = run.metric.safe_reach(collectors[i].limit)
            query.sifting.rows.gain, query.sifting.rows.copies = self.gain, NULL
        points.columns.first += round_up(self.n_axes, 4)
        return 0

    cdef int pack(self, Workspace work, Rows data, Block* block, Points* points) except -1 nogil:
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
                self.frame.place(work, data, block.rows + first, count, points)
                widest, errors = max_float(widest, points.widest), max_float(errors, points.errors)
            for j in range(self.n_axes if count <= 0 else 0):
                column(points.columns, j)[0] = splat_float(0)
        block.widest, block.error = max_float_lane(widest), max_float_lane(errors)
        return 0

    cdef int sift_rows(
        self, Run run, Block* block, Sifter* query, const float* point, Lines* lines
    ) except -1 nogil:
        """Return False, with nothing done, if a point may be out of range."""
        cdef Reading reading = Reading(
            point, self.frame.scaling(), self.n_axes,
            max(run.data.rows_in_flight, LANES) * run.data.row_bytes,
        )
        block.error, block.widest = 0, measure_rows(self.geometry, run.data, reading, block, lines)
        if not block.widest + query.widest < WIDEST_COORDINATE / 2:
            return False
        self.sift_lines(run, block, query, 1, lines)
        run.spend(block.n_rows * (0.5 + 0.05 * self.n_axes))
        return True

    cdef int sift_panels(
        self, Run run, const Block* block, Sifter* sifters, Py_ssize_t count, Lines* lines
    ) except -1 nogil:
        cdef Py_ssize_t first = 0, height, i
        while first < count:
            height = min(SIEVE_QUERIES, count - first)
            for i in range(height if self.kept.n_rows else 0):
                run.queries.fetch(sifters[first + i].sifting.collector.query + count)
            measure_panels(self.geometry, height, self.n_axes, block, sifters + first, lines)
            self.sift_lines(run, block, sifters + first, height, lines)
            first += height
        return run.spend(block.n_rows * count * sifting_cost(run.metric))

    cdef inline double slack(self, const Block* block, const Sifter* query) noexcept nogil:
        cdef double errors = block.error + query.error + 2.0**-60
        if self.geometry != NEGATED_DOT:
            return self.stretch * (errors + self.blur * query.widest)
        if max(block.widest, query.widest) >= WIDEST_COORDINATE:  # was clamped
            return INFINITY
        return self.blur * query.widest * block.widest + 2.0**-90

    cdef inline int sift_lines(
        self, Run run, const Block* block, Sifter* queries, Py_ssize_t count, Lines* lines
    ) except -1 nogil:
        cdef (Sifting*)[SIEVE_QUERIES] left
        cdef Sifting* each
        cdef Py_ssize_t n_left = 0, i
        for i in range(count):
            each = left[n_left] = &queries[i].sifting
            each.rows.bounds, each.lowest = lines.bounds + i * lines.width, &lines.lowest[i]
            each.rows.row_numbers, each.rows.size = block.rows, block.n_rows
            each.rows.slack = self.slack(block, queries + i)
            each.margin = 3 * each.rows.slack
            n_left += begin_sifting(run, each)
        return sift(run, left, n_left) if n_left else 0


cdef inline double enough_rows(double k) noexcept nogil:
    """For a block: the first sets a limit, and a longer one would only crowd the cache."""
    return max(1024, 48 * k)


cdef inline Py_ssize_t most_direct(Metric metric, Rows data) noexcept nogil:
    """So many queries are quicker to answer from the rows as they lie."""
    if not metric.embeds_as_is:
        return 0
    return 1 if data.cell_type != FLOAT32 else 2 if metric.n_axes <= 32 else 3


cdef inline double sifting_cost(Metric metric) noexcept nogil:
    """Rough nanoseconds for one row of a panel and one query."""
    return (0.8 + 0.16 * metric.n_axes) / LANES
