# The candidates of every row in a self-search, which any thread may add to.

cdef extern from * nogil:
    enum:
        ACQUIRE "__ATOMIC_ACQUIRE"
        RELEASE "__ATOMIC_RELEASE"
    int32_t atomic_exchange "__atomic_exchange_n"(int32_t* target, int32_t value, int order)
    void atomic_store "__atomic_store_n"(int32_t* target, int32_t value, int order)

cdef enum:
    LOCKED = -1  # stands in for the size of a list while a thread changes it
    SPECULATION_KEYS = 2  # that a row measures, to turn a bound into a reach


cdef struct Edge:
    float bound  # on the distance between two embeddings, and so the same from either end
    int32_t candidate


cdef struct Vertex:
    float reach
    int32_t size  # of its list of edges


cdef struct NewEdge:
    int32_t row
    Edge edge


@cython.final
cdef class CandidateGraph(Searcher):
    """For each row, a speculative reach and a short list of the candidates within it.

    A reach only ever falls: when the row speculates, and when its list is full. A row that has
    given up has a reach of minus infinity. Once every pair of rows has been swept, the graph
    answers the request that it was made for. A query whose exact keys do not confirm its reach goes
    to the searchers in `fallback`.
    """
    cdef public tuple fallback
    cdef QuantizedSearcher sampler  # holds a random sample of the rows
    cdef cnp.ndarray reaches, memory
    cdef Vertex* vertices
    cdef Edge* edges
    cdef Py_ssize_t room  # in each list

    def __init__(self, QuantizedSearcher sampler, fallback, Py_ssize_t n_rows, Py_ssize_t room):
        self.sampler, self.fallback = sampler, tuple(fallback)
        self.hold(np.arange(n_rows))
        self.batch, self.room = self.fallback[0].batch, round_up(room, CACHE_LINE // sizeof(Edge))
        self.reaches = np.zeros((n_rows, 2), np.float32)[:, 0]
        self.memory = aligned_bytes(n_rows * self.room * sizeof(Edge))
        self.vertices, self.edges = <Vertex*> address(self.reaches), <Edge*> address(self.memory)

    cdef inline Edge* edges_of(self, Py_ssize_t row) noexcept nogil:
        return self.edges + row * self.room

    cdef inline Py_ssize_t scratch_bytes(self) noexcept nogil:
        return (self.room + LANES) * sizeof(Edge)

    cdef inline Candidates unpack(self, Py_ssize_t row, int32_t size, void* scratch) noexcept nogil:
        """Copy the first `size` edges of a row."""
        cdef const Edge* edges = self.edges_of(row)
        cdef float* bounds = <float*> scratch
        cdef int32_t* positions = <int32_t*> scratch + self.room + LANES
        cdef Py_ssize_t i
        for i in range(size):
            bounds[i], positions[i] = edges[i].bound, edges[i].candidate
        return Candidates(bounds, positions, size, self.row_ids, NULL, 1, 0)

    cdef void add(
        self, Context ctx, const NewEdge* found, Py_ssize_t count, void* scratch
    ) noexcept nogil:
        cdef Candidates rows
        cdef Vertex* vertex
        cdef Py_ssize_t i
        cdef int32_t size
        cdef float reach
        for i in range(count):  # The lists are scattered, and a lock would wait for each in turn.
            prefetch_to_write(self.edges_of(found[i].row) + self.vertices[found[i].row].size)
        for i in range(count):
            vertex, size = self.vertices + found[i].row, LOCKED
            while size == LOCKED:
                size = atomic_exchange(&vertex.size, LOCKED, ACQUIRE)
            self.edges_of(found[i].row)[size] = found[i].edge
            size += found[i].edge.bound <= vertex.reach
            if size == self.room:  # Drop about a quarter, or give up if they are all copies.
                rows = self.unpack(found[i].row, size, scratch)
                reach = nextafterf(cutoff_of_lowest(&rows, size - size // 4), -INFINITY)
                reach = -INFINITY if reach < ctx.metric.least_key else reach
                size = self.lower_reach(found[i].row, size, reach)
            atomic_store(&vertex.size, size, RELEASE)

    cdef int32_t lower_reach(self, Py_ssize_t row, int32_t size, float reach) noexcept nogil:
        """Return how many of the row's `size` edges are left."""
        cdef Edge* edges = self.edges_of(row)
        cdef int32_t n_left = 0, i
        self.vertices[row].reach = min(self.vertices[row].reach, reach)
        for i in range(size if reach > -INFINITY else 0):
            edges[n_left] = edges[i]
            n_left += edges[i].bound <= reach
        return n_left

    def speculate_from_sample(self, Request request, Py_ssize_t start, Py_ssize_t stop):
        """Give these rows their first reaches."""
        cdef Py_ssize_t rank = safe_rank(request.k, <double> self.sampler.n_rows / self.n_rows)
        cdef Py_ssize_t batch = self.sampler.batch, count, i
        cdef Context ctx = Context.__new__(Context, request, batch)
        cdef Collector* collector
        with nogil:
            while start < stop:
                count = 0
                while count < batch and start < stop:
                    self.vertices[start].reach = -INFINITY
                    start_speculation(ctx, ctx.collectors + count, start, rank)
                    count += not ctx.metric.ties_with_all(ctx.state, ctx.queries, start)
                    start += 1
                if count:
                    self.sampler.search(ctx, ctx.collectors, count)
                for i in range(count):
                    collector = ctx.collectors + i
                    tighten(collector)
                    # A row with many copies gives up, since a plain search stops at the first k.
                    if collector.size < rank or collector.threshold > ctx.metric.least_key:
                        self.vertices[collector.query].reach = speculative_reach(ctx, collector)

    def speculate(self, Request request, double share_seen, Py_ssize_t start, Py_ssize_t stop):
        """Lower the reaches of these rows, which have met this share of the others."""
        cdef Context ctx = Context.__new__(Context, request, 1)
        cdef void* scratch = reserve(&ctx.searcher_memory, self.scratch_bytes(), False)
        cdef Py_ssize_t rank = safe_rank(request.k, share_seen), row
        cdef Py_ssize_t n_keys = min(rank, SPECULATION_KEYS)
        cdef int32_t size
        cdef Candidates rows
        with nogil:
            for row in range(start, stop):
                size = self.vertices[row].size
                if size < rank:
                    continue
                rows = self.unpack(row, size, scratch)
                drop_above(&rows, cutoff_of_lowest(&rows, rank))
                move_highest_to_front(&rows, n_keys)
                start_speculation(ctx, ctx.collectors, row, n_keys)
                refine(ctx, ctx.collectors, &rows, rows.positions, n_keys)
                tighten(ctx.collectors)
                size = self.lower_reach(row, size, speculative_reach(ctx, ctx.collectors))
                self.vertices[row].size = size

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef void* scratch = reserve(&ctx.searcher_memory, self.scratch_bytes(), False)
        cdef Py_ssize_t n_failed = 0, i
        for i in range(count):
            prefetch_span(self.edges_of(collectors[i].query + 1), self.room * sizeof(Edge))
            if not self.resolve(ctx, collectors + i, scratch):
                reset_collector(collectors + i)
                collectors[n_failed], collectors[i] = collectors[i], collectors[n_failed]
                n_failed += 1
        if n_failed:
            with gil:
                for searcher in self.fallback:
                    with nogil:
                        (<Searcher> searcher).search(ctx, collectors, n_failed)
        return 0

    cdef int resolve(self, Context ctx, Collector* collector, void* scratch) except -1 nogil:
        """Refine a query's candidates, and return whether their keys confirm its reach."""
        cdef Py_ssize_t row = collector.query
        cdef Candidates rows = self.unpack(row, self.vertices[row].size, scratch)
        if collector.own_row < 0:  # No sweep pairs a row with itself.
            rows.bounds[rows.size], rows.positions[rows.size] = -INFINITY, row
            rows.size += 1
        refine_until(ctx, collector, &rows, 0)
        tighten(collector)
        return -INFINITY < self.vertices[row].reach >= ctx.metric.safe_reach(collector.threshold)


cdef inline void start_speculation(
    Context ctx, Collector* collector, Py_ssize_t row, Py_ssize_t rank
) noexcept nogil:
    """Start a search for the `rank` nearest other rows."""
    ctx.start(collector, row)
    collector.k, collector.capacity, collector.own_row = rank, rank, row


cdef inline float speculative_reach(Context ctx, const Collector* collector) noexcept nogil:
    cdef double key = min(last_tie_of(collector, collector.threshold), collector.radius)
    return nextafterf(ctx.metric.safe_reach(key), INFINITY)


cdef void move_highest_to_front(Candidates* rows, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t highest, first, i
    for first in range(count):
        highest = first
        for i in range(first + 1, rows.size):
            highest = i if rows.bounds[i] > rows.bounds[highest] else highest
        rows.bounds[first], rows.bounds[highest] = rows.bounds[highest], rows.bounds[first]
        rows.positions[first], rows.positions[highest] = (
            rows.positions[highest], rows.positions[first]
        )
