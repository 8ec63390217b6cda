# From a tally to each query's winner.

cdef int by_row(const void* left, const void* right) noexcept nogil:
    cdef int64_t a = (<const Entry*>left).row_id, b = (<const Entry*>right).row_id
    return (a > b) - (a < b)


cdef void sort_by_row(Entry* entries, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(1, n):  # Exact ties arrive in row order, so most queries need no sort.
        if entries[i - 1].row_id > entries[i].row_id:
            qsort(entries, n, sizeof(Entry), by_row)
            return


cdef void keep_sample(
    Entry* entries, int64_t n, int64_t size, uint64_t stream, int64_t* ends, int64_t* drawn,
) noexcept nogil:
    """Keep a uniform sample of `size` tied votes of one query. `ends` and `drawn` are scratch.

    The tied votes are laid end to end, label by label. Those of one label are interchangeable,
    so its last `drawn` count as taken, and a draw that lands on one is repeated.
    """
    cdef int64_t total = 0, i, low, high, position
    cdef uint64_t n_draws = 0
    cdef double kept_weight
    sort_by_row(entries, n)
    for i in range(n):
        total += entries[i].tied
        ends[i], drawn[i] = total, 0
    while size > 0:
        position = mix(stream, n_draws) % <uint64_t>total
        n_draws += 1
        low, high = 0, n - 1
        while low < high:
            i = (low + high) // 2
            low, high = (i + 1, high) if ends[i] <= position else (low, i)
        if position < ends[low] - drawn[low]:
            drawn[low] += 1
            size -= 1
    for i in range(n):
        if drawn[i] < entries[i].tied:
            kept_weight = entries[i].tied_weight / entries[i].tied * drawn[i]
            entries[i].weight = entries[i].weight - entries[i].tied_weight + kept_weight
            entries[i].votes -= entries[i].tied - drawn[i]
            entries[i].tied, entries[i].tied_weight = drawn[i], kept_weight


cdef inline void trim(
    Entry* entries, int64_t n, int64_t k, uint64_t stream, int64_t* scratch,
) noexcept nogil:
    """Drop tied votes at random until at most k votes are left. `scratch` has room for 2n."""
    cdef int64_t votes = 0, tied = 0, i
    for i in range(n):
        votes += entries[i].votes
        tied += entries[i].tied
    if votes > k:
        keep_sample(entries, n, k - (votes - tied), stream, scratch, scratch + n)


@cython.final
cdef class Outcome:
    """Each query's winning label: its lowest voter, its code, its share, and whether it is doubt.

    `elect` fills it in, and threads may do so at once for different queries. The heaviest label
    wins. Among equals, a hash of the lowest voter's row id decides, or else the lowest code wins.
    A query without voters gets row id -1. Query i draws as query `first_query + i` of the seed.
    """
    cdef readonly cnp.ndarray row_ids, codes, prob, doubt
    cdef readonly bint lacks_weight  # Some query has voters, but none of them has any weight.
    cdef cnp.ndarray class_weights
    cdef int64_t first_query, k, least
    cdef uint64_t sample_stream, tie_stream
    cdef bint use_all, random_ties

    def __cinit__(
        self, Py_ssize_t n_queries, int64_t first_query, class_weights, int64_t k, uint64_t seed,
        int64_t least, bint use_all, bint random_ties,
    ):
        self.row_ids = new_array(n_queries, cnp.NPY_INT64)
        self.codes = new_array(n_queries, cnp.NPY_INT64)
        self.prob = new_array(n_queries, cnp.NPY_FLOAT64)
        self.doubt = new_array(n_queries, cnp.NPY_BOOL)
        self.class_weights = as_array(class_weights, cnp.NPY_FLOAT64)
        self.first_query, self.k, self.least = first_query, k, least
        self.use_all, self.random_ties = use_all, random_ties
        self.sample_stream, self.tie_stream = mix(seed, SAMPLE_STREAM), mix(seed, TIE_STREAM)

    def elect(self, cnp.ndarray entries, const int64_t[::1] offsets, const int64_t[::1] query_ids):
        """Trim a finished tally and apply the class weights, in place, and record its winners."""
        if query_ids.shape[0] != offsets.shape[0] - 1:
            raise ValueError("there must be one query id for each query of the tally")
        cdef Py_ssize_t most_entries = 0 if self.use_all else np.diff(offsets).max(initial=0)
        cdef cnp.ndarray scratch = new_array(2 * most_entries, cnp.NPY_INT64)
        cdef const double* factors = <double*>address(self.class_weights)
        cdef int64_t at, n, i, stream_id
        cdef Entry* own
        with nogil:
            for at in range(query_ids.shape[0]):
                own, n = <Entry*>address(entries) + offsets[at], offsets[at + 1] - offsets[at]
                stream_id = self.first_query + query_ids[at]
                if not self.use_all:
                    trim(own, n, self.k, mix(self.sample_stream, stream_id),
                         <int64_t*>address(scratch))
                for i in range(n if factors else 0):
                    own[i].weight *= factors[own[i].code]
                self.record(query_ids[at], own, n, mix(self.tie_stream, stream_id))

    cdef inline void record(
        self, int64_t query, const Entry* entries, int64_t n, uint64_t stream
    ) noexcept nogil:
        cdef Entry nobody = Entry(-1, -1, 0, 0, 0, 0)
        cdef const Entry* best = &nobody
        cdef const Entry* entry
        cdef uint64_t rank, best_rank = UINT64_MAX
        cdef int64_t votes = 0, i
        cdef double weight = 0, heaviest = -INFINITY
        cdef bint wins, has_weight = n == 0
        for i in range(n):
            votes += entries[i].votes
            weight += entries[i].weight
            has_weight |= entries[i].weight != 0
            heaviest = max(heaviest, entries[i].weight if entries[i].votes else -INFINITY)
        for i in range(n):
            entry = &entries[i]
            rank = mix(stream, entry.row_id) if self.random_ties else <uint64_t>entry.code
            wins = (entry.votes > 0) & (not entry.weight < heaviest) & (rank <= best_rank)
            best, best_rank = (entry if wins else best), (rank if wins else best_rank)
        if not has_weight:
            self.lacks_weight = True
        (<int64_t*>address(self.row_ids))[query] = best.row_id
        (<int64_t*>address(self.codes))[query] = best.code
        (<double*>address(self.prob))[query] = best.weight / weight
        (<uint8_t*>address(self.doubt))[query] = (
            self.least > 0 and votes - best.votes > min(self.k, votes) - self.least
        )


def running_winners(codes, const double[::1] weights):
    """Return, at [k - 1, i], the code that wins among the first k in row i of the table `codes`.

    A tie goes to the lowest code. `weights` is None, or flat and not negative. This takes one pass
    over the voters, where a vote for each k would take k passes.
    """
    cdef const int32_t[:, ::1] table = as_array(codes, cnp.NPY_INT32)
    cdef Py_ssize_t n_queries = table.shape[0], width = table.shape[1], query, j
    winners_array = np.empty((width, n_queries), np.int32)
    cdef int32_t[:, ::1] winners = winners_array
    cdef double[::1] totals = np.zeros(count_codes(table.base))
    cdef bint is_weighted = weights is not None
    cdef int32_t best, code
    with nogil:
        for query in range(n_queries):
            best = table[query, 0]
            for j in range(width):
                code = table[query, j]
                totals[code] += weights[query * width + j] if is_weighted else 1
                if totals[code] > totals[best] or (totals[code] == totals[best] and code < best):
                    best = code
                winners[j, query] = best
            for j in range(width):
                totals[table[query, j]] = 0
    return winners_array
