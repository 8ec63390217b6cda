# Codes that round each point to 8 or 16 bits on a scale of its own, for an integer dot product.

# With these, no term of the tile's test overflows or underflows float32.
cdef float SMALLEST_SCALE = 2.0**-30
cdef float SMALLEST_ERROR = 2.0**-40
cdef double BEYOND_ALL = 2.0**44  # further than any two clamped points are apart
cdef float LONGEST_CODE = 44000  # which rounding leaves under sqrt(2**31): dots fit int32
cdef double NORM_SLACK = 1.5 * TILE_SLACK  # the rest is for computing a term in float32


cdef struct Rounded:
    # LANES points, each as scale * codes.
    aligned_vfloat scales, errors
    aligned_vfloat squared_norms  # after three roundings
    int32_t[LANES] totals  # of the codes


@cython.internal
cdef class DotQuantizer(Quantizer):
    cdef int row_offset

    def __init__(self, Metric metric, Matrix data, rows, int width):
        self.metric = metric
        self.step = DOT8 if width == 8 else DOT16
        self.row_offset = DOT8_ROW_OFFSET if width == 8 else 0
        self.n_words, self.n_axes = dot_words(metric.n_axes, width), metric.n_axes
        self.normalizer = Normalizer(metric, metric.n_axes)
        self.normalizer.fit(data, rows, min(3 + len(rows) // 16, 243))

    cdef inline vfloat choose_scales(self, const Points* points) noexcept nogil:
        cdef float largest_code = DOT8_LARGEST if self.step == DOT8 else 32767
        cdef vfloat scales = points.widest * splat_float(1 / largest_code), squares
        if self.n_axes * largest_code * largest_code > LONGEST_CODE * LONGEST_CODE:
            squares = sum_of_columns(points.columns, self.n_axes, splat_float(0), True)
            scales = max_float(scales, sqrt_float(squares) * splat_float(1 / LONGEST_CODE))
        return max_float(scales, splat_float(SMALLEST_SCALE))

    cdef inline void round_points(
        self, Encoder* encoder, int per_word, int offset, Rounded* rounded
    ) noexcept nogil:
        cdef vfloat scales = self.choose_scales(&encoder.points), inverses = splat_float(1) / scales
        cdef vfloat rounder = splat_float(ROUNDER + offset), residuals = splat_float(0)
        cdef vfloat place, shifted, gap, gaps, errors
        cdef vword squares = splat_word(0), totals = squares, packed, code
        cdef Columns columns = encoder.points.columns
        cdef vword* words = encoder.words
        cdef int width = 32 // per_word, i
        cdef Py_ssize_t n_filled = parts_of(self.n_axes, per_word), word
        for word in range(n_filled):
            packed, gaps = splat_word(0), splat_float(0)
            for i in range(per_word):
                place = column_at(columns, word * per_word + i)[0]
                shifted = madd_float(place, inverses, rounder)
                gap = madd_float(rounder - shifted, scales, place)
                gaps = madd_float(gap, gap, gaps)
                code = bits_of(shifted) - bits_of(rounder)
                squares, totals = squares + code * code, totals + code
                packed |= (bits_of(shifted) & splat_word((1 << width) - 1)) << width * i
            words[word * TILE_VECTORS], residuals = packed, residuals + gaps
        for word in range(n_filled, self.n_words):
            words[word * TILE_VECTORS] = splat_word(0)
        rounded.scales, (<vword*> rounded.totals)[0] = scales, totals
        rounded.squared_norms = scales * scales * to_float(squares)
        errors = sqrt_float(residuals) * splat_float(1 + summing_error(self.n_axes))
        errors += sqrt_float(rounded.squared_norms) * splat_float(2 * POINT_ERROR)
        errors += encoder.points.errors + splat_float(SMALLEST_ERROR)
        rounded.errors = min_float(errors * splat_float(1 + TILE_SLACK), splat_float(BEYOND_ALL))

    cdef void round_with(self, Encoder* encoder, int offset, Rounded* rounded) noexcept nogil:
        if self.step == DOT8:
            self.round_points(encoder, 4, offset, rounded)
        else:
            self.round_points(encoder, 2, offset, rounded)

    cdef void round_queries(self, Encoder* encoder, QuantizedQuery* probes, Rounded* queries) noexcept nogil:
        cdef Py_ssize_t i
        self.round_with(encoder, 0, queries)
        for i in range(encoder.points.count):
            probes[i].scale = lane_of(&queries.scales, i)
            probes[i].start = -self.row_offset * <uint32_t> queries.totals[i]


cdef Py_ssize_t dot_words(Py_ssize_t n_axes, int width) noexcept:
    return round_up(parts_of(n_axes, 4), DOT8_WORDS) if width == 8 else parts_of(n_axes, 2)


@cython.internal
cdef class DistanceQuantizer(DotQuantizer):
    """For L2. With q and x the rounded points, e the row's error and T the cutoff, a row
    survives if |q - x| <= T + e, that is if

        2 q.x + (e^2 - |x|^2) + 2 T e >= |q|^2 - T^2.
    """

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        cdef Rounded rows
        self.round_with(encoder, self.row_offset, &rows)
        self.set_terms(
            encoder, rows.scales,
            splat_float(1 + NORM_SLACK) * rows.errors * rows.errors
            - splat_float(1 - NORM_SLACK) * rows.squared_norms,
            rows.errors,
        )

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* probes) noexcept nogil:
        cdef Rounded queries
        cdef Py_ssize_t i
        self.round_queries(encoder, probes, &queries)
        for i in range(encoder.points.count):
            probes[i].offset = (1 - NORM_SLACK) * lane_of(&queries.squared_norms, i)
            probes[i].candidates.gain = self.normalizer.gain
            probes[i].candidates.slack = lane_of(&queries.errors, i)
            probes[i].margin = 2 * probes[i].candidates.slack

    cdef void aim(self, QuantizedQuery* probe, double cutoff) noexcept nogil:
        cdef double weight = 0.5 / probe.scale
        cutoff = (1 + TILE_SLACK) * min(cutoff, BEYOND_ALL)
        probe.weight, probe.allowance = weight, 2 * cutoff
        probe.least = (probe.offset - cutoff * cutoff) * weight

    cdef void write_bounds(
        self, const QuantizedQuery* probe, const vword* totals, const vfloat* terms, int count, vfloat* out
    ) noexcept nogil:
        cdef vfloat factor = splat_float(-2 * probe.scale), offset = splat_float(probe.offset)
        cdef vfloat errors, squares
        cdef int v
        for v in range(count):
            errors = terms[SECOND_TERM + v]
            squares = madd_float(
                terms[SCALE + v] * to_float(totals[v]), factor,
                offset + (errors * errors - terms[FIRST_TERM + v]),
            )
            out[v] = madd_float(
                sqrt_float(max_float(squares, splat_float(0))), splat_float(1 - TILE_SLACK), -errors
            )


cdef double UNBOUNDED = 2.0**100


@cython.final
@cython.internal
cdef class ProductQuantizer(DotQuantizer):
    """For the inner product. Rounding q and x, by e_q and e_x, moves it by at most
    |q| e_x + e_q |x|. Only rows are centred, and each query has a gain of its own.
    """
    cdef Normalizer query_normalizer

    def __init__(self, Metric metric, Matrix data, rows, int width):
        DotQuantizer.__init__(self, metric, data, rows, width)
        self.query_normalizer = Normalizer(metric, metric.n_axes)
        # For each query: its gain, its product with the centre, and itself times the gain.
        self.n_spare = LANES * (2 + metric.padded)

    cdef int locate(
        self, MetricState state, Matrix table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        Encoder* encoder,
    ) except -1 nogil:
        cdef Py_ssize_t padded = self.metric.padded, i
        cdef double* queries = encoder.spare + 2 * LANES
        cdef double* query
        cdef double[LANES] errors
        cdef double gain
        if not are_queries:
            return Quantizer.locate(self, state, table, rows, count, are_queries, encoder)
        for i in range(count):
            query, errors[i] = queries + i * padded, 0
            table.widen(rows[i], query)
            gain = min(gain_for(largest_magnitude(query, padded)), LARGEST_GAIN)
            multiply(query, gain, padded)
            encoder.spare[i], encoder.spare[LANES + i] = gain, self.most_along_centre(query)
        encoder.points.count = count
        self.query_normalizer.normalize_vectors(queries, padded, errors, &encoder.points)
        return 0

    cdef double most_along_centre(self, const double* query) noexcept nogil:
        cdef vdouble total = splat_double(0), magnitude = total, products
        cdef vdouble gain = splat_double(self.normalizer.gain)
        cdef Py_ssize_t padded = self.metric.padded, j
        for j from 0 <= j < padded by WIDE_LANES:
            products = load_cells(query + j) * (gain * load_cells(self.normalizer.centre + j))
            total += products
            magnitude += abs_double(products)
        return sum_lanes(total) + 4 * (padded + 8) * UNIT_ROUNDOFF * sum_lanes(magnitude)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        cdef Rounded rows
        cdef vword was_clamped = is_at_most(splat_float(WIDEST_COORDINATE), encoder.points.widest)
        self.round_with(encoder, self.row_offset, &rows)
        self.set_terms(
            encoder, rows.scales, choose_float(was_clamped, splat_float(UNBOUNDED), rows.errors),
            (sqrt_float(rows.squared_norms) + rows.errors) * splat_float(1 + TILE_SLACK),
        )

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* probes) noexcept nogil:
        cdef Rounded queries
        cdef double norm
        cdef Py_ssize_t i
        self.round_queries(encoder, probes, &queries)
        for i in range(encoder.points.count):
            probes[i].candidates.gain = self.normalizer.gain * encoder.spare[i]
            probes[i].candidates.slack = encoder.spare[LANES + i]
            norm = (1 + NORM_SLACK) * sqrt(lane_of(&queries.squared_norms, i))
            norm += TILE_SLACK * probes[i].scale
            probes[i].weight = norm / probes[i].scale
            probes[i].allowance = (1 + TILE_SLACK) * lane_of(&queries.errors, i) / norm + TILE_SLACK

    cdef void aim(self, QuantizedQuery* probe, double cutoff) noexcept nogil:
        probe.least = min(-cutoff / probe.scale, UNBOUNDED * TILE_SLACK / 2)

    cdef void write_bounds(
        self, const QuantizedQuery* probe, const vword* totals, const vfloat* terms, int count, vfloat* out
    ) noexcept nogil:
        cdef vfloat scores
        cdef int v
        for v in range(count):
            scores = row_score(
                to_float(totals[v]), terms[SCALE + v], row_terms(terms + v, probe.allowance),
                probe.weight,
            )
            out[v] = choose_float(
                is_at_most(splat_float(UNBOUNDED), terms[FIRST_TERM + v]), splat_float(-INFINITY),
                splat_float(-probe.scale) * scores,
            )


@cython.final
@cython.internal
cdef class DotScan(QuantizedScan):
    cdef int width  # of a code, in bits

    def __init__(self, name, int width):
        self.width, self.slows_with_k = width, width == 8

    def supports(self, Metric metric):
        return metric.geometry in (L2, NEGATED_DOT) and metric.n_axes <= MOST_QUANTIZED_AXES

    cdef Quantizer fit(self, Problem problem):
        quantizer = DistanceQuantizer if problem.metric.geometry == L2 else ProductQuantizer
        return quantizer(problem.metric, problem.data, problem.row_ids, self.width)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.pair = tile_cost(DOT8, dot_words(metric.n_axes, self.width))
        if self.width == 16:
            cost.encode, cost.blur = cost.encode + <double> metric.n_axes / LANES, 0
