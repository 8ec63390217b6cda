# Shortening points to a few coordinates, in a way that keeps a filter's bound valid.

cdef enum:
    AXIS_GROUP = 8 + LANES // 16 * 8  # coordinates that are summed together, in registers
    MOST_PROJECTED_AXES = 256
cdef float PROJECTION_UNDERFLOW = 2.0**-120  # more than a sum of squares can lose that way
cdef double PROJECT_VECTOR_NS = 0.16  # for LANES multiply-adds


@cython.final
cdef class Projection:
    """Maps a point to its coordinates along some axes and, as a last one, its *leftover*: its
    distance from their span. The map brings no two points further apart, and lowers no inner
    product. Rounding, and axes that are not quite orthonormal, add to the points' errors.
    """
    cdef cnp.ndarray groups  # the axes in float32, AXIS_GROUP at a time
    cdef Py_ssize_t depth, width  # the coordinates of a point before and after
    cdef float typical_leftover  # taken off the last coordinate, which changes no distance
    cdef readonly float relative_error  # of the other coordinates, as a share of the point's norm

    def __init__(self, axes, Py_ssize_t depth, float typical_leftover, parallel_for):
        """The axes are columns, padded with zeros, and one fewer than a multiple of 16."""
        self.depth, self.width, self.typical_leftover = depth, axes.shape[1] + 1, typical_leftover
        rounded = np.zeros((len(axes), self.width), np.float32)
        rounded[:, :self.width - 1] = axes
        cdef double defect = defect_of(rounded.astype(np.float64), parallel_for)
        if not defect < 0.5:
            rounded[:], defect = 0, 0
        groups = rounded[:depth].reshape(depth, -1, AXIS_GROUP).transpose(1, 0, 2)
        self.groups = np.ascontiguousarray(groups)
        cdef Py_ssize_t longest_sum = SUMMED_TOGETHER + max(depth, self.width) // SUMMED_TOGETHER
        self.relative_error = defect + (1 + defect) * sqrt(self.width) * summing_error(longest_sum)

    cdef void project(self, const Points* points, Points* out) noexcept nogil:
        """Write to `out.columns`, which must be consecutive vectors."""
        cdef vfloat* coordinates = out.columns.first
        cdef vfloat zero = splat_float(0), share = splat_float(self.relative_error)
        cdef Py_ssize_t j
        for j from 0 <= j < self.width by AXIS_GROUP:
            self.write_group(points.columns, j, coordinates + j)
        cdef vfloat squares = sum_of_columns(points.columns, self.depth, zero, True)
        cdef vfloat in_span = sum_of_columns(out.columns, self.width, zero, True)
        cdef vfloat leftover = sqrt_float(max_float(squares - in_span, zero))
        coordinates[self.width - 1] = leftover - splat_float(self.typical_leftover)
        # The leftover's square is within `drift`, which matters most where the leftover is small.
        cdef vfloat drift = splat_float(3) * share * squares + splat_float(PROJECTION_UNDERFLOW)
        cdef vfloat leftover_error = drift / max_float(leftover, sqrt_float(drift))
        out.errors = points.errors + share * sqrt_float(squares) + leftover_error
        out.count, out.widest = points.count, zero
        for j in range(self.width):
            out.widest = max_float(out.widest, abs_float(coordinates[j]))

    cdef inline void write_group(self, Columns columns, size_t first, vfloat* out) noexcept nogil:
        cdef const float* axes = <const float*> cnp.PyArray_DATA(self.groups) + first * self.depth
        cdef vfloat[AXIS_GROUP] sums
        cdef vfloat values
        cdef Py_ssize_t depth = self.depth, start, i, j
        for i in range(AXIS_GROUP):
            out[i] = splat_float(0)
        for start from 0 <= start < depth by SUMMED_TOGETHER:
            for i in range(AXIS_GROUP):
                sums[i] = splat_float(0)
            for j in range(start, min(start + SUMMED_TOGETHER, depth)):
                values = column_at(columns, j)[0]
                for i in range(AXIS_GROUP):
                    sums[i] = madd_float(splat_float(axes[i]), values, sums[i])
                axes += AXIS_GROUP
            for i in range(AXIS_GROUP):
                out[i] += sums[i]


cdef double defect_of(axes, parallel_for) except -1:
    """A bound on how far the columns that are not zero are from orthonormal."""
    overlaps = matrix_product(axes.T, axes, parallel_for) - np.diag(axes.any(axis=0))
    return np.abs(overlaps).sum(axis=0).max() + 2 * len(overlaps) * (len(axes) + 8) * UNIT_ROUNDOFF


cdef inline double projecting_cost(Py_ssize_t depth, Py_ssize_t width) noexcept nogil:
    return PROJECT_VECTOR_NS * depth * width / LANES
