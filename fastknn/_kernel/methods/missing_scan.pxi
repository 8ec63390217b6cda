# The scan for rows with missing cells: the metric's own mean, in float32, is the bound.
#
# A panel has two entries for each column: its rows' coordinates, and a 1 for each cell that is
# present. Both are 0 for a missing cell, so `query * present - coordinate` is the gap, or 0.

cdef enum:
    MISSING_BATCH = 64  # queries that share a block of rows while it is in the cache
    MISSING_BLOCK_BYTES = 1 << 19
    MOST_MISSING_COLUMNS = 1 << 14
    CENTRE_SAMPLE = 256  # rows
cdef double MISSING_CLAMP = 2.0**50  # of a coordinate, so that no float32 sum overflows
cdef double MISSING_LEAST_WEIGHT = 2.0**-30  # a smaller one would magnify underflow too far
cdef float EMPTY_TOTAL = 2.0**-100  # starts each sum, so that a mean of nothing is infinite
cdef double MISSING_UNDERFLOW_SLACK = 2.0**-30
cdef double MISSING_BUILD_NS = 60_000  # to find the centres
cdef double MISSING_PACK_NS = 2.5  # for a cell
cdef double MISSING_QUERY_NS = 150  # to start and finish a query
cdef double MISSING_PAIR_NS = 2  # for LANES pairs
cdef double MISSING_COLUMN_NS = 0.4  # and for each of their columns


cdef struct QueryCell:
    int32_t column
    float coordinate, weight
    float widest  # the most that its gap may count: 1 for a category


cdef struct MissingQuery:
    BlockRefinement refinement
    QueryCell* cells  # those that are present and have weight, with the categories first
    Py_ssize_t n_cells, n_categories
    float weight  # of all those cells


cdef inline void add_shared(
    bint squares_gaps, const QueryCell* cells, Py_ssize_t count, const vfloat* panel,
    vfloat* totals, vfloat* weights,
) noexcept nogil:
    cdef vfloat gaps, present, weight
    cdef const vfloat* column
    cdef QueryCell own
    cdef Py_ssize_t i, v
    for i in range(count):
        own = cells[i]
        column, weight = panel + 2 * TILE_VECTORS * own.column, splat_float(own.weight)
        for v in range(TILE_VECTORS):
            present = column[TILE_VECTORS + v]
            gaps = madd_float(splat_float(own.coordinate), present, -column[v])
            if squares_gaps:  # Then all weights are 1, and no column is a category.
                totals[v] = madd_float(gaps, gaps, totals[v])
                weights[v] += present
            else:
                gaps = min_float(abs_float(gaps), splat_float(own.widest))
                totals[v] = madd_float(weight, gaps, totals[v])
                weights[v] = madd_float(weight, present, weights[v])


cdef inline void bound_shared(
    bint squares_gaps, const MissingQuery* query, const vfloat* panel, vfloat* bounds
) noexcept nogil:
    """The categories alone often rule out a whole panel. That makes a search 1.4 times as fast."""
    cdef vfloat[TILE_VECTORS] totals, weights
    cdef vfloat least = splat_float(INFINITY)
    cdef Py_ssize_t done = 0 if squares_gaps else query.n_categories, v
    for v in range(TILE_VECTORS):
        totals[v], weights[v] = splat_float(EMPTY_TOTAL), splat_float(0)
    if done:
        add_shared(False, query.cells, done, panel, totals, weights)
        for v in range(TILE_VECTORS):
            least = min_float(least, totals[v])
        if not lanes_at_most(least, splat_float(query.refinement.cutoff * query.weight)):
            least /= splat_float(query.weight)
            for v in range(TILE_VECTORS):
                bounds[v] = least
            return
    add_shared(squares_gaps, query.cells + done, query.n_cells - done, panel, totals, weights)
    for v in range(TILE_VECTORS):
        bounds[v] = totals[v] / weights[v]


