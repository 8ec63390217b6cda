# The quantizers for metrics that embed their rows as bits.

cdef Py_ssize_t bit_words(Metric metric) noexcept:
    return parts_of(metric.n_bits(), 32) * (2 if COUNTS_NIBBLES else 1)


@cython.internal
cdef class BitQuantizer(Quantizer):
    """Stores the metric's own bits, and bounds a row by the exact count of those that differ."""

    def __init__(self, Metric metric):
        self.op = BIT_DIFFERENCE if metric.geometry == DIFFERING_BITS else WEIGHTED_BIT_DIFFERENCE
        self.metric, self.n_words, self.n_spare = metric, bit_words(metric), bit_words(metric)

    cdef int load(
        self, MetricState state, Matrix matrix, const int32_t* row_ids, Encoder* encoder
    ) except -1 nogil:
        """There are no points to round, so this writes the words itself."""
        cdef uint32_t* bits = <uint32_t*> encoder.spare
        cdef uint32_t* lanes = <uint32_t*> encoder.words
        cdef Py_ssize_t n_words = self.n_words, count = encoder.points.count, i, j
        for i in range(count if matrix.cell_type == OBJECT else 0):
            prefetch_span((<PyObject**> matrix.cells)[row_ids[i]], CACHE_LINE)
        for i in range(count):
            if encoder.points.ahead:
                matrix.fetch(row_ids[i] + encoder.points.ahead)
            self.metric.check(matrix, row_ids[i], row_ids[i] + 1)
            memset(bits, 0, 4 * n_words)
            self.metric.embed_bits(state, matrix, row_ids[i], bits)
            for j in range(n_words):
                lanes[j * PANEL + i] = (
                    bits[j // 2] >> j % 2 * 4 & 0x0f0f0f0f if COUNTS_NIBBLES else bits[j]
                )
        return 0

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        self.set_terms(encoder, splat_float(-1), splat_float(0), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* queries) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            queries[i].candidates.gain = 1


@cython.final
@cython.internal
cdef class BitShareQuantizer(BitQuantizer):
    """For Jaccard. With a and b bits set and x differing, the distance is 2x / (a + b + x).

    That is at most a cutoff T if -x + a w >= -b w, for the weight w = T / (2 - T).
    """

    cdef inline vfloat count_set(self, const Encoder* encoder) noexcept nogil:
        cdef vword counts = splat_word(0)
        cdef Py_ssize_t j
        for j in range(self.n_words):
            counts = add_bits(counts, encoder.words[j * TILE_VECTORS])
        return to_float(counts)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        self.set_terms(encoder, splat_float(-1), self.count_set(encoder), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* queries) noexcept nogil:
        cdef vfloat counts = self.count_set(encoder)
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            queries[i].candidates.gain, queries[i].offset = 1, lane_of(&counts, i)

    cdef void set_cutoff(self, QuantizedQuery* query, double cutoff) noexcept nogil:
        cutoff = min(cutoff, 1)
        query.weight = (1 + TILE_SLACK) * cutoff / (2 - cutoff)
        query.min_score = -query.offset * query.weight

    cdef void write_bounds(
        self, QuantizedQuery* query, const vword* totals, const vfloat* terms, int n, vfloat* out
    ) noexcept nogil:
        cdef vfloat twice_either
        cdef int v
        for v in range(n):
            twice_either = terms[FIRST_TERM + v] + splat_float(query.offset) + to_float(totals[v])
            out[v] = splat_float(2 - 2 * TILE_SLACK) * to_float(totals[v])
            out[v] /= max_float(twice_either, splat_float(1))


@cython.internal
cdef class BitScan(QuantizedScan):
    def supports(self, Metric metric):
        return metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE)

    cdef Quantizer fit(self, Problem problem):
        is_count = problem.metric.geometry == DIFFERING_BITS
        return (BitQuantizer if is_count else BitShareQuantizer)(problem.metric)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.pair, cost.false_positives = tile_cost(BIT_DIFFERENCE, bit_words(metric)), 0
