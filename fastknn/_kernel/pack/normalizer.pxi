# Rows as float32 points, from which the sieve and the screen both start.

# Typical points lie near 1. Within this range, no filter's arithmetic overflows float32.
cdef float WIDEST_COORDINATE = 2.0**30
cdef double LARGEST_GAIN = 2.0**400  # for an inner product: the product of two is finite
cdef double ROUGHEST_DIRECTION = 2.0**-12  # the most error to accept in a float32 unit vector

cdef enum:
    GAIN_SAMPLE = 9


cdef inline Py_ssize_t embedding_bytes(Metric metric) noexcept nogil:
    return 0 if metric.embeds_as_is else 8 * LANES * round_up(metric.n_axes, PADDING)


@cython.final
@cython.internal
cdef class Normalizer:
    """Places a row at gain * (embedding - centre), clamped.

    Clamping brings no two points further apart, so it keeps a lower bound on distance valid.
    """
    cdef Metric metric
    cdef Py_ssize_t n_axes
    cdef Buffer memory
    cdef double* centre
    cdef const double* zeros
    cdef float* narrow_centre  # NULL unless float32 holds the centre and the gain exactly
    cdef double gain

    def __cinit__(self, Metric metric, Py_ssize_t n_axes):
        cdef Py_ssize_t size = round_up(n_axes, 2 * PADDING)
        self.metric, self.n_axes, self.gain = metric, n_axes, 1
        self.centre = <double*> reserve(&self.memory, 20 * size, True)
        self.zeros = self.centre + size

    def __dealloc__(self):
        free(self.memory.block)

    cdef int fit(self, Matrix data, numbers, Py_ssize_t n_samples) except -1:
        """Centre on about the median of so many rows, and bring a typical one near 1."""
        cdef MetricState state = self.metric.new_state()
        cdef const int32_t* rows = <const int32_t*> address(numbers)
        cdef Py_ssize_t n_rows = len(numbers)
        cdef Py_ssize_t padded = round_up(self.n_axes, PADDING), depth = 0, i
        cdef double[GAIN_SAMPLE + SORT_OVERRUN] sizes
        cdef int64_t[GAIN_SAMPLE + SORT_OVERRUN] labels
        while n_samples >= 3:
            n_samples, depth = n_samples // 3, depth + 1
        cdef cnp.npy_intp size = (2 * depth + 1) * padded
        samples = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, False)
        cdef double* scratch = <double*> address(samples)
        if depth:
            self.find_median(state, data, rows, n_rows, depth, scratch)
            memcpy(self.centre, scratch, padded * sizeof(double))
        n_samples = min(3 + 2 * depth, GAIN_SAMPLE)
        for i in range(n_samples):
            self.embed(state, data, rows[i * (n_rows - 1) // (n_samples - 1)], scratch)
            subtract(scratch, self.centre, padded)
            sizes[i], labels[i] = largest_magnitude(scratch, padded), i
        sort_few(sizes, labels, n_samples)
        return self.set_gain(data, gain_for(
            sizes[n_samples // 2] or sizes[n_samples - 1] or largest_magnitude(self.centre, padded)
        ))

    cdef int find_median(
        self, MetricState state, Matrix data, const int32_t* rows, Py_ssize_t n_rows, int depth,
        double* out,
    ) except -1:
        """For each axis, the median of the medians of the three thirds of the rows."""
        cdef Py_ssize_t padded = round_up(self.n_axes, PADDING), third = n_rows // 3, i, j
        cdef vdouble a, b, c
        if depth == 0 or third == 0:
            self.embed(state, data, rows[n_rows // 2], out)
            return 0
        for i in range(3):
            self.find_median(state, data, rows + i * third, third, depth - 1, out + i * padded)
        for j from 0 <= j < padded by WIDE_LANES:
            a, b, c = load_cells(out + j), load_cells(out + padded + j), load_cells(out + 2 * padded + j)
            store_doubles(out + j, max_double(min_double(a, b), min_double(max_double(a, b), c)))
        return 0

    cdef int set_gain(self, Matrix data, double gain) except -1:
        """Call it once the centre is in place, which it may move a little."""
        cdef float* narrow = <float*> (self.zeros + round_up(self.n_axes, 2 * PADDING))
        cdef Py_ssize_t j
        self.gain = min(gain, LARGEST_GAIN) if self.metric.geometry == NEGATED_DOT else gain
        if (
            data.cell_type != FLOAT64 and self.metric.embeds_as_is and 1e-28 < gain < 1e28
            or self.metric.embeds_direction and gain < 1 / ROUGHEST_DIRECTION
        ):
            self.gain, self.narrow_centre = <float> gain, narrow
            for j in range(self.n_axes):
                narrow[j] = self.centre[j]
                self.centre[j] = narrow[j]
        return 0

    cdef inline Scaling scaling(self) noexcept nogil:
        return Scaling(self.centre, self.narrow_centre, self.gain)

    cdef inline bint shows_bad_cells(self) noexcept nogil:
        """Whether a cell that is too large for any metric would be out of range here."""
        return self.gain * LARGEST_GAIN > 1

    cdef inline double embed(
        self, MetricState state, Matrix table, Py_ssize_t row, double* out
    ) except -1 nogil:
        self.metric.check(table, row, row + 1)
        return self.metric.embed(state, table, row, out)

    cdef int normalize(
        self, MetricState state, Matrix table, const int32_t* rows, Py_ssize_t count, Points* points
    ) except -1 nogil:
        """Also checks the rows, mostly for free."""
        cdef Py_ssize_t i
        points.count, points.errors = count, splat_float(0)
        if not self.metric.embeds_as_is:
            if not (self.narrow_centre and self.normalize_directions(table, rows, points)):
                self.normalize_embeddings(state, table, rows, points)
            return 0
        write_rows(table, rows, self.scaling(), points)
        if not (is_in_range(points) and self.shows_bad_cells()):
            for i in range(count):
                self.metric.check(table, rows[i], rows[i] + 1)
            clamp_points(points, self.n_axes)
        return 0

    cdef double normalize_exactly(
        self, MetricState state, Matrix table, Py_ssize_t row, double* out
    ) except -1 nogil:
        """One row in float64. Return the error of its embedding."""
        cdef double error = self.gain * self.embed(state, table, row, out)
        cdef vdouble place
        cdef Py_ssize_t j
        for j from 0 <= j < round_up(self.n_axes, PADDING) by WIDE_LANES:
            place = (load_cells(out + j) - load_cells(self.centre + j)) * splat_double(self.gain)
            store_doubles(out + j, clamp(place, -WIDEST_COORDINATE, WIDEST_COORDINATE))
        return error

    cdef int normalize_embeddings(
        self, MetricState state, Matrix table, const int32_t* rows, Points* points
    ) except -1 nogil:
        cdef Py_ssize_t padded = round_up(self.n_axes, PADDING), i
        cdef double[LANES] errors
        for i in range(points.count):
            if points.ahead:
                table.fetch(rows[i] + points.ahead)
            errors[i] = self.gain * self.embed(state, table, rows[i], points.embeddings + i * padded)
        self.normalize_vectors(points.embeddings, padded, errors, points)
        return 0

    cdef void normalize_vectors(
        self, const double* vectors, Py_ssize_t stride, const double* errors, Points* points
    ) noexcept nogil:
        cdef (const void*)[LANES] starts
        cdef Py_ssize_t i
        for i in range(LANES):
            starts[i] = vectors + min(i, points.count - 1) * stride
            (<float*> &points.errors)[i] = (1 + POINT_ERROR) * errors[min(i, points.count - 1)]
        write_columns(FLOAT64, starts, self.n_axes, 0, self.scaling(), points)
        if not is_in_range(points):
            clamp_points(points, self.n_axes)

    cdef bint normalize_directions(
        self, Matrix table, const int32_t* rows, Points* points
    ) noexcept nogil:
        """Make the unit vectors in float32, unless one of them would be too rough."""
        cdef Py_ssize_t count = self.n_axes, j
        cdef vfloat mean = splat_float(0), widest = mean, squares, factor, errors, place
        cdef float gain = self.gain
        write_rows(table, rows, Scaling(self.zeros, <const float*> self.zeros, 1), points)
        if self.metric.centres_rows:
            mean = sum_of_columns(points.columns, count, mean, False) / splat_float(count)
        squares = sum_of_columns(points.columns, count, mean, True)
        # The mean is off by a share of the row's length before centring.
        errors = sqrt_float(splat_float(1) + splat_float(count) * mean * mean / squares)
        errors *= splat_float(2 * summing_error(SUMMED_TOGETHER + count // SUMMED_TOGETHER))
        if not (
            is_in_range(points) and all_at_most(splat_float(2.0**-80), squares)
            and all_at_most(errors, splat_float(ROUGHEST_DIRECTION))
        ):
            return False
        factor = splat_float(gain) / sqrt_float(squares)
        for j in range(count):
            place = madd_float(
                column_at(points.columns, j)[0] - mean, factor,
                splat_float(-gain * self.narrow_centre[j]),
            )
            column_at(points.columns, j)[0], widest = place, max_float(widest, abs_float(place))
        points.widest, points.errors = widest, errors * splat_float(gain)
        return True


cdef inline bint is_in_range(const Points* points) noexcept nogil:
    return all_at_most(points.widest, splat_float(WIDEST_COORDINATE))


cdef void clamp_points(Points* points, Py_ssize_t n_axes) noexcept nogil:
    cdef vfloat most = splat_float(WIDEST_COORDINATE)
    cdef vfloat* values
    cdef Py_ssize_t j
    for j in range(n_axes):
        values = column_at(points.columns, j)
        values[0] = min_float(max_float(values[0], -most), most)
    points.widest = min_float(points.widest, most)


cdef double normalizing_cost(Metric metric, Matrix data) noexcept:
    """Rough nanoseconds for a row."""
    cdef double cost = 1 + max(1.2 * metric.n_axes / LANES, 1.5 * data.stream_cost)
    if metric.embeds_direction:
        return 2 + cost + 0.8 * metric.n_axes / LANES
    return cost if metric.embeds_as_is else 2 * cost + 10 + metric.cost
