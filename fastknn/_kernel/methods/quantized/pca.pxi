# A code for data with few effective dimensions: a point's place along the leading principal
# axes, and its distance from them. No two points are further apart there than they really are.

cdef enum:
    AXES_SAMPLE = 1536
    FEWEST_PCA_AXES = 128
    MOST_PCA_AXES = 1 << 14


cdef cnp.ndarray sample_directions(Metric metric, Matrix data, rows, Py_ssize_t most):
    """Centred points as unit vectors, so that no outlier counts for more than another row."""
    cdef cnp.ndarray points = sample_points(metric, data, rows, most)
    cdef Py_ssize_t padded = points.shape[1], i
    cdef double* point
    points -= (points / len(points)).sum(axis=0)
    for i in range(len(points)):
        point = <double*> address(points) + i * padded
        multiply(point, gain_for(largest_magnitude(point, padded)), padded)
        multiply(point, 1 / max(sqrt(dot(point, point, padded)), 1e-100), padded)
    return points


cdef double effective_dimensions(Metric metric, Matrix data, rows) except -1:
    """One over the mean squared cosine between rows: d for noise in d columns."""
    cdef cnp.ndarray points = sample_directions(metric, data, rows, 32)
    cdef const double* cells = <const double*> address(points)
    cdef Py_ssize_t count = points.shape[0], padded = points.shape[1], i, j
    cdef double total = 0
    for i in range(count):
        for j in range(i):
            total += (dot(cells + i * padded, cells + j * padded, padded) + 1.0 / count) ** 2
    return count * (count - 1) / 2.0 / max(total, 1e-100)


cdef Py_ssize_t projected_axes(Metric metric):
    return min(round_up(metric.n_axes // 4 + 1, 32), 256)


cdef cnp.ndarray principal_axes(points, Py_ssize_t width, parallel_for):
    """Orthonormal columns that about span the leading axes, and then a column of zeros."""
    axes = points[np.arange(width) * len(points) // width].T
    transposed = np.ascontiguousarray(points.T)
    for _ in range(2):
        axes = orthonormal(matrix_product(transposed, matrix_product(points, axes, parallel_for), parallel_for))
    # Mixed, they are all about as long, which suits rounding on one scale.
    mixing = np.sin(np.arange(1, width * width + 1) ** 2.0).reshape(width, width)
    mixing[width - 1] = mixing[:, width - 1] = 0
    return orthonormal(matrix_product(axes, mixing, parallel_for))


@cython.final
@cython.internal
cdef class PcaQuantizer(DistanceQuantizer):
    cdef cnp.ndarray strips
    cdef Normalizer projected_normalizer
    cdef Py_ssize_t embedded  # the padded size of the metric's embedding
    cdef double relative_error

    def __init__(self, Metric metric, Matrix data, rows, parallel_for):
        DistanceQuantizer.__init__(self, metric, data, rows, 8)
        self.n_axes = projected_axes(metric)
        self.n_words, self.embedded = dot_words(self.n_axes, 8), round_up(metric.n_axes, PADDING)
        self.n_spare = LANES * (self.embedded + self.n_axes)
        self.projected_normalizer = Normalizer(metric, self.n_axes)
        self.locate_cost = product_cost(self.embedded, self.n_axes)
        axes = principal_axes(
            sample_directions(metric, data, rows, AXES_SAMPLE), self.n_axes, parallel_for
        )
        self.strips = to_strips(axes)
        # How far the axes are from orthonormal is measured, not assumed.
        overlaps = matrix_product(axes.T, axes, parallel_for)
        defect = np.abs(overlaps - np.diag(axes.any(axis=0))).sum(axis=0).max()
        self.relative_error = 4 * sqrt(
            defect + 2 * self.n_axes * (self.embedded + 8) * UNIT_ROUNDOFF
        )

    cdef int locate(
        self, MetricState state, Matrix table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        Encoder* encoder,
    ) except -1 nogil:
        cdef Py_ssize_t embedded = self.embedded, stride = self.n_axes, i
        cdef double* whole = encoder.spare
        cdef double* places = whole + LANES * embedded
        cdef double* place
        cdef double[LANES] errors
        cdef double squared_norm
        for i in range(count):
            if encoder.points.ahead:
                table.fetch(rows[i] + encoder.points.ahead)
            errors[i] = self.normalizer.normalize_exactly(state, table, rows[i], whole + i * embedded)
        for i from 0 <= i < count by TILE_QUERIES:
            multiply_tile(
                whole + i * embedded, min(TILE_QUERIES, count - i), embedded,
                <const vdouble*> cnp.PyArray_DATA(self.strips), stride, places + i * stride,
            )
        for i in range(count):
            place = places + i * stride
            squared_norm = dot(whole + i * embedded, whole + i * embedded, embedded)
            place[stride - 1] = sqrt(max(squared_norm - dot(place, place, stride), 0))
            errors[i] += self.relative_error * sqrt(squared_norm)
        encoder.points.count = count
        self.projected_normalizer.normalize_vectors(places, stride, errors, &encoder.points)
        return 0


@cython.final
@cython.internal
cdef class PcaScan(QuantizedScan):
    def supports(self, Metric metric):
        return metric.geometry == L2 and FEWEST_PCA_AXES <= metric.n_axes <= MOST_PCA_AXES

    def deserves_trial(self, Problem problem, Cost typical, double best):
        return typical.total(problem.n_queries) < 0.7 * best and (
            effective_dimensions(problem.metric, problem.data, problem.row_ids)
            < problem.metric.n_axes / 16.0
        )

    cdef Quantizer fit(self, Problem problem):
        return PcaQuantizer(problem.metric, problem.data, problem.row_ids, problem.parallel_for)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.encode += product_cost(metric.n_axes, projected_axes(metric))
        cost.fit = 10 * AXES_SAMPLE * cost.encode
        cost.pair = tile_cost(DOT8, dot_words(projected_axes(metric), 8))
