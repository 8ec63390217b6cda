# The kernel's entry points: run the finders over a block of queries, and write out the answers.

cdef enum:
    BATCH_BYTES = 24 << 20  # for the collectors and shortlists of one thread
    LOOKAHEAD = 2  # lines, when they are not visited in turn


cdef Py_ssize_t NO_CAP = 2**40  # the k of a search by radius alone
cdef double QUICK_COST = 3e5  # a job of more nanoseconds deserves threads


@cython.final
cdef class Engine:
    """A table, its metric, and finders that cover its rows once between them. Immutable."""
    cdef readonly Metric metric
    cdef readonly Rows data
    cdef readonly tuple finders
    cdef readonly double query_cost, batch_cost
    cdef readonly Py_ssize_t batch

    def __init__(self, Metric metric not None, Rows data not None, finders):
        cdef Finder finder
        self.metric, self.data, self.finders = metric, data, tuple(finders)
        self.batch = 1
        for finder in self.finders:
            self.query_cost += finder.query_cost
            self.batch_cost += finder.batch_cost
            self.batch = max(self.batch, finder.batch)

    cpdef quick(self, queries, k, workers, double largest, capacity=None, double tolerance=0):
        """Keys and rows for a small job that needs no conversion; None for anything else.

        `queries` is None for a self-search. The last two arguments are those of `Search`;
        unless they are given, a bare row gets flat arrays.
        """
        cdef bint is_own = queries is None
        if self.data.cell_type == OBJECT and not is_own:
            return None
        if type(k) is not int or not 0 < k <= self.data.n_rows - is_own:
            return None
        if not (workers is None or type(workers) is int and workers > 0):
            return None
        cdef Rows table = self.data if is_own else plain_rows(queries, self.data.n_columns)
        if table is None or not table.n_rows:
            return None
        cdef double query_cost = self.query_cost + (self.metric.cost + 9) * <Py_ssize_t> k
        if table.n_rows * query_cost + self.batch_cost > QUICK_COST:
            return None
        if not (is_own or suits(self.metric, table) and table.within(largest, 0, table.n_rows)):
            return None
        cdef Engine engine = self if self.finders else self.improvised(table.n_rows, k)
        if engine is None:
            return None
        cdef Search search = Search.__new__(Search, engine, table, k)
        search.hold_ties(capacity or k, tolerance)
        search.skips_own_row = is_own
        cdef bint single = not (is_own or capacity) and (<cnp.ndarray> queries).ndim == 1
        cdef cnp.npy_intp[2] shape = [table.n_rows, search.capacity]
        keys = cnp.PyArray_EMPTY(2 - single, shape + single, cnp.NPY_FLOAT64, False)
        rows = cnp.PyArray_EMPTY(2 - single, shape + single, cnp.NPY_INT64, False)
        search.answer(0, table.n_rows, Table.of(keys, rows, search.capacity), 0, 1)
        return keys, rows

    cdef Engine improvised(self, Py_ssize_t n_queries, Py_ssize_t k):
        """By what is typical, if the whole job is too small for trials and threads; else None."""
        cdef Metric metric = self.metric
        cdef Py_ssize_t n_rows = self.data.n_rows
        cdef double least = QUICK_COST, total
        cdef Costs costs
        cdef str chosen = None, name
        for name in methods_for(metric) if metric.geometry != NO_GEOMETRY else []:
            costs = typical_costs(name, metric, self.data, n_rows, k, n_queries)
            total = costs.build + n_queries * (costs.sure + costs.varying)
            if total < least:
                chosen, least = name, total
        if chosen is None:
            return None
        rows = first_numbers(n_rows)
        code = fit_code(chosen, metric, self.data, rows, in_one_go)
        finder = build_finder(chosen, code, metric, self.data, rows, in_one_go, n_queries)
        return Engine(metric, self.data, (finder,))


def in_one_go(function, count, item_cost):
    return [function(0, count)]


