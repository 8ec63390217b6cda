# cython: initializedcheck=False, autotestdict=False
"""The loops of the vote. `fastknn.vote` explains the steps and is the only caller of most.

Ragged data is flat, with `offsets`: line i is the slice `offsets[i]:offsets[i + 1]`.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_EQ, PyObject, PyObject_RichCompareBool
from cpython.ref cimport Py_INCREF
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, UINT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

import numpy as np

cnp.import_array()

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) nogil


cdef struct Entry:  # one label's votes for one query
    int64_t row  # its lowest voting row, which names the label whatever the codes are
    int64_t code
    int64_t votes
    int64_t tied  # how many of the votes come from rows tied with the k-th
    double weight
    double tied_weight


ENTRY = np.dtype(
    [(name, np.int64) for name in ("row", "code", "votes", "tied")]
    + [(name, np.float64) for name in ("weight", "tied_weight")]
)

cdef enum:  # independent streams of random numbers
    SAMPLE_STREAM = 1
    TIE_STREAM = 2

cdef enum:
    LOOKAHEAD = 4  # lines, whose voters' codes are requested from memory


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept nogil:
    """Hash `value` into `state`: output number `value` of the SplitMix64 generator."""
    state += (value + 1) * 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


# Typed views and `np.empty` would take longer than the whole of a small vote.

cdef inline cnp.ndarray new_array(cnp.npy_intp size, int dtype):
    return cnp.PyArray_ZEROS(1, &size, dtype, False)


cdef inline cnp.ndarray contiguous(values, int dtype):
    cdef int flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    return None if values is None else cnp.PyArray_FROM_OTF(values, dtype, flags)


cdef inline void* address(cnp.ndarray array) noexcept nogil:
    return NULL if array is None else cnp.PyArray_DATA(array)


# Who votes


cdef struct Factors:  # on keys
    double above  # from the k-th to the farthest voter
    double rounding  # from the (2k - 1)-th to the farthest voter
    double below  # from the k-th to the nearest row that ties with it


cdef struct Span:  # a line's voters
    Py_ssize_t size
    double floor, radius


cdef inline double widen(double key, double factor) noexcept nogil:
    return max(key, key * factor)  # a key may be negative, and then ties only with its equals


cdef inline Span cut_line(
    const double* keys, const int64_t* rows, Py_ssize_t capacity, Py_ssize_t k, Factors factors,
) noexcept nogil:
    cdef Py_ssize_t n = k
    cdef double floor = 0, radius = 0
    while n > 0 and rows[n - 1] < 0:
        n -= 1
    if n > 0:
        floor = min(keys[n - 1], keys[n - 1] * factors.below)
        radius = widen(keys[n - 1], factors.above)
        if k > 1 and rows[2 * k - 2] >= 0:
            radius = min(radius, widen(keys[2 * k - 2], factors.rounding))
    while n < capacity and rows[n] >= 0 and keys[n] <= radius:
        n += 1
    return Span(n, floor, radius)


def cut(const double[:, ::1] keys, const int64_t[:, ::1] rows, Py_ssize_t k, tuple factors):
    """Return the voters (keys, rows, offsets), and each line's floor, radius and crowding.

    A crowded line gets no voters.
    """
    cdef Py_ssize_t n_lines = keys.shape[0], capacity = keys.shape[1], line, i
    cdef Factors on_keys = Factors(factors[0], factors[1], factors[2])
    cdef Span span
    offsets_array = np.zeros(n_lines + 1, np.int64)
    floor_array, radius_array = np.zeros(n_lines), np.zeros(n_lines)
    crowded_array = np.zeros(n_lines, bool)
    cdef int64_t[::1] offsets = offsets_array
    cdef double[::1] floor = floor_array, radius = radius_array
    cdef uint8_t[::1] crowded = crowded_array
    with nogil:
        for line in range(n_lines):
            span = cut_line(&keys[line, 0], &rows[line, 0], capacity, k, on_keys)
            floor[line], radius[line] = span.floor, span.radius
            crowded[line] = span.size == capacity
            offsets[line + 1] = offsets[line] + (0 if crowded[line] else span.size)

    keys_array, rows_array = np.empty(offsets[n_lines]), np.empty(offsets[n_lines], np.int64)
    cdef double[::1] voter_keys = keys_array
    cdef int64_t[::1] voter_rows = rows_array
    with nogil:
        for line in range(n_lines):
            for i in range(offsets[line + 1] - offsets[line]):
                voter_keys[offsets[line] + i] = keys[line, i]
                voter_rows[offsets[line] + i] = rows[line, i]
    return (keys_array, rows_array, offsets_array), floor_array, radius_array, crowded_array


# Counting


cdef inline Entry ballot(int64_t row, int64_t code, bint tied, double weight) noexcept nogil:
    return Entry(row, code, 1, tied, weight, weight if tied else 0)


cdef inline int64_t add(
    Entry* entries, int64_t start, int64_t stop, int64_t* places, Entry new,
) noexcept nogil:
    """Add `new` to the line `entries[start:stop]` and return the line's new end.

    `places` holds one more than each code's latest position, so it needs no reset between lines.
    `entries[stop]` must exist: it is blanked every time, as a branch on labels mispredicts.
    """
    cdef int64_t place = places[new.code]
    cdef int64_t is_first = place <= start
    entries[stop] = Entry(INT64_MAX, new.code, 0, 0, 0, 0)
    place += is_first * (stop + 1 - place)
    places[new.code] = place
    cdef Entry* entry = &entries[place - 1]
    entry.row = min(entry.row, new.row)
    entry.votes += new.votes
    entry.tied += new.tied
    entry.weight += new.weight
    entry.tied_weight += new.tied_weight
    return stop + is_first


cdef int64_t count_codes(const int32_t[::1] codes) except -1:
    cdef int32_t lowest = 0, highest = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            lowest, highest = min(lowest, codes[i]), max(highest, codes[i])
    if lowest < 0:
        raise ValueError("codes must not be negative")
    return <int64_t>highest + 1


def count(
    const double[::1] keys, const int64_t[::1] rows, const int64_t[::1] offsets,
    const int32_t[::1] codes, const double[::1] floor, const double[::1] weights,
):
    """Return the tally (entries, offsets) of the voters. `floor` and `weights` may be None."""
    cdef Py_ssize_t n_lines = offsets.shape[0] - 1, line
    cdef int64_t n_codes = count_codes(codes), stop = 0, i
    entries_array = np.empty(min(rows.shape[0], n_lines * n_codes + 1), ENTRY)
    starts_array = np.zeros(n_lines + 1, np.int64)
    cdef Entry[::1] entries = entries_array
    cdef int64_t[::1] starts = starts_array, places = np.zeros(n_codes, np.int64)
    cdef bint weighted = weights is not None, marks_ties = floor is not None
    with nogil:
        for line in range(n_lines):
            for i in range(offsets[line], offsets[line + 1]):
                stop = add(&entries[0], starts[line], stop, &places[0], ballot(
                    rows[i], codes[i], marks_ties and keys[i] >= floor[line],
                    weights[i] if weighted else 1,
                ))
            starts[line + 1] = stop
    return entries_array[:stop], starts_array


def merge(
    const Entry[::1] left, const int64_t[::1] left_offsets,
    const Entry[::1] right, const int64_t[::1] right_offsets, Py_ssize_t n_codes,
):
    """Return the sum, line by line, of two tallies."""
    cdef Py_ssize_t n_lines = left_offsets.shape[0] - 1, line
    cdef int64_t stop = 0, i
    entries_array = np.empty(left.shape[0] + right.shape[0], ENTRY)
    starts_array = np.zeros(n_lines + 1, np.int64)
    cdef Entry[::1] entries = entries_array
    cdef int64_t[::1] starts = starts_array, places = np.zeros(n_codes, np.int64)
    with nogil:
        for line in range(n_lines):
            for i in range(left_offsets[line], left_offsets[line + 1]):
                stop = add(&entries[0], starts[line], stop, &places[0], left[i])
            for i in range(right_offsets[line], right_offsets[line + 1]):
                stop = add(&entries[0], starts[line], stop, &places[0], right[i])
            starts[line + 1] = stop
    return entries_array[:stop].copy(), starts_array


def concatenate(const Entry[::1] entries, const int64_t[::1] starts, const int64_t[::1] offsets):
    """Return a tally's entries for these offsets, copying line i from `entries[starts[i]:]`."""
    copy_array = np.empty(offsets[starts.shape[0]], ENTRY)
    cdef Entry[::1] copy = copy_array
    cdef Py_ssize_t line, size
    with nogil:
        for line in range(starts.shape[0]):
            size = (offsets[line + 1] - offsets[line]) * sizeof(Entry)
            memcpy(&copy[offsets[line]], &entries[starts[line]], size)
    return copy_array


