# Rows as float32 points, from which the float32 scan and the quantizers both start.

cdef float WIDEST_COORDINATE = 2.0**30  # Within it, no filter's arithmetic overflows float32.
cdef double LARGEST_GAIN = 2.0**400  # for an inner product, which multiplies two gains
cdef double ROUGHEST_DIRECTION = 2.0**-12  # the most error to accept in a float32 unit vector
cdef enum:
    GAIN_SAMPLE = 9  # rows


@cython.final
@cython.internal
cdef class Normalizer:
    """Turns a row into a *point*: gain * (embedding - centre), clamped, in float32.

    The centre and the gain bring typical points near 1, where float32 is precise. No choice of
    them is wrong: each coordinate is within POINT_ERROR of its true value, and clamping it to
    WIDEST_COORDINATE brings no two points further apart, so a lower bound stays one. Once `fit` or
    `set_gain` has run, it never changes. It also checks the rows of an unchecked matrix.
    """
    cdef Metric metric
    cdef Py_ssize_t n_axes, padded
    cdef Buffer memory
    cdef double* centre
    cdef const double* zeros
    cdef float* centre32  # as in Scaling
    cdef double gain

    def __cinit__(self, Metric metric, Py_ssize_t n_axes):
        cdef Py_ssize_t size = round_up(n_axes, 2 * PADDING)
        self.metric, self.n_axes, self.padded = metric, n_axes, round_up(n_axes, PADDING)
        self.centre = <double*> reserve(&self.memory, (8 + 8 + 4) * size, True)
        self.zeros, self.gain = self.centre + size, 1

    def __dealloc__(self):
        free(self.memory.block)

    cdef int fit(self, Matrix data, row_ids, Py_ssize_t n_samples) except -1:
        """Centre on about the median of so many rows, and bring a typical one near 1."""
        cdef MetricState state = self.metric.new_state()
        cdef const int32_t* ids = <const int32_t*> address(row_ids)
        cdef Py_ssize_t n_rows = len(row_ids), padded = self.padded, depth = 0, i
        cdef double[GAIN_SAMPLE + SORT_OVERRUN] sizes
        cdef int64_t[GAIN_SAMPLE + SORT_OVERRUN] labels
        while n_samples >= 3:
            n_samples, depth = n_samples // 3, depth + 1
        cdef cnp.npy_intp size = (2 * depth + 1) * padded
        samples = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, False)
        cdef double* scratch = <double*> address(samples)
        if depth:
            self.find_median(state, data, ids, n_rows, depth, scratch)
            memcpy(self.centre, scratch, padded * sizeof(double))
        n_samples = min(3 + 2 * depth, GAIN_SAMPLE)
        for i in range(n_samples):
            self.embed(state, data, ids[i * (n_rows - 1) // (n_samples - 1)], scratch)
            subtract(scratch, self.centre, padded)
            sizes[i], labels[i] = largest_magnitude(scratch, padded), i
        sort_few(sizes, labels, n_samples)
        cdef double typical = sizes[n_samples // 2] or sizes[n_samples - 1]
        return self.set_gain(data, gain_for(typical or largest_magnitude(self.centre, padded)))

    cdef int find_median(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t n_rows, int depth,
        double* out,
    ) except -1:
        """For each axis, the median of the medians of the three thirds of the rows."""
        cdef Py_ssize_t padded = self.padded, third = n_rows // 3, i, j
        cdef vdouble a, b, c
        if depth == 0 or third == 0:
            self.embed(state, data, row_ids[n_rows // 2], out)
            return 0
        for i in range(3):
            self.find_median(state, data, row_ids + i * third, third, depth - 1, out + i * padded)
        for j from 0 <= j < padded by WIDE_LANES:
            a, b = load_cells(out + j), load_cells(out + padded + j)
            c = load_cells(out + 2 * padded + j)
            store_doubles(out + j, max_double(min_double(a, b), min_double(max_double(a, b), c)))
        return 0

    cdef int set_gain(self, Matrix data, double gain) except -1:
        """Set the centre first: where float32 arithmetic will do, this rounds both to float32."""
        cdef Py_ssize_t j
        self.gain = min(gain, LARGEST_GAIN) if self.metric.geometry == NEGATED_DOT else gain
        if (
            data.cell_type != FLOAT64 and self.metric.embeds_as_is and 1e-28 < gain < 1e28
            or self.metric.embeds_direction and gain < 1 / ROUGHEST_DIRECTION
        ):
            self.gain = <float> gain
            self.centre32 = <float*> (self.zeros + round_up(self.n_axes, 2 * PADDING))
            for j in range(self.n_axes):
                self.centre32[j] = self.centre[j]
                self.centre[j] = self.centre32[j]
        return 0

    cdef inline Scaling scaling(self) noexcept nogil:
        return Scaling(self.centre, self.centre32, self.gain)

    cdef inline bint shows_bad_cells(self) noexcept nogil:
        """Whether a cell that is too large for any metric would put its point out of range."""
        return self.gain * LARGEST_GAIN > 1

    cdef inline double embed(
        self, MetricState state, Matrix matrix, Py_ssize_t row_id, double* out
    ) except -1 nogil:
        self.metric.check(matrix, row_id, row_id + 1)
        return self.metric.embed(state, matrix, row_id, out)

    cdef int normalize(
        self, MetricState state, Matrix matrix, const int32_t* row_ids, Points* points
    ) except -1 nogil:
        """Make the points of `points.count` rows."""
        cdef double[LANES] errors
        cdef Py_ssize_t padded = self.padded, i
        points.errors = splat_float(0)
        if self.metric.embeds_as_is:
            transpose_rows(matrix, row_ids, self.scaling(), points)
            # Rows in range are valid. Sparing them the check makes one query 2.0 times as fast.
            if not (is_in_range(points) and self.shows_bad_cells()):
                for i in range(points.count):
                    self.metric.check(matrix, row_ids[i], row_ids[i] + 1)
                self.clamp_points(points)
        elif not (self.centre32 and self.normalize_directions(matrix, row_ids, points)):
            for i in range(points.count):
                if points.ahead:
                    matrix.fetch(row_ids[i] + points.ahead)
                errors[i] = self.embed(state, matrix, row_ids[i], points.embeddings + i * padded)
                errors[i] *= self.gain
            self.normalize_vectors(points.embeddings, errors, points)
        return 0

    cdef double normalize_in_float64(
        self, MetricState state, Matrix matrix, Py_ssize_t row_id, double* out
    ) except -1 nogil:
        """Write one point as a padded row, and return the error of its embedding."""
        cdef double error = self.gain * self.embed(state, matrix, row_id, out)
        self.normalize_in_place(out)
        return error

    cdef void normalize_in_place(self, double* cells) noexcept nogil:
        """Turn one padded embedding into its point, in float64."""
        cdef vdouble point
        cdef Py_ssize_t j
        for j from 0 <= j < self.padded by WIDE_LANES:
            point = (load_cells(cells + j) - load_cells(self.centre + j)) * splat_double(self.gain)
            store_doubles(cells + j, clamp(point, -WIDEST_COORDINATE, WIDEST_COORDINATE))

    cdef cnp.ndarray origin(self):
        """The point of the zero vector."""
        point = np.zeros(self.padded)
        self.normalize_in_place(<double*> address(point))
        return point

    cdef void normalize_vectors(self, double* cells, double* errors, Points* points) noexcept nogil:
        """The same for padded embeddings, whose errors are already in the points' units."""
        cdef (const void*)[LANES] rows
        cdef Py_ssize_t i
        for i in range(LANES):
            rows[i] = cells + min(i, points.count - 1) * self.padded
            (<float*> &points.errors)[i] = (1 + POINT_ERROR) * errors[min(i, points.count - 1)]
        write_columns(FLOAT64, rows, self.n_axes, 0, self.scaling(), points)
        if not is_in_range(points):
            self.clamp_points(points)

    cdef bint normalize_directions(
        self, Matrix matrix, const int32_t* row_ids, Points* points
    ) noexcept nogil:
        """Make unit vectors in float32 (1.75 times as fast). Return False if one is too rough."""
        cdef Py_ssize_t count = self.n_axes, j
        cdef vfloat mean = splat_float(0), widest = mean, squares, factor, errors, value
        cdef float gain = self.gain
        transpose_rows(matrix, row_ids, Scaling(self.zeros, <const float*> self.zeros, 1), points)
        if self.metric.centres_rows:
            mean = sum_of_columns(points.columns, count, mean, False) / splat_float(count)
        squares = sum_of_columns(points.columns, count, mean, True)
        # The mean is off by a share of the row's length before centring.
        errors = sqrt_float(splat_float(1) + splat_float(count) * mean * mean / squares)
        errors *= splat_float(2 * summing_error(SUMMED_TOGETHER + count // SUMMED_TOGETHER))
        if not (
            is_in_range(points) and all_at_most(splat_float(2.0**-80), squares)  # No underflow.
            and all_at_most(errors, splat_float(ROUGHEST_DIRECTION))
        ):
            return False
        factor = splat_float(gain) / sqrt_float(squares)
        for j in range(count):
            value = column_at(points.columns, j)[0] - mean
            value = madd_float(value, factor, splat_float(-gain * self.centre32[j]))
            column_at(points.columns, j)[0], widest = value, max_float(widest, abs_float(value))
        points.widest, points.errors = widest, errors * splat_float(gain)
        return True

    cdef void clamp_points(self, Points* points) noexcept nogil:
        cdef vfloat most = splat_float(WIDEST_COORDINATE)
        cdef vfloat* values
        cdef Py_ssize_t j
        for j in range(self.n_axes):
            values = column_at(points.columns, j)
            values[0] = min_float(max_float(values[0], -most), most)
        points.widest = min_float(points.widest, most)


cdef inline bint is_in_range(const Points* points) noexcept nogil:
    return all_at_most(points.widest, splat_float(WIDEST_COORDINATE))


cdef inline Py_ssize_t embedding_bytes(Metric metric) noexcept nogil:
    return 0 if metric.embeds_as_is else 8 * LANES * round_up(metric.n_axes, PADDING)


cdef double NORMALIZE_ROW_NS = 1  # for any row
cdef double NORMALIZE_VECTOR_NS = 1.2  # for each LANES of its cells
cdef double NORMALIZE_STREAMS = 1.5  # or so many times the cost of reading it, if that is more
cdef double DIRECTION_ROW_NS = 2  # more for a unit vector
cdef double DIRECTION_VECTOR_NS = 0.8  # and for each LANES of its cells
cdef double EMBED_ROW_NS = 10  # more for any other embedding, which also takes a second pass


cdef double normalizing_cost(Metric metric, Matrix data) noexcept:
    cdef double n_vectors = <double> metric.n_axes / LANES, cost = NORMALIZE_ROW_NS
    cost += max(NORMALIZE_VECTOR_NS * n_vectors, NORMALIZE_STREAMS * data.stream_cost)
    if metric.embeds_direction:
        return DIRECTION_ROW_NS + cost + DIRECTION_VECTOR_NS * n_vectors
    return cost if metric.embeds_as_is else 2 * cost + EMBED_ROW_NS + metric.cost
