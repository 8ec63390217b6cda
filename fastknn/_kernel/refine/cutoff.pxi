# Finding a cutoff that leaves about the lowest few of a list of bounds, without sorting it.

cdef enum:
    GROUPS_PER_WANTED = 8  # so that few groups hold two of the wanted bounds
    MOST_GROUP_VECTORS = 128
    MOST_BISECTIONS = 22
    PLAIN_BISECTIONS = 6  # at the mean of the two ends, before `middle_float` takes over


cdef inline Py_ssize_t with_spare(Py_ssize_t wanted) noexcept nogil:
    """Up to so many rows will do for `wanted`: measuring the rest is cheaper than selecting."""
    return wanted + wanted // 8 + 2


cdef inline float cutoff_of_lowest(Candidates* candidates, Py_ssize_t wanted) noexcept nogil:
    """A cutoff that at least `wanted` bounds are within, and seldom many more."""
    cdef float cutoff = cutoff_by_lanes(candidates, wanted) if 2 * wanted <= 3 * LANES else INFINITY
    return cutoff if cutoff < INFINITY else cutoff_by_bisection(candidates, wanted)


cdef float cutoff_by_lanes(Candidates* candidates, Py_ssize_t wanted) noexcept nogil:
    """Choose among the two lowest bounds of each lane, with no branch to mispredict."""
    cdef float[2][LANES] lowest
    cdef vfloat infinity = splat_float(INFINITY), firsts = infinity, seconds = infinity, cutoffs
    cdef vword ranks = splat_word(0), more = ranks
    cdef Py_ssize_t i
    (<vfloat*> (candidates.bounds + candidates.size))[0] = infinity
    for i from 0 <= i < candidates.size by LANES:
        seconds = min_float(seconds, max_float(firsts, floats_at(candidates.bounds + i)))
        firsts = min_float(firsts, floats_at(candidates.bounds + i))
    (<vfloat*> lowest[0])[0], (<vfloat*> lowest[1])[0] = firsts, seconds
    cutoffs = firsts if wanted <= LANES else seconds
    for i in range(LANES):
        ranks -= is_at_most(splat_float(lowest[0][i]), cutoffs)
        more -= is_at_most(splat_float(lowest[1][i]), cutoffs)
    cdef vword is_enough = is_at_most(splat_float(wanted), to_float(ranks + more))
    return min_float_lane(choose_float(is_enough, cutoffs, infinity))


cdef inline int32_t in_float_order(int32_t bits) noexcept nogil:
    """Map a float's bits to its rank among all floats, or back."""
    return bits ^ (bits >> 31 & 0x7fffffff)


cdef inline float middle_float(float low, float high) noexcept nogil:
    """The median of all floats between the two. It converges fast even if one is an outlier."""
    cdef int32_t a, b
    memcpy(&a, &low, 4)
    memcpy(&b, &high, 4)
    a = in_float_order((<int64_t> in_float_order(a) + in_float_order(b)) >> 1)
    memcpy(&low, &a, 4)
    return low


cdef float cutoff_by_bisection(Candidates* candidates, Py_ssize_t wanted) noexcept nogil:
    """A long list is first split into groups, and only their minima are searched."""
    cdef aligned_vfloat[MOST_GROUP_VECTORS] minima
    cdef const vfloat* bounds = <const vfloat*> candidates.bounds
    cdef Py_ssize_t n_vectors = parts_of(candidates.size, LANES), most = with_spare(wanted)
    cdef Py_ssize_t n_groups = parts_of(GROUPS_PER_WANTED * wanted, LANES), count, i, j
    cdef vfloat infinity = splat_float(INFINITY), lows = infinity, highs = -infinity, least
    (<vfloat*> (candidates.bounds + candidates.size))[0] = infinity
    if n_groups <= min(MOST_GROUP_VECTORS, n_vectors // 2):
        for i in range(n_groups):
            least, j = bounds[i], i + n_groups
            while j < n_vectors:
                least, j = min_float(least, bounds[j]), j + n_groups
            minima[i] = least
        bounds, n_vectors, most = minima, n_groups, (wanted + most) // 2
    for i in range(n_vectors):
        lows = min_float(lows, bounds[i])
        highs = max_float(highs, choose_float(is_at_most(infinity, bounds[i]), highs, bounds[i]))
    cdef float low = min_float_lane(lows), mid = max_float_lane(highs), high = INFINITY
    for j in range(MOST_BISECTIONS):
        count = 0
        for i in range(n_vectors):
            count += count_bits(lanes_at_most(bounds[i], splat_float(mid)))
        low, high = (mid, high) if count < wanted else (low, mid)
        if wanted <= count <= most:
            break
        mid = (low / 2 + high / 2 if j < PLAIN_BISECTIONS and low > -FLT_MAX
               else middle_float(low, high))
    return high
