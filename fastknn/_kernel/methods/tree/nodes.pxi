# The nodes of a tree, in preorder, each followed in memory by the two corners of its box.
#
# A node's points lie within `radius` of its box. A kd-tree has tight boxes and no radius; a ball
# tree has boxes shrunk to their centres.

cdef enum:
    MOST_LEVELS = 256
    TOP_LEVELS = 64  # the most of those levels that are split on a sample
    CHUNK_VECTORS = 4  # of a leaf's rows, scanned together
    CHUNK = CHUNK_VECTORS * LANES
    # These stand in for a node's axis:
    LEAF = -1
    COPIES = -2  # a leaf of any number of identical rows
    # Under a mask or groups a node has a label: one of these, or one more than the only group that
    # its kept rows are in.
    MIXED = 0
    NONE_KEPT = -1


cdef struct Node:
    int32_t axis
    int32_t right  # how many nodes ahead its second child is; the first child is the next node
    int32_t start, count  # of its rows, in the tree's order
    double split  # points below this value go to the first child
    double radius
    double extent, gain  # a leaf's longest side, and the inverse of that


cdef struct Shape:
    Geometry geometry
    Py_ssize_t n_axes, width  # `width` is `n_axes`, padded to whole vectors
    Py_ssize_t node_bytes


cdef Shape shape_for(Metric metric) noexcept:
    cdef Py_ssize_t width = round_up(metric.n_axes, WIDE_LANES)
    return Shape(metric.geometry, metric.n_axes, width, CACHE_LINE + 2 * width * sizeof(double))


cdef inline Node* node_after(const Shape* shape, const void* node, Py_ssize_t count) noexcept nogil:
    return <Node*> (<char*> node + count * shape.node_bytes)


cdef inline double* corners(const Node* node) noexcept nogil:
    return <double*> (<char*> node + CACHE_LINE)  # the low corner, and then the high


cdef inline vdouble box_centre(const Shape* shape, const Node* node, Py_ssize_t j) noexcept nogil:
    cdef vdouble half = splat_double(0.5)
    return load_cells(corners(node) + j) * half + load_cells(corners(node) + shape.width + j) * half


cdef inline double box_gap(
    Geometry geometry, const Shape* shape, const Node* node, const double* point, double gain
) noexcept nogil:
    """The distance from a point to a box, times `gain`; for L2, its square.

    Callers choose a gain that puts the gaps that matter near 1, clear of overflow and underflow.
    """
    return gap_outside(geometry, shape, corners(node), corners(node) + shape.width, point, gain)


cdef inline double far_corner_gap(
    Geometry geometry, const Shape* shape, const Node* node, const double* point, double gain
) noexcept nogil:
    """Likewise, to the corner of the box that is farthest from the point."""
    return gap_outside(geometry, shape, corners(node) + shape.width, corners(node), point, gain)


cdef inline double gap_outside(
    Geometry geometry, const Shape* shape, const double* low, const double* high,
    const double* point, double gain,
) noexcept nogil:
    cdef vdouble total = splat_double(0), gap
    cdef Py_ssize_t j
    for j from 0 <= j < shape.width by WIDE_LANES:
        gap = max_double(
            load_cells(low + j) - load_cells(point + j),
            load_cells(point + j) - load_cells(high + j),
        )
        gap = max_double(gap, splat_double(0)) * splat_double(gain)
        if geometry == L2:
            total = madd_double(gap, gap, total)
        else:
            total = combine(GAP if geometry == L1 else WIDEST_GAP, total, gap)
    return max_lane(total) if geometry == L_INFINITY else sum_lanes(total)


cdef inline void to_leaf_units(
    const Shape* shape, const Node* leaf, const double* point, float* out
) noexcept nogil:
    """A leaf holds float32 relative to its own box, so offsets and outliers cost no precision."""
    cdef vdouble scaled
    cdef Py_ssize_t j
    for j from 0 <= j < shape.width by WIDE_LANES:
        scaled = (load_cells(point + j) - box_centre(shape, leaf, j)) * splat_double(leaf.gain)
        store_as_floats(out + j, clamp(scaled, -LEAF_CLAMP, LEAF_CLAMP))
