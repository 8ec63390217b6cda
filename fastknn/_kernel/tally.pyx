# cython: initializedcheck=False, autotestdict=False
"""The loops of the vote. `fastknn.vote` explains the steps and is the only caller of most.

Ragged data is flat, with `offsets`: line i is the slice `offsets[i]:offsets[i + 1]`.
"""

cimport numpy as cnp
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, UINT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

import numpy as np

cnp.import_array()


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


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept nogil:
    """Hash `value` into `state`: output number `value` of the SplitMix64 generator."""
    state += (value + 1) * 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


# Who votes


cdef inline double widen(double key, double factor) noexcept nogil:
    return max(key, key * factor)  # a key may be negative, and then ties only with its equals


def cut(
    const double[:, ::1] keys, const int64_t[:, ::1] rows, Py_ssize_t k,
    double above, double rounding, double below,
):
    """Return the voters (keys, rows, offsets), and each line's floor, radius and crowding.

    The last three arguments are factors on keys. A crowded line gets no voters.
    """
    cdef Py_ssize_t n_lines = keys.shape[0], capacity = keys.shape[1], line, n, i
    offsets_array = np.zeros(n_lines + 1, np.int64)
    floor_array, radius_array = np.zeros(n_lines), np.zeros(n_lines)
    crowded_array = np.zeros(n_lines, bool)
    cdef int64_t[::1] offsets = offsets_array
    cdef double[::1] floor = floor_array, radius = radius_array
    cdef uint8_t[::1] crowded = crowded_array
    with nogil:
        for line in range(n_lines):
            n = k
            while n > 0 and rows[line, n - 1] < 0:
                n -= 1
            if n > 0:
                floor[line] = min(keys[line, n - 1], keys[line, n - 1] * below)
                radius[line] = widen(keys[line, n - 1], above)
                if k > 1 and rows[line, 2 * k - 2] >= 0:
                    radius[line] = min(radius[line], widen(keys[line, 2 * k - 2], rounding))
            while n < capacity and rows[line, n] >= 0 and keys[line, n] <= radius[line]:
                n += 1
            crowded[line] = n == capacity
            offsets[line + 1] = offsets[line] + (0 if n == capacity else n)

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


def trim(
    Entry[::1] entries, const int64_t[::1] offsets, const int64_t[::1] queries, int64_t k,
    uint64_t seed,
):
    """Drop tied votes at random, in place, until no line has more than k votes."""
    cdef int64_t longest = np.diff(offsets).max(initial=1), line, i, votes, tied
    cdef int64_t[::1] ends = np.empty(longest, np.int64), drawn = np.empty(longest, np.int64)
    with nogil:
        for line in range(queries.shape[0]):
            votes = tied = 0
            for i in range(offsets[line], offsets[line + 1]):
                votes += entries[i].votes
                tied += entries[i].tied
            if votes > k:
                keep_sample(
                    &entries[offsets[line]], offsets[line + 1] - offsets[line], k - (votes - tied),
                    mix(mix(seed, SAMPLE_STREAM), queries[line]), &ends[0], &drawn[0],
                )


def elect(
    const Entry[::1] entries, const int64_t[::1] offsets, const int64_t[::1] queries, int64_t k,
    int64_t least, uint64_t seed, bint at_random,
):
    """Return each line's heaviest label (its row and code), its share, and whether it is doubt.

    Among equals the lowest rank wins: a hash of the label's row, or else its code.
    """
    cdef Py_ssize_t n_lines = queries.shape[0], line
    rows_array, codes_array = np.empty(n_lines, np.int64), np.empty(n_lines, np.int64)
    shares_array, doubt_array = np.empty(n_lines), np.empty(n_lines, bool)
    cdef int64_t[::1] rows = rows_array, codes = codes_array
    cdef double[::1] shares = shares_array
    cdef uint8_t[::1] doubt = doubt_array
    cdef Entry nobody = Entry(-1, -1, 0, 0, 0, 0)
    cdef const Entry* best
    cdef const Entry* entry
    cdef uint64_t stream, rank, best_rank
    cdef int64_t i, votes
    cdef double weight, heaviest
    cdef bint wins
    with nogil:
        for line in range(n_lines):
            stream = mix(mix(seed, TIE_STREAM), queries[line])
            votes, weight, heaviest = 0, 0, -INFINITY
            for i in range(offsets[line], offsets[line + 1]):
                votes += entries[i].votes
                weight += entries[i].weight
                heaviest = max(heaviest, entries[i].weight if entries[i].votes else -INFINITY)
            best, best_rank = &nobody, UINT64_MAX
            for i in range(offsets[line], offsets[line + 1]):
                entry = &entries[i]
                rank = mix(stream, entry.row) if at_random else <uint64_t>entry.code
                wins = (entry.votes > 0) & (not entry.weight < heaviest) & (rank <= best_rank)
                best, best_rank = (entry if wins else best), (rank if wins else best_rank)
            rows[line], codes[line], shares[line] = best.row, best.code, best.weight / weight
            doubt[line] = least > 0 and votes - best.votes > min(k, votes) - least
    return rows_array, codes_array, shares_array, doubt_array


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


def object_array(list items):
    """Return the items as an array, several times sooner than `np.fromiter`."""
    cdef cnp.ndarray[object] array = np.empty(len(items), object)
    cdef Py_ssize_t i
    for i in range(len(items)):
        array[i] = items[i]
    return array


def inspect_objects(cnp.ndarray[object] items):
    """Return the position of the first missing value or -1, and the items' one type or None."""
    cdef Py_ssize_t i
    cdef type common = type(items[0]) if len(items) else None
    for i in range(len(items)):
        item = items[i]
        if type(item) is not common:
            common = None
        if type(item) is not str and type(item) is not int:
            hash(item)
            same = item == item  # False for NaN and NaT; pandas' NA answers NA
            if item is None or not (same is True or same is np.True_):
                return i, None
    return -1, common
