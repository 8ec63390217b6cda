# The CPU's side of the GPU's filter, which is written in Python, in fastknn/_gpu.

cdef enum:
    MOST_CUDA_AXES = 1 << 14  # With more, the filter's arithmetic could overflow float32.
    CUDA_BATCH = 256  # queries that a thread refines between two turns at the GIL
cdef double CUDA_UPLOAD_CELL_NS = 0.4  # These three are estimates for an H100.
cdef double CUDA_QUERY_NS = 200
cdef double CUDA_PRODUCT_NS = 5e-6  # for one axis of one query and one row


cdef struct CudaBatch:
    # What the filter found for the queries at these positions of the result.
    Py_ssize_t start, stop
    Py_ssize_t width  # slots for each query
    const float* cutoffs  # minus infinity where it gave up
    const float* bounds  # infinity in an empty slot
    const int32_t* positions


@cython.final
cdef class CudaSearcher(Searcher):
    """Refines the candidates that a filter written in Python hands it.

    For each query, `filter` gives a cutoff, and every eligible row whose scaled embedding is within
    that cutoff of the query's. The cutoff is speculative: unless the exact keys of those rows
    confirm it, the query goes to `fallback`, a searcher of the same rows on the CPU.

    Rows of zeros are kept from the filter, which would take them for near under cosine.
    """
    cdef public object filter
    cdef public Searcher fallback
    cdef Metric metric
    cdef Normalizer normalizer
    cdef cnp.ndarray zero_rows
    cdef int32_t first_id, last_id
    cdef double gain  # from a reach to a cutoff
    cdef readonly Py_ssize_t n_axes
    cdef readonly bint is_product
    cdef readonly double distortion

    def __init__(self, Problem problem, row_ids):
        cdef Metric metric = problem.metric
        self.metric, self.batch, self.first_id = metric, CUDA_BATCH, row_ids[0]
        self.last_id, self.n_axes = row_ids[len(row_ids) - 1], metric.n_axes
        self.is_product, self.distortion = metric.geometry == NEGATED_DOT, metric.distortion
        metric.check_all(problem.data, problem.parallel_for)
        self.normalizer = Normalizer(metric, metric.n_axes)
        self.normalizer.fit(problem.data, row_ids, 0 if self.is_product else 243)
        self.gain = self.normalizer.gain * (self.normalizer.gain if self.is_product else 1)
        find = partial(self.find_zeros, problem.data, row_ids.astype(np.int64))
        is_zero = np.concatenate(problem.parallel_for(find, len(row_ids), metric.cost))
        self.hold(row_ids[~is_zero])
        self.zero_rows = row_ids[is_zero]

    def find_zeros(self, Matrix matrix, ids, Py_ssize_t start, Py_ssize_t stop):
        """Which of the rows with `ids[start:stop]`, of int64, are as near to one row as to any."""
        cdef MetricState state = self.metric.new_state()
        found = np.empty(stop - start, np.bool_)
        cdef const int64_t* row_ids = <const int64_t*> address(ids) + start
        cdef uint8_t* is_zero = <uint8_t*> address(found)
        cdef Py_ssize_t i
        with nogil:
            for i in range(stop - start):
                is_zero[i] = self.metric.ties_with_all(state, matrix, row_ids[i])
        return found

    def write_points(self, Matrix matrix, ids, points, notes, Py_ssize_t start, Py_ssize_t stop):
        """For the rows with `ids[start:stop]`, of int64, fill those rows of two float32 arrays.

        The two notes on a point are its widest coordinate, and how far it may be from the true one.
        """
        cdef MetricState state = self.metric.new_state()
        cdef Py_ssize_t n_axes = self.metric.n_axes, padded = self.normalizer.padded, i, j
        cdef cnp.ndarray scratch = np.empty(padded + PADDING)
        cdef double* point = <double*> address(scratch)
        cdef const int64_t* row_ids = <const int64_t*> address(ids)
        cdef float* cells = <float*> address(points)
        cdef float* note = <float*> address(notes)
        cdef double error, widest
        with nogil:
            for i in range(start, stop):
                error = self.normalizer.normalize_in_float64(state, matrix, row_ids[i], point)
                widest = largest_magnitude(point, padded)
                for j in range(n_axes):
                    cells[i * n_axes + j] = point[j]
                if not self.is_product:
                    error += POINT_ERROR * sqrt(dot(point, point, padded))
                elif widest == WIDEST_COORDINATE:  # Clamping can change a product by any amount.
                    error = INFINITY
                note[2 * i], note[2 * i + 1] = widest, (1 + POINT_ERROR) * error

    def cutoffs_for(self, cnp.ndarray keys):
        """The cutoffs that let through every row with a key up to these, of float64."""
        cutoffs = np.empty(len(keys), np.float32)
        cdef Py_ssize_t i
        for i in range(len(keys)):
            (<float*> address(cutoffs))[i] = self.cutoff((<double*> address(keys))[i])
        return cutoffs

    cdef inline float cutoff(self, double key) noexcept nogil:
        return self.gain * self.metric.safe_reach(key)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        with gil:
            return self.search_with_gil(ctx, collectors, count)

    cdef int search_with_gil(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1:
        cdef Py_ssize_t i = 0, n_unresolved = 0, before
        cdef Searcher fallback
        cdef CudaBatch batch
        with cython.critical_section(self):  # The planner may replace it meanwhile.
            fallback = self.fallback
        while i < count:
            found, before = self.filter.candidates(self, ctx.request, collectors[i].position), i
            batch = CudaBatch(
                found.start, found.start + len(found.cutoffs), found.bounds.shape[1],
                <float*> address(found.cutoffs), <float*> address(found.bounds),
                <int32_t*> address(found.positions),
            )
            with nogil:
                while i < count and batch.start <= collectors[i].position < batch.stop:
                    if not self.refine(ctx, collectors + i, &batch):
                        withdraw_rows(collectors + i, self.first_id, self.last_id)
                        collectors[n_unresolved], collectors[i] = (
                            collectors[i], collectors[n_unresolved]
                        )
                        n_unresolved += 1
                    i += 1
            found.release(i - before)
        with nogil:
            return fallback.search(ctx, collectors, n_unresolved) if n_unresolved else 0

    cdef int refine(self, Context ctx, Collector* collector, CudaBatch* batch) except -1 nogil:
        """Return whether the query is resolved."""
        cdef Py_ssize_t width = batch.width, at = collector.position - batch.start
        cdef float* memory = <float*> reserve(&ctx.searcher_memory, 8 * (width + LANES), False)
        cdef Candidates rows = Candidates(
            memory, <int32_t*> memory + width + LANES, width, self.row_ids, NULL, self.gain, 0
        )
        memcpy(rows.bounds, batch.bounds + at * width, 4 * width)
        memcpy(rows.positions, batch.positions + at * width, 4 * width)
        drop_above(&rows, FLT_MAX)
        refine_until(ctx, collector, &rows, 0)
        if self.zero_rows.shape[0]:
            ctx.collect_ties(
                collector, <int32_t*> cnp.PyArray_DATA(self.zero_rows), self.zero_rows.shape[0]
            )
        tighten(collector)
        return -INFINITY < batch.cutoffs[at] >= self.cutoff(collector.threshold)


cdef void withdraw_rows(Collector* collector, int64_t first_id, int64_t last_id) noexcept nogil:
    """Drop the rows in a range of ids, so that they can be offered again. The threshold stands."""
    cdef Py_ssize_t size = 0, i
    for i in range(collector.size):
        collector.keys[size], collector.row_ids[size] = collector.keys[i], collector.row_ids[i]
        size += not first_id <= collector.row_ids[i] <= last_id
    collector.size, collector.threshold_id = size, INT64_MAX
    collector.n_tightened = collector.n_sorted = 0


@cython.final
@cython.internal
cdef class CudaScan(Method):
    def __init__(self, name):
        self.algorithms = ()  # `device` asks for it, beside whichever method the CPU uses.

    def supports(self, Metric metric):
        return metric.geometry in (L2, NEGATED_DOT) and metric.n_axes <= MOST_CUDA_AXES

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        """The fixed cost is the card's, and the variable cost the CPU's."""
        cdef double n_cells = <double> n_rows * round_up(problem.metric.n_axes, 128)
        return Cost(
            CUDA_UPLOAD_CELL_NS * n_rows * problem.metric.n_axes,
            CUDA_QUERY_NS + CUDA_PRODUCT_NS * n_cells,
            k * refining_cost(problem.metric, problem.data),
        )

    def build(self, Problem problem, row_ids):
        """The caller must give it its `filter` and its `fallback`."""
        return CudaSearcher(problem, row_ids)
