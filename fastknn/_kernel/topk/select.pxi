# Sorting and selecting (key, row) pairs, held as two arrays, with few branches to mispredict.
# Both arrays must have room for SORT_OVERRUN entries past their end.

cdef enum:
    FEW = 32  # so many are sorted by counting, in vectors
    POSITION_BITS = 7
    MANY = 1 << POSITION_BITS  # and so many, if their keys are far enough apart
    TOO_ROUGH = 32
    PAIR_BYTES = 16
    SORT_OVERRUN = 2 * WIDE_LANES


cdef struct SortScratch:
    Buffer buffer
    uint64_t random
    int roughness  # rises while short codes fail, as they do among ties, until they are not tried


cdef inline int prepare_to_sort(SortScratch* scratch, Py_ssize_t count) except -1 nogil:
    reserve(&scratch.buffer, PAIR_BYTES * (count + WIDE_LANES), False)
    return 0


cdef inline bint precedes(
    double key, int64_t row, double other_key, int64_t other_row
) noexcept nogil:
    return (key < other_key) | ((key == other_key) & (row < other_row))


cdef inline vlong lanes_precede(
    vdouble keys, vlong rows, vdouble other_keys, vlong other_rows
) noexcept nogil:
    return is_less(keys, other_keys) | (is_equal(keys, other_keys) & is_less_long(rows, other_rows))


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """32 bits from Knuth's linear congruential generator; no result depends on them."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return state[0] >> 32


cdef inline Py_ssize_t random_below(uint64_t* state, Py_ssize_t count) noexcept nogil:
    return next_random(state) * count >> 32


cdef inline void sort_by_rank(
    double* keys, int64_t* rows, Py_ssize_t count, int n_vectors
) noexcept nogil:
    """Put each pair at its rank, which is the number of pairs that precede it."""
    cdef int64_t[FEW] ranks, old_rows
    cdef double[FEW] old_keys
    cdef vdouble[2] their_keys
    cdef vlong[2] their_rows, before
    cdef vdouble key
    cdef Py_ssize_t start = 0, i, v
    while start < count:
        for v in range(n_vectors):
            their_keys[v] = (<vdouble*> (keys + start))[v]
            their_rows[v] = (<vlong*> (rows + start))[v]
            before[v] = splat_long(0)
        for i in range(count):
            key = splat_double(keys[i])
            for v in range(n_vectors):
                before[v] -= lanes_precede(key, splat_long(rows[i]), their_keys[v], their_rows[v])
        for v in range(n_vectors):
            (<vlong*> (ranks + start))[v] = before[v]
            (<vdouble*> (old_keys + start))[v] = their_keys[v]
            (<vlong*> (old_rows + start))[v] = their_rows[v]
        start += n_vectors * WIDE_LANES
    for i in range(count):
        keys[ranks[i]] = old_keys[i]
        rows[ranks[i]] = old_rows[i]


cdef void sort_few(double* keys, int64_t* rows, Py_ssize_t count) noexcept nogil:
    if count > WIDE_LANES:
        sort_by_rank(keys, rows, count, 2)
    elif count > 1:
        sort_by_rank(keys, rows, count, 1)


cdef inline void write_codes(const double* keys, Py_ssize_t count, vword* codes) noexcept nogil:
    """32 bits for each key: 23 for where it lies among them, and then its position."""
    cdef vdouble low = load_f64(keys + count - WIDE_LANES), high = low, gain
    cdef vfloat places
    cdef Py_ssize_t i
    for i from 0 <= i < count - WIDE_LANES by WIDE_LANES:
        low, high = min_double(low, load_f64(keys + i)), max_double(high, load_f64(keys + i))
    low = splat_double(-max_lane(-low))
    gain = splat_double(2.0**23 - 2) / (splat_double(max_lane(high)) - low)
    for i from 0 <= i < count by LANES:
        places = join_as_floats(
            (load_f64(keys + i) - low) * gain, (load_f64(keys + i + WIDE_LANES) - low) * gain
        )
        codes[i // LANES] = bits_of(places + splat_float(2.0**23)) << 9 >> 9 - POSITION_BITS
        codes[i // LANES] |= count_from(i)


cdef bint sort_roughly(double* keys, int64_t* rows, Py_ssize_t count) noexcept nogil:
    """Rank up to MANY pairs by short codes. Return whether that has put them in order."""
    cdef uint32_t[MANY + 2 * LANES] codes, ranks
    cdef int64_t[MANY] old_rows
    cdef double[MANY] old_keys
    cdef vword first, second, before, before_second
    cdef uint32_t out_of_order = 0
    cdef Py_ssize_t start, i
    write_codes(keys, count, <vword*> codes)
    for start from 0 <= start < count by 2 * LANES:
        first, second = (<vword*> (codes + start))[0], (<vword*> (codes + start))[1]
        before = before_second = splat_word(0)
        for i in range(count):
            before = count_if_less(before, splat_word(codes[i]), first)
            before_second = count_if_less(before_second, splat_word(codes[i]), second)
        (<vword*> (ranks + start))[0], (<vword*> (ranks + start))[1] = before, before_second
    for i from 0 <= i < count by WIDE_LANES:
        store_doubles(old_keys + i, load_f64(keys + i))
        (<vlong*> (old_rows + i))[0] = (<vlong*> (rows + i))[0]
    for i in range(count):
        keys[ranks[i]], rows[ranks[i]] = old_keys[i], old_rows[i]
    for i from 0 <= i < count - 1 by WIDE_LANES:
        out_of_order |= first_lanes(count - 1 - i) & wide_lanes_set(lanes_precede(
            load_f64(keys + i + 1), (<vlong*> (rows + i + 1))[0],
            load_f64(keys + i), (<vlong*> (rows + i))[0],
        ))
    return not out_of_order


cdef Py_ssize_t partition_pairs(
    double* keys, int64_t* rows, Py_ssize_t count, double share, SortScratch* scratch
) noexcept nogil:
    """Bring about `share` of the pairs, the lowest, to the front, and return how many."""
    cdef double[15 + SORT_OVERRUN] sample_keys
    cdef int64_t[15 + SORT_OVERRUN] sample_rows
    cdef Py_ssize_t n_samples = 7 if count < 256 else 15, stride = count // n_samples
    cdef Py_ssize_t offset = random_below(&scratch.random, stride), n_low = 0, n_high = 0, i
    for i in range(n_samples):
        sample_keys[i], sample_rows[i] = keys[offset + i * stride], rows[offset + i * stride]
    sort_few(sample_keys, sample_rows, n_samples)
    i = max(1, <Py_ssize_t> (share * n_samples))  # which leaves neither side empty
    cdef vdouble pivot_key = splat_double(sample_keys[i]), some_keys
    cdef vlong pivot_row = splat_long(sample_rows[i]), some_rows
    cdef double* high_keys = <double*> scratch.buffer.start
    cdef int64_t* high_rows = <int64_t*> high_keys + count + WIDE_LANES
    cdef uint32_t low, high
    cdef vdouble keys_after = load_f64(keys + count)  # the last stores may run over these
    cdef vlong rows_after = (<vlong*> (rows + count))[0]
    for i from 0 <= i < count by WIDE_LANES:
        some_keys, some_rows = load_f64(keys + i), (<vlong*> (rows + i))[0]
        high = first_lanes(min(count - i, WIDE_LANES))
        low = high & wide_lanes_set(lanes_precede(some_keys, some_rows, pivot_key, pivot_row))
        store_wide_lanes(keys + n_low, &some_keys, low)
        store_wide_lanes(rows + n_low, &some_rows, low)
        store_wide_lanes(high_keys + n_high, &some_keys, high ^ low)
        store_wide_lanes(high_rows + n_high, &some_rows, high ^ low)
        n_low += count_bits(low)
        n_high += count_bits(high ^ low)
    for i from 0 <= i < n_high by WIDE_LANES:
        store_doubles(keys + n_low + i, load_f64(high_keys + i))
        (<vlong*> (rows + n_low + i))[0] = (<vlong*> (high_rows + i))[0]
    store_doubles(keys + count, keys_after)
    (<vlong*> (rows + count))[0] = rows_after
    return n_low


cdef void select_pair(
    double* keys, int64_t* rows, Py_ssize_t count, Py_ssize_t place, SortScratch* scratch
) noexcept nogil:
    """Put at `place` the pair that sorting would, with those that precede it in front."""
    cdef Py_ssize_t split
    while count > FEW:
        split = partition_pairs(keys, rows, count, <double> place / count, scratch)
        if place < split:
            count = split
        else:
            keys, rows, count, place = keys + split, rows + split, count - split, place - split
    sort_few(keys, rows, count)


cdef void sort_pairs(double* keys, int64_t* rows, Py_ssize_t count, SortScratch* scratch) noexcept nogil:
    cdef Py_ssize_t split
    while count > 2 * WIDE_LANES:
        if count <= MANY and scratch.roughness < TOO_ROUGH:
            if sort_roughly(keys, rows, count):
                scratch.roughness -= scratch.roughness > 0
                return
            scratch.roughness += 4
        if count <= FEW:
            break
        split = partition_pairs(keys, rows, count, 0.5, scratch)
        sort_pairs(keys + split, rows + split, count - split, scratch)
        count = split
    sort_few(keys, rows, count)
