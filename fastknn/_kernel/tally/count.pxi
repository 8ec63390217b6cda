# Finding each query's voters, and counting their votes by label.

cdef inline double widen(double key, double factor) noexcept nogil:
    return max(key, key * factor)  # A negative key ties only with its equals.


def cut(
    const double[:, ::1] keys, const int64_t[:, ::1] row_ids, Py_ssize_t k,
    double above, double rounding, double below,
):
    """Return the voters (keys, row ids, offsets), and each query's floor, radius and overflow.

    The radius is the lesser of the k-th key times `above` and the (2k - 1)-th times `rounding`. The
    floor is the k-th key times `below`. A query whose voters fill every slot overflows, and gets
    no voters.
    """
    cdef Py_ssize_t n_queries = keys.shape[0], capacity = keys.shape[1], stop = 0, query, n, i
    voters = np.empty(keys.size), np.empty(keys.size, np.int64), np.zeros(n_queries + 1, np.int64)
    bounds = np.zeros(n_queries), np.zeros(n_queries), np.zeros(n_queries, bool)
    cdef double* voter_keys = <double*>address(voters[0])
    cdef int64_t* voter_ids = <int64_t*>address(voters[1])
    cdef int64_t[::1] offsets = voters[2]
    cdef double[::1] floor = bounds[0], radius = bounds[1]
    cdef uint8_t[::1] overflows = bounds[2]
    cdef double last
    with nogil:
        for query in range(n_queries):
            n = k
            while n > 0 and row_ids[query, n - 1] < 0:
                n -= 1
            if n > 0:
                last = keys[query, n - 1]
                floor[query], radius[query] = min(last, last * below), widen(last, above)
                if k > 1 and row_ids[query, 2 * k - 2] >= 0:
                    radius[query] = min(radius[query], widen(keys[query, 2 * k - 2], rounding))
            while n < capacity and row_ids[query, n] >= 0 and keys[query, n] <= radius[query]:
                n += 1
            overflows[query] = n == capacity
            for i in range(n if n < capacity else 0):
                voter_keys[stop], voter_ids[stop] = keys[query, i], row_ids[query, i]
                stop += 1
            offsets[query + 1] = stop
    return (voters[0][:stop], voters[1][:stop], voters[2]), *bounds


cdef inline int64_t add(
    Entry* entries, int64_t start, int64_t stop, int64_t* places, Entry new,
) noexcept nogil:
    """Add `new` to one query's `entries[start:stop]`, and return their new end.

    `places` holds one more than each code's latest position, so it needs no reset between queries.
    `entries[stop]` must exist. It is blanked every time, because a branch on labels mispredicts.
    """
    cdef int64_t place = places[new.code]
    cdef int64_t is_first = place <= start
    entries[stop] = Entry(INT64_MAX, new.code, 0, 0, 0, 0)
    place += is_first * (stop + 1 - place)
    places[new.code] = place
    cdef Entry* entry = &entries[place - 1]
    entry.row_id = min(entry.row_id, new.row_id)
    entry.votes += new.votes
    entry.tied += new.tied
    entry.weight += new.weight
    entry.tied_weight += new.tied_weight
    return stop + is_first


cdef int64_t count_codes(cnp.ndarray codes) except -1:
    """Return one more than the highest of some contiguous int32."""
    cdef const int32_t* items = <int32_t*>address(codes)
    cdef int32_t lowest = 0, highest = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(codes)):
        lowest, highest = min(lowest, items[i]), max(highest, items[i])
    if lowest < 0:
        raise ValueError("codes must not be negative")
    return <int64_t>highest + 1


def count(
    const double[::1] keys, const int64_t[::1] row_ids, const int64_t[::1] offsets, codes,
    const double[::1] floor, const double[::1] weights,
):
    """Return the tally (entries, offsets) of the voters. `floor` and `weights` may be None."""
    codes = as_array(codes, cnp.NPY_INT32)
    cdef Py_ssize_t n_queries = offsets.shape[0] - 1, query
    cdef int64_t n_codes = count_codes(codes), stop = 0, i
    entries_array = np.empty(min(row_ids.shape[0], n_queries * n_codes + 1), ENTRY)
    starts_array = new_array(n_queries + 1, cnp.NPY_INT64)
    places_array = new_array(n_codes, cnp.NPY_INT64)
    cdef const int32_t* voter_codes = <int32_t*>address(codes)
    cdef Entry* entries = <Entry*>address(entries_array)
    cdef int64_t* starts = <int64_t*>address(starts_array)
    cdef int64_t* places = <int64_t*>address(places_array)
    cdef bint is_weighted = weights is not None, marks_ties = floor is not None, is_tied
    cdef double weight
    with nogil:
        for query in range(n_queries):
            for i in range(offsets[query], offsets[query + 1]):
                is_tied = marks_ties and keys[i] >= floor[query]
                weight = weights[i] if is_weighted else 1
                stop = add(entries, starts[query], stop, places, Entry(
                    row_ids[i], voter_codes[i], 1, is_tied, weight, weight if is_tied else 0
                ))
            starts[query + 1] = stop
    return entries_array[:stop], starts_array


