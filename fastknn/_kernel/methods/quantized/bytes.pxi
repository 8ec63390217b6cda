# The quantizer for L1 and L-infinity.

@cython.final
@cython.internal
cdef class ByteQuantizer(Quantizer):
    """For L1 and L-infinity: a byte for each axis, on one scale, with outliers clamped."""

    def __init__(self, Metric metric, Matrix data, rows):
        self.metric, self.normalizer = metric, Normalizer(metric, metric.n_axes)
        self.step = SUM_OF_LARGER_BYTES if metric.geometry == L1 else WIDEST_BYTE_GAP
        self.n_words, self.n_axes = parts_of(metric.n_axes, 4), metric.n_axes
        points = np.sort(sample_points(metric, data, rows, min(40 + len(rows) // 64, 256)), axis=0)
        trim = len(points) // 40
        low, high = points[trim], points[len(points) - 1 - trim]
        width = (high - low).max() or (points[len(points) - 1] - points[0]).max() or 1
        centre = low / 2 + high / 2
        memcpy(self.normalizer.centre, address(centre), centre.nbytes)
        self.normalizer.set_gain(data, 170 / max(width, UNDERFLOW_ERROR))

    cdef void round_points(self, Encoder* encoder, double* totals, double* errors) noexcept nogil:
        """Write the bytes, each point's total of them, and its error in the code's units."""
        cdef vfloat rounder = splat_float(ROUNDER + 128), residuals = splat_float(0)
        cdef vfloat place, shifted, gaps, gap
        cdef bint is_summed = self.step == SUM_OF_LARGER_BYTES
        cdef Py_ssize_t n_summed = self.n_axes if is_summed else 1, word, i
        cdef vword sums = splat_word(0), packed
        for word in range(self.n_words):
            packed, gaps = splat_word(0), splat_float(0)
            for i in range(4):
                place = column_at(encoder.points.columns, 4 * word + i)[0]
                place = min_float(max_float(place, splat_float(-128)), splat_float(127))
                shifted = place + rounder
                packed |= (bits_of(shifted) & splat_word(0xff)) << 8 * <int> i
                gap = abs_float(place - (shifted - rounder))
                gaps = gaps + gap if is_summed else max_float(gaps, gap)
            encoder.words[word * TILE_VECTORS], sums = packed, add_bytes(sums, packed)
            residuals = residuals + gaps if is_summed else max_float(residuals, gaps)
        for i in range(LANES):
            totals[i] = is_summed * (<uint32_t*> &sums)[i]
            errors[i] = min(lane_of(&encoder.points.errors, i), 256.0 * n_summed)
            errors[i] += (1 + summing_error(n_summed)) * lane_of(&residuals, i)
            errors[i] += 129 * POINT_ERROR * n_summed
            errors[i] = (1 + TILE_SLACK) * errors[i] + max(totals[i], 256) * TILE_SLACK

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        # The sum of |a - b| is twice the sum of max(a, b), less the sums of a and of b.
        cdef double[LANES] totals, errors
        self.round_points(encoder, totals, errors)
        self.set_terms(
            encoder, splat_float(-1 if self.step == WIDEST_BYTE_GAP else -2),
            join_as_floats(
                load_f64(totals) + load_f64(errors),
                load_f64(totals + WIDE_LANES) + load_f64(errors + WIDE_LANES),
            ),
            splat_float(0),
        )

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* probes) noexcept nogil:
        cdef double[LANES] totals, errors
        cdef Py_ssize_t i
        self.round_points(encoder, totals, errors)
        for i in range(encoder.points.count):
            probes[i].offset, probes[i].margin = totals[i], 2 * errors[i]
            probes[i].candidates.gain, probes[i].candidates.slack = self.normalizer.gain, errors[i]


@cython.final
@cython.internal
cdef class ByteScan(QuantizedScan):
    def supports(self, Metric metric):
        return metric.geometry in (L1, L_INFINITY) and metric.n_axes <= MOST_QUANTIZED_AXES

    cdef Quantizer fit(self, Problem problem):
        return ByteQuantizer(problem.metric, problem.data, problem.row_ids)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.fit = 3e4 + 500 * metric.n_axes
        cost.pair = tile_cost(SUM_OF_LARGER_BYTES, parts_of(metric.n_axes, 4))
