# Sorting and selecting (key, row id) pairs, held as two arrays, with few branches to mispredict.
# Both arrays must have room for SORT_OVERRUN entries past their end.

cdef enum:
    FEW_PAIRS = 32  # up to this many are sorted by counting, in vectors
    POSITION_BITS = 7
    MANY_PAIRS = 1 << POSITION_BITS  # and this many, if their keys are far enough apart
    FAILURE_PENALTY = 4  # for a failure of `sort_roughly`; a success takes 1 off
    MOST_PENALTY = 32  # at which it is not tried again, since the data is full of ties
    SMALL_SAMPLE = 7  # pairs that a pivot is chosen from
    LARGE_SAMPLE = 15
    LARGE_SAMPLE_FROM = 256  # pairs to partition
    PAIR_BYTES = 16
    SORT_OVERRUN = 2 * WIDE_LANES


cdef struct SortScratch:
    Buffer buffer
    uint64_t random
    int penalty


cdef inline int prepare_to_sort(SortScratch* scratch, Py_ssize_t count) except -1 nogil:
    reserve(&scratch.buffer, PAIR_BYTES * (count + WIDE_LANES), False)
    return 0


cdef inline bint precedes(
    double key, int64_t id, double other_key, int64_t other_id
) noexcept nogil:
    return (key < other_key) | ((key == other_key) & (id < other_id))


