# Very wide points as 16-bit codes, cut into slices that fit the cache.
#
# Each slice of a point has a scale of its own, and its dot products are summed apart, so the codes
# stay fine at any width. A vector holds adjacent codes of one point: nothing is transposed.

cdef enum:
    SLICE_VECTORS = 40  # of 2 * LANES codes, at most, so that a tile stays in the first cache
    LARGEST_WIDE_CODE = 4095  # so that a lane's 2 * SLICE_VECTORS products fit int32
cdef float SMALLEST_WIDE_SCALE = 2.0**-40
cdef double WIDE_UNDERFLOW = 2.0**-50  # covers the squares that float32 loses, in a whole point


cdef struct WidePoint:
    double squared_norm, norm
    double rounding  # the most that the codes are from the point; infinite if it may be clamped
    double error  # of its embedding


cdef struct WideCodes:
    # Slice after slice. Within one, `group` points at a time have their vectors interleaved.
    vword* words
    float* scales  # by slice, and then by point
    WidePoint* points
    Py_ssize_t count, group  # `count` is a multiple of `group`
    Py_ssize_t n_slices, n_vectors


cdef inline WideCodes wide_layout(Metric metric, Py_ssize_t count, Py_ssize_t group) noexcept nogil:
    cdef Py_ssize_t n_vectors = parts_of(metric.n_axes, 2 * LANES)
    cdef Py_ssize_t n_slices = parts_of(n_vectors, SLICE_VECTORS)
    return WideCodes(
        NULL, NULL, NULL, round_up(count, group), group, n_slices, parts_of(n_vectors, n_slices)
    )


cdef inline Py_ssize_t wide_bytes(const WideCodes* codes) noexcept nogil:
    cdef Py_ssize_t slice_bytes = codes.n_vectors * VECTOR_BYTES + sizeof(float)
    return codes.count * (codes.n_slices * slice_bytes + sizeof(WidePoint)) + 3 * CACHE_LINE


cdef inline void place_wide_codes(WideCodes* codes, char** memory) noexcept nogil:
    cdef Py_ssize_t n_slices = codes.count * codes.n_slices
    codes.words = <vword*> carve(memory, n_slices * codes.n_vectors * VECTOR_BYTES)
    codes.scales = <float*> carve(memory, n_slices * sizeof(float))
    codes.points = <WidePoint*> carve(memory, codes.count * sizeof(WidePoint))


cdef inline vword* slice_of(const WideCodes* codes, Py_ssize_t at, Py_ssize_t point) noexcept nogil:
    cdef Py_ssize_t member = point % codes.group
    return codes.words + (at * codes.count + point - member) * codes.n_vectors + member


cdef inline float sum_float_lanes(vfloat values) noexcept nogil:
    values = sum_groups(values, LANES)
    return lane_of(&values, 0)


cdef inline vfloat sum_groups(vfloat values, int size) noexcept nogil:
    """Each group of `size` lanes gets its sum in all of them."""
    values = add_halves(values, values, 8) if size > 8 else values
    values = add_halves(values, values, 4) if size > 4 else values
    values = add_halves(values, values, 2) if size > 2 else values
    return add_halves(values, values, 1) if size > 1 else values


