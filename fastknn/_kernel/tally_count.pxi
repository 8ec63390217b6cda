# Who votes, and counting their votes by label.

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