def withdraw(
    Entry[::1] entries, const int64_t[::1] starts, const int64_t[::1] polls,
    const int32_t[::1] own_groups,
    const double[::1] keys, const int64_t[::1] rows, const int64_t[::1] offsets,
    const int32_t[::1] codes, const double[::1] floor, const int32_t[::1] groups,
):
    """Take each query's own group out of its line of an unweighted tally, in place.

    Line i starts as a copy of the count of voter line `polls[i]`; `polls` is sorted. The cost is
    one visit to each voter, and one to each vote withdrawn. An emptied entry stays, with 0 votes.
    """
    cdef int64_t n_codes = count_codes(codes), line, poll, i, code
    cdef int64_t n_groups = max(count_codes(groups), count_codes(own_groups))
    # By code: the place in the line, the lowest row's group, and the lowest row outside that group.
    cdef int64_t[::1] place = np.empty(n_codes, np.int64), heir = np.empty(n_codes, np.int64)
    cdef int32_t[::1] leading_group = np.empty(n_codes, np.int32)
    # Each group's voters as a linked list, which ends on leaving the current poll.
    cdef int64_t[::1] last = np.full(n_groups, -1, np.int64)
    cdef int64_t[::1] previous = np.empty(rows.shape[0], np.int64)
    cdef Entry* tally
    cdef Entry* entry
    with nogil:
        for line in range(polls.shape[0]):
            poll, tally = polls[line], &entries[starts[line]]
            if line == 0 or poll != polls[line - 1]:
                for i in range(starts[line + 1] - starts[line]):
                    place[tally[i].code], heir[tally[i].code] = i, INT64_MAX
                for i in range(offsets[poll], offsets[poll + 1]):
                    previous[i], last[groups[i]] = last[groups[i]], i
                    if rows[i] == tally[place[codes[i]]].row:
                        leading_group[codes[i]] = groups[i]
                for i in range(offsets[poll], offsets[poll + 1]):
                    if groups[i] != leading_group[codes[i]]:
                        heir[codes[i]] = min(heir[codes[i]], rows[i])
            i = last[own_groups[line]]
            while i >= offsets[poll]:
                code = codes[i]
                entry = &tally[place[code]]
                entry.votes -= 1
                entry.tied -= keys[i] >= floor[poll]
                entry.weight, entry.tied_weight = entry.votes, entry.tied
                if entry.row == rows[i]:
                    entry.row = heir[code]
                i = previous[i]


