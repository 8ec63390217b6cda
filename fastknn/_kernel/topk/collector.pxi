# The one place that decides what is in an answer: top-k, top-k with ties, or a radius.

cdef struct Collector:
    # A collector holds one query's exact (key, row id) pairs. They may arrive in any order, each
    # row at most once, and after `tighten` it holds the same answer whatever that order was.
    #
    # Wanted: the first `capacity` pairs by (key, row id) of those whose key is at most `radius`
    # and at most `widening` times the k-th key.
    Py_ssize_t k, capacity
    double radius, widening

    # Only a pair that precedes (threshold, threshold_id) is still accepted.
    double threshold
    int64_t threshold_id
    bint is_speculative  # whether `tighten` has yet to confirm the threshold

    double* keys
    int64_t* row_ids
    Py_ssize_t size, room
    SortScratch* scratch  # prepared for `room` pairs
    Py_ssize_t n_tightened, n_sorted  # the size when that was last done, to spare a repeat
    Py_ssize_t n_dropped  # pairs of the answer that were only counted

    Py_ssize_t position, query  # its position in the result, and its row in the context's queries
    int64_t own_row, own_group  # or -1


cdef inline void reset_collector(Collector* collector) noexcept nogil:
    collector.size = collector.n_tightened = collector.n_sorted = collector.n_dropped = 0
    collector.threshold = collector.radius
    collector.threshold_id = INT64_MAX
    collector.is_speculative = False


cdef int grow_collector(Collector* collector, Py_ssize_t room) except -1 nogil:
    collector.keys = <double*> reallocate(collector.keys, (room + SORT_OVERRUN) * sizeof(double))
    collector.row_ids = <int64_t*> reallocate(
        collector.row_ids, (room + SORT_OVERRUN) * sizeof(int64_t)
    )
    collector.room = room
    return 0


cdef inline void accept_pairs(
    Collector* collector, const double* keys, const int32_t* row_ids, Py_ssize_t count
) noexcept nogil:
    """Append the pairs that are within the threshold. There must be room for all."""
    cdef Py_ssize_t size = collector.size, i
    cdef double threshold = collector.threshold
    cdef int64_t threshold_id = collector.threshold_id
    cdef double* kept_keys = collector.keys
    cdef int64_t* kept_ids = collector.row_ids
    if threshold == INFINITY and threshold_id == INT64_MAX:
        for i in range(count):
            kept_keys[size + i], kept_ids[size + i] = keys[i], row_ids[i]
        collector.size += count
        return
    for i in range(count):
        kept_keys[size], kept_ids[size] = keys[i], row_ids[i]
        size += precedes(keys[i], row_ids[i], threshold, threshold_id)
    collector.size = size


cdef inline void order_up_to(Collector* collector, Py_ssize_t rank) noexcept nogil:
    """Bring the `rank` lowest pairs to the front, highest last. If they are most, sort them all."""
    if collector.size <= FEW_PAIRS or 4 * rank > 3 * collector.size:
        put_in_order(collector)
    elif collector.n_sorted != collector.size:
        select_pair(collector.keys, collector.row_ids, collector.size, rank - 1, collector.scratch)
        collector.n_sorted = 0


cdef inline double last_tie_of(const Collector* collector, double key) noexcept nogil:
    return max(key, key * collector.widening)  # A negative key ties only with itself.


cdef void cut_at(Collector* collector, double threshold) noexcept nogil:
    """Lower the threshold, and drop what is beyond it."""
    cdef Py_ssize_t size = 0, i
    cdef uint32_t kept
    for i from 0 <= i < collector.size by WIDE_LANES:
        kept = first_lanes(collector.size - i) & wide_lanes_at_most(
            load_f64(collector.keys + i), splat_double(threshold)
        )
        store_wide_lanes(collector.keys + size, collector.keys + i, kept)
        store_wide_lanes(collector.row_ids + size, collector.row_ids + i, kept)
        size += count_bits(kept)
    collector.n_sorted = size if collector.n_sorted == collector.size else 0
    collector.size = size
    collector.n_tightened = 0
    collector.threshold, collector.threshold_id = threshold, INT64_MAX


cdef void tighten(Collector* collector) noexcept nogil:
    """Bring the threshold down to what the pairs held so far prove."""
    cdef Py_ssize_t capacity = collector.capacity
    cdef double last_tie
    if collector.size < collector.k or collector.size == collector.n_tightened:
        return
    if capacity > collector.k:
        order_up_to(collector, collector.k)
        last_tie = last_tie_of(collector, collector.keys[collector.k - 1])
        if last_tie <= collector.threshold:
            collector.is_speculative = False
        if last_tie < collector.threshold:
            cut_at(collector, last_tie)
    if collector.size >= capacity:
        order_up_to(collector, capacity)
        collector.size = capacity
        collector.n_sorted = min(collector.n_sorted, capacity)
        collector.threshold = collector.keys[capacity - 1]
        collector.threshold_id = collector.row_ids[capacity - 1]
        collector.is_speculative = False
    collector.n_tightened = collector.size


cdef inline void tighten_roughly(Collector* collector) noexcept nogil:
    """Like `tighten`, but spare the sorting while there is little to discard."""
    cdef double farthest = -INFINITY
    cdef Py_ssize_t i
    if collector.size > collector.k + collector.k // 2:
        tighten(collector)
    elif collector.size >= collector.k and collector.threshold == collector.radius:
        for i in range(collector.size):
            farthest = max(farthest, collector.keys[i])
        collector.threshold = min(collector.threshold, last_tie_of(collector, farthest))


cdef void speculate(Collector* collector, Py_ssize_t rank) noexcept nogil:
    """Assume that the final k-th key will be at most the `rank`-th so far. If the collector is
    still speculative after its last `tighten`, the caller must reset it and search again."""
    cdef double threshold
    if collector.size >= rank:
        order_up_to(collector, rank)
        threshold = last_tie_of(collector, collector.keys[rank - 1])
        if threshold < collector.threshold:
            cut_at(collector, threshold)
            collector.is_speculative = True


cdef inline void put_in_order(Collector* collector) noexcept nogil:
    if collector.n_sorted != collector.size:
        sort_pairs(collector.keys, collector.row_ids, collector.size, collector.scratch)
        collector.n_sorted = collector.size
