# The quantizers for metrics that embed their rows as bits.

cdef Py_ssize_t bit_words(Metric metric) noexcept:
    return parts_of(metric.n_bits(), 32) * (2 if COUNTS_NIBBLES else 1)


@cython.internal
cdef class BitQuantizer(Quantizer):
    """The metric's own bits, for which the tile's count is exact."""

    def __init__(self, Metric metric):
        self.metric, self.step = metric, BIT_DIFFERENCE
        self.n_words = self.n_spare = bit_words(metric)

    cdef int locate(
        self, MetricState state, Matrix table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        Encoder* encoder,
    ) except -1 nogil:
        """Goes straight to the words."""
        cdef uint32_t* bits = <uint32_t*> encoder.spare
        cdef uint32_t* lanes = <uint32_t*> encoder.words
        cdef Py_ssize_t n_words = self.n_words, i, j
        encoder.points.count = count
        for i in range(count if table.cell_type == OBJECT else 0):
            prefetch_span((<PyObject**> table.cells)[rows[i]], CACHE_LINE)
        for i in range(count):
            if encoder.points.ahead:
                table.fetch(rows[i] + encoder.points.ahead)
            self.metric.check(table, rows[i], rows[i] + 1)
            memset(bits, 0, 4 * n_words)
            self.metric.embed_bits(state, table, rows[i], bits)
            for j in range(n_words):
                lanes[j * PANEL + i] = (
                    bits[j // 2] >> j % 2 * 4 & 0x0f0f0f0f if COUNTS_NIBBLES else bits[j]
                )
        return 0

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        self.set_terms(encoder, splat_float(-1), splat_float(0), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* probes) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            probes[i].candidates.gain = 1


@cython.final
@cython.internal
cdef class BitShareQuantizer(BitQuantizer):
    """With a and b bits set and x differing, the share is 2x / (a + b + x)."""

    def __init__(self, Metric metric):
        BitQuantizer.__init__(self, metric)
        self.step = WEIGHED_BIT_DIFFERENCE

    cdef inline vfloat count_set(self, const Encoder* encoder) noexcept nogil:
        cdef vword counts = splat_word(0)
        cdef Py_ssize_t j
        for j in range(self.n_words):
            counts = add_bits(counts, encoder.words[j * TILE_VECTORS])
        return to_float(counts)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        self.set_terms(encoder, splat_float(-1), self.count_set(encoder), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* probes) noexcept nogil:
        cdef vfloat counts = self.count_set(encoder)
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            probes[i].candidates.gain, probes[i].offset = 1, lane_of(&counts, i)

    cdef void aim(self, QuantizedQuery* probe, double cutoff) noexcept nogil:
        cutoff = min(cutoff, 1)
        probe.weight = (1 + TILE_SLACK) * cutoff / (2 - cutoff)
        probe.least = -probe.offset * probe.weight

    cdef void write_bounds(
        self, const QuantizedQuery* probe, const vword* totals, const vfloat* terms, int count, vfloat* out
    ) noexcept nogil:
        cdef vfloat twice_either
        cdef int v
        for v in range(count):
            twice_either = terms[FIRST_TERM + v] + splat_float(probe.offset) + to_float(totals[v])
            out[v] = splat_float(2 - 2 * TILE_SLACK) * to_float(totals[v])
            out[v] /= max_float(twice_either, splat_float(1))


@cython.final
@cython.internal
cdef class BitScan(QuantizedScan):
    def supports(self, Metric metric):
        return metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE)

    cdef Quantizer fit(self, Problem problem):
        is_count = problem.metric.geometry == DIFFERING_BITS
        return (BitQuantizer if is_count else BitShareQuantizer)(problem.metric)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.pair, cost.blur = tile_cost(BIT_DIFFERENCE, bit_words(metric)), 0
