# The quantizers for L2 and the inner product, whose totals are integer dot products.

# With these, no term of the micro-kernel's test overflows or underflows float32.
cdef float SMALLEST_SCALE = 2.0**-30
cdef float SMALLEST_ERROR = 2.0**-40
cdef double BEYOND_ALL = 2.0**44  # further than any two clamped points are apart
cdef double UNBOUNDED = 2.0**100  # the error of a row that must always pass
cdef float LONGEST_CODES = 44000  # Rounding leaves this norm under sqrt(2**31), so dots fit int32.
cdef double NORM_SLACK = 1.5 * TILE_SLACK  # The extra half covers making a term in float32.
cdef double INT16_VECTOR_NS = 1  # to encode LANES axes at 16 bits, beyond the cost at 8
cdef Py_ssize_t MOST_FINE_AXES = 8192  # With more, LONGEST_CODES leaves 16 bits too coarse to try.
cdef Py_ssize_t MOST_CENTRE_SAMPLE = 3**5  # rows


cdef struct Rounded:
    # LANES points, each within its error of scale * codes.
    aligned_vfloat scales, errors
    aligned_vfloat squared_norms  # after three roundings
    int32_t[LANES] totals  # of the codes


@cython.internal
cdef class DotQuantizer(Quantizer):
    """Rounds each point to codes of 8 or 16 bits, on a scale of its own."""
    cdef int row_offset  # added to a row's codes, and cancelled by the query's `start`
    cdef Projection projection  # that it applies first, if any

    def __init__(self, Metric metric, Matrix data, row_ids, int width):
        self.metric, self.op = metric, DOT8 if width == 8 else DOT16
        self.row_offset = DOT8_ROW_OFFSET if width == 8 else 0
        self.n_words, self.n_axes = dot_words(metric.n_axes, width), metric.n_axes
        self.normalizer = Normalizer(metric, metric.n_axes)
        self.normalizer.fit(data, row_ids, min(3 + len(row_ids) // 16, MOST_CENTRE_SAMPLE))

    cdef void project_with(self, Projection projection):
        self.projection, self.n_projected = projection, projection.width
        self.n_words = dot_words(projection.width, 8)
        self.load_cost = projecting_cost(self.n_axes, projection.width)

    cdef inline vfloat choose_scales(self, const Points* points, Py_ssize_t n_axes) noexcept nogil:
        cdef float largest_code = DOT8_LARGEST if self.op == DOT8 else 32767
        cdef vfloat scales = points.widest * splat_float(1 / largest_code), squares
        if n_axes * largest_code * largest_code > LONGEST_CODES * LONGEST_CODES:
            squares = sum_of_columns(points.columns, n_axes, splat_float(0), True)
            scales = max_float(scales, sqrt_float(squares) * splat_float(1 / LONGEST_CODES))
        return max_float(scales, splat_float(SMALLEST_SCALE))

    cdef inline void round_points(
        self, const Points* points, vword* words, int per_word, int offset, Rounded* rounded
    ) noexcept nogil:
        cdef Py_ssize_t n_axes = self.n_projected or self.n_axes
        cdef vfloat scales = self.choose_scales(points, n_axes), inverses = splat_float(1) / scales
        cdef vfloat rounder = splat_float(ROUNDER + offset), residuals = splat_float(0)
        cdef vfloat value, shifted, gap, gaps, errors
        cdef vword squares = splat_word(0), totals = squares, packed, code
        cdef Columns columns = points.columns
        cdef int width = 32 // per_word, i
        cdef Py_ssize_t n_filled = parts_of(n_axes, per_word), word
        for word in range(n_filled):
            packed, gaps = splat_word(0), splat_float(0)
            for i in range(per_word):
                value = column_at(columns, word * per_word + i)[0]
                shifted = madd_float(value, inverses, rounder)
                gap = madd_float(rounder - shifted, scales, value)
                gaps = madd_float(gap, gap, gaps)
                code = bits_of(shifted) - bits_of(rounder)
                squares, totals = squares + code * code, totals + code
                packed |= (bits_of(shifted) & splat_word((1 << width) - 1)) << width * i
            words[word * TILE_VECTORS], residuals = packed, residuals + gaps
        for word in range(n_filled, self.n_words):
            words[word * TILE_VECTORS] = splat_word(0)
        rounded.scales, (<vword*> rounded.totals)[0] = scales, totals
        rounded.squared_norms = scales * scales * to_float(squares)
        errors = sqrt_float(residuals) * splat_float(1 + summing_error(n_axes))
        errors += sqrt_float(rounded.squared_norms) * splat_float(2 * POINT_ERROR)
        errors += points.errors + splat_float(SMALLEST_ERROR)
        rounded.errors = min_float(errors * splat_float(1 + TILE_SLACK), splat_float(BEYOND_ALL))

    cdef void round_with(self, Encoder* encoder, int offset, Rounded* rounded) noexcept nogil:
        cdef const Points* points = &encoder.points
        cdef Points projected
        if self.n_projected:
            projected.columns = Columns(encoder.projected, 1)
            self.projection.project(points, &projected)
            points = &projected
        if self.op == DOT8:
            self.round_points(points, encoder.words, 4, offset, rounded)
        else:
            self.round_points(points, encoder.words, 2, offset, rounded)

    cdef void round_queries(
        self, Encoder* encoder, QuantizedQuery* queries, Rounded* rounded
    ) noexcept nogil:
        cdef Py_ssize_t i
        self.round_with(encoder, 0, rounded)
        for i in range(encoder.points.count):
            queries[i].scale = lane_of(&rounded.scales, i)
            queries[i].start = -self.row_offset * <uint32_t> rounded.totals[i]


cdef Py_ssize_t dot_words(Py_ssize_t n_axes, int width) noexcept:
    return round_up(parts_of(n_axes, 4), DOT8_WORDS) if width == 8 else parts_of(n_axes, 2)


@cython.internal
cdef class L2Quantizer(DotQuantizer):
    """For L2. With q and x the rounded points, e the row's error and T the cutoff, a row
    passes if |q - x| <= T + e, that is if

        2 q.x + (e^2 - |x|^2) + 2 T e >= |q|^2 - T^2.

    Dividing by twice the query's scale gives the micro-kernel's test. The bound is |q - x| - e.
    """

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        cdef Rounded rows
        self.round_with(encoder, self.row_offset, &rows)
        cdef vfloat first = splat_float(1 + NORM_SLACK) * rows.errors * rows.errors
        first -= splat_float(1 - NORM_SLACK) * rows.squared_norms
        self.set_terms(encoder, rows.scales, first, rows.errors)
        cdef vfloat norms = sqrt_float(rows.squared_norms) + rows.errors
        encoder.radius = max(encoder.radius, (1 + TILE_SLACK) * max_float_lane(norms))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* queries) noexcept nogil:
        cdef Rounded rounded
        cdef Py_ssize_t i
        self.round_queries(encoder, queries, &rounded)
        for i in range(encoder.points.count):
            queries[i].offset = (1 - NORM_SLACK) * lane_of(&rounded.squared_norms, i)
            queries[i].candidates.gain = self.normalizer.gain
            queries[i].candidates.slack = lane_of(&rounded.errors, i)
            queries[i].margin = 2 * queries[i].candidates.slack
        cdef float radius = encoder.radius
        cdef bint is_far = max_float_lane(rounded.squared_norms) > 4 * radius * radius
        if is_far and not self.n_projected:  # The encoder's points and radius are not projected.
            self.tighten_far_queries(encoder, &rounded, queries)

    cdef void tighten_far_queries(
        self, Encoder* encoder, const Rounded* rounded, QuantizedQuery* queries
    ) noexcept nogil:
        """A query far from every row is rounded coarsely, but mostly sideways to the rows, which
        hardly changes its distance from any.
        """
        cdef vfloat sums = sum_of_columns(encoder.points.columns, self.n_axes, splat_float(0), True)
        cdef double shrink = 1 - summing_error(SUMMED_TOGETHER + self.n_axes // SUMMED_TOGETHER)
        cdef double radius = encoder.radius, length, error, excess
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            length = sqrt(lane_of(&sums, i) * shrink) - lane_of(&encoder.points.errors, i)
            error = queries[i].candidates.slack
            if length > 2 * radius:
                excess = (1 + NORM_SLACK) * lane_of(&rounded.squared_norms, i) - length * length
                excess = max(0, excess + 2 * error * radius)
                queries[i].candidates.slack = min(error, excess / (2 * (length - radius)))
                queries[i].margin = 2 * queries[i].candidates.slack

    cdef void set_cutoff(self, QuantizedQuery* query, double cutoff) noexcept nogil:
        cdef double weight = 0.5 / query.scale
        cutoff = (1 + TILE_SLACK) * min(cutoff, BEYOND_ALL)
        query.weight, query.allowance = weight, 2 * cutoff
        query.min_score = (query.offset - cutoff * cutoff) * weight

    cdef void write_bounds(
        self, QuantizedQuery* query, const vword* totals, const vfloat* terms, int n, vfloat* out
    ) noexcept nogil:
        cdef vfloat factor = splat_float(-2 * query.scale), offset = splat_float(query.offset)
        cdef vfloat errors, norms, squares
        cdef int v
        for v in range(n):
            errors = terms[SECOND_TERM + v]
            norms = offset + (errors * errors - terms[FIRST_TERM + v])
            squares = madd_float(terms[SCALE + v] * to_float(totals[v]), factor, norms)
            squares = max_float(squares, splat_float(0))
            out[v] = madd_float(sqrt_float(squares), splat_float(1 - TILE_SLACK), -errors)


@cython.final
@cython.internal
cdef class InnerProductQuantizer(DotQuantizer):
    """For the inner product. Rounding q and x, by e_q and e_x, moves it by at most
    |q| e_x + e_q |x|. Only rows are centred, so a query's product with the centre is its slack,
    and each query has a gain of its own. Clamping voids the bound, so a clamped row always passes.
    """
    cdef Normalizer query_normalizer

    def __init__(self, Metric metric, Matrix data, row_ids, int width):
        DotQuantizer.__init__(self, metric, data, row_ids, width)
        self.query_normalizer = Normalizer(metric, metric.n_axes)
        # For each query: its gain, its product with the centre, and itself times the gain.
        self.n_spare = LANES * (2 + metric.padded)

    cdef int load(
        self, MetricState state, Matrix matrix, const int32_t* row_ids, Encoder* encoder
    ) except -1 nogil:
        cdef Py_ssize_t padded = self.metric.padded, i
        cdef double* scaled = encoder.spare + 2 * LANES
        cdef double* query
        cdef double[LANES] errors
        cdef double gain
        if not encoder.takes_queries:
            return Quantizer.load(self, state, matrix, row_ids, encoder)
        for i in range(encoder.points.count):
            query, errors[i] = scaled + i * padded, 0
            matrix.widen(row_ids[i], query)
            gain = min(gain_for(largest_magnitude(query, padded)), LARGEST_GAIN)
            multiply(query, gain, padded)
            encoder.spare[i], encoder.spare[LANES + i] = gain, self.centre_product(query)
        self.query_normalizer.normalize_vectors(scaled, errors, &encoder.points)
        return 0

    cdef double centre_product(self, const double* query) noexcept nogil:
        """The product of a query and the scaled centre, rounded up."""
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
        cdef vfloat errors = choose_float(was_clamped, splat_float(UNBOUNDED), rows.errors)
        cdef vfloat norms = sqrt_float(rows.squared_norms) + rows.errors
        self.set_terms(encoder, rows.scales, errors, norms * splat_float(1 + TILE_SLACK))

    cdef void encode_queries(self, Encoder* encoder, QuantizedQuery* queries) noexcept nogil:
        cdef Rounded rounded
        cdef double norm, error
        cdef Py_ssize_t i
        self.round_queries(encoder, queries, &rounded)
        for i in range(encoder.points.count):
            queries[i].candidates.gain = self.normalizer.gain * encoder.spare[i]
            queries[i].candidates.slack = encoder.spare[LANES + i]
            norm = (1 + NORM_SLACK) * sqrt(lane_of(&rounded.squared_norms, i))
            norm += TILE_SLACK * queries[i].scale
            queries[i].weight = norm / queries[i].scale
            error = (1 + TILE_SLACK) * lane_of(&rounded.errors, i)
            queries[i].allowance = error / norm + TILE_SLACK

    cdef void set_cutoff(self, QuantizedQuery* query, double cutoff) noexcept nogil:
        query.min_score = min(-cutoff / query.scale, UNBOUNDED * TILE_SLACK / 2)

    cdef void write_bounds(
        self, QuantizedQuery* query, const vword* totals, const vfloat* terms, int n, vfloat* out
    ) noexcept nogil:
        cdef vfloat factor = splat_float(-query.scale), bias, scores
        cdef vword was_clamped
        cdef int v
        for v in range(n):
            bias = row_bias(terms + v, query.allowance)
            scores = row_score(totals[v], terms[SCALE + v], bias, query.weight)
            was_clamped = is_at_most(splat_float(UNBOUNDED), terms[FIRST_TERM + v])
            out[v] = choose_float(was_clamped, splat_float(-INFINITY), factor * scores)


cdef DotQuantizer dot_quantizer(Problem problem, int width):
    quantizer = L2Quantizer if problem.metric.geometry == L2 else InnerProductQuantizer
    return quantizer(problem.metric, problem.data, problem.row_ids, width)


@cython.internal
cdef class DotScan(QuantizedScan):
    cdef int width  # of a code, in bits

    def __init__(self, name, int width):
        self.width, self.slows_with_k = width, width == 8

    def supports(self, Metric metric):
        return metric.geometry in (L2, NEGATED_DOT) and metric.n_axes <= MOST_QUANTIZED_AXES

    def deserves_trial(self, Problem problem, Cost typical, double best):
        is_too_wide = self.width == 16 and problem.metric.n_axes > MOST_FINE_AXES
        return not is_too_wide and Method.deserves_trial(self, problem, typical, best)

    cdef Quantizer fit(self, Problem problem):
        return dot_quantizer(problem, self.width)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.pair = tile_cost(DOT8, dot_words(metric.n_axes, self.width))
        if self.width == 16:
            cost.encode += INT16_VECTOR_NS * metric.n_axes / LANES
            cost.false_positives = 0