def merge(
    const Entry[::1] left, const int64_t[::1] left_offsets,
    const Entry[::1] right, const int64_t[::1] right_offsets, Py_ssize_t n_codes,
):
    """Return the sum, query by query, of two tallies."""
    cdef Py_ssize_t n_queries = left_offsets.shape[0] - 1, query
    cdef int64_t stop = 0, i
    entries_array = np.empty(left.shape[0] + right.shape[0], ENTRY)
    starts_array = np.zeros(n_queries + 1, np.int64)
    cdef Entry[::1] entries = entries_array
    cdef int64_t[::1] starts = starts_array, places = np.zeros(n_codes, np.int64)
    with nogil:
        for query in range(n_queries):
            for i in range(left_offsets[query], left_offsets[query + 1]):
                stop = add(&entries[0], starts[query], stop, &places[0], left[i])
            for i in range(right_offsets[query], right_offsets[query + 1]):
                stop = add(&entries[0], starts[query], stop, &places[0], right[i])
            starts[query + 1] = stop
    return entries_array[:stop].copy(), starts_array


def concatenate(const Entry[::1] entries, const int64_t[::1] starts, const int64_t[::1] offsets):
    """Return a tally's entries for these offsets, with query i's from `entries[starts[i]:]`."""
    copy_array = np.empty(offsets[starts.shape[0]], ENTRY)
    cdef Entry[::1] copy = copy_array
    cdef Py_ssize_t query, size
    with nogil:
        for query in range(starts.shape[0]):
            size = (offsets[query + 1] - offsets[query]) * sizeof(Entry)
            memcpy(&copy[offsets[query]], &entries[starts[query]], size)
    return copy_array


def write_weights(
    cnp.ndarray entries, const int64_t[::1] offsets, const int64_t[::1] query_ids,
    double[:, ::1] totals,
):
    """Write each entry's weight at `totals[query id, code]`."""
    cdef const Entry* items = <Entry*>address(entries)
    cdef Py_ssize_t query, i
    with nogil:
        for query in range(query_ids.shape[0]):
            for i in range(offsets[query], offsets[query + 1]):
                totals[query_ids[query], items[i].code] = items[i].weight


def withdraw(
    Entry[::1] entries, const int64_t[::1] starts, const int64_t[::1] searches,
    const int32_t[::1] own_groups,
    const double[::1] keys, const int64_t[::1] row_ids, const int64_t[::1] offsets,
    const int32_t[::1] codes, const double[::1] floor, const int32_t[::1] groups,
):
    """Take the votes of each query's own group out of an unweighted tally, in place.

    Query i starts with the count of the voters of search `searches[i]`, and `searches` is sorted.
    It costs a visit to each voter and to each vote withdrawn. An emptied entry stays, with 0 votes.
    """
    cdef int64_t n_codes = count_codes(codes.base), query, search, i, code
    cdef int64_t n_groups = max(count_codes(groups.base), count_codes(own_groups.base))
    # For each code, these hold the position of its entry, the group of its lowest voter, and its
    # lowest voter outside that group, who names the label once that group is withdrawn.
    cdef int64_t[::1] place = np.empty(n_codes, np.int64), next_lowest = np.empty(n_codes, np.int64)
    cdef int32_t[::1] lowest_group = np.empty(n_codes, np.int32)
    # Each group's voters form a linked list, which ends where it leaves the current search.
    cdef int64_t[::1] last = np.full(n_groups, -1, np.int64)
    cdef int64_t[::1] previous = np.empty(row_ids.shape[0], np.int64)
    cdef Entry* tally
    cdef Entry* entry
    with nogil:
        for query in range(searches.shape[0]):
            search, tally = searches[query], &entries[starts[query]]
            if query == 0 or search != searches[query - 1]:
                for i in range(starts[query + 1] - starts[query]):
                    place[tally[i].code], next_lowest[tally[i].code] = i, INT64_MAX
                for i in range(offsets[search], offsets[search + 1]):
                    previous[i], last[groups[i]] = last[groups[i]], i
                    if row_ids[i] == tally[place[codes[i]]].row_id:
                        lowest_group[codes[i]] = groups[i]
                for i in range(offsets[search], offsets[search + 1]):
                    if groups[i] != lowest_group[codes[i]]:
                        next_lowest[codes[i]] = min(next_lowest[codes[i]], row_ids[i])
            i = last[own_groups[query]]
            while i >= offsets[search]:
                code = codes[i]
                entry = &tally[place[code]]
                entry.votes -= 1
                entry.tied -= keys[i] >= floor[search]
                entry.weight, entry.tied_weight = entry.votes, entry.tied
                if entry.row_id == row_ids[i]:
                    entry.row_id = next_lowest[code]
                i = previous[i]