cdef inline vfloat sum_each(const vword* totals) noexcept nogil:
    """The sums of TILE_VECTORS vectors, which are 2 or 4, in as many groups of lanes."""
    cdef vfloat[2] pairs
    cdef int n_pairs = TILE_VECTORS // 2, i
    for i in range(n_pairs):
        pairs[i] = add_halves(to_float(totals[i]), to_float(totals[i + n_pairs]), LANES // 2)
    if n_pairs == 2:
        pairs[0] = add_halves(pairs[0], pairs[1], LANES // 4)
    return sum_groups(pairs[0], LANES // TILE_VECTORS)


cdef inline vfloat add_halves(vfloat a, vfloat b, int half) noexcept nogil:
    cdef vfloat lower = from_bits(lower_words(bits_of(a), bits_of(b), half))
    return lower + from_bits(upper_words(bits_of(a), bits_of(b), half))


cdef int encode_wide(
    Normalizer normalizer, MetricState state, Matrix matrix, Py_ssize_t row_id, double* embedding,
    WideCodes* codes, Py_ssize_t position,
) except -1 nogil:
    """Check a row, and write its codes. `embedding` is scratch for one padded point."""
    cdef const void* cells = matrix.row(row_id)
    cdef WidePoint* point = codes.points + position
    point.error = 0
    if not normalizer.metric.embeds_as_is:
        point.error = normalizer.gain * normalizer.embed(state, matrix, row_id, embedding)
        encode_cells(normalizer, <const double*> embedding, codes, position)
    elif matrix.cell_type == FLOAT64:
        encode_cells(normalizer, <const double*> cells, codes, position)
    elif matrix.cell_type == FLOAT32:
        encode_cells(normalizer, <const float*> cells, codes, position)
    elif matrix.cell_type == FLOAT16:
        encode_cells(normalizer, <const float16*> cells, codes, position)
    elif matrix.cell_type == UINT8:
        encode_cells(normalizer, <const uint8_t*> cells, codes, position)
    else:
        encode_cells(normalizer, <const int8_t*> cells, codes, position)
    if point.rounding == INFINITY or not normalizer.shows_bad_cells():
        normalizer.metric.check(matrix, row_id, row_id + 1)
    return 0


cdef inline void encode_cells(
    Normalizer normalizer, const cell* cells, WideCodes* codes, Py_ssize_t position
) noexcept nogil:
    cdef aligned_vfloat[2 * SLICE_VECTORS] values
    cdef Scaling scaling = normalizer.scaling()
    cdef WidePoint* point = codes.points + position
    cdef vfloat widest, squares, gaps, rounder = splat_float(1.5 * 2.0**23), shifted, gap
    cdef vword packed
    cdef vword* words
    cdef double squared_norm = 0, residual = 0
    cdef float scale
    cdef bint is_in_range = True
    cdef Py_ssize_t n_axes = normalizer.n_axes, j = 0, at, v, half
    for at in range(codes.n_slices):
        widest = squares = gaps = splat_float(0)
        for v in range(2 * codes.n_vectors):
            prefetch_cells(cells + j, LANES, PREFETCH_BYTES)
            values[v] = splat_float(0) if j >= n_axes else load_scaled(
                cells, scaling.centre32 != NULL, j, n_axes - j, LANES, scaling
            )
            widest, j = larger_magnitude(widest, abs_float(values[v])), j + LANES
            squares = madd_float(values[v], values[v], squares)
        is_in_range &= all_at_most(widest, splat_float(WIDEST_COORDINATE))
        scale = max(max_float_lane(widest) / <float> LARGEST_WIDE_CODE, SMALLEST_WIDE_SCALE)
        codes.scales[at * codes.count + position], words = scale, slice_of(codes, at, position)
        for v in range(codes.n_vectors):
            packed = splat_word(0)
            for half in range(2):
                shifted = madd_float(values[2 * v + half], splat_float(1 / scale), rounder)
                gap = madd_float(rounder - shifted, splat_float(scale), values[2 * v + half])
                gaps = madd_float(gap, gap, gaps)
                packed |= (bits_of(shifted) & splat_word(0xffff)) << 16 * half
            words[v * codes.group] = packed
        squared_norm += sum_float_lanes(squares)
        residual += sum_float_lanes(gaps)
    point.squared_norm, point.norm = squared_norm, sqrt(squared_norm)
    point.rounding = sqrt(residual) + WIDE_UNDERFLOW if is_in_range else INFINITY


cdef inline void add_products(
    int height, const WideCodes* queries, Py_ssize_t query, const WideCodes* rows, Py_ssize_t row,
    Py_ssize_t at, double* products, Py_ssize_t stride,
) noexcept nogil:
    """The micro-kernel: add one slice's dot products, for a group of queries and one of rows."""
    cdef vword[TILE_QUERIES][TILE_VECTORS] totals
    cdef const vword* left = queries.words + (at * queries.count + query) * rows.n_vectors
    cdef const vword* right = rows.words + (at * rows.count + row) * rows.n_vectors
    cdef Py_ssize_t q, r, v
    cdef vfloat sums
    for q in range(height):
        for r in range(TILE_VECTORS):
            totals[q][r] = splat_word(0)
    for v in range(rows.n_vectors):
        for q in range(height):
            for r in range(TILE_VECTORS):
                totals[q][r] = dot16(totals[q][r], right[r], left[q])
        left, right = left + TILE_QUERIES, right + TILE_VECTORS
    for q in range(height):
        sums = sum_each(totals[q])
        for r in range(TILE_VECTORS):
            products[q * stride + r] += (
                <double> lane_of(&sums, r * LANES // TILE_VECTORS)
                * queries.scales[at * queries.count + query + q]
                * rows.scales[at * rows.count + row + r]
            )
