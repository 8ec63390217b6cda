# A code for data with few effective dimensions: a point's place along the leading principal
# axes, and its distance from them. No two points are further apart there than they really are.
#
# The linear algebra is done here because a BLAS leaves its threads spinning for some time after
# each call, in competition with the search.

cdef enum:
    STRIP = TILE_VECTORS * WIDE_LANES  # columns of a matrix that are multiplied together
    AXES_SAMPLE = 1536


cdef inline void multiply_tile(
    const double* left, Py_ssize_t count, Py_ssize_t depth, const vdouble* strips,
    Py_ssize_t width, double* out,
) noexcept nogil:
    """Up to TILE_QUERIES rows of `depth` numbers, times a matrix from `to_strips`."""
    cdef vdouble[TILE_QUERIES][TILE_VECTORS] sums
    cdef (const double*)[TILE_QUERIES] rows
    cdef Py_ssize_t column, i, j, v
    for i in range(TILE_QUERIES):
        rows[i] = left + min(i, count - 1) * depth
    for column from 0 <= column < width by STRIP:
        for i in range(TILE_QUERIES):
            for v in range(TILE_VECTORS):
                sums[i][v] = splat_double(0)
        for j in range(depth):
            for i in range(TILE_QUERIES):
                for v in range(TILE_VECTORS):
                    sums[i][v] = madd_double(splat_double(rows[i][j]), strips[v], sums[i][v])
            strips += TILE_VECTORS
        for i in range(TILE_QUERIES):
            for v in range(TILE_VECTORS):
                store(out + min(i, count - 1) * width + column + v * WIDE_LANES, sums[i][v])


cdef cnp.ndarray to_strips(matrix):
    strips = matrix.reshape(len(matrix), -1, STRIP).transpose(1, 0, 2)
    result = aligned_bytes(strips.nbytes).view(np.float64).reshape(strips.shape)
    result[...] = strips
    return result


cdef cnp.ndarray matrix_product(left, right, spread):
    """`left @ right`, where the columns of `right` are a multiple of STRIP."""
    cdef Py_ssize_t depth = len(right), width = right.shape[1]
    left, right, result = np.ascontiguousarray(left), to_strips(right), np.empty((len(left), width))

    def multiply_rows(Py_ssize_t start, Py_ssize_t stop):
        cdef const double* rows = <const double*> address(left)
        cdef const vdouble* strips = <const vdouble*> address(right)
        cdef double* out = <double*> address(result)
        cdef Py_ssize_t i
        with nogil:
            for i from start <= i < stop by TILE_QUERIES:
                multiply_tile(
                    rows + i * depth, min(TILE_QUERIES, stop - i), depth, strips, width,
                    out + i * width,
                )

    spread(multiply_rows, len(left), product_cost(depth, width))
    return result


cdef inline double product_cost(Py_ssize_t depth, Py_ssize_t width) noexcept nogil:
    return 0.15 * depth * width / WIDE_LANES


cdef cnp.ndarray orthonormal(columns):
    """Gram-Schmidt. A column that depends on those before it becomes zero."""
    cdef cnp.ndarray result = np.array(columns.T, order="C")
    cdef double* axes = <double*> address(result)
    cdef Py_ssize_t n_axes = result.shape[0], padded = result.shape[1], i, earlier, j
    cdef double* axis
    cdef const double* other
    cdef double before, after
    cdef vdouble overlap
    with nogil:
        for i in range(n_axes):
            axis = axes + i * padded
            before = dot(axis, axis, padded)
            for earlier in range(i):
                other = axes + earlier * padded
                overlap = splat_double(-dot(axis, other, padded))
                for j from 0 <= j < padded by WIDE_LANES:
                    store(axis + j, madd_double(overlap, load(other + j), load(axis + j)))
            after = dot(axis, axis, padded)
            multiply(axis, 1 / sqrt(after) if after > 1e-14 * before + 1e-200 else 0, padded)
    return result.T


cdef cnp.ndarray sample_directions(Metric metric, Rows data, rows, Py_ssize_t most):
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


def effective_dimensions(Metric metric, Rows data, rows):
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


cdef cnp.ndarray principal_axes(points, Py_ssize_t width, spread):
    """Orthonormal columns that about span the leading axes, and then a column of zeros."""
    axes = points[np.arange(width) * len(points) // width].T
    transposed = np.ascontiguousarray(points.T)
    for _ in range(2):
        axes = orthonormal(matrix_product(transposed, matrix_product(points, axes, spread), spread))
    # Mixed, they are all about as long, which suits rounding on one scale.
    mixing = np.sin(np.arange(1, width * width + 1) ** 2.0).reshape(width, width)
    mixing[width - 1] = mixing[:, width - 1] = 0
    return orthonormal(matrix_product(axes, mixing, spread))


@cython.final
cdef class ProjectionCode(DistanceCode):
    cdef cnp.ndarray strips
    cdef Frame projected_frame
    cdef Py_ssize_t embedded  # the padded size of the metric's embedding
    cdef double relative_error

    def __init__(self, Metric metric, Rows data, rows, spread):
        DistanceCode.__init__(self, metric, data, rows, 8)
        self.name, self.n_axes = "projection", projected_axes(metric)
        self.n_words, self.embedded = dot_words(self.n_axes, 8), round_up(metric.n_axes, PADDING)
        self.n_spare = LANES * (self.embedded + self.n_axes)
        self.projected_frame = Frame(metric, self.n_axes)
        self.locate_cost = product_cost(self.embedded, self.n_axes)
        axes = principal_axes(
            sample_directions(metric, data, rows, AXES_SAMPLE), self.n_axes, spread
        )
        self.strips = to_strips(axes)
        # How far the axes are from orthonormal is measured, not assumed.
        overlaps = matrix_product(axes.T, axes, spread)
        defect = np.abs(overlaps - np.diag(axes.any(axis=0))).sum(axis=0).max()
        self.relative_error = 4 * sqrt(
            defect + 2 * self.n_axes * (self.embedded + 8) * UNIT_ROUNDOFF
        )

    cdef int locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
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
            errors[i] = self.frame.place_exactly(work, table, rows[i], whole + i * embedded)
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
        self.projected_frame.place_vectors(places, stride, errors, &encoder.points)
        return 0
