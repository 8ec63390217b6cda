# The quantizer for data with few effective dimensions.

cdef enum:
    PCA_SAMPLE = 1536  # rows to fit the axes to
    DIMENSION_SAMPLE = 32  # rows to judge the effective dimensions from
    FEWEST_PCA_AXES = 128
    MOST_PCA_AXES = 1 << 14
    MOST_PROJECTED_AXES = 256
cdef double PCA_FIT_PASSES = 10  # Fitting costs as much as encoding the sample so many times.
cdef double PCA_TRIAL_COST = 0.7  # A trial needs a typical cost under this share of the best,
cdef double PCA_TRIAL_DIMENSIONS = 1 / 16.0  # and effective dimensions under this share of all.


cdef cnp.ndarray sample_directions(Metric metric, Matrix data, row_ids, Py_ssize_t most):
    """Centred points as unit vectors, so that no outlier counts for more than another row."""
    cdef cnp.ndarray points = sample_embeddings(metric, data, row_ids, most)
    cdef Py_ssize_t padded = points.shape[1], i
    cdef double* point
    points -= (points / len(points)).sum(axis=0)
    for i in range(len(points)):
        point = <double*> address(points) + i * padded
        multiply(point, gain_for(largest_magnitude(point, padded)), padded)
        multiply(point, 1 / max(sqrt(dot(point, point, padded)), 1e-100), padded)
    return points


cdef double effective_dimensions(Metric metric, Matrix data, row_ids) except -1:
    """One over the mean squared cosine between rows: d for noise in d columns."""
    cdef cnp.ndarray points = sample_directions(metric, data, row_ids, DIMENSION_SAMPLE)
    cdef const double* cells = <const double*> address(points)
    cdef Py_ssize_t count = points.shape[0], padded = points.shape[1], i, j
    cdef double total = 0
    for i in range(count):
        for j in range(i):
            total += (dot(cells + i * padded, cells + j * padded, padded) + 1.0 / count) ** 2
    return count * (count - 1) / 2.0 / max(total, 1e-100)


cdef Py_ssize_t projected_axes(Metric metric):
    return min(round_up(metric.n_axes // 4 + 1, 32), MOST_PROJECTED_AXES)


cdef cnp.ndarray principal_axes(points, Py_ssize_t width, parallel_for):
    """Orthonormal columns near the leading axes, by subspace iteration. The last is zero."""
    axes = points[np.arange(width) * len(points) // width].T
    transposed = np.ascontiguousarray(points.T)
    for _ in range(2):
        scores = matrix_product(points, axes, parallel_for)
        axes = orthonormal(matrix_product(transposed, scores, parallel_for))
    # A pseudo-random rotation evens out their variances, which suits rounding on one scale.
    mixing = np.sin(np.arange(1, width * width + 1) ** 2.0).reshape(width, width)
    mixing[width - 1] = mixing[:, width - 1] = 0
    return orthonormal(matrix_product(axes, mixing, parallel_for))


@cython.final
@cython.internal
cdef class PcaQuantizer(L2Quantizer):
    """Rounds a point's coordinates along the leading principal axes and, as a last one, its
    distance from their span. That map brings no two points further apart, so the L2 bound holds.
    """
    cdef cnp.ndarray strips
    cdef Normalizer projected_normalizer
    cdef Py_ssize_t padded  # the size of the metric's embedding
    cdef double relative_error

    def __init__(self, Metric metric, Matrix data, row_ids, parallel_for):
        L2Quantizer.__init__(self, metric, data, row_ids, 8)
        self.n_axes = projected_axes(metric)
        self.n_words, self.padded = dot_words(self.n_axes, 8), round_up(metric.n_axes, PADDING)
        self.n_spare = LANES * (self.padded + self.n_axes)
        self.projected_normalizer = Normalizer(metric, self.n_axes)
        self.load_cost = product_cost(self.padded, self.n_axes)
        sample = sample_directions(metric, data, row_ids, PCA_SAMPLE)
        axes = principal_axes(sample, self.n_axes, parallel_for)
        self.strips = to_strips(axes)
        # How far the axes are from orthonormal is measured, not assumed.
        overlaps = matrix_product(axes.T, axes, parallel_for)
        defect = np.abs(overlaps - np.diag(axes.any(axis=0))).sum(axis=0).max()
        defect += 2 * self.n_axes * (self.padded + 8) * UNIT_ROUNDOFF
        self.relative_error = 4 * sqrt(defect)

    cdef int load(
        self, MetricState state, Matrix matrix, const int32_t* row_ids, Encoder* encoder
    ) except -1 nogil:
        cdef Py_ssize_t padded = self.padded, stride = self.n_axes, count = encoder.points.count, i
        cdef double* points = encoder.spare
        cdef double* projected = points + LANES * padded
        cdef double* point
        cdef double* out
        cdef double[LANES] errors
        cdef double squared_norm
        for i in range(count):
            if encoder.points.ahead:
                matrix.fetch(row_ids[i] + encoder.points.ahead)
            point = points + i * padded
            errors[i] = self.normalizer.normalize_in_float64(state, matrix, row_ids[i], point)
        cdef const vdouble* strips = <const vdouble*> cnp.PyArray_DATA(self.strips)
        for i from 0 <= i < count by TILE_QUERIES:
            point, out = points + i * padded, projected + i * stride
            multiply_tile(point, count - i, padded, strips, stride, out)
        for i in range(count):
            point, out = points + i * padded, projected + i * stride
            squared_norm = dot(point, point, padded)
            out[stride - 1] = sqrt(max(squared_norm - dot(out, out, stride), 0))
            errors[i] += self.relative_error * sqrt(squared_norm)
        self.projected_normalizer.normalize_vectors(projected, errors, &encoder.points)
        return 0


@cython.internal
cdef class PcaScan(QuantizedScan):
    def supports(self, Metric metric):
        return metric.geometry == L2 and FEWEST_PCA_AXES <= metric.n_axes <= MOST_PCA_AXES

    def deserves_trial(self, Problem problem, Cost typical, double best):
        return typical.total(problem.n_queries) < PCA_TRIAL_COST * best and (
            effective_dimensions(problem.metric, problem.data, problem.row_ids)
            < PCA_TRIAL_DIMENSIONS * problem.metric.n_axes
        )

    cdef Quantizer fit(self, Problem problem):
        return PcaQuantizer(problem.metric, problem.data, problem.row_ids, problem.parallel_for)

    cdef void adjust_cost(self, Metric metric, QuantizerCost* cost) noexcept:
        cost.encode += product_cost(metric.n_axes, projected_axes(metric))
        cost.fit = PCA_FIT_PASSES * PCA_SAMPLE * cost.encode
        cost.pair = tile_cost(DOT8, dot_words(projected_axes(metric), 8))
