# Sorting and selecting (key, row) pairs, held as two arrays, with few branches to mispredict.
# Both arrays must be readable for SORT_OVERRUN entries past their end.

cdef enum:
    FEW = 32  # so many are sorted by counting, in vectors
    SORT_OVERRUN = 2 * WIDE_LANES


cdef inline bint precedes(
    double key, int64_t row, double other_key, int64_t other_row
) noexcept nogil:
    return (key < other_key) | ((key == other_key) & (row < other_row))


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """32 bits from Knuth's linear congruential generator; no result depends on them."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return state[0] >> 32


cdef inline Py_ssize_t random_below(uint64_t* state, Py_ssize_t count) noexcept nogil:
    return next_random(state) * count >> 32


cdef void sort_few(double* keys, int64_t* rows, Py_ssize_t count) noexcept nogil:
    """Put each pair at its rank, which is the number of pairs that precede it."""
    cdef int64_t[FEW] ranks, old_rows
    cdef double[FEW] old_keys
    cdef vdouble[2] their_keys
    cdef vlong[2] their_rows, before
    cdef vdouble key
    cdef Py_ssize_t start, i, v
    for start from 0 <= start < count by 2 * WIDE_LANES:
        for v in range(2):
            their_keys[v] = (<vdouble*> (keys + start))[v]
            their_rows[v] = (<vlong*> (rows + start))[v]
            before[v] = splat_long(0)
        for i in range(count):
            key = splat_double(keys[i])
            for v in range(2):
                before[v] -= is_less(key, their_keys[v]) | (
                    is_equal(key, their_keys[v]) & is_less_long(splat_long(rows[i]), their_rows[v])
                )
        for v in range(2):
            (<vlong*> (ranks + start))[v] = before[v]
            (<vdouble*> (old_keys + start))[v] = their_keys[v]
            (<vlong*> (old_rows + start))[v] = their_rows[v]
    for i in range(count):
        keys[ranks[i]] = old_keys[i]
        rows[ranks[i]] = old_rows[i]


cdef inline void swap(double* keys, int64_t* rows, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    keys[i], keys[j] = keys[j], keys[i]
    rows[i], rows[j] = rows[j], rows[i]


cdef Py_ssize_t partition(
    double* keys, int64_t* rows, Py_ssize_t count, double share, uint64_t* random
) noexcept nogil:
    """Split round a pair that about `share` of the others precede, and return its place."""
    cdef Py_ssize_t n_samples = 7 if count < 256 else 15, i, n_before = 0
    cdef double pivot_key, key
    cdef int64_t pivot_row, row
    for i in range(n_samples):
        swap(keys, rows, i, i + random_below(random, count - i))
    sort_few(keys, rows, n_samples)
    swap(keys, rows, <Py_ssize_t> (share * n_samples), count - 1)
    pivot_key, pivot_row = keys[count - 1], rows[count - 1]
    for i in range(count - 1):
        key, row = keys[i], rows[i]
        keys[i], rows[i] = keys[n_before], rows[n_before]
        keys[n_before], rows[n_before] = key, row
        n_before += precedes(key, row, pivot_key, pivot_row)
    swap(keys, rows, n_before, count - 1)
    return n_before


cdef void select(double* keys, int64_t* rows, Py_ssize_t count, Py_ssize_t place) noexcept nogil:
    """Put at `place` the pair that sorting would, with those that precede it in front."""
    cdef uint64_t random = count
    cdef Py_ssize_t split
    while count > FEW:
        split = partition(keys, rows, count, <double> place / count, &random)
        if place == split:
            return
        if place < split:
            count = split
        else:
            split += 1
            keys, rows, count, place = keys + split, rows + split, count - split, place - split
    sort_few(keys, rows, count)


cdef void sort(double* keys, int64_t* rows, Py_ssize_t count) noexcept nogil:
    cdef uint64_t random = count
    cdef Py_ssize_t split
    while count > FEW:
        split = partition(keys, rows, count, 0.5, &random)
        sort(keys + split + 1, rows + split + 1, count - split - 1)
        count = split
    sort_few(keys, rows, count)
