# The wide scan, for rows of many thousands of columns, such as raw images.

cdef enum:
    FEWEST_WIDE_AXES = 4096
    WIDE_BATCH_BYTES = 32 << 20  # for the codes of a batch of queries
    WIDE_FIT_ROWS = 27  # that the centre is found from
    WIDE_BATCH = 32 * TILE_QUERIES
    WIDE_BLOCK = 2048  # rows that are bounded before any is refined
    WIDE_RUN = 64  # rows whose slice stays in the cache while each group of queries passes over it
    WIDE_RUN_BYTES = 19 << 20  # the most for the codes of a run, if they are not kept
cdef double WIDE_ENCODE_AXIS_NS = 0.3  # for a row or a query, beyond reading it
cdef double WIDE_PAIR_FACTOR = 1.2  # on the cost of the micro-kernel's words, for folding its sums
cdef double WIDE_BYTE_NS = 0.03  # to read the rows' codes from memory, once for a batch
cdef double WIDE_STORE_AXIS_NS = 0.6  # to touch fresh memory for a code that is kept
cdef double WIDE_FALSE_POSITIVES = 1.5e-3  # per neighbour, for each root of the axes


cdef struct WideBatch:
    # One thread's queries against one block of rows.
    WideCodes queries, run
    Py_ssize_t count, n_rows
    WidePoint* points  # of the rows
    double* products  # by query, and then by row
    double* embedding  # scratch


