# The kernel's entry points: run the finders over a block of queries, and write out the answers.

cdef enum:
    BATCH_BYTES = 24 << 20  # for the collectors and shortlists of one thread
    LOOKAHEAD = 2  # lines, when they are not visited in turn


cdef Py_ssize_t NO_CAP = 2**40  # the k of a search by radius alone
cdef double QUICK_COST = 5e5  # a job of more nanoseconds deserves threads
cdef double QUICK_SCAN_COST = 6e4  # or a plan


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

    def quick(self, queries, k, workers, double largest):
        """The k nearest for a small array that needs no conversion; None for anything else."""
        if type(queries) is not cnp.ndarray or type(k) is not int or not 0 < k <= self.data.n_rows:
            return None
        if not self.finders or not (workers is None or type(workers) is int and workers > 0):
            return None
        cdef cnp.ndarray array = <cnp.ndarray> queries
        cdef bint single = array.ndim == 1 and self.data.n_columns > 1
        cdef cnp.npy_intp[2] shape = [1, self.data.n_columns]
        cdef cnp.PyArray_Dims as_row = cnp.PyArray_Dims(&shape[0], 2)
        if not ((single or array.ndim == 2) and is_number_table(array)):
            return None
        if array.shape[array.ndim - 1] != self.data.n_columns:
            return None
        cdef Rows table = Rows(
            cnp.PyArray_Newshape(array, &as_row, cnp.NPY_CORDER) if single else array
        )
        shape[0], shape[1] = table.n_rows, k
        if table.n_rows * (self.query_cost + 50.0 * shape[1]) + self.batch_cost > QUICK_COST:
            return None
        if not table.within(largest, 0, table.n_rows):
            return None
        cdef Search search = Search.__new__(Search, self, table, k)
        keys = cnp.PyArray_EMPTY(2 - single, shape + single, cnp.NPY_FLOAT64, False)
        rows = cnp.PyArray_EMPTY(2 - single, shape + single, cnp.NPY_INT64, False)
        search.answer(0, table.n_rows, Table.of(keys, rows, k), 0, 1)
        return keys, rows


def quick_scan(build_metric, data, queries, k, workers, double largest):
    """Like `Engine.quick` with no index, for a job too small to repay any planning."""
    if type(data) is not cnp.ndarray or type(queries) is not cnp.ndarray:
        return None
    cdef cnp.ndarray array = <cnp.ndarray> data
    if not (array.ndim == 2 and is_number_table(array) and cnp.PyArray_SIZE(array)):
        return None
    cdef Rows table = Rows(array)
    cdef Metric metric = build_metric()
    cdef Py_ssize_t n_queries = max(1, cnp.PyArray_SIZE(<cnp.ndarray> queries) // table.n_columns)
    if metric.cost * table.n_rows * n_queries > QUICK_SCAN_COST:
        return None
    if not table.within(largest, 0, table.n_rows):
        return None
    scan = Scan(metric, cnp.PyArray_Arange(0, table.n_rows, 1, cnp.NPY_INT32))
    return Engine(metric, table, [scan]).quick(queries, k, workers, largest)


@cython.final
cdef class Search(Request):
    """One request. Threads call `fill` or `gather` for blocks of its lines.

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
        self.k = self.capacity = NO_CAP if k is None else k
        self.widening, self.ordered = 1, True
        self.most_found = INT64_MAX
        self.batch = engine.batch
        self.limit_batch()

    def __init__(
        self, engine, queries, k, *, capacity=None, double tolerance=0, radii=None, subset=None,
        bint skips_own_row=False, mask=None, groups=None, query_groups=None, most_found=INT64_MAX,
        bint ordered=True, bint trial=False,
    ):
        self.capacity = self.k if capacity is None else capacity
        self.widening += tolerance
        self.arrays = [radii, subset, mask, groups, query_groups]
        self.radii, self.subset = <const double*> address(radii), <const int64_t*> address(subset)
        self.skips_own_row, self.mask = skips_own_row, <const uint8_t*> address(mask)
        self.groups = <const int64_t*> address(groups)
        self.query_groups = <const int64_t*> address(query_groups)
        self.most_found, self.ordered, self.trial = most_found, ordered, trial
        self.limit_batch()

    cdef void limit_batch(self) noexcept:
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
