# Arithmetic on float64 vectors that are padded with zeros to a multiple of PADDING.

cdef double dot(const double* a, const double* b, Py_ssize_t padded) noexcept nogil:
    return sum_terms(PRODUCT, a, b, padded)


cdef double largest_magnitude(const double* values, Py_ssize_t padded) noexcept nogil:
    cdef vdouble largest = splat_double(0)
    cdef Py_ssize_t j
    for j from 0 <= j < padded by WIDE_LANES:
        largest = max_double(largest, abs_double(load_cells(values + j)))
    return max_lane(largest)


cdef inline void multiply(double* values, double factor, Py_ssize_t padded) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < padded by WIDE_LANES:
        store_doubles(values + j, load_cells(values + j) * splat_double(factor))


cdef inline void subtract(double* values, const double* other, Py_ssize_t padded) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < padded by WIDE_LANES:
        store_doubles(values + j, load_cells(values + j) - load_cells(other + j))


cdef inline vdouble clamp(vdouble values, double low, double high) noexcept nogil:
    return min_double(max_double(values, splat_double(low)), splat_double(high))


cdef double gain_for(double magnitude) noexcept nogil:
    """A power of two that brings `magnitude` near 1, and whose inverse is a normal number."""
    cdef int exponent
    frexp(magnitude, &exponent)
    return ldexp(1, -max(-1000, min(exponent, 1000)))


cdef inline bint is_safe_sum(double total) noexcept nogil:
    """Whether a sum of powers has not overflowed, and has lost nothing to underflow."""
    return (SMALLEST_SAFE_SUM < total) & (total < INFINITY)


cdef inline uint32_t unsafe_lanes(vdouble totals) noexcept nogil:
    return (
        wide_lanes_at_most(totals, splat_double(SMALLEST_SAFE_SUM))
        | wide_lanes_at_most(splat_double(INFINITY), totals)
    )


cdef double euclidean_norm(double* values, Py_ssize_t padded) noexcept nogil:
    """The Euclidean norm. Rescales `values` in place if their squares leave the safe range."""
    cdef double total = dot(values, values, padded), largest, gain
    if is_safe_sum(total):
        return sqrt(total)
    largest = largest_magnitude(values, padded)
    if total != total or largest == INFINITY:
        return INFINITY
    if largest == 0:
        return 0
    gain = gain_for(largest)
    multiply(values, gain, padded)
    return sqrt(dot(values, values, padded)) / gain


cdef inline bint is_cheap_power(double p) noexcept nogil:
    """Whether it is a small whole or half power, which needs no call to `pow`."""
    return p <= 16 and 2 * p == <int> (2 * p)


cdef inline vdouble raise_to(vdouble bases, double p) noexcept nogil:
    cdef double[WIDE_LANES] lanes
    cdef vdouble powers = splat_double(1)
    cdef Py_ssize_t j
    if not is_cheap_power(p):
        store_doubles(lanes, bases)
        for j in range(WIDE_LANES):
            lanes[j] = pow(lanes[j], p) if lanes[j] else 0
        return load_f64(lanes)
    if p != <int> p:
        powers = sqrt_double(bases)
    for j in range(<int> p):
        powers *= bases
    return powers


cdef inline double sum_to_power(
    const double* values, const double* weights, double p, Py_ssize_t padded
) noexcept nogil:
    cdef vdouble[PARTS] sums
    cdef vdouble powers
    cdef Py_ssize_t start, part, j
    for part in range(PARTS):
        sums[part] = splat_double(0)
    for start from 0 <= start < padded by PADDING:
        for part in range(PARTS):
            j = start + part * WIDE_LANES
            powers = raise_to(abs_double(load_cells(values + j)), p)
            sums[part] += powers * load_cells(weights + j) if weights else powers
    return sum_lanes(fold_parts(GAP, sums))


cdef inline double sum_powers(
    const double* values, const double* weights, double p, Py_ssize_t padded
) noexcept nogil:
    """The sum of weight * |value|**p. With NULL, all weights are 1."""
    if p == 1:  # A constant power gets a loop of its own.
        return sum_to_power(values, weights, 1, padded)
    if p == 2:
        return sum_to_power(values, weights, 2, padded)
    if p == 3:
        return sum_to_power(values, weights, 3, padded)
    return sum_to_power(values, weights, p, padded)


cdef inline double pth_root(double total, double p) noexcept nogil:
    return total if p == 1 else sqrt(total) if p == 2 else pow(total, 1 / p)


cdef double rescaled_norm(double* values, double p, Py_ssize_t padded) noexcept nogil:
    """The p-norm at any scale. Overwrites `values`."""
    cdef double largest = largest_magnitude(values, padded)
    cdef Py_ssize_t j
    if p == INFINITY or largest == 0 or largest == INFINITY:
        return largest
    for j in range(padded):
        values[j] /= largest
    return largest * pth_root(sum_powers(values, NULL, p, padded), p)
