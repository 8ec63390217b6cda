# Metrics that an inverted index can filter. docs/proofs.md derives each one's promise.

cdef enum Overlap:
    # What a metric promises of two rows whose key is at most t.
    NO_OVERLAP
    SCORE  # -score <= reach(t)
    SIZES_LESS_SCORE  # one size + the other - score <= reach(t)
    SCORE_OVER_SIZES  # -score / (one size + the other) <= reach(t)


cdef struct Tokens:
    # A row as distinct ids other than 0, each with a weight of 0 or more. The *score* of two rows
    # is a sum over the ids that both have: of the product of their weights, or of the lesser.
    uint64_t* ids
    double* weights
    Py_ssize_t count
    double size


@cython.internal
cdef class TokenState(MetricState):
    cdef Buffer token_memory

    def __dealloc__(self):
        free(self.token_memory.block)


cdef class TokenMetric(Metric):
    """A metric whose rows are objects that each hold few of very many possible tokens."""
    cdef Overlap overlap
    cdef bint multiplies  # whether a score sums products of weights, or else the lesser weights
    cdef double disjoint_key  # no lower key is given to rows that share no token
    cdef double key_step  # the least gap between two different keys, if one is known
    cdef double typical_length  # of a row, in cells or letters

    def __init__(self, Overlap overlap, bint multiplies, double typical_length, double cost):
        Metric.__init__(self, 1)  # Its state needs no room for a dense row.
        self.overlap, self.multiplies, self.disjoint_key = overlap, multiplies, -INFINITY
        self.typical_length, self.cost, self.least_key = typical_length, cost, 0

    cdef Py_ssize_t most_tokens(self, Matrix rows, Py_ssize_t row_id) noexcept nogil:
        return 0

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        """Add a row's tokens and size to `tokens`, which is empty and has room for them."""
        return 0

    @cython.final
    cdef inline int read_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        """The tokens stay valid until the state's next call."""
        cdef Py_ssize_t most = self.most_tokens(rows, row_id)
        tokens.ids = <uint64_t*> reserve(&(<TokenState> state).token_memory, 16 * most, False)
        tokens.weights, tokens.count, tokens.size = <double*> (tokens.ids + most), 0, 0
        return self.write_tokens(state, rows, row_id, tokens)

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            prefetch_span(object_at(data, row_ids[i]), 3 * CACHE_LINE)
        Metric.distances(self, state, data, row_ids, count, threshold, keys)


cdef inline void add_token(Tokens* tokens, uint64_t id, double weight) noexcept nogil:
    tokens.ids[tokens.count], tokens.weights[tokens.count] = id, weight
    tokens.count += 1


cdef inline double jaccard_reach(double key) noexcept nogil:
    """For sets, whose score is the size of their intersection."""
    return (key - 1) / (2 - key) if key < 1 else 0
