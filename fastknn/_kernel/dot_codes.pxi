# Codes that round each point to 8 or 16 bits on a scale of its own, for an integer dot product.

# Typical points lie near 1. Inside this range, no term of the tile's test overflows or
# underflows float32.
cdef double WIDEST_COORDINATE = 2.0**30
cdef double SMALLEST_SCALE = 2.0**-30
cdef double SMALLEST_ERROR = 2.0**-40
cdef double BEYOND_ALL = 2.0**44  # further than any two clamped points are apart
cdef double LONGEST_CODE = 44000  # which rounding leaves under sqrt(2**31): dots fit int32


cdef struct Rounded:
    # A point as scale * codes.
    double scale, squared_norm, error, widest
    int64_t total  # of the codes


cdef class DotCode(Code):
    cdef object centre
    cdef const double* centre_cells
    cdef double gain
    cdef int row_offset
    cdef Py_ssize_t embedded  # the padded size of the metric's embedding

    def __init__(self, Metric metric, Rows data, rows, int width):
        self.name, self.metric = f"screen{width}", metric
        self.step = DOT8 if width == 8 else DOT16
        self.row_offset = DOT8_ROW_OFFSET if width == 8 else 0
        self.n_words = dot_words(metric.n_axes, width)
        self.padded = self.embedded = round_up(metric.n_axes, PADDING)
        points = sample_points(metric, data, rows, min(15 + len(rows) // 256, 63))
        middle = len(points) // 2
        self.centre = np.sort(points, axis=0)[middle].copy()
        self.centre_cells = <const double*> address(self.centre)
        sizes = np.sort(np.abs(points - self.centre).max(axis=1))
        self.gain = gain_for(sizes[middle] or sizes.max() or np.abs(self.centre).max())

    cdef void locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        double* points, double* errors,
    ) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef double* point
        cdef vdouble place
        for i in range(count):
            point = points + i * self.embedded
            errors[i] = self.gain * self.metric.embed(work, table, rows[i], point)
            for j from 0 <= j < self.embedded by WIDE_LANES:
                place = (load(point + j) - load(self.centre_cells + j)) * splat_double(self.gain)
                store(point + j, clamp(place, -WIDEST_COORDINATE, WIDEST_COORDINATE))

    cdef Rounded round_point(
        self, double* point, double error, uint32_t* words, int offset
    ) noexcept nogil:
        cdef vdouble squares = splat_double(0), residuals = squares, totals = squares
        cdef vdouble rounder = splat_double(ROUNDER + offset)
        cdef vdouble scale, inverse, shifted, code, residual
        cdef Py_ssize_t padded = self.padded, j
        cdef bint narrow = self.step == DOT8
        cdef Rounded rounded
        rounded.widest = largest_magnitude(point, padded)
        rounded.scale = max(
            rounded.widest * (1.0 / DOT8_LARGEST if narrow else 1.0 / 32767), SMALLEST_SCALE
        )
        if not narrow or padded * DOT8_LARGEST * DOT8_LARGEST > LONGEST_CODE * LONGEST_CODE:
            rounded.scale = max(rounded.scale, sqrt(dot(point, point, padded)) / LONGEST_CODE)
        rounded.scale = <float> rounded.scale
        scale, inverse = splat_double(-rounded.scale), splat_double(1 / rounded.scale)
        for j from 0 <= j < padded by WIDE_LANES:
            shifted = madd_double(load(point + j), inverse, rounder)
            code = shifted - rounder
            residual = madd_double(code, scale, load(point + j))
            squares = madd_double(code, code, squares)
            residuals = madd_double(residual, residual, residuals)
            totals += code
            if narrow:
                store_low_bytes(<int8_t*> words + j, shifted)
            else:
                store_low_shorts(<int16_t*> words + j, shifted)
        error += sqrt(sum_lanes(residuals)) + SMALLEST_ERROR
        error += 2 * UNIT_ROUNDOFF * padded * rounded.widest  # from centring
        rounded.error = <float> min((1 + TILE_SLACK) * error, BEYOND_ALL)
        rounded.squared_norm = sum_lanes(squares) * rounded.scale * rounded.scale
        rounded.total = <int64_t> sum_lanes(totals)
        return rounded

    cdef Rounded round_query(self, double* point, double error, Probe* probe) noexcept nogil:
        cdef Rounded query = self.round_point(point, error, probe.words, 0)
        probe.scale = query.scale
        probe.start = <uint32_t> (-self.row_offset * query.total)
        return query


cdef Py_ssize_t dot_words(Py_ssize_t n_axes, int width) noexcept:
    return round_up(parts_of(n_axes, 4), DOT8_WORDS) if width == 8 else parts_of(n_axes, 2)


cdef class DistanceCode(DotCode):
    """For L2. With q and x the rounded points, e the row's error and T the cutoff, a row
    survives if |q - x| <= T + e, that is if

        2 q.x + (e^2 - |x|^2) + 2 T e >= |q|^2 - T^2.
    """

    cdef void encode_row(
        self, double* point, double error, uint32_t* words, Terms* terms
    ) noexcept nogil:
        cdef Rounded row = self.round_point(point, error, words, self.row_offset)
        terms.scale, terms.second = row.scale, row.error
        terms.first = (1 + TILE_SLACK) * row.error * row.error - (1 - TILE_SLACK) * row.squared_norm

    cdef void encode_query(self, double* point, double error, Probe* probe) noexcept nogil:
        cdef Rounded query = self.round_query(point, error, probe)
        probe.offset = (1 - TILE_SLACK) * query.squared_norm
        probe.shortlist.gain, probe.shortlist.slack = self.gain, query.error

    cdef void aim(self, Probe* probe, double cutoff) noexcept nogil:
        cdef double weight = 0.5 / probe.scale
        cutoff = (1 + TILE_SLACK) * min(cutoff, BEYOND_ALL)
        probe.weight, probe.allowance = weight, 2 * cutoff
        probe.least = (probe.offset - cutoff * cutoff) * weight

    cdef vfloat bounds(self, const Probe* probe, vfloat totals, const vfloat* terms) noexcept nogil:
        cdef vfloat errors = terms[SECOND_TERM]
        cdef vfloat squares = madd_float(
            terms[SCALE] * totals, splat_float(-2 * probe.scale),
            splat_float(probe.offset) + (errors * errors - terms[FIRST_TERM]),
        )
        return madd_float(
            sqrt_float(max_float(squares, splat_float(0))), splat_float(1 - TILE_SLACK), -errors
        )


cdef double LARGEST_GAIN = 2.0**400  # the product of two is finite
cdef double UNBOUNDED = 2.0**100


@cython.final
cdef class ProductCode(DotCode):
    """For the inner product. Rounding q and x, by e_q and e_x, moves it by at most
    |q| e_x + e_q |x|. Only rows are centred, and each query has a gain of its own.
    """

    def __init__(self, Metric metric, Rows data, rows, int width):
        DotCode.__init__(self, metric, data, rows, width)
        self.gain = min(self.gain, LARGEST_GAIN)

    cdef void locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        double* points, double* errors,
    ) noexcept nogil:
        if are_queries:
            Code.locate(self, work, table, rows, count, are_queries, points, errors)
        else:
            DotCode.locate(self, work, table, rows, count, are_queries, points, errors)

    cdef void encode_row(
        self, double* point, double error, uint32_t* words, Terms* terms
    ) noexcept nogil:
        cdef Rounded row = self.round_point(point, error, words, self.row_offset)
        terms.scale = row.scale
        terms.first = row.error if row.widest < WIDEST_COORDINATE else UNBOUNDED  # was clamped
        terms.second = sqrt(row.squared_norm) + row.error

    cdef void encode_query(self, double* point, double error, Probe* probe) noexcept nogil:
        cdef double gain = min(gain_for(largest_magnitude(point, self.padded)), LARGEST_GAIN)
        cdef double along_centre = 0, magnitude = 0, product, norm
        cdef Py_ssize_t j
        multiply(point, gain, self.padded)
        for j in range(self.padded):
            product = point[j] * (self.gain * self.centre_cells[j])
            along_centre += product
            magnitude += fabs(product)
        probe.shortlist.gain = self.gain * gain
        probe.shortlist.slack = along_centre + 4 * (self.padded + 8) * UNIT_ROUNDOFF * magnitude
        cdef Rounded query = self.round_query(point, error, probe)
        norm = (1 + TILE_SLACK) * sqrt(query.squared_norm) + TILE_SLACK * query.scale
        probe.weight = norm / query.scale
        probe.allowance = (1 + TILE_SLACK) * query.error / norm + TILE_SLACK

    cdef void aim(self, Probe* probe, double cutoff) noexcept nogil:
        probe.least = min(-cutoff / probe.scale, UNBOUNDED * TILE_SLACK / 2)

    cdef vfloat bounds(self, const Probe* probe, vfloat totals, const vfloat* terms) noexcept nogil:
        return choose_float(
            is_at_most(splat_float(UNBOUNDED), terms[FIRST_TERM]), splat_float(-INFINITY),
            splat_float(-probe.scale)
            * score(totals, terms[SCALE], row_terms(terms, probe.allowance), probe.weight),
        )