@cython.final
@cython.internal
cdef class WideSearcher(Searcher):
    """Bounds a block of rows by dot products of 16-bit codes, and refines the lowest bounds.

    It keeps the codes of all its rows, or else *streams*: each batch encodes them a run at a time.
    """
    cdef Normalizer normalizer
    cdef cnp.ndarray memory
    cdef WideCodes codes  # of all the rows; if it streams, just the layout of a run
    cdef bint streams
    cdef double pair_cost

    def __init__(self, Problem problem, row_ids, bint streams):
        cdef Metric metric = problem.metric
        self.hold(row_ids)
        self.normalizer = Normalizer(metric, metric.n_axes)
        n_samples = 0 if metric.geometry == NEGATED_DOT else WIDE_FIT_ROWS
        self.normalizer.fit(problem.data, self.rows, n_samples)
        self.batch, self.is_divisible, self.streams = wide_batch(metric), True, streams
        self.pair_cost, row_cost = wide_pair_cost(metric), wide_encoding_cost(metric, problem.data)
        cdef Py_ssize_t run = max(1, min(WIDE_RUN, WIDE_RUN_BYTES // (2 * metric.n_axes)))
        self.codes = wide_layout(metric, run if streams else self.n_rows, TILE_VECTORS)
        if streams:
            self.batch_cost = self.n_rows * row_cost
            return
        self.memory = aligned_bytes(wide_bytes(&self.codes))
        self.batch_cost = WIDE_BYTE_NS * len(self.memory)
        cdef char* memory = <char*> address(self.memory)
        place_wide_codes(&self.codes, &memory)
        problem.parallel_for(partial(self.encode, problem.data), self.codes.count, row_cost)
        if self.n_rows == problem.data.n_rows:
            problem.data.is_unchecked = False

    def encode(self, Matrix data, Py_ssize_t start, Py_ssize_t stop):
        cdef MetricState state = self.normalizer.metric.new_state()
        cdef cnp.ndarray scratch = np.empty(self.normalizer.padded)
        cdef double* embedding = <double*> address(scratch)
        cdef Py_ssize_t i
        with nogil:
            for i in range(start, stop):
                encode_wide(self.normalizer, state, data, self.id_at(i), embedding, &self.codes, i)

    cdef inline Py_ssize_t id_at(self, Py_ssize_t position) noexcept nogil:
        return self.row_ids[min(position, self.n_rows - 1)]  # The last row fills its group.

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        with gil:
            return self.search_with_gil(ctx, collectors, count)

    cdef int search_with_gil(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1:
        """So much scratch memory is far quicker to touch in the huge pages that NumPy asks for."""
        cdef WideBatch batch
        batch.queries, batch.run = wide_layout(ctx.metric, count, TILE_QUERIES), self.codes
        scratch = aligned_bytes(
            wide_bytes(&batch.queries) + self.streams * wide_bytes(&batch.run) + 2 * CACHE_LINE
            + 8 * self.normalizer.padded
            + WIDE_BLOCK * (sizeof(WidePoint) + 8 * batch.queries.count)
        )
        cdef char* memory = <char*> address(scratch)
        place_wide_codes(&batch.queries, &memory)
        if self.streams:
            place_wide_codes(&batch.run, &memory)
        batch.embedding = <double*> carve(&memory, 8 * self.normalizer.padded)
        batch.points = <WidePoint*> carve(&memory, WIDE_BLOCK * sizeof(WidePoint))
        batch.products, batch.count = <double*> memory, count
        with nogil:
            return self.search_batch(ctx, collectors, &batch)

    cdef int search_batch(
        self, Context ctx, Collector* collectors, WideBatch* batch
    ) except -1 nogil:
        cdef Py_ssize_t n_groups = parts_of(self.n_rows, TILE_VECTORS), query, i
        cdef Py_ssize_t start = ctx.part_start(n_groups) * TILE_VECTORS
        cdef Py_ssize_t stop = ctx.part_stop(n_groups) * TILE_VECTORS
        for i in range(batch.queries.count if batch.count > 1 else 1):
            query = collectors[min(i, batch.count - 1)].query
            encode_wide(
                self.normalizer, ctx.state, ctx.queries, query, batch.embedding, &batch.queries, i
            )
        while start < stop:
            batch.n_rows = min(WIDE_BLOCK, stop - start)
            memset(batch.products, 0, 8 * batch.n_rows * batch.queries.count)
            if self.streams:
                self.stream(ctx, batch, start)
            else:
                batch.points = self.codes.points + start
                self.multiply(ctx, batch, &self.codes, start, batch.n_rows, batch.products)
            for i in range(batch.count):
                self.refine(ctx, collectors + i, batch, i, start)
            start += batch.n_rows
        return 0

    cdef int stream(self, Context ctx, WideBatch* batch, Py_ssize_t start) except -1 nogil:
        cdef Py_ssize_t first = 0, size, row, i
        while first < batch.n_rows:
            size = min(batch.run.count, batch.n_rows - first)
            batch.run.points = batch.points + first
            for i in range(size):
                row = self.id_at(start + first + i)
                encode_wide(
                    self.normalizer, ctx.state, ctx.data, row, batch.embedding, &batch.run, i
                )
            ctx.spend(size * self.batch_cost / self.n_rows)
            self.multiply(ctx, batch, &batch.run, 0, size, batch.products + first)
            first += size
        return 0

    cdef int multiply(
        self, Context ctx, const WideBatch* batch, const WideCodes* rows, Py_ssize_t start,
        Py_ssize_t size, double* products,
    ) except -1 nogil:
        cdef Py_ssize_t at, first
        for at in range(rows.n_slices):
            for first from 0 <= first < size by WIDE_RUN:
                multiply_run(
                    batch, rows, start + first, min(WIDE_RUN, size - first), at, products + first
                )
            ctx.spend(batch.count * size * self.pair_cost / rows.n_slices)
        return 0

    cdef int refine(
        self, Context ctx, Collector* collector, WideBatch* batch, Py_ssize_t at, Py_ssize_t start
    ) except -1 nogil:
        cdef const WidePoint* query = batch.queries.points + at
        cdef const double* products = batch.products + at * batch.n_rows
        cdef float[WIDE_BLOCK + LANES] bounds
        cdef int32_t[WIDE_BLOCK + LANES] positions
        cdef double gain = self.normalizer.gain
        cdef bint is_product = ctx.metric.geometry == NEGATED_DOT
        cdef Candidates rows = Candidates(
            &bounds[0], &positions[0], 0, self.row_ids, NULL, gain * gain if is_product else gain,
            query.error + WIDE_UNDERFLOW,
        )
        cdef Py_ssize_t i
        for i in range(min(batch.n_rows, self.n_rows - start)):
            bounds[rows.size] = wide_bound(is_product, query, batch.points + i, products[i])
            positions[rows.size] = start + i
            rows.size += ctx.is_eligible(collector, self.row_ids[start + i])
        drop_above(&rows, cutoff_for(&rows, ctx.metric.safe_reach(collector.threshold)))
        return refine_until(ctx, collector, &rows, 0)


cdef void multiply_run(
    const WideBatch* batch, const WideCodes* rows, Py_ssize_t start, Py_ssize_t size,
    Py_ssize_t at, double* products,
) noexcept nogil:
    """One slice of some rows. Between them, the tiles prefetch the next queries and rows."""
    cdef const WideCodes* queries = &batch.queries
    cdef Py_ssize_t stride = batch.n_rows, n_groups = parts_of(size, TILE_VECTORS), q, row
    cdef Py_ssize_t n_tiles = n_groups * parts_of(batch.count, TILE_QUERIES)
    cdef Py_ssize_t query_step = parts_of(TILE_QUERIES * rows.n_vectors, n_groups)
    cdef Py_ssize_t row_step = parts_of(size * rows.n_vectors, n_tiles)
    cdef const vword* next_rows = slice_of(rows, at, start) + size * rows.n_vectors
    cdef const vword* next_queries
    for q from 0 <= q < batch.count by TILE_QUERIES:
        next_queries = slice_of(queries, at, q + TILE_QUERIES)
        for row from 0 <= row < size by TILE_VECTORS:
            if batch.count == 1:
                add_products(1, queries, 0, rows, start + row, at, products + row, stride)
                continue
            next_queries = prefetch_vectors(next_queries, query_step)
            next_rows = prefetch_vectors(next_rows, row_step)
            add_products(
                TILE_QUERIES, queries, q, rows, start + row, at, products + q * stride + row, stride
            )


cdef inline const vword* prefetch_vectors(const vword* first, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count * VECTOR_BYTES by CACHE_LINE:
        prefetch_far(<const char*> first + i)
    return first + count


cdef inline double wide_bound(
    bint is_product, const WidePoint* query, const WidePoint* row, double product
) noexcept nogil:
    """From the product of two points' codes, a lower bound on their distance or negated product."""
    if query.rounding + row.rounding == INFINITY:
        return -INFINITY
    cdef double share = summing_error(4 * SLICE_VECTORS)
    product += query.rounding * (row.norm + row.rounding) + query.norm * row.rounding
    if is_product:
        return -product - share * query.norm * row.norm
    cdef double square = (1 - share) * (query.squared_norm + row.squared_norm) - 2 * product
    return sqrt(max(square, 0)) - row.error


cdef double wide_encoding_cost(Metric metric, Matrix data) noexcept:
    cdef double embedding = 0 if metric.embeds_as_is else 3 * metric.cost
    return WIDE_ENCODE_AXIS_NS * metric.n_axes + data.stream_cost + embedding


cdef Py_ssize_t wide_batch(Metric metric) noexcept:
    cdef Py_ssize_t n_tiles = WIDE_BATCH_BYTES // (2 * metric.n_axes * TILE_QUERIES)
    return max(1, min(n_tiles * TILE_QUERIES, WIDE_BATCH))


cdef double wide_pair_cost(Metric metric) noexcept:
    return WIDE_PAIR_FACTOR * WORD_NS * metric.n_axes / (2 * LANES)


@cython.final
@cython.internal
cdef class WideScan(Method):
    cdef bint keeps_codes

    def __init__(self, name, bint keeps_codes):
        self.keeps_codes, self.may_be_blind = keeps_codes, True

    def supports(self, Metric metric):
        return metric.geometry in (L2, NEGATED_DOT) and metric.n_axes >= FEWEST_WIDE_AXES

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        cdef Metric metric = problem.metric
        cdef double encoding = wide_encoding_cost(metric, problem.data)
        cdef double n_refined = k * (1 + log(parts_of(n_rows, WIDE_BLOCK)))
        n_refined *= 1 + WIDE_FALSE_POSITIVES * sqrt(metric.n_axes)
        cdef Cost cost = Cost(
            WIDE_FIT_ROWS * encoding, encoding + n_rows * wide_pair_cost(metric),
            min(n_refined, n_rows) * refining_cost(metric, problem.data),
        )
        if self.keeps_codes:
            cost.build += n_rows * (encoding + WIDE_STORE_AXIS_NS * metric.n_axes)
        else:
            cost.fixed += n_rows * encoding / max(1, min(problem.n_queries, wide_batch(metric)))
        return cost

    def build(self, Problem problem, row_ids):
        return WideSearcher(problem, row_ids, not self.keeps_codes)
