# From a count to a winner.

cdef int by_row(const void* left, const void* right) noexcept nogil:
    cdef int64_t a = (<const Entry*>left).row, b = (<const Entry*>right).row
    return (a > b) - (a < b)


cdef void sort_by_row(Entry* entries, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(1, n):  # exact ties arrive in row order, so most lines need nothing
        if entries[i - 1].row > entries[i].row:
            qsort(entries, n, sizeof(Entry), by_row)
            return


cdef void keep_sample(
    Entry* entries, int64_t n, int64_t size, uint64_t stream, int64_t* ends, int64_t* drawn,
) noexcept nogil:
    """Keep a uniform sample of `size` tied votes of one line. The last two arguments are scratch.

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


cdef inline void trim_line(
    Entry* entries, int64_t n, int64_t query, int64_t k, uint64_t seed, int64_t* scratch,
) noexcept nogil:
    """Drop tied votes at random until at most k votes are left. `scratch` has room for 2n."""
    cdef int64_t votes = 0, tied = 0, i
    for i in range(n):
        votes += entries[i].votes
        tied += entries[i].tied
    if votes > k:
        keep_sample(
            entries, n, k - (votes - tied), mix(mix(seed, SAMPLE_STREAM), query),
            scratch, scratch + n,
        )


def trim(
    Entry[::1] entries, const int64_t[::1] offsets, const int64_t[::1] queries, int64_t k,
    uint64_t seed,
):
    """Trim each line of a tally, in place."""
    cdef int64_t[::1] scratch = np.empty(2 * np.diff(offsets).max(initial=1), np.int64)
    cdef Py_ssize_t line
    with nogil:
        for line in range(queries.shape[0]):
            trim_line(
                &entries[offsets[line]], offsets[line + 1] - offsets[line], queries[line], k, seed,
                &scratch[0],
            )


@cython.final
cdef class Election:
    """Each line's heaviest label (its row and code), its share, and whether it is doubt.

    Among equals the lowest rank wins: a hash of the label's row, or else its code.
    """
    cdef cnp.ndarray rows, codes, shares, doubt
    cdef int64_t k, least
    cdef uint64_t stream
    cdef bint at_random

    def __cinit__(self, Py_ssize_t n_lines, rule):
        self.rows, self.codes = new_array(n_lines, cnp.NPY_INT64), new_array(n_lines, cnp.NPY_INT64)
        self.shares = new_array(n_lines, cnp.NPY_FLOAT64)
        self.doubt = new_array(n_lines, cnp.NPY_BOOL)
        self.k, self.least, self.at_random = rule.k, rule.least, rule.random_ties
        self.stream = mix(rule.seed, TIE_STREAM)

    cdef inline void elect(
        self, Py_ssize_t line, int64_t query, const Entry* entries, int64_t n
    ) noexcept nogil:
        cdef Entry nobody = Entry(-1, -1, 0, 0, 0, 0)
        cdef const Entry* best = &nobody
        cdef const Entry* entry
        cdef uint64_t stream = mix(self.stream, query), rank, best_rank = UINT64_MAX
        cdef int64_t votes = 0, i
        cdef double weight = 0, heaviest = -INFINITY
        cdef bint wins
        for i in range(n):
            votes += entries[i].votes
            weight += entries[i].weight
            heaviest = max(heaviest, entries[i].weight if entries[i].votes else -INFINITY)
        for i in range(n):
            entry = &entries[i]
            rank = mix(stream, entry.row) if self.at_random else <uint64_t>entry.code
            wins = (entry.votes > 0) & (not entry.weight < heaviest) & (rank <= best_rank)
            best, best_rank = (entry if wins else best), (rank if wins else best_rank)
        (<int64_t*>address(self.rows))[line] = best.row
        (<int64_t*>address(self.codes))[line] = best.code
        (<double*>address(self.shares))[line] = best.weight / weight
        (<uint8_t*>address(self.doubt))[line] = (
            self.least > 0 and votes - best.votes > min(self.k, votes) - self.least
        )

    cdef tuple outcome(self):
        return self.rows, self.codes, self.shares, self.doubt


def elect(const Entry[::1] entries, const int64_t[::1] offsets, const int64_t[::1] queries, rule):
    """Return the outcome of a tally."""
    cdef Election election = Election(queries.shape[0], rule)
    cdef Py_ssize_t line
    with nogil:
        for line in range(queries.shape[0]):
            election.elect(
                line, queries[line], &entries[offsets[line]], offsets[line + 1] - offsets[line]
            )
    return election.outcome()


def decide(keys, rows, codes, weights, queries, rule, tuple factors):
    """`cut`, `count`, `trim` and `elect` a line at a time. Return the outcome and the crowd's size.

    `codes` is indexed by row, or else has the shape of `rows`. `queries` may be None for 0, 1, 2...
    Without `factors` every cell votes. A crowded line is decided as one without voters.
    """
    cdef cnp.ndarray row_table = contiguous(rows, cnp.NPY_INT64)
    keys, codes = contiguous(keys, cnp.NPY_FLOAT64), contiguous(codes, cnp.NPY_INT32)
    weights, queries = contiguous(weights, cnp.NPY_FLOAT64), contiguous(queries, cnp.NPY_INT64)
    cdef Py_ssize_t n_lines = row_table.shape[0], width = row_table.shape[1], n_crowded = 0, line, i
    cdef const double* line_keys = <double*>address(keys)
    cdef const int64_t* line_rows = <int64_t*>address(row_table)
    cdef const uint32_t* all_codes = <uint32_t*>address(codes)
    cdef const double* all_weights = <double*>address(weights)
    cdef const int64_t* numbers = <int64_t*>address(queries)
    cdef bint by_row = cnp.PyArray_NDIM(codes) == 1, cuts = factors is not None
    cdef bint trims = not rule.use_all
    cdef Factors on_keys = Factors(factors[0], factors[1], factors[2]) if cuts else Factors(1, 1, 1)
    cdef Election election = Election(n_lines, rule)
    cdef uint64_t seed = rule.seed
    cdef Py_ssize_t n_sure = min(election.k, width)
    cdef uint64_t n_codes = cnp.PyArray_SIZE(codes), place

    memory = new_array(width * (sizeof(Entry) // 8 + 2), cnp.NPY_INT64)
    cdef Entry* entries = <Entry*>address(memory)
    cdef int64_t* scratch = <int64_t*>(entries + width)
    cdef int64_t* places = NULL  # all zero between lines
    cdef Span span = Span(width, INFINITY, INFINITY)
    cdef int64_t n_places = 0, highest = 0, n, query
    with nogil:
        for line in range(n_lines):
            query = numbers[line] if numbers else line
            if cuts:
                span = cut_line(line_keys, line_rows, width, election.k, on_keys)
                n_crowded += span.size == width
                span.size *= span.size < width
            for i in range(n_sure if by_row and line + LOOKAHEAD < n_lines else 0):
                prefetch(all_codes + line_rows[LOOKAHEAD * width + i])
            for i in range(span.size):
                place = line_rows[i] if by_row else line * width + i
                if place >= n_codes:
                    with gil:
                        raise IndexError(f"row {line_rows[i]} is not among the {n_codes} labelled")
                scratch[i] = all_codes[place]
                highest = max(highest, scratch[i])
            if highest >= n_places:
                with gil:
                    n_places = 2 * highest + 100
                    places_array = new_array(n_places, cnp.NPY_INT64)
                    places = <int64_t*>address(places_array)
            n = 0
            for i in range(span.size):
                n = add(entries, 0, n, places, ballot(
                    line_rows[i], scratch[i], line_keys[i] >= span.floor,
                    all_weights[line * width + i] if all_weights else 1,
                ))
            for i in range(n):
                places[entries[i].code] = 0
            if trims:
                trim_line(entries, n, query, election.k, seed, scratch)
            election.elect(line, query, entries, n)
            line_keys += width
            line_rows += width
    return election.outcome(), n_crowded


def running_winners(const int32_t[::1] codes, const double[::1] weights, Py_ssize_t width):
    """Return, at [j, i], the code that `elect` gives the first j + 1 voters of line i, no draws.

    Every line has `width` voters. Their `weights`, if not None, are positive or zero.
    """
    cdef Py_ssize_t n_lines = codes.shape[0] // width, line, j, i
    winners_array = np.empty((width, n_lines), np.int32)
    cdef int32_t[:, ::1] winners = winners_array
    cdef double[::1] totals = np.zeros(count_codes(codes))
    cdef bint weighted = weights is not None
    cdef int32_t best, code
    with nogil:
        for line in range(n_lines):
            best = codes[line * width]
            for j in range(width):
                i = line * width + j
                code = codes[i]
                totals[code] += weights[i] if weighted else 1
                if totals[code] > totals[best] or (totals[code] == totals[best] and code < best):
                    best = code
                winners[j, line] = best
            for j in range(width):
                totals[codes[line * width + j]] = 0
    return winners_array
