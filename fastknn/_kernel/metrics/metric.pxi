# What a metric owes the searchers: exact keys, and a geometry in which to bound them.

cdef enum Geometry:
    # What a filter measures between the embeddings of two rows.
    NO_GEOMETRY
    L2
    L1
    L_INFINITY
    NEGATED_DOT
    DIFFERING_BITS
    DIFFERING_SHARE  # of the bits that either has set

cdef double SUM_ROW_NS = 0.7  # a pass over a row, when rows are summed in groups
cdef double SUM_LONE_ROW_NS = 2  # and when a metric takes them one at a time
cdef double SUM_VECTOR_NS = 0.45  # each vector of that pass
cdef double CHECK_BYTE_NS = 0.03  # checking a byte against the domain
cdef double LONE_ROW_PASSES = 3  # metrics of this many passes or more take rows one at a time
cdef Py_ssize_t MOST_LOOSE_AXES = 25  # with more, a loose embedding leaves no more candidates


cdef inline double unit_diagonal(Geometry geometry, Py_ssize_t n_axes) noexcept nogil:
    """The most that two points are apart if no coordinate differs by more than 1."""
    return sqrt(n_axes) if geometry == L2 else n_axes if geometry == L1 else 1


@cython.internal
cdef class MetricState:
    """One thread's memory for one metric. A metric that needs more extends it, in `new_state`."""
    cdef Buffer vectors
    cdef double* query  # as the metric's `load_query` left it
    cdef double* spare  # scratch for one padded row, as is the next
    cdef double* second_spare
    cdef double cost  # of one exact distance from this query
    cdef bint lacks_memory  # set by a `distance` that failed, since it cannot raise

    def __cinit__(self, Metric metric):
        cdef Py_ssize_t size = metric.padded + PADDING
        self.query = <double*> reserve(&self.vectors, 3 * size * sizeof(double), True)
        self.spare = self.query + size
        self.second_spare = self.spare + size
        self.cost = metric.cost

    def __dealloc__(self):
        free(self.vectors.block)