@cython.final
@cython.internal
cdef class MissingSearcher(Searcher):
    cdef IncompleteMetric metric
    cdef cnp.ndarray panels, scaling
    cdef const double* centres
    cdef const double* units
    cdef double gain
    cdef Py_ssize_t panel_bytes, block_rows

    def __init__(self, Problem problem, row_ids):
        self.hold(row_ids)
        self.metric, self.batch, self.is_divisible = problem.metric, MISSING_BATCH, True
        cdef Py_ssize_t n_columns = self.metric.n_columns, n_panels = parts_of(self.n_rows, PANEL)
        self.metric.check_all(problem.data, problem.parallel_for)
        self.fit_scaling(problem.data.array[self.rows[::parts_of(self.n_rows, CENTRE_SAMPLE)]])
        self.panel_bytes = 2 * PANEL * n_columns * sizeof(float)
        self.block_rows = PANEL * parts_of(MISSING_BLOCK_BYTES, self.panel_bytes)
        self.block_rows = min(self.block_rows, LONGEST_BLOCK)
        self.panels = aligned_bytes(n_panels * self.panel_bytes)
        self.batch_cost = len(self.panels) * STREAM_LARGE_NS
        problem.parallel_for(
            partial(self.pack, problem.data), n_panels, MISSING_PACK_NS * PANEL * n_columns
        )

    cdef fit_scaling(self, sample):
        """Centre each column on its median. The unit is its range, or else a typical deviation."""
        cdef Py_ssize_t n_columns = self.metric.n_columns, j
        cdef double unit = 1
        sample = np.sort(sample.astype(np.float64), axis=0)  # NaN comes last
        middles = np.count_nonzero(sample == sample, axis=0) // 2
        centres = np.nan_to_num(sample[middles, np.arange(n_columns)])
        if self.metric.ranges:
            units = [self.metric.ranges[j] or 1 for j in range(n_columns)]
        else:
            deviations = np.abs(sample - centres)
            deviations = np.sort(deviations[deviations > 0])
            unit = deviations[len(deviations) // 2] if len(deviations) else 1
            units = np.full(n_columns, unit)
        self.scaling = np.array([centres, units])
        self.centres = <const double*> address(self.scaling)
        self.units = self.centres + n_columns
        self.gain = (1 + summing_error(n_columns)) / unit

    cdef inline float coordinate(self, double value, Py_ssize_t j) noexcept nogil:
        return max(-MISSING_CLAMP, min((value - self.centres[j]) / self.units[j], MISSING_CLAMP))

    cdef inline vfloat* panel_of(self, Py_ssize_t position) noexcept nogil:
        return <vfloat*> (cnp.PyArray_BYTES(self.panels) + position // PANEL * self.panel_bytes)

    def pack(self, Matrix data, Py_ssize_t first_panel, Py_ssize_t stop_panel):
        cdef MetricState state = self.metric.new_state()
        cdef Py_ssize_t position, j
        cdef float* lane
        with nogil:
            memset(
                self.panel_of(first_panel * PANEL), 0, (stop_panel - first_panel) * self.panel_bytes
            )
            for position in range(first_panel * PANEL, min(stop_panel * PANEL, self.n_rows)):
                data.widen(self.row_ids[position], state.spare)
                lane = <float*> self.panel_of(position) + position % PANEL
                for j in range(self.metric.n_columns):
                    if state.spare[j] == state.spare[j]:
                        lane[2 * PANEL * j] = self.coordinate(state.spare[j], j)
                        lane[2 * PANEL * j + PANEL] = 1

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t n_panels = parts_of(self.n_rows, PANEL), size, i
        cdef Py_ssize_t start = PANEL * ctx.part_start(n_panels)
        cdef Py_ssize_t stop = min(PANEL * ctx.part_stop(n_panels), self.n_rows)
        cdef Py_ssize_t cell_bytes = self.metric.n_columns * sizeof(QueryCell)
        cdef Py_ssize_t bound_bytes = bounds_stride(self.block_rows) * sizeof(float)
        cdef char* memory = reserve(&ctx.searcher_memory, (
            count * (sizeof(MissingQuery) + cell_bytes + CACHE_LINE)
            + TILE_QUERIES * bound_bytes + 2 * CACHE_LINE
        ), False)
        cdef MissingQuery* queries = <MissingQuery*> carve(&memory, count * sizeof(MissingQuery))
        cdef char* bounds = <char*> carve(&memory, TILE_QUERIES * bound_bytes)
        for i in range(count):
            queries[i].cells = <QueryCell*> carve(&memory, cell_bytes)
            queries[i].refinement.rows.bounds = <float*> (bounds + i % TILE_QUERIES * bound_bytes)
            self.start_query(ctx, collectors + i, queries + i)
        while start < stop:
            size = min(self.block_rows, stop - start)
            for i from 0 <= i < count by TILE_QUERIES:
                self.search_block(ctx, start, size, queries + i, min(TILE_QUERIES, count - i))
            start += size
        return 0

    cdef void start_query(
        self, Context ctx, Collector* collector, MissingQuery* query
    ) noexcept nogil:
        cdef const double* values = ctx.state.spare
        cdef BlockRefinement* refinement = &query.refinement
        cdef float farthest = 0
        cdef QueryCell own
        cdef Py_ssize_t j
        ctx.queries.widen(collector.query, ctx.state.spare)
        query.n_cells = query.n_categories = query.weight = 0
        for j in range(self.metric.n_columns):
            if self.metric.weights[j] and values[j] == values[j]:
                own = QueryCell(j, self.coordinate(values[j], j), self.metric.weights[j], INFINITY)
                query.weight += own.weight
                if self.metric.is_category(j, values[j]):
                    own.widest = 1
                    query.cells[query.n_cells] = query.cells[query.n_categories]
                    query.cells[query.n_categories] = own
                    query.n_categories += 1
                else:  # Only these need slack, as rounding cannot make equal cells differ.
                    query.cells[query.n_cells] = own
                    farthest = max(farthest, fabsf(own.coordinate))
                query.n_cells += 1
        refinement.collector, refinement.is_squared = collector, self.metric.squares_gaps
        refinement.reach = self.metric.safe_reach(collector.threshold)
        refinement.rows.gain, refinement.rows.copies = self.gain, NULL
        refinement.rows.slack = POINT_ERROR * farthest + MISSING_UNDERFLOW_SLACK
        refinement.margin = 3 * refinement.rows.slack
        update_cutoff(refinement)

    cdef int search_block(
        self, Context ctx, Py_ssize_t start, Py_ssize_t size, MissingQuery* queries, int count
    ) except -1 nogil:
        cdef (BlockRefinement*)[TILE_QUERIES] pending
        cdef aligned_vfloat[TILE_QUERIES] lowest
        cdef BlockRefinement* refinement
        cdef vfloat* bounds
        cdef Py_ssize_t n_pending = 0, first, i
        for first from 0 <= first < size by PANEL:
            for i in range(count):
                bounds = <vfloat*> (queries[i].refinement.rows.bounds + first)
                if self.metric.squares_gaps:
                    bound_shared(True, queries + i, self.panel_of(start + first), bounds)
                else:
                    bound_shared(False, queries + i, self.panel_of(start + first), bounds)
        for i in range(count):
            refinement = pending[n_pending] = &queries[i].refinement
            refinement.rows.row_ids, refinement.rows.size = self.row_ids + start, size
            lowest[i], refinement.lowest = lowest_bounds(refinement.rows.bounds, size), &lowest[i]
            n_pending += start_block_refinement(ctx, refinement)
        refine_blocks(ctx, pending, n_pending)
        return ctx.spend(size * count * missing_pair_cost(self.metric))


cdef inline double missing_pair_cost(Metric metric) noexcept nogil:
    return (MISSING_PAIR_NS + MISSING_COLUMN_NS * metric.n_columns) / LANES


@cython.final
@cython.internal
cdef class MissingScan(Method):
    def supports(self, Metric metric):
        if not isinstance(metric, IncompleteMetric) or metric.n_columns > MOST_MISSING_COLUMNS:
            return False
        cdef const double* weights = (<IncompleteMetric> metric).weights
        return not any([0 < weights[j] < MISSING_LEAST_WEIGHT for j in range(metric.n_columns)])

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef double n_blocks = 2.0 * n_rows * metric.n_columns * sizeof(float) / MISSING_BLOCK_BYTES
        return Cost(
            MISSING_BUILD_NS + MISSING_PACK_NS * n_rows * metric.n_columns,
            MISSING_QUERY_NS + round_up(n_rows, PANEL) * missing_pair_cost(metric),
            min(k * (1 + log(1 + n_blocks)), n_rows) * refining_cost(metric, problem.data),
        )

    def build(self, Problem problem, row_ids):
        return MissingSearcher(problem, row_ids)