cdef inline vlong lanes_precede(
    vdouble keys, vlong ids, vdouble other_keys, vlong other_ids
) noexcept nogil:
    return is_less(keys, other_keys) | (is_equal(keys, other_keys) & is_less_long(ids, other_ids))


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """32 bits from Knuth's linear congruential generator; no result depends on them."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return state[0] >> 32


cdef inline Py_ssize_t random_below(uint64_t* state, Py_ssize_t count) noexcept nogil:
    return next_random(state) * count >> 32


cdef inline void sort_by_rank(
    double* keys, int64_t* ids, Py_ssize_t count, int n_vectors
) noexcept nogil:
    """Put each pair at its rank, which is the number of pairs that precede it."""
    cdef int64_t[FEW_PAIRS] ranks, old_ids
    cdef double[FEW_PAIRS] old_keys
    cdef vdouble[2] their_keys
    cdef vlong[2] their_ids, before
    cdef vdouble key
    cdef Py_ssize_t start = 0, i, v
    while start < count:
        for v in range(n_vectors):
            their_keys[v] = (<vdouble*> (keys + start))[v]
            their_ids[v] = (<vlong*> (ids + start))[v]
            before[v] = splat_long(0)
        for i in range(count):
            key = splat_double(keys[i])
            for v in range(n_vectors):
                before[v] -= lanes_precede(key, splat_long(ids[i]), their_keys[v], their_ids[v])
        for v in range(n_vectors):
            (<vlong*> (ranks + start))[v] = before[v]
            (<vdouble*> (old_keys + start))[v] = their_keys[v]
            (<vlong*> (old_ids + start))[v] = their_ids[v]
        start += n_vectors * WIDE_LANES
    for i in range(count):
        keys[ranks[i]] = old_keys[i]
        ids[ranks[i]] = old_ids[i]


cdef void sort_few(double* keys, int64_t* ids, Py_ssize_t count) noexcept nogil:
    if count > WIDE_LANES:
        sort_by_rank(keys, ids, count, 2)
    elif count > 1:
        sort_by_rank(keys, ids, count, 1)


cdef inline void write_digests(const double* keys, Py_ssize_t count, vword* digests) noexcept nogil:
    """Digest each key to 32 bits: 23 for its value within the keys' range, then its position."""
    cdef vdouble low = load_f64(keys + count - WIDE_LANES), high = low, gain
    cdef vfloat scaled
    cdef Py_ssize_t i
    for i from 0 <= i < count - WIDE_LANES by WIDE_LANES:
        low, high = min_double(low, load_f64(keys + i)), max_double(high, load_f64(keys + i))
    low = splat_double(-max_lane(-low))
    gain = splat_double(2.0**23 - 2) / (splat_double(max_lane(high)) - low)
    for i from 0 <= i < count by LANES:
        scaled = join_as_floats(
            (load_f64(keys + i) - low) * gain, (load_f64(keys + i + WIDE_LANES) - low) * gain
        )
        digests[i // LANES] = bits_of(scaled + splat_float(2.0**23)) << 9 >> 9 - POSITION_BITS
        digests[i // LANES] |= count_from(i)


cdef bint sort_roughly(double* keys, int64_t* ids, Py_ssize_t count) noexcept nogil:
    """Rank up to MANY_PAIRS by their digests, which take a quarter of the room of pairs. Close keys
    can share a value there, so return whether the order is right. A search gains 1.39 times."""
    cdef uint32_t[MANY_PAIRS + 2 * LANES] digests, ranks
    cdef int64_t[MANY_PAIRS] old_ids
    cdef double[MANY_PAIRS] old_keys
    cdef vword first, second, before, before_second
    cdef uint32_t out_of_order = 0
    cdef Py_ssize_t start, i
    write_digests(keys, count, <vword*> digests)
    for start from 0 <= start < count by 2 * LANES:
        first, second = (<vword*> (digests + start))[0], (<vword*> (digests + start))[1]
        before = before_second = splat_word(0)
        for i in range(count):
            before = count_if_less(before, splat_word(digests[i]), first)
            before_second = count_if_less(before_second, splat_word(digests[i]), second)
        (<vword*> (ranks + start))[0], (<vword*> (ranks + start))[1] = before, before_second
    for i from 0 <= i < count by WIDE_LANES:
        store_doubles(old_keys + i, load_f64(keys + i))
        (<vlong*> (old_ids + i))[0] = (<vlong*> (ids + i))[0]
    for i in range(count):
        keys[ranks[i]], ids[ranks[i]] = old_keys[i], old_ids[i]
    for i from 0 <= i < count - 1 by WIDE_LANES:
        out_of_order |= first_lanes(count - 1 - i) & wide_lanes_set(lanes_precede(
            load_f64(keys + i + 1), (<vlong*> (ids + i + 1))[0],
            load_f64(keys + i), (<vlong*> (ids + i))[0],
        ))
    return not out_of_order


cdef Py_ssize_t partition_pairs(
    double* keys, int64_t* ids, Py_ssize_t count, double share, SortScratch* scratch
) noexcept nogil:
    """Bring about `share` of the pairs, the lowest, to the front, and return how many."""
    cdef double[LARGE_SAMPLE + SORT_OVERRUN] sample_keys
    cdef int64_t[LARGE_SAMPLE + SORT_OVERRUN] sample_ids
    cdef Py_ssize_t n_samples = SMALL_SAMPLE if count < LARGE_SAMPLE_FROM else LARGE_SAMPLE
    cdef Py_ssize_t stride = count // n_samples, offset = random_below(&scratch.random, stride)
    cdef Py_ssize_t n_low = 0, n_high = 0, i
    for i in range(n_samples):
        sample_keys[i], sample_ids[i] = keys[offset + i * stride], ids[offset + i * stride]
    sort_few(sample_keys, sample_ids, n_samples)
    i = max(1, <Py_ssize_t> (share * n_samples))  # which leaves neither side empty
    cdef vdouble pivot_key = splat_double(sample_keys[i]), some_keys
    cdef vlong pivot_id = splat_long(sample_ids[i]), some_ids
    cdef double* high_keys = <double*> scratch.buffer.start
    cdef int64_t* high_ids = <int64_t*> high_keys + count + WIDE_LANES
    cdef uint32_t low, high
    cdef vdouble keys_after = load_f64(keys + count)  # The last stores may overwrite these.
    cdef vlong ids_after = (<vlong*> (ids + count))[0]
    for i from 0 <= i < count by WIDE_LANES:
        some_keys, some_ids = load_f64(keys + i), (<vlong*> (ids + i))[0]
        high = first_lanes(min(count - i, WIDE_LANES))
        low = high & wide_lanes_set(lanes_precede(some_keys, some_ids, pivot_key, pivot_id))
        store_wide_lanes(keys + n_low, &some_keys, low)
        store_wide_lanes(ids + n_low, &some_ids, low)
        store_wide_lanes(high_keys + n_high, &some_keys, high ^ low)
        store_wide_lanes(high_ids + n_high, &some_ids, high ^ low)
        n_low += count_bits(low)
        n_high += count_bits(high ^ low)
    for i from 0 <= i < n_high by WIDE_LANES:
        store_doubles(keys + n_low + i, load_f64(high_keys + i))
        (<vlong*> (ids + n_low + i))[0] = (<vlong*> (high_ids + i))[0]
    store_doubles(keys + count, keys_after)
    (<vlong*> (ids + count))[0] = ids_after
    return n_low


cdef void select_pair(
    double* keys, int64_t* ids, Py_ssize_t count, Py_ssize_t rank, SortScratch* scratch
) noexcept nogil:
    """Quickselect: put the pair of this rank, from 0, in position, with all lower ones in front."""
    cdef Py_ssize_t split
    while count > FEW_PAIRS:
        split = partition_pairs(keys, ids, count, <double> rank / count, scratch)
        if rank < split:
            count = split
        else:
            keys, ids, count, rank = keys + split, ids + split, count - split, rank - split
    sort_few(keys, ids, count)


cdef void sort_pairs(
    double* keys, int64_t* ids, Py_ssize_t count, SortScratch* scratch
) noexcept nogil:
    cdef Py_ssize_t split
    while count > 2 * WIDE_LANES:
        if count <= MANY_PAIRS and scratch.penalty < MOST_PENALTY:
            if sort_roughly(keys, ids, count):
                scratch.penalty -= scratch.penalty > 0
                return
            scratch.penalty += FAILURE_PENALTY
        if count <= FEW_PAIRS:
            break
        split = partition_pairs(keys, ids, count, 0.5, scratch)
        sort_pairs(keys + split, ids + split, count - split, scratch)
        count = split
    sort_few(keys, ids, count)
