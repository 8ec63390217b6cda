# From rows to words for the micro-kernel, and from its totals to lower bounds.

# Every term of the micro-kernel's test is loosened by this share. It covers the float32 roundings,
# which come to less than ten times 2**-24.
cdef double TILE_SLACK = 2.0**-20
cdef float ROUNDER = 1.5 * 2.0**23  # Adding it rounds to a whole number, held in the lowest bits.
cdef Py_ssize_t MOST_SAMPLED_CELLS = 1 << 21


cdef struct Encoder:
    # One thread's memory for encoding up to LANES rows or queries at once.
    Points points
    float radius  # of the rows' points: those encoded so far, or those that queries will meet
    bint takes_queries
    double* spare
    vfloat* projected  # room for the points' columns after a projection
    vword* words  # the result, laid out as in a panel: words, and for rows then their terms


@cython.internal
cdef class Quantizer:
    """Turns points into small integers, called codes, from which it can bound their distance.

    It owes two things for every row within a reach r of a query. The row's bound is at most the
    cutoff that the query's candidates give for r, and after `set_cutoff` with that cutoff, the row
    passes the micro-kernel's test. Both hold for any row, however unlike those that it was fitted
    to. It never changes. The defaults suit a bound that is -(score + the query's offset).
    """
    cdef Metric metric
    cdef Normalizer normalizer
    cdef TileOp op
    cdef Py_ssize_t n_words, n_axes
    cdef Py_ssize_t n_spare  # doubles that it needs in `Encoder.spare`
    cdef Py_ssize_t n_projected  # and vectors in `Encoder.projected`
    cdef double load_cost  # for a row, beyond normalizing it

    cdef int load(
        self, MetricState state, Matrix matrix, const int32_t* row_ids, Encoder* encoder
    ) except -1 nogil:
        """Check `encoder.points.count` rows, and make their points."""
        return self.normalizer.normalize(state, matrix, row_ids, &encoder.points)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        """Write the words and terms of the rows just loaded."""

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* queries) noexcept nogil:
        """Write their words, and set the gain and slack of their candidates. All start as 0."""

    cdef void set_cutoff(self, QuantizedQuery* query, double cutoff) noexcept nogil:
        query.weight, query.min_score = 1, -(cutoff + query.offset)

    cdef void write_bounds(
        self, QuantizedQuery* query, const vword* totals, const vfloat* terms, int n, vfloat* out
    ) noexcept nogil:
        """Write the bounds for `n` vectors of a panel's rows."""
        cdef vfloat offset = splat_float(query.offset)
        cdef int v
        for v in range(n):
            out[v] = -madd_float(terms[SCALE + v], to_float(totals[v]), terms[FIRST_TERM + v])
            out[v] -= offset

    @cython.final
    cdef inline void set_terms(self, Encoder* encoder, vfloat a, vfloat b, vfloat c) noexcept nogil:
        cdef vfloat* terms = <vfloat*> (encoder.words + self.n_words * TILE_VECTORS)
        terms[SCALE], terms[FIRST_TERM], terms[SECOND_TERM] = a, b, c

    @cython.final
    cdef inline Py_ssize_t encoder_bytes(self) noexcept nogil:
        cdef Py_ssize_t point_bytes = VECTOR_BYTES * (round_up(self.n_axes, 4) + self.n_projected)
        return point_bytes + embedding_bytes(self.metric) + 8 * self.n_spare + 4 * CACHE_LINE

    @cython.final
    cdef void start_encoder(self, Encoder* encoder, char** memory, bint queries) noexcept nogil:
        encoder.radius = INFINITY if queries else 0
        cdef vfloat* columns = <vfloat*> carve(memory, VECTOR_BYTES * round_up(self.n_axes, 4))
        encoder.points.columns, encoder.points.ahead = Columns(columns, 1), 0
        encoder.points.embeddings = <double*> carve(memory, embedding_bytes(self.metric))
        encoder.spare, encoder.takes_queries = <double*> carve(memory, 8 * self.n_spare), queries
        encoder.projected = <vfloat*> carve(memory, VECTOR_BYTES * self.n_projected)


cdef cnp.ndarray sample_embeddings(Metric metric, Matrix data, row_ids, Py_ssize_t most):
    """The padded embeddings of some evenly spaced rows."""
    cdef MetricState state = metric.new_state()
    cdef Py_ssize_t n_rows = len(row_ids), padded = round_up(metric.n_axes, PADDING), row_id, i
    cdef Py_ssize_t count = min(n_rows, most, max(3, MOST_SAMPLED_CELLS // padded))
    cdef cnp.ndarray sample = np.empty((count, padded))
    for i in range(count):
        row_id = (<const int32_t*> address(row_ids))[(2 * i + 1) * n_rows // (2 * count)]
        metric.check(data, row_id, row_id + 1)
        metric.embed(state, data, row_id, <double*> address(sample) + i * padded)
    return sample