def decline():
    raise Cancelled


def quick_scan(
    build_metric, data, queries, k, workers, double largest, capacity, double tolerance
):
    """Like `Engine.quick`, from data that has not been checked."""
    cdef Rows table = plain_rows(data, 0)
    if table is None or not table.n_rows * table.n_columns:
        return None
    cdef Engine engine = Engine(build_metric(), table, ())
    if not suits(engine.metric, table):
        return None
    table.check_as_read(largest, decline)
    try:
        return engine.quick(queries, k, workers, largest, capacity, tolerance)
    except Cancelled:
        return None


cdef Rows plain_rows(values, Py_ssize_t n_columns):
    """An array that the kernel reads in place, or None. With `n_columns` it may be a bare row."""
    if type(values) is not cnp.ndarray or not is_number_table(<cnp.ndarray> values):
        return None
    cdef cnp.ndarray array = <cnp.ndarray> values
    cdef cnp.npy_intp[2] shape = [1, n_columns]
    cdef cnp.PyArray_Dims as_row = cnp.PyArray_Dims(&shape[0], 2)
    if array.ndim == 1 and array.shape[0] == n_columns > 1:
        return Rows(cnp.PyArray_Newshape(array, &as_row, cnp.NPY_CORDER))
    return Rows(array) if array.ndim == 2 and n_columns in (0, array.shape[1]) else None


cdef bint suits(Metric metric, Rows table) noexcept:
    """Whether the rows pass the checks that are particular to the metric."""
    cdef double[PADDING] place
    cdef Py_ssize_t row
    if type(metric) is PackedHamming:
        return table.cell_type == UINT8
    if type(metric) is Haversine:
        if table.n_columns != 2:
            return False
        for row in range(table.n_rows):
            table.widen(row, place)
            if fabs(place[0]) > M_PI / 2 or fabs(place[1]) > 2 * M_PI:
                return False
    return True


