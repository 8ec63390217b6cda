# The quantizer for L1 and L-infinity.

cdef double BYTE_SPAN = 170  # of the 256 codes, for the bulk of the sample on its widest axis
cdef double BYTE_FIT_NS = 3e4  # to sample and sort the rows
cdef double BYTE_FIT_AXIS_NS = 500  # and for each axis
cdef enum:
    LEAST_BYTE_SAMPLE = 40  # rows; one in so many is trimmed from each end of an axis
    MOST_BYTE_SAMPLE = 256


@cython.final
@cython.internal
cdef class ByteQuantizer(Quantizer):
    """Rounds each axis to a byte, on one scale for all rows, and clamps outliers.

    The distance between two rows' bytes, less both rounding errors, bounds their true distance.
    """

    def __init__(self, Metric metric, Matrix data, row_ids):
        self.metric, self.normalizer = metric, Normalizer(metric, metric.n_axes)
        self.op = SUM_OF_LARGER_BYTES if metric.geometry == L1 else WIDEST_BYTE_GAP
        self.n_words, self.n_axes = parts_of(metric.n_axes, 4), metric.n_axes
        size = min(LEAST_BYTE_SAMPLE + len(row_ids) // 64, MOST_BYTE_SAMPLE)
        sample = np.sort(sample_embeddings(metric, data, row_ids, size), axis=0)
        trim, last = len(sample) // LEAST_BYTE_SAMPLE, len(sample) - 1
        low, high = sample[trim], sample[last - trim]
        width = (high - low).max() or (sample[last] - sample[0]).max() or 1
        centre = low / 2 + high / 2
        memcpy(self.normalizer.centre, address(centre), centre.nbytes)
        self.normalizer.set_gain(data, BYTE_SPAN / max(width, UNDERFLOW_ERROR))

    cdef void round_points(self, Encoder* encoder, double* totals, double* errors) noexcept nogil:
        """Write the bytes, each point's sum of them (0 for L-infinity), and its error."""
        cdef vfloat rounder = splat_float(ROUNDER + 128), residuals = splat_float(0)
        cdef vfloat value, shifted, gaps, gap
        cdef bint is_summed = self.op == SUM_OF_LARGER_BYTES
        cdef Py_ssize_t n_summed = self.n_axes if is_summed else 1, word, i
        cdef vword sums = splat_word(0), packed
        for word in range(self.n_words):
            packed, gaps = splat_word(0), splat_float(0)
            for i in range(4):
                value = column_at(encoder.points.columns, 4 * word + i)[0]
                value = min_float(max_float(value, splat_float(-128)), splat_float(127))
                shifted = value + rounder
                packed |= (bits_of(shifted) & splat_word(0xff)) << 8 * <int> i
                gap = abs_float(value - (shifted - rounder))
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
        cdef vdouble low = load_f64(totals) + load_f64(errors)
        cdef vdouble high = load_f64(totals + WIDE_LANES) + load_f64(errors + WIDE_LANES)
        cdef vfloat scale = splat_float(-1 if self.op == WIDEST_BYTE_GAP else -2)
        self.set_terms(encoder, scale, join_as_floats(low, high), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* queries) noexcept nogil:
        cdef double[LANES] totals, errors
        cdef Py_ssize_t i
        self.round_points(encoder, totals, errors)
        for i in range(encoder.points.count):
            queries[i].offset, queries[i].margin = totals[i], 2 * errors[i]
            queries[i].candidates.gain = self.normalizer.gain
            queries[i].candidates.slack = errors[i]


@cython.internal
cdef class ByteScan(QuantizedScan):
    def supports(self, Metric metric):
        return metric.geometry in (L1, L_INFINITY) and metric.n_axes <= MOST_QUANTIZED_AXES

    cdef Quantizer fit(self, Problem problem):
        return ByteQuantizer(problem.metric, problem.data, problem.row_ids)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.fit = BYTE_FIT_NS + BYTE_FIT_AXIS_NS * metric.n_axes
        cost.pair = tile_cost(SUM_OF_LARGER_BYTES, parts_of(metric.n_axes, 4))
