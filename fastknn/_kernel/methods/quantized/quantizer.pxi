# How the screen turns rows into words for the tile, and the tile's totals into lower bounds.

# A share by which every term of the tile's test is loosened. It covers the float32 roundings,
# which come to less than ten times 2**-24.
cdef double TILE_SLACK = 2.0**-20
cdef float ROUNDER = 1.5 * 2.0**23  # adding it rounds to a whole number, held in the lowest bits


cdef struct Encoder:
    # One thread's memory for coding LANES rows or queries at once.
    Points points
    double* spare
    vword* words  # the result, as a panel holds it: words, and for rows then their terms


@cython.internal
cdef class Quantizer:
    """The defaults suit a bound that is the tile's score negated, less the probe's offset."""
    cdef Metric metric
    cdef Normalizer normalizer
    cdef Step step
    cdef Py_ssize_t n_words, n_axes
    cdef Py_ssize_t n_spare  # doubles that it may use
    cdef double locate_cost  # beyond embedding, in rough nanoseconds

    cdef int locate(
        self, MetricState state, Matrix table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        Encoder* encoder,
    ) except -1 nogil:
        """Place up to LANES rows in the code's space."""
        return self.normalizer.normalize(state, table, rows, count, &encoder.points)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        """Write the words and terms of the points just located."""

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* probes) noexcept nogil:
        """Write their words, and what each shortlist needs to turn a reach into a cutoff."""

    @cython.final
    cdef inline void set_terms(
        self, Encoder* encoder, vfloat scale, vfloat first, vfloat second
    ) noexcept nogil:
        cdef vfloat* terms = <vfloat*> (encoder.words + self.n_words * TILE_VECTORS)
        terms[SCALE], terms[FIRST_TERM], terms[SECOND_TERM] = scale, first, second

    cdef void aim(self, QuantizedQuery* probe, double cutoff) noexcept nogil:
        """Set the weights so that every row with a bound up to `cutoff` survives."""
        probe.weight = 1
        probe.least = -(cutoff + probe.offset)

    cdef void write_bounds(
        self, const QuantizedQuery* probe, const vword* totals, const vfloat* terms, int count, vfloat* out
    ) noexcept nogil:
        """Lower bounds for some vectors of a panel's rows."""
        cdef vfloat offset = splat_float(probe.offset)
        cdef int v
        for v in range(count):
            out[v] = -madd_float(terms[SCALE + v], to_float(totals[v]), terms[FIRST_TERM + v])
            out[v] -= offset


cdef cnp.ndarray sample_points(Metric metric, Matrix data, rows, Py_ssize_t most):
    """The padded embeddings of some evenly spaced rows."""
    cdef MetricState state = metric.new_state()
    cdef Py_ssize_t padded = round_up(metric.n_axes, PADDING), i
    cdef Py_ssize_t count = min(len(rows), most, max(3, (1 << 21) // padded))
    cdef cnp.ndarray points = np.empty((count, padded))
    cdef const int32_t* numbers = <const int32_t*> address(rows)
    cdef Py_ssize_t n_rows = len(rows), row
    for i in range(count):
        row = numbers[(2 * i + 1) * n_rows // (2 * count)]
        metric.check(data, row, row + 1)
        metric.embed(state, data, row, <double*> address(points) + i * padded)
    return points
