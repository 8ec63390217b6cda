# Finding a cutoff that leaves about the lowest few of a list of bounds, without sorting it.

cdef enum:
    GROUPS_PER_WANTED = 8
    MOST_GROUPS = 128  # vectors of them


cdef inline float cutoff_of_lowest(Candidates* candidates, Py_ssize_t wanted) noexcept nogil:
    """A cutoff that at least `wanted` bounds are within, and seldom many more."""
    cdef float cutoff = cutoff_by_lanes(candidates, wanted) if 2 * wanted <= 3 * LANES else INFINITY
    return cutoff if cutoff < INFINITY else cutoff_by_bisection(candidates, wanted)


cdef float cutoff_by_lanes(Candidates* candidates, Py_ssize_t wanted) noexcept nogil:
    """Choose among the two lowest bounds of each lane, with no branch to mispredict."""
    cdef float[2][LANES] lowest
    cdef vfloat infinity = splat_float(INFINITY), firsts = infinity, seconds = infinity, cutoffs
    cdef vword counts = splat_word(0), more = counts
    cdef Py_ssize_t i
    (<vfloat*> (candidates.bounds + candidates.size))[0] = infinity
    for i from 0 <= i < candidates.size by LANES:
        seconds = min_float(seconds, max_float(firsts, bounds_at(candidates, i)))
        firsts = min_float(firsts, bounds_at(candidates, i))
    (<vfloat*> lowest[0])[0], (<vfloat*> lowest[1])[0] = firsts, seconds
    cutoffs = firsts if wanted <= LANES else seconds
    for i in range(LANES):
        counts -= is_at_most(splat_float(lowest[0][i]), cutoffs)
        more -= is_at_most(splat_float(lowest[1][i]), cutoffs)
    return min_float_lane(
        choose_float(is_at_most(splat_float(wanted), to_float(counts + more)), cutoffs, infinity)
    )


cdef inline int32_t in_float_order(int32_t bits) noexcept nogil:
    """From a float's bits to its place among all floats, and back."""
    return bits ^ (bits >> 31 & 0x7fffffff)


cdef inline float middle_float(float low, float high) noexcept nogil:
    """With as many floats on either side, which closes in fast on what an outlier has dwarfed."""
    cdef int32_t low_bits, high_bits
    memcpy(&low_bits, &low, 4)
    memcpy(&high_bits, &high, 4)
    low_bits = in_float_order((<int64_t> in_float_order(low_bits) + in_float_order(high_bits)) >> 1)
    memcpy(&low, &low_bits, 4)
    return low


cdef float cutoff_by_bisection(Candidates* candidates, Py_ssize_t wanted) noexcept nogil:
    """A long list is first thinned to the minima of so many groups that few hold two wanted."""
    cdef aligned_vfloat[MOST_GROUPS] minima
    cdef const vfloat* bounds = <const vfloat*> candidates.bounds
    cdef Py_ssize_t n_vectors = parts_of(candidates.size, LANES), most = with_spare(wanted), count, i, j
    cdef Py_ssize_t n_groups = parts_of(GROUPS_PER_WANTED * wanted, LANES)
    cdef vfloat infinity = splat_float(INFINITY), lows = infinity, highs = -infinity, least
    cdef float low, high, middle
    (<vfloat*> (candidates.bounds + candidates.size))[0] = infinity
    if n_groups <= min(MOST_GROUPS, n_vectors // 2):
        for i in range(n_groups):
            least, j = bounds[i], i + n_groups
            while j < n_vectors:
                least, j = min_float(least, bounds[j]), j + n_groups
            minima[i] = least
        bounds, n_vectors, most = minima, n_groups, (wanted + most) // 2
    for i in range(n_vectors):
        lows = min_float(lows, bounds[i])
        highs = max_float(highs, choose_float(is_at_most(infinity, bounds[i]), highs, bounds[i]))
    low, middle, high = min_float_lane(lows), max_float_lane(highs), INFINITY
    for j in range(22):
        count = 0
        for i in range(n_vectors):
            count += count_bits(lanes_at_most(bounds[i], splat_float(middle)))
        low, high = (middle, high) if count < wanted else (low, middle)
        if wanted <= count <= most:
            break
        middle = low / 2 + high / 2 if j < 6 and low > -FLT_MAX else middle_float(low, high)
    return high
