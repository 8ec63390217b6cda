# A way to search, and what the planner asks of it.

@cython.final
cdef class Cost:
    """Rough nanoseconds. No clock is read, so the same data always gets the same plan."""
    cdef readonly double build
    cdef readonly double fixed  # of a query, whatever the data
    cdef readonly double variable  # of a query, in walking a tree or refining candidates

    def __cinit__(self, double build, double fixed, double variable):
        self.build, self.fixed, self.variable = build, fixed, variable

    cpdef double total(self, double n_queries):
        return self.build + n_queries * (self.fixed + self.variable)


@cython.final
cdef class Problem:
    """The rows that a searcher is wanted for, and the work that it is expected to do.

    `row_ids` are int32, and rise. `parallel_for(function, count, item_cost)` calls
    `function(start, stop)` on ranges that cover `count` items, and returns the list of results.
    """
    cdef readonly Metric metric
    cdef readonly Matrix data
    cdef readonly cnp.ndarray row_ids
    cdef readonly double n_queries
    cdef readonly Py_ssize_t k
    cdef readonly object parallel_for
    cdef dict fitted  # by method: what it learnt from the rows, once for its trials and its build
    cdef public bint allows_one_block  # False gives a small matrix the layout of a large one

    def __cinit__(
        self, Metric metric not None, Matrix data not None, cnp.ndarray row_ids not None,
        n_queries, k, parallel_for,
    ):
        self.metric, self.data, self.row_ids = metric, data, row_ids
        self.n_queries, self.k, self.parallel_for = n_queries, k, parallel_for
        self.fitted, self.allows_one_block = {}, True


cdef class Method:
    """A way to search: it says which metrics it serves and at what cost, and builds searchers.

    A method holds no data, and has one instance, in METHODS. Nothing outside its own file tests
    its name or its type. A subclass must define `supports`, `estimate` and `build`.
    """
    cdef readonly str name
    cdef readonly tuple algorithms  # the values of the user's `algorithm` that allow it
    cdef readonly bint may_be_blind  # whether some data defeats its filter, unknown to `estimate`
    cdef readonly bint is_sublinear  # whether it skips rows unread, which samples predict poorly
    cdef readonly bint joins_copies  # whether it measures identical rows only once
    cdef readonly bint slows_with_k  # so much that a large k deserves a plan of its own

    def __cinit__(self, str name, *_):
        self.name, self.algorithms = name, ("auto", "brute")

    def __repr__(self):
        return self.name

    def supports(self, Metric metric):
        raise NotImplementedError

    def estimate(self, Problem problem, Py_ssize_t n_rows, double k):
        """The typical Cost for so many rows like the problem's, and a k of at most `n_rows`."""
        raise NotImplementedError

    def build(self, Problem problem, row_ids):
        """A Searcher for the problem's rows, or for a rising sample of them."""
        raise NotImplementedError

    def deserves_trial(self, Problem problem, Cost typical, double best):
        """Whether it has a chance of a total cost below `best`."""
        if not problem.metric.is_tight:  # rows with near copies do far better than is typical
            typical = Cost(typical.build, typical.fixed, 0)
        return typical.total(problem.n_queries) < best

    def observed_cost(self, Problem problem, n_rows, k, double n_measured, double filter_cost):
        """The variable cost of a query, from what one counted in a trial on `n_rows`."""
        return filter_cost + n_measured * refining_cost(problem.metric, problem.data)


cdef double COLLECT_NS = 9  # for one refined row, beyond fetching and measuring it


cdef double refining_cost(Metric metric, Matrix data) noexcept:
    """Of fetching, measuring and collecting one row that a filter let through."""
    return metric.cost + COLLECT_NS + data.fetch_cost
