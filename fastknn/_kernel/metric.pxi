# What a metric owes the finders: exact keys, and a geometry in which to bound them.

cpdef enum Geometry:
    # What a filter measures between the embeddings of two rows.
    NO_GEOMETRY
    L2
    L1
    L_INFINITY
    NEGATED_DOT
    DIFFERING_BITS
    DIFFERING_SHARE  # of the bits that either has set


# Rounding moves an exact distance by less than this share, plus this amount if it underflows.
cdef double RELATIVE_ERROR = 2.0**-28
cdef double UNDERFLOW_ERROR = 2.0**-1000
cdef double UNIT_ROUNDOFF = 2.0**-53
cdef double LARGEST_VALUE = 8e307  # in an embedding, so that every difference is finite


cdef inline double unrounded(double key) noexcept nogil:
    """The most that a key can have been before rounding."""
    return key + fabs(key) * RELATIVE_ERROR + UNDERFLOW_ERROR


cdef inline double unit_diagonal(Geometry geometry, Py_ssize_t n_axes) noexcept nogil:
    """The most that two points are apart if no coordinate differs by more than 1."""
    return sqrt(n_axes) if geometry == L2 else n_axes if geometry == L1 else 1


cdef class Workspace:
    """One thread's memory for one metric."""
    cdef Buffer vectors
    cdef double* query  # as the metric's `load_query` left it
    cdef double* spare
    cdef double* second_spare
    cdef double cost  # of one exact distance from this query
    cdef double limit  # keys above it are not wanted, so any other above it may stand for them
    cdef Pattern pattern  # a query that is a string

    # For Cosine:
    cdef double inverse_length  # of the query
    cdef bint was_far  # the last rows measured
    cdef Buffer memo
    cdef Py_ssize_t n_gauged

    def __cinit__(self, Metric metric, *_):
        cdef Py_ssize_t size = metric.padded + PADDING
        self.query = <double*> reserve(&self.vectors, 3 * size * sizeof(double), True)
        self.spare = self.query + size
        self.second_spare = self.spare + size
        self.cost = metric.cost

    def __dealloc__(self):
        free(self.vectors.block)
        free(self.memo.block)
        free_pattern(&self.pattern)


cdef class Metric:
    """Gives keys, for which smaller is nearer: distances, or negated similarities.

    Also relates them to a geometry: if two rows have a key of at most t, their true embeddings
    are at most `reach(t)` apart. This base class measures nothing, and serves `Blocks`.
    """
    cdef readonly Geometry geometry
    cdef readonly Py_ssize_t n_columns, n_axes  # of a row, and of its embedding
    cdef readonly double cost  # of one exact distance, in rough nanoseconds
    cdef Py_ssize_t padded
    cdef bint embeds_as_is
    cdef bint embeds_direction, centres_rows  # as a unit vector; after subtracting the row's mean
    cdef bint has_relative_error  # so that a query's error covers that of the rows near it
    cdef double least_key
    cdef readonly bint is_tight  # whether rows are, as a rule, the whole `reach` of their key apart

    def __init__(self, Py_ssize_t n_columns, Geometry geometry=NO_GEOMETRY, double passes=1):
        self.n_columns = self.n_axes = n_columns
        self.padded = round_up(n_columns, PADDING)
        self.geometry, self.is_tight = geometry, True
        self.least_key = -INFINITY if geometry in (NO_GEOMETRY, NEGATED_DOT) else 0
        self.cost = passes * ((0.7 if passes < 3 else 2) + 0.45 * self.padded / WIDE_LANES)

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        queries.widen(number, work.query)
        return 0

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        """The keys of some rows for the loaded query. May write up to a whole vector more."""
        cdef Py_ssize_t i
        for i in range(count):
            keys[i] = self.measure_one(work, data, rows[i])

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        return INFINITY

    cdef double embed(self, Workspace work, Rows rows, Py_ssize_t row, double* out) noexcept nogil:
        """Write a row's embedding, padded; return how far it may be from the true one."""
        rows.widen(row, out)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return key

    cdef double rows_left(self, double n_rows, double k) noexcept:
        """How many rows beside the k nearest the embedding typically cannot rule out."""
        return 0 if self.is_tight else sqrt(n_rows * k * min(self.n_axes, 25) / 2)

    cdef bint ties_with_all(self, Workspace work, Rows queries, Py_ssize_t number) noexcept nogil:
        """Whether every row has the same key for this query."""
        return False

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return self.n_columns

    cdef void embed_bits(
        self, Workspace work, Rows rows, Py_ssize_t row, uint32_t* zeroed
    ) noexcept nogil:
        """The embedding for the geometries of bits."""
        cdef Py_ssize_t j
        rows.widen(row, work.spare)
        for j in range(self.n_columns):
            zeroed[j // 32] |= <uint32_t> (work.spare[j] != 0) << j % 32

    cdef inline double safe_reach(self, double key) noexcept nogil:
        """`reach` for a key that was rounded, with room for a filter's own float64 rounding."""
        cdef double reach = self.reach(unrounded(key))
        return reach + fabs(reach) * RELATIVE_ERROR

    cdef inline double* gaps(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        data.widen(row, work.spare)
        subtract(work.spare, work.query, self.padded)
        return work.spare

    cdef object padded_copy(self, values):
        copy = np.zeros((values.size // self.n_columns, self.padded))
        copy[:, :self.n_columns] = values
        return copy
