# The sieve's inner loops: float32 distances (for L2, their squares) to a block of rows.
# They write a line of `bounds` for each query, and the lowest that each lane of it holds.

cdef struct Block:
    const int32_t* rows
    Py_ssize_t n_rows
    # Of PANEL rows each: a column that is infinite where a row is missing, then their points.
    vfloat* panels
    double error, widest  # the largest among its points


cdef struct Float32Query:
    # A query.
    BlockRefinement refinement
    const float* point  # a lane of some columns
    double error, widest


cdef struct BoundTable:
    float* bounds
    Py_ssize_t width
    aligned_vfloat[FLOAT32_QUERIES] lowest


cdef inline vfloat add_axis(Geometry geometry, vfloat total, vfloat a, vfloat b) noexcept nogil:
    if geometry == L2:
        return madd_float(a - b, a - b, total)
    if geometry == NEGATED_DOT:
        return madd_float(a, -b, total)
    return join_sums(geometry, total, abs_float(a - b))


cdef inline vfloat join_sums(Geometry geometry, vfloat a, vfloat b) noexcept nogil:
    return larger_magnitude(a, b) if geometry == L_INFINITY else a + b


cdef inline void measure_tile(
    Geometry geometry, Py_ssize_t height, Py_ssize_t n_axes, const Block* block,
    const Float32Query* queries, BoundTable* lines,
) noexcept nogil:
    cdef vfloat[FLOAT32_QUERIES][TILE_VECTORS] totals
    cdef vfloat[FLOAT32_QUERIES] lowest
    cdef const vfloat* panel = block.panels
    cdef const float* points = queries.point
    cdef float* bounds = lines.bounds
    cdef Py_ssize_t n_rows = block.n_rows, width = lines.width, first, q, v, j
    for q in range(height):
        lowest[q] = splat_float(INFINITY)
    for first from 0 <= first < n_rows by PANEL:
        for q in range(height):
            for v in range(TILE_VECTORS):
                totals[q][v] = panel[v]
        panel += TILE_VECTORS
        j = 0
        while True:
            for q in range(height):
                for v in range(TILE_VECTORS):
                    totals[q][v] = add_axis(
                        geometry, totals[q][v], panel[j * TILE_VECTORS + v],
                        splat_float(points[j * LANES + q]),
                    )
            j += 1
            if j == n_axes:
                break
        panel += round_up(n_axes, 4) * TILE_VECTORS
        for q in range(height):
            for v in range(TILE_VECTORS):
                (<vfloat*> (bounds + q * width + first))[v] = totals[q][v]
            for v in range(1, TILE_VECTORS):
                totals[q][0] = min_float(totals[q][0], totals[q][v])
            lowest[q] = min_float(lowest[q], totals[q][0])
    for q in range(height):
        lines.lowest[q] = lowest[q]


cdef inline void measure_height(
    Geometry geometry, Py_ssize_t height, Py_ssize_t n_axes, const Block* block,
    const Float32Query* queries, BoundTable* lines,
) noexcept nogil:
    if height == 1:
        measure_tile(geometry, 1, n_axes, block, queries, lines)
    else:
        measure_tile(geometry, FLOAT32_QUERIES, n_axes, block, queries, lines)


cdef void measure_panels(
    Geometry geometry, Py_ssize_t height, Py_ssize_t n_axes, const Block* block,
    const Float32Query* queries, BoundTable* lines,
) noexcept nogil:
    """For up to SIEVE_QUERIES, in adjacent lanes. Each call below compiles to loops of its own."""
    if geometry == L2:
        measure_height(L2, height, n_axes, block, queries, lines)
    elif geometry == L1:
        measure_height(L1, height, n_axes, block, queries, lines)
    elif geometry == L_INFINITY:
        measure_height(L_INFINITY, height, n_axes, block, queries, lines)
    else:
        measure_height(NEGATED_DOT, height, n_axes, block, queries, lines)
