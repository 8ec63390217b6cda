# One thread's share of a request.

cdef double SIGNAL_INTERVAL = 2e7  # nanoseconds of work between two looks at Ctrl-C
cdef Py_ssize_t LEAST_ROOM = 48  # pairs; malloc is quickest for blocks this small


@cython.final
@cython.internal
cdef class Context:
    """One thread's share of a request: its collectors, its scratch memory and its count of work.

    A searcher reaches the metric and the collectors only through `measure` and `collect`, so only
    exact keys enter an answer. It reports its own work to `spend`, which looks at Ctrl-C,
    and notices when the work has outrun its allowance.
    """
    cdef MetricState state
    cdef Request request
    cdef Metric metric
    cdef Matrix data, queries
    cdef bint is_restricted  # as the request is
    cdef bint drops_pairs  # whether a full collector may count its pairs and forget them
    cdef Py_ssize_t part, n_parts  # this thread takes that part of each searcher's rows

    cdef Collector* collectors
    cdef Py_ssize_t n_collectors
    cdef Buffer collector_memory, searcher_memory
    cdef SortScratch scratch
    cdef Py_ssize_t loaded_query

    cdef double spent, filter_cost, next_signal_check, next_pause
    cdef double allowance
    cdef object on_overrun  # called once if `spent` passes the allowance; if None, that is an error
    cdef Py_ssize_t n_measured

    def __cinit__(self, Request request, Py_ssize_t n_collectors):
        self.request, self.metric, self.state = request, request.metric, request.metric.new_state()
        self.data, self.queries = request.data, request.queries
        if request.scatters_queries:
            self.queries = Matrix(np.empty((n_collectors, self.data.n_columns)))
        self.is_restricted, self.drops_pairs = request.is_restricted, request.is_counting
        self.n_parts = 1
        self.loaded_query = -1
        self.next_signal_check, self.allowance = SIGNAL_INTERVAL, INFINITY
        self.collectors = <Collector*> reserve(
            &self.collector_memory, n_collectors * sizeof(Collector), True
        )
        self.n_collectors = n_collectors

    def __dealloc__(self):
        for i in range(self.n_collectors):
            free(self.collectors[i].keys)
            free(self.collectors[i].row_ids)
        free(self.collector_memory.block)
        free(self.searcher_memory.block)
        free(self.scratch.buffer.block)

    cdef inline void start(self, Collector* collector, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t query = self.request.query_of(position)
        collector.k, collector.capacity = self.request.k, self.request.capacity
        collector.radius = self.request.radii[position] if self.request.radii else INFINITY
        collector.scratch = &self.scratch
        collector.widening = self.request.widening
        collector.position, collector.query = position, query
        collector.own_row = query if self.request.skips_own_row else -1
        collector.own_group = self.request.query_groups[query] if self.request.query_groups else -1
        reset_collector(collector)
        if self.request.scatters_queries:
            collector.query, self.loaded_query = collector - self.collectors, -1
            scatter_cells(self.request.queries, query, self.queries, collector.query)

    cdef inline bint is_eligible(self, const Collector* collector, Py_ssize_t row) noexcept nogil:
        if not self.is_restricted:
            return row != collector.own_row
        return (
            (row != collector.own_row)
            & (self.request.mask == NULL or self.request.mask[row] != 0)
            & (self.request.groups == NULL or self.request.groups[row] != collector.own_group)
            & (not self.request.same_groups or self.request.same_groups[row] == collector.own_group)
            & (not self.data.is_removed(row))
            & (not self.is_excluded(collector, row))
        )

    cdef inline bint is_excluded(self, const Collector* collector, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t query = self.request.query_of(collector.position)
        return self.request.exclusions is not None and self.request.exclusions.holds(query, row)

    cdef inline Py_ssize_t n_excluded(self, const Collector* collector) noexcept nogil:
        cdef Py_ssize_t query = self.request.query_of(collector.position)
        return 0 if self.request.exclusions is None else self.request.exclusions.length(query)

    cdef inline Py_ssize_t part_start(self, Py_ssize_t total) noexcept nogil:
        return total * self.part // self.n_parts

    cdef inline Py_ssize_t part_stop(self, Py_ssize_t total) noexcept nogil:
        return total * (self.part + 1) // self.n_parts

    cdef inline int spend(self, double nanoseconds) except -1 nogil:
        self.spent += nanoseconds
        return self.pause() if self.spent > self.next_pause else 0

    cdef inline int spend_on_filter(self, double nanoseconds) except -1 nogil:
        self.filter_cost += nanoseconds
        return self.spend(nanoseconds)

    cdef int pause(self) except -1 nogil:
        if self.spent > self.allowance:
            self.overrun()
        if self.spent > self.next_signal_check:
            self.check_signals()
        self.next_pause = min(self.allowance, self.next_signal_check)
        return 0

    cdef int overrun(self) except -1 with gil:
        if self.on_overrun is None:
            raise Overrun
        self.allowance = INFINITY
        self.on_overrun()
        return 0

    cdef int check_signals(self) except -1 with gil:
        self.next_signal_check = self.spent + SIGNAL_INTERVAL
        if self.request.is_cancelled:
            raise Cancelled
        return PyErr_CheckSignals()

    cdef inline int measure(
        self, const Collector* collector, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double* keys,
    ) except -1 nogil:
        """Write the exact keys of some rows. `keys` must have room for WIDE_LANES more."""
        cdef Py_ssize_t i
        if self.loaded_query != collector.query:
            self.metric.load_query(self.state, self.queries, collector.query)
            self.loaded_query = collector.query
        self.n_measured += count
        if count * self.state.cost < SIGNAL_INTERVAL:
            self.metric.distances(self.state, data, row_ids, count, collector.threshold, keys)
            return self.spend(count * self.state.cost)
        for i in range(count):  # Very long rows go one at a time, to keep Ctrl-C prompt.
            self.metric.distances(self.state, data, row_ids + i, 1, collector.threshold, keys + i)
            self.spend(self.state.cost)
        return 0

    cdef inline bint is_closed(self, const Collector* collector, Py_ssize_t row) noexcept nogil:
        """Whether the query has enough copies of itself that no later row id can be wanted."""
        return collector.threshold == self.metric.least_key and collector.threshold_id < row

    cdef inline int collect(
        self, Collector* collector, const double* keys, const int32_t* row_ids, Py_ssize_t count
    ) except -1 nogil:
        """Offer up to MEASURE_BATCH eligible rows with their exact keys."""
        if collector.size + count > collector.room:
            self.make_room(collector, count)
        accept_pairs(collector, keys, row_ids, count)
        return 0

    cdef int make_room(self, Collector* collector, Py_ssize_t count) except -1 nogil:
        tighten(collector)
        if self.drops_pairs and collector.size:
            # One stays, since searchers take an empty collector for one that they may reset.
            collector.n_dropped += collector.size - 1
            collector.size = 1
        if 2 * collector.size + count > collector.room:
            if collector.size * self.n_collectors > self.request.most_found:
                self.check_total()
            grow_collector(collector, max(2 * (collector.size + count), LEAST_ROOM))
            prepare_to_sort(&self.scratch, collector.room)
        return 0

    cdef int check_total(self) except -1 nogil:
        cdef Py_ssize_t total = self.request.n_found, i
        for i in range(self.n_collectors):
            total += self.collectors[i].size
        return too_many_found(self.request.most_found) if total > self.request.most_found else 0

    cdef int collect_ties(
        self, Collector* collector, const int32_t* rising, Py_ssize_t count
    ) except -1 nogil:
        """Offer rows that all have one key, so that only the first few can be wanted.

        `rising` holds their ids. NULL stands for every id from 0.
        """
        cdef double[1 + WIDE_LANES] key
        cdef Py_ssize_t n_offered = 0, i = 0
        cdef int32_t row = rising[0] if rising else 0
        self.measure(collector, self.data, &row, 1, key)
        while i < count and n_offered < collector.capacity:
            row = rising[i] if rising else i
            if not precedes(key[0], row, collector.threshold, collector.threshold_id):
                break
            if self.is_eligible(collector, row):
                self.collect(collector, key, &row, 1)
                n_offered += 1
            i += 1
        tighten(collector)
        return self.spend(2 * i)

    cdef int collect_eligible(
        self, Collector* collector, const double* keys, const int32_t* row_ids, Py_ssize_t count
    ) except -1 nogil:
        """Offer any number of rows with their exact keys, of which few will be accepted."""
        cdef Py_ssize_t first, i
        cdef uint32_t near
        for first from 0 <= first < count by WIDE_LANES:
            near = first_lanes(count - first) & wide_lanes_at_most(
                load_some(keys + first, count - first), splat_double(collector.threshold)
            )
            if not near:
                continue
            while near:
                i = first + lowest_bit(near)
                near &= near - 1
                if self.is_eligible(collector, row_ids[i]):
                    self.collect(collector, keys + i, row_ids + i, 1)
            if collector.size >= collector.capacity + collector.capacity // 2 + 4:
                tighten(collector)
        return 0


cdef uint64_t eligible_lanes(
    Context ctx, const Collector* collector, const int32_t* row_ids, uint64_t lanes
) noexcept nogil:
    cdef uint64_t eligible = 0
    cdef int lane
    if ctx.request.only_excludes and collector.own_row < 0:
        return ctx.request.exclusions.lanes_left(
            ctx.request.query_of(collector.position), row_ids, lanes
        )
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        eligible |= <uint64_t> ctx.is_eligible(collector, row_ids[lane]) << lane
    return eligible


cdef int too_many_found(Py_ssize_t most) except -1 with gil:
    raise MemoryError(
        f"over {most:,} neighbours are within this radius, which is too many to hold; "
        "use a smaller radius, fewer queries at a time, or a cap k"
    )
