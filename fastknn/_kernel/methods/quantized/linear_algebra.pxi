# Matrix products and Gram-Schmidt, for the principal axes.
#
# They are done here because a BLAS leaves its threads spinning for some time after each call, in
# competition with the search.

cdef enum:
    STRIP = TILE_VECTORS * WIDE_LANES  # columns of a matrix that are multiplied together
cdef double MADD_VECTOR_NS = 0.15  # for WIDE_LANES multiply-adds


cdef inline void multiply_tile(
    const double* left, Py_ssize_t count, Py_ssize_t depth, const vdouble* strips,
    Py_ssize_t width, double* out,
) noexcept nogil:
    """The first TILE_QUERIES of `count` rows of `depth` cells, times a matrix from `to_strips`."""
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
                store_doubles(out + min(i, count - 1) * width + column + v * WIDE_LANES, sums[i][v])


cdef cnp.ndarray to_strips(matrix):
    if matrix.shape[1] % STRIP:
        matrix = np.hstack([matrix, np.zeros((len(matrix), -matrix.shape[1] % <object> STRIP))])
    strips = matrix.reshape(len(matrix), -1, STRIP).transpose(1, 0, 2)
    result = aligned_bytes(strips.nbytes).view(np.float64).reshape(strips.shape)
    result[...] = strips
    return result


cdef cnp.ndarray matrix_product(left, right, parallel_for):
    cdef Py_ssize_t n_columns = right.shape[1], depth = len(right)
    cdef Py_ssize_t width = round_up(n_columns, STRIP)
    left, right, result = np.ascontiguousarray(left), to_strips(right), np.empty((len(left), width))

    def multiply_rows(Py_ssize_t start, Py_ssize_t stop):
        cdef const double* rows = <const double*> address(left)
        cdef const vdouble* strips = <const vdouble*> address(right)
        cdef double* out = <double*> address(result)
        cdef Py_ssize_t i
        with nogil:
            for i from start <= i < stop by TILE_QUERIES:
                multiply_tile(rows + i * depth, stop - i, depth, strips, width, out + i * width)

    parallel_for(multiply_rows, len(left), product_cost(depth, width))
    return result[:, :n_columns]


cdef inline double product_cost(Py_ssize_t depth, Py_ssize_t width) noexcept nogil:
    return MADD_VECTOR_NS * depth * width / WIDE_LANES


cdef cnp.ndarray orthonormal(columns):
    """Gram-Schmidt. A column that depends on those before it becomes zero."""
    cdef cnp.ndarray result = np.array(columns.T, order="C")
    cdef double* axes = <double*> address(result)
    cdef Py_ssize_t n_axes = result.shape[0], padded = result.shape[1], i, earlier, j
    cdef double* axis
    cdef const double* other
    cdef double before, after
    cdef vdouble overlap, rest
    with nogil:
        for i in range(n_axes):
            axis = axes + i * padded
            before = dot(axis, axis, padded)
            for earlier in range(i):
                other = axes + earlier * padded
                overlap = splat_double(-dot(axis, other, padded))
                for j from 0 <= j < padded by WIDE_LANES:
                    rest = madd_double(overlap, load_cells(other + j), load_cells(axis + j))
                    store_doubles(axis + j, rest)
            after = dot(axis, axis, padded)
            multiply(axis, 1 / sqrt(after) if after > 1e-14 * before + 1e-200 else 0, padded)
    return result.T
