# The rounding errors that every bound allows for. docs/proofs.md derives them.

# Rounding moves an exact distance by less than this share, plus this amount if it underflows.
cdef double RELATIVE_ERROR = 2.0**-28
cdef double UNDERFLOW_ERROR = 2.0**-1000
cdef double UNIT_ROUNDOFF = 2.0**-53
cdef double LARGEST_VALUE = 8e307  # in an embedding, so that every difference is finite
# A coordinate is off by at most this share of itself, plus what underflows float32.
cdef double POINT_ERROR = 2.0**-22
# Terms lost to underflow are under 2**-1050 in all, which no sum above this can notice.
cdef double SMALLEST_SAFE_SUM = 2.0**-900
cdef double COSINE_FORMULA_GAP = 1e-6  # far more than the cosine's two formulas can differ by
cdef double SPHERE_ERROR = 2.0**-46  # of haversine's embedding, for each radian of longitude
# A tree clamps a query's coordinates in a leaf, and the ratio of two leaves' units, so that float32
# cannot overflow. Clamping only lowers a bound. The slack covers bounds that underflow.
cdef double LEAF_CLAMP = 2.0**50, LEAF_RATIO_CLAMP = 2.0**60, LEAF_UNDERFLOW_SLACK = 2.0**-60


cdef inline double unrounded(double key) noexcept nogil:
    """The most that a key can have been before rounding."""
    return key + fabs(key) * RELATIVE_ERROR + UNDERFLOW_ERROR


cdef inline double summing_error(Py_ssize_t count) noexcept nogil:
    """Covers up to 2**20 float32 roundings in a row, and 16 more, as a share of the result."""
    return (count + 16) * 2.0**-23