cdef class Metric:
    """The one definition of a distance. It is immutable, and shared by all threads.

    A metric gives *keys*, for which smaller is nearer: distances, or negated similarities. A
    subclass must define `distance` or `distances`, and the exact scan then serves it. All else
    buys speed or narrows the domain.

    To be served by the filters, it names a geometry and embeds its rows there, such that two rows
    with a key of at most t have true embeddings that are at most `reach(t)` apart.
    """
    cdef readonly Py_ssize_t n_columns
    cdef Py_ssize_t padded  # the columns, rounded up to a multiple of PADDING
    cdef readonly double cost  # of one exact distance, in rough nanoseconds
    cdef double least_key  # that of a copy of the query, or -inf if there is no such bound
    cdef bint allows_infinity  # as a key; otherwise it means that a distance overflowed
    cdef list arrays  # that `padded_copy` made

    # The domain:
    cdef double largest_cell
    cdef readonly bint needs_bytes  # whether it reads only matrices of uint8
    cdef readonly str domain  # the reason to give for refusing a finite cell

    # The embedding:
    cdef Geometry geometry
    cdef readonly Py_ssize_t n_axes
    cdef bint embeds_as_is  # so that filters may read the rows themselves
    cdef bint embeds_direction, centres_rows  # as a unit vector; after subtracting the row's mean
    cdef bint has_relative_error  # so that a query's error covers that of the rows near it
    cdef bint is_tight  # whether embeddings are usually the whole `reach` of their key apart
    cdef bint has_exact_reach  # whether they always are, and have no error
    cdef double distortion  # the largest factor by which they can be nearer than that

    def __init__(self, Py_ssize_t n_columns, Geometry geometry=NO_GEOMETRY, double passes=1):
        """`passes` is the cost of a distance, in units of one plain sum over the columns."""
        self.n_columns = self.n_axes = n_columns
        self.padded = round_up(n_columns, PADDING)
        self.geometry, self.is_tight, self.arrays = geometry, True, []
        self.distortion = 1
        self.least_key = -INFINITY if geometry in (NO_GEOMETRY, NEGATED_DOT) else 0
        cdef double overhead = SUM_ROW_NS if passes < LONE_ROW_PASSES else SUM_LONE_ROW_NS
        self.cost = passes * (overhead + SUM_VECTOR_NS * self.padded / WIDE_LANES)
        self.largest_cell = LARGEST_VALUE
        self.domain = "this metric would overflow beyond 8e+307; scale the data down"

    cdef MetricState new_state(self):
        return MetricState.__new__(MetricState, self)

    cdef Py_ssize_t find_invalid(
        self, Matrix rows, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """The flat position of the first cell of these rows that is outside the domain, or -1."""
        cdef Py_ssize_t index = start * rows.n_columns
        if rows.is_within(self.largest_cell, start, stop):
            return -1
        while fabs(rows.cell(index)) <= self.largest_cell:
            index += 1
        return index

    def first_invalid(self, Matrix rows not None, Py_ssize_t start, Py_ssize_t stop):
        cdef Py_ssize_t index
        with nogil:
            index = self.find_invalid(rows, start, stop)
        return index

    @cython.final
    cdef inline int check(self, Matrix rows, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """If the matrix is unchecked, raise for a cell of these rows that is outside the domain."""
        if rows.is_unchecked and self.find_invalid(rows, start, stop) >= 0:
            with gil:
                rows.refuse()
        return 0

    def check_all(self, Matrix rows not None, parallel_for):
        if rows.is_unchecked:
            row_cost = CHECK_BYTE_NS * rows.row_bytes
            if max(parallel_for(partial(self.first_invalid, rows), rows.n_rows, row_cost)) >= 0:
                rows.refuse()
            rows.is_unchecked = False

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        queries.widen(row_id, state.query)
        return 0

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        """Write the keys of up to MEASURE_BATCH rows for the loaded query, in whole vectors.

        A key above `threshold` is not wanted, so any other value above it may stand in for it.
        """
        cdef Py_ssize_t i
        for i in range(count):
            keys[i] = self.distance(state, data, row_ids[i])

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        return INFINITY

    cdef double embed(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, double* out
    ) noexcept nogil:
        """Write a row's embedding, padded; return how far it may be from the true one."""
        rows.widen(row_id, out)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return key

    cdef double extra_candidates(self, double n_rows, double k) noexcept:
        """How many candidates the embedding typically leaves, besides the k nearest."""
        return 0 if self.is_tight else sqrt(n_rows * k * min(self.n_axes, MOST_LOOSE_AXES) / 2)

    cdef bint ties_with_all(
        self, MetricState state, Matrix queries, Py_ssize_t row_id
    ) noexcept nogil:
        """Whether every row has the same key for this query."""
        return False

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return self.n_columns

    cdef void embed_bits(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, uint32_t* zeroed
    ) noexcept nogil:
        """Write a row's embedding, for a geometry of bits, over `n_bits` bits that are zero."""
        cdef Py_ssize_t j
        rows.widen(row_id, state.spare)
        for j in range(self.n_columns):
            zeroed[j // 32] |= <uint32_t> (state.spare[j] != 0) << j % 32

    cdef inline double safe_reach(self, double key) noexcept nogil:
        """`reach` for a key that was rounded, with room for a filter's own float64 rounding."""
        cdef double reach = self.reach(unrounded(key))
        return reach + fabs(reach) * RELATIVE_ERROR

    cdef inline double sure_reach(self, double key) noexcept nogil:
        """Rows that are nearer than this to the query have at most this key, rounding included."""
        cdef double least = key * (1 - RELATIVE_ERROR) - UNDERFLOW_ERROR
        return self.reach(least) * (1 - RELATIVE_ERROR) if self.has_exact_reach and least > 0 else 0

    cdef inline double* gaps(
        self, MetricState state, Matrix data, Py_ssize_t row_id
    ) noexcept nogil:
        data.widen(row_id, state.spare)
        subtract(state.spare, state.query, self.padded)
        return state.spare

    cdef const double* padded_copy(self, values) except NULL:
        """Copy a parameter's rows, padded, to memory that lives as long as the metric."""
        copy = np.zeros((values.size // self.n_columns, self.padded))
        copy[:, :self.n_columns] = values
        self.arrays.append(copy)
        return <const double*> address(copy)