# Deciding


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


# Numbering labels


cdef inline uint64_t hash_bytes(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t state = 0, word
    cdef Py_ssize_t i
    for i in range(size // 8):
        memcpy(&word, data + 8 * i, 8)
        state = (state ^ word ^ (state >> 29)) * 0xBF58476D1CE4E5B9ULL
    word = 0
    for i in range(size - size % 8, size):
        word = word << 8 | data[i]
    return mix(state, word)


cdef object empty_table(n_items):
    """For open addressing: a slot holds one more than the first item with its value, or 0."""
    return np.zeros(2 << n_items.bit_length(), np.int32)  # unused pages stay untouched


cdef inline bint assign(int32_t* slot, int32_t* codes, int32_t item, int32_t unused) noexcept nogil:
    """Give the item its slot's code, or else the `unused` one and return True."""
    if slot[0]:
        codes[item] = codes[slot[0] - 1]
        return False
    slot[0], codes[item] = item + 1, unused
    return True


def number_bytes(const uint8_t[:, ::1] items):
    """Number the distinct lines of `items` in order of first appearance."""
    cdef Py_ssize_t n = items.shape[0], width = items.shape[1], i
    codes_array = np.empty(n, np.int32)
    cdef int32_t[::1] codes = codes_array
    cdef int32_t[::1] table = empty_table(n)
    cdef uint64_t mask = table.shape[0] - 1, slot
    cdef int32_t n_codes = 0
    with nogil:
        for i in range(n):
            slot = hash_bytes(&items[i, 0], width) & mask
            while table[slot] and memcmp(&items[table[slot] - 1, 0], &items[i, 0], width):
                slot = (slot + 1) & mask
            n_codes += assign(&table[slot], &codes[0], i, n_codes)
    return codes_array


def rank_integers(cnp.ndarray values not None):
    """Return what `np.unique(values, return_inverse=True)` does, or None if they lie far apart."""
    cdef cnp.ndarray wide = contiguous(values, cnp.NPY_INT64)
    cdef const int64_t* items = <int64_t*>address(wide)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(wide), n_codes = 0, i
    cdef int64_t lowest = INT64_MAX, highest = -INT64_MAX
    for i in range(n):
        lowest, highest = min(lowest, items[i]), max(highest, items[i])
    cdef bint has_wrapped = lowest < 0 and cnp.PyArray_ISUNSIGNED(values)
    if not n or has_wrapped or <uint64_t>(highest - lowest) > <uint64_t>n + 255:
        return None
    table = new_array(highest - lowest + 1, cnp.NPY_INT32)
    cdef int32_t* ranks = <int32_t*>address(table)  # from 1
    for i in range(n):
        ranks[items[i] - lowest] = 1
    for i in range(highest - lowest + 1):
        n_codes += ranks[i]
        ranks[i] *= n_codes
    distinct, codes = new_array(n_codes, cnp.NPY_INT64), new_array(n, cnp.NPY_INT32)
    for i in range(highest - lowest + 1):
        if ranks[i]:
            (<int64_t*>address(distinct))[ranks[i] - 1] = lowest + i
    cdef int32_t* code_of = <int32_t*>address(codes)
    for i in range(n):
        code_of[i] = ranks[items[i] - lowest] - 1
    return distinct.astype(values.dtype), codes


def number_objects(cnp.ndarray[object] items):
    """Number the distinct objects in order of first appearance."""
    codes_array = np.empty(len(items), np.int32)
    cdef int32_t[::1] codes = codes_array
    # Reading all the hashes first lets the objects' cache misses overlap.
    cdef int64_t[::1] hashes = np.empty(len(items), np.int64)
    cdef Py_ssize_t i
    for i in range(len(items)):
        hashes[i] = hash(items[i])
    cdef int32_t[::1] table = empty_table(len(items))
    cdef uint64_t mask = table.shape[0] - 1, slot
    cdef int32_t n_codes = 0, seen
    for i in range(len(items)):
        slot = mix(0, hashes[i]) & mask
        while table[slot]:
            seen = table[slot] - 1
            if hashes[seen] == hashes[i] and PyObject_RichCompareBool(items[seen], items[i], Py_EQ):
                break
            slot = (slot + 1) & mask
        n_codes += assign(&table[slot], &codes[0], i, n_codes)
    return codes_array


def object_array(list items not None):
    """Return the items as an array, and their one type or None. `np.fromiter` is far slower."""
    cdef cnp.npy_intp n = len(items), i
    array = cnp.PyArray_SimpleNew(1, &n, cnp.NPY_OBJECT)  # of null pointers
    cdef PyObject** cells = <PyObject**>address(array)
    cdef object first = type(items[0]) if n else None  # a `cdef type` would refuse metaclasses
    cdef bint is_mixed = False
    for i in range(n):
        item = items[i]
        Py_INCREF(item)
        cells[i] = <PyObject*>item
        is_mixed |= type(item) is not first
    return array, None if is_mixed else first


def first_missing(cnp.ndarray[object] items):
    """Return the position of the first missing value, or -1. Refuse what cannot be hashed."""
    cdef Py_ssize_t i
    for i in range(len(items)):
        item = items[i]
        if type(item) is not str and type(item) is not int:
            hash(item)
            same = item == item  # False for NaN and NaT; pandas' NA answers NA
            if item is None or not (same is True or same is np.True_):
                return i
    return -1
