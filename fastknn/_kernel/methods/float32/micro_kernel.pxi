# The float32 micro-kernel: distances from a tile of queries to a block of packed rows.
#
# It writes a row of the table of bounds for each query, and the minimum of each lane of that row.
# A bound is a plain float32 distance between points (for L2, its square). The searcher's cutoff
# allows for the rounding.

cdef struct Float32Block:
    const int32_t* row_ids
    Py_ssize_t n_rows, n_axes
    # A panel holds PANEL rows: a column that is infinite where a row is missing, then their points.
    vfloat* panels
    double error, widest  # the largest among its points


cdef struct Float32Query:
    BlockRefinement refinement
    const float* point  # one lane of some columns, so its coordinates are LANES apart
    double error, widest


cdef struct BoundTable:
    float* bounds
    Py_ssize_t stride
    aligned_vfloat[FLOAT32_QUERIES] lowest


cdef inline vfloat add_axis(Geometry geometry, vfloat total, vfloat a, vfloat b) noexcept nogil:
    if geometry == L2:
        return madd_float(a - b, a - b, total)
    if geometry == NEGATED_DOT:
        return madd_float(a, -b, total)
    return join_sums(geometry, total, abs_float(a - b))


cdef inline vfloat join_sums(Geometry geometry, vfloat a, vfloat b) noexcept nogil:
    return larger_magnitude(a, b) if geometry == L_INFINITY else a + b


cdef inline void bound_tile(
    Geometry geometry, int height, const Float32Block* block, const float* points, BoundTable* out
) noexcept nogil:
    cdef vfloat[FLOAT32_QUERIES][TILE_VECTORS] totals
    cdef vfloat[FLOAT32_QUERIES] lowest
    cdef vfloat rows, query
    cdef const vfloat* panel = block.panels
    cdef float* bounds = out.bounds
    cdef Py_ssize_t n_rows = block.n_rows, n_axes = block.n_axes, stride = out.stride
    cdef Py_ssize_t first, q, v, j
    for q in range(height):
        lowest[q] = splat_float(INFINITY)
    for first from 0 <= first < n_rows by PANEL:
        for q in range(height):
            for v in range(TILE_VECTORS):
                totals[q][v] = panel[v]
        panel, j = panel + TILE_VECTORS, 0
        while True:
            for q in range(height):
                for v in range(TILE_VECTORS):
                    rows, query = panel[j * TILE_VECTORS + v], splat_float(points[j * LANES + q])
                    totals[q][v] = add_axis(geometry, totals[q][v], rows, query)
            j += 1
            if j == n_axes:
                break
        panel += round_up(n_axes, 4) * TILE_VECTORS
        for q in range(height):
            for v in range(TILE_VECTORS):
                (<vfloat*> (bounds + q * stride + first))[v] = totals[q][v]
            for v in range(1, TILE_VECTORS):
                totals[q][0] = min_float(totals[q][0], totals[q][v])
            lowest[q] = min_float(lowest[q], totals[q][0])
    for q in range(height):
        out.lowest[q] = lowest[q]


cdef inline void bound_one_or_tile(
    Geometry geometry, int height, const Float32Block* block, const float* points, BoundTable* out
) noexcept nogil:
    if height == 1:
        bound_tile(geometry, 1, block, points, out)
    else:
        bound_tile(geometry, FLOAT32_QUERIES, block, points, out)


cdef void bound_panels(
    Geometry geometry, int height, const Float32Block* block, const float* points, BoundTable* out
) noexcept nogil:
    """For up to FLOAT32_QUERIES points in adjacent lanes. Each call compiles to its own loops."""
    if geometry == L2:
        bound_one_or_tile(L2, height, block, points, out)
    elif geometry == L1:
        bound_one_or_tile(L1, height, block, points, out)
    elif geometry == L_INFINITY:
        bound_one_or_tile(L_INFINITY, height, block, points, out)
    else:
        bound_one_or_tile(NEGATED_DOT, height, block, points, out)