@cython.final
cdef class Search(Request):
    """One request. Threads call `fill`, `take` or `gather` for blocks of its lines.

    Arrays must be C-contiguous: bool for the mask, float64 for radii, int64 for the rest.
    """
    cdef tuple finders
    cdef object arrays
    cdef const int64_t* order  # in which to visit the lines; NULL for rising
    cdef bint ordered  # whether each answer is sorted
    cdef bint trial  # only its counts matter
    cdef readonly Py_ssize_t batch

    def __cinit__(self, Engine engine not None, Rows queries not None, k, **_):
        self.metric, self.data, self.finders = engine.metric, engine.data, engine.finders
        self.queries = queries
        self.k = NO_CAP if k is None else k
        self.ordered, self.most_found, self.batch = True, INT64_MAX, engine.batch

    def __init__(
        self, engine, queries, k, *, capacity=None, double tolerance=0, radii=None, subset=None,
        bint skips_own_row=False, mask=None, groups=None, query_groups=None, most_found=INT64_MAX,
        bint ordered=True, bint trial=False,
    ):
        self.hold_ties(self.k if capacity is None else capacity, tolerance)
        self.arrays = [radii, subset, mask, groups, query_groups]
        self.radii, self.subset = <const double*> address(radii), <const int64_t*> address(subset)
        self.skips_own_row, self.mask = skips_own_row, <const uint8_t*> address(mask)
        self.groups = <const int64_t*> address(groups)
        self.query_groups = <const int64_t*> address(query_groups)
        self.most_found, self.ordered, self.trial = most_found, ordered, trial

    cdef void hold_ties(self, Py_ssize_t capacity, double tolerance) noexcept:
        self.capacity, self.widening = capacity, 1 + tolerance
        if self.k != NO_CAP:
            self.batch = max(1, min(self.batch, BATCH_BYTES // (6 * PAIR_BYTES * self.capacity)))

    def visit_in(self, order):
        self.arrays.append(order)
        self.order = <const int64_t*> address(order)

    def merge_from(self, parts):
        """From now on, answer from what `gather` returned for each part of the rows."""
        self.finders = tuple([Merge(found) for found in parts])
        self.n_found = 0

    def fill(self, keys, rows, Py_ssize_t start, Py_ssize_t stop):
        self.answer(start, stop, Table.of(keys, rows, keys.shape[1]), 0, 1)

    def take(self, Py_ssize_t start, Py_ssize_t stop):
        """The lines that are visited from `start` to `stop`, and their keys and rows."""
        cdef cnp.npy_intp[2] shape = [stop - start, self.capacity]
        lines = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INT64, False)
        keys = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
        rows = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT64, False)
        cdef Table table = Table.of(keys, rows, self.capacity)
        table.lines = <int64_t*> address(lines)
        self.answer(start, stop, table, 0, 1)
        return lines, keys, rows

    def gather(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t part=0, Py_ssize_t n_parts=1):
        cdef Ragged found = Ragged(stop - start)
        self.answer(start, stop, found, part, n_parts)
        self.n_found += found.pairs.size
        return found

    cdef answer(
        self, Py_ssize_t start, Py_ssize_t stop, Sink sink, Py_ssize_t part, Py_ssize_t n_parts
    ):
        if start == stop:
            return
        cdef Py_ssize_t batch = parts_of(stop - start, parts_of(stop - start, self.batch))
        if TILE_QUERIES < batch < stop - start:
            batch = round_up(batch, TILE_QUERIES)
        cdef Run run = Run.__new__(Run, self.metric, self, batch)
        cdef PyObject** finders = PySequence_Fast_ITEMS(self.finders)
        cdef Py_ssize_t n_finders = len(self.finders), count, i
        run.part, run.n_parts = part, n_parts
        with nogil:
            while start < stop:
                count = 0
                while count < batch and start < stop:
                    count += self.begin(run, run.collectors + count, start, stop, sink)
                    start += 1
                for i in range(n_finders if count else 0):
                    if (<Finder> finders[i]).divisible or part == 0:
                        (<Finder> finders[i]).search(run, run.collectors, count)
                for i in range(count):
                    self.finish(run, run.collectors + i, sink)
        self.filtering += run.filtering
        self.n_measured += run.n_measured

    cdef inline int begin(
        self, Run run, Collector* collector, Py_ssize_t turn, Py_ssize_t stop, Sink sink
    ) except -1 nogil:
        """Return whether the line needs the finders, which could rule nothing out for a tie."""
        cdef Py_ssize_t upcoming
        run.start(collector, self.order[turn] if self.order else turn)
        if self.order and turn + LOOKAHEAD < stop:
            upcoming = self.order[turn + LOOKAHEAD]
            prefetch_span(self.queries.row(self.query_of(upcoming)), self.queries.row_bytes)
            sink.expect(upcoming)
        if not self.metric.ties_with_all(run, self.queries, collector.query):
            return True
        self.data.check_all()
        run.collect_ties(collector, NULL, self.data.n_rows if run.n_parts == 1 else 0)
        self.finish(run, collector, sink)
        return False

    cdef inline int finish(self, Run run, Collector* collector, Sink sink) except -1 nogil:
        tighten(collector)
        if self.ordered and run.n_parts == 1 and collector.size:
            put_in_order(collector)
            if collector.keys[collector.size - 1] == INFINITY:
                self.refuse_overflow(collector)
        sink.write(run, collector)
        return run.spend(10 * collector.size)

    cdef int refuse_overflow(self, const Collector* collector) except -1 with gil:
        # From a callable, infinity is an answer.
        if self.metric.geometry != NO_GEOMETRY and not self.trial:
            raise ValueError(
                f"the distance from query {collector.query} to row "
                f"{collector.rows[collector.size - 1]} overflows float64; scale the data down"
            )
        return 0
