# Run the searchers over a block of queries, and write out the answers.

cdef enum:
    BATCH_BYTES = 24 << 20  # for the collectors and candidates of one thread
    LOOKAHEAD = 2  # queries to prefetch, when they are not visited in turn


cdef Py_ssize_t NO_CAP = 2**40  # the k of a search by radius alone
cdef double OVERRUN_FACTOR = 2  # A watched search may cost so many times what its plan expects.
cdef double OVERRUN_NEIGHBOR_NS = 60  # for each neighbour besides, as a plan is made for one k


@cython.final
cdef class Search(Request):
    """A request, with the searchers that answer it. Threads call `fill`, `take`, `gather` or
    `count` for ranges of its queries, and all end in `answer`.

    Arrays must be C-contiguous: bool for the mask, float64 for radii, int64 for the rest.
    """
    cdef tuple searchers
    cdef cnp.ndarray order_array
    cdef const int64_t* order  # in which to visit the positions; NULL for rising
    cdef bint ordered  # whether each answer is sorted
    cdef bint is_trial  # only its counts matter
    cdef readonly Py_ssize_t batch
    cdef double query_cost, batch_cost  # as the plan expects
    cdef double unspent  # of the work that is allowed beyond that; infinite unless it is watched
    cdef object on_overrun

    def __cinit__(self, Plan plan not None, Matrix queries not None, k, **_):
        self.metric, self.data, self.searchers = plan.metric, plan.data, plan.searchers
        self.queries, self.is_restricted = queries, plan.data.n_removed > 0
        self.scatters_queries = queries.cell_type == OBJECT and self.data.cell_type != OBJECT
        self.k = NO_CAP if k is None else k
        self.ordered, self.most_found, self.batch = True, INT64_MAX, plan.batch
        self.query_cost, self.batch_cost, self.unspent = plan.query_cost, plan.batch_cost, INFINITY

    def __init__(
        self, plan, queries, k, *, capacity=None, double tolerance=0, radii=None, query_ids=None,
        bint skips_own_row=False, mask=None, groups=None, query_groups=None, most_found=INT64_MAX,
        bint ordered=True, bint is_trial=False, bint same_group=False,
        Exclusions exclusions=None, bint is_counting=False,
    ):
        self.hold_ties(self.k if capacity is None else capacity, tolerance)
        self.arrays, self.shared = (radii, query_ids, mask, groups, query_groups), {}
        self.radii = <const double*> address(radii)
        self.query_ids = <const int64_t*> address(query_ids)
        self.skips_own_row, self.mask = skips_own_row, <const uint8_t*> address(mask)
        self.groups = <const int64_t*> address(None if same_group else groups)
        self.same_groups = <const int64_t*> address(groups if same_group else None)
        self.exclusions, self.is_counting = exclusions, is_counting
        self.is_restricted |= mask is not None or groups is not None
        self.only_excludes = exclusions is not None and not self.is_restricted
        self.is_restricted |= self.only_excludes
        self.query_groups = <const int64_t*> address(query_groups)
        self.most_found, self.ordered, self.is_trial = most_found, ordered, is_trial
        self.restrict_searchers()

    cdef restrict_searchers(self):
        if self.mask or self.groups or self.data.n_removed:
            self.searchers = tuple([searcher.restricted() for searcher in self.searchers])

    def watch(self, double spare, on_overrun):
        """Call `on_overrun()` from each thread that finds the work `spare` beyond what is allowed.

        If it returns, the search goes on, and is watched no more.
        """
        self.unspent, self.on_overrun = spare, on_overrun

    def restart(self, Plan plan not None):
        """Forget a run that has ended, so that the queries can be asked for under another plan."""
        self.searchers, self.batch, self.order = plan.searchers, plan.batch, NULL
        self.shared, self.n_found, self.is_cancelled, self.unspent = {}, 0, False, INFINITY
        self.limit_batch()
        self.restrict_searchers()

    def cost_of(self, turns, double most):
        """The work of searching for some of the queries, or infinity as soon as it passes `most`.

        `turns` count the queries in the order in which they are visited. No answer is kept.
        """
        cdef Context ctx = Context.__new__(Context, self, min(len(turns), self.batch))
        cdef Output nowhere = Output()
        cdef Searcher searcher
        cdef Py_ssize_t count
        ctx.allowance = most
        try:
            for first in range(0, len(turns), self.batch):
                count = 0
                for turn in turns[first:first + self.batch]:
                    count += self.begin(ctx, ctx.collectors + count, turn, turn, nowhere)
                for searcher in self.searchers if count else ():
                    with nogil:
                        searcher.search(ctx, ctx.collectors, count)
        except Overrun:
            return INFINITY
        self.record(ctx)
        return ctx.spent

    cdef void record(self, Context ctx) noexcept:
        with cython.critical_section(self):
            self.filter_cost += ctx.filter_cost
            self.n_measured += ctx.n_measured

    cdef void hold_ties(self, Py_ssize_t capacity, double tolerance) noexcept:
        self.capacity, self.widening = capacity, 1 + tolerance
        self.limit_batch()

    cdef void limit_batch(self) noexcept:
        if self.scatters_queries:
            self.batch = max(1, min(self.batch, BATCH_BYTES // (8 * self.data.n_columns)))
        if self.k != NO_CAP:
            self.batch = max(1, min(self.batch, BATCH_BYTES // (6 * PAIR_BYTES * self.capacity)))

    def visit_in(self, order):
        self.order_array = order.astype(np.int64)
        self.order = <const int64_t*> address(self.order_array)

    def merge_from(self, parts):
        """From now on, answer from what `gather` returned for each part of the rows."""
        self.searchers = tuple([MergeSearcher(found) for found in parts])
        self.n_found = 0

    def fill(self, keys, rows, Py_ssize_t start, Py_ssize_t stop):
        self.answer(start, stop, TableOutput.of(keys, rows, keys.shape[1]), 0, 1)

    def count(self, counts, Py_ssize_t start, Py_ssize_t stop):
        cdef CountOutput output = CountOutput()
        output.counts = <int64_t*> address(counts)
        self.answer(start, stop, output, 0, 1)

    def take(self, Py_ssize_t start, Py_ssize_t stop):
        """The positions that are visited from `start` to `stop`, and their keys and rows."""
        cdef cnp.npy_intp[2] shape = [stop - start, self.capacity]
        positions = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INT64, False)
        keys = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
        rows = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT64, False)
        cdef TableOutput table = TableOutput.of(keys, rows, self.capacity)
        table.positions = <int64_t*> address(positions)
        self.answer(start, stop, table, 0, 1)
        return positions, keys, rows

    def gather(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t part=0, Py_ssize_t n_parts=1):
        cdef RaggedOutput found = RaggedOutput(stop - start)
        self.answer(start, stop, found, part, n_parts)
        with cython.critical_section(self):
            self.n_found += found.pairs.size
        return found

    cdef answer(
        self, Py_ssize_t start, Py_ssize_t stop, Output output, Py_ssize_t part, Py_ssize_t n_parts
    ):
        if start == stop:
            return
        cdef Py_ssize_t batch = parts_of(stop - start, parts_of(stop - start, self.batch))
        if TILE_QUERIES < batch < stop - start:
            batch = round_up(batch, TILE_QUERIES)
        cdef Context ctx = Context.__new__(Context, self, batch)
        cdef PyObject** searchers = PySequence_Fast_ITEMS(self.searchers)
        cdef Py_ssize_t n_searchers = len(self.searchers), count, i
        cdef double unspent = self.unspent, query_cost = self.query_cost
        if unspent < INFINITY:
            query_cost += self.k * (self.metric.cost + OVERRUN_NEIGHBOR_NS)
        ctx.part, ctx.n_parts = part, n_parts
        ctx.allowance, ctx.on_overrun = unspent, self.on_overrun
        with nogil:
            while start < stop:
                count = 0
                ctx.allowance += OVERRUN_FACTOR * (batch * query_cost + self.batch_cost)
                while count < batch and start < stop:
                    count += self.begin(ctx, ctx.collectors + count, start, stop, output)
                    start += 1
                for i in range(n_searchers if count else 0):
                    if (<Searcher> searchers[i]).is_divisible or part == 0:
                        (<Searcher> searchers[i]).search(ctx, ctx.collectors, count)
                for i in range(count):
                    self.finish(ctx, ctx.collectors + i, output)
        if ctx.state.lacks_memory:
            out_of_memory()
        self.record(ctx)
        if unspent < INFINITY:
            with cython.critical_section(self):
                self.unspent += ctx.allowance - unspent - ctx.spent

    cdef inline int begin(
        self, Context ctx, Collector* collector, Py_ssize_t turn, Py_ssize_t stop, Output output
    ) except -1 nogil:
        """Start a query. Return False if it is answered: it is removed, or all rows tie."""
        cdef Py_ssize_t upcoming
        ctx.start(collector, self.order[turn] if self.order else turn)
        if self.order and turn + LOOKAHEAD < stop:
            upcoming = self.order[turn + LOOKAHEAD]
            prefetch_span(self.queries.row(self.query_of(upcoming)), self.queries.row_bytes)
            output.expect(upcoming)
        if self.skips_own_row and self.data.is_removed(collector.own_row):
            output.write(ctx, collector)
            return False
        if not self.metric.ties_with_all(ctx.state, ctx.queries, collector.query):
            return True
        self.metric.check(self.data, 0, self.data.n_rows)
        self.data.is_unchecked = False
        ctx.collect_ties(collector, NULL, self.data.n_rows if ctx.n_parts == 1 else 0)
        self.finish(ctx, collector, output)
        return False

    cdef inline int finish(self, Context ctx, Collector* collector, Output output) except -1 nogil:
        tighten(collector)
        if self.ordered and ctx.n_parts == 1 and collector.size:
            put_in_order(collector)
            if collector.keys[collector.size - 1] == INFINITY:
                self.refuse_overflow(collector)
        output.write(ctx, collector)
        return ctx.spend(10 * collector.size)

    cdef int refuse_overflow(self, const Collector* collector) except -1 with gil:
        if not (self.metric.allows_infinity or self.is_trial):
            raise ValueError(
                f"the distance from query {self.query_of(collector.position)} to row "
                f"{collector.row_ids[collector.size - 1]} overflows float64; scale the data down"
            )
        return 0
