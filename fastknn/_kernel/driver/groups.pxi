# Searching each query's own group, without reading the rows of the others.

cdef Py_ssize_t GROUP_BATCH = 256  # queries


@cython.final
cdef class GroupedSearcher(Searcher):
    """Hands each query to the searchers of its group.

    `rows` and `starts` are from `sort_by_group`. `searchers` has an entry for each group: a tuple
    of searchers that cover its rows, or None if they are all to be measured.
    """
    cdef cnp.ndarray starts, query_groups
    cdef list searchers

    def __init__(self, rows, starts, list searchers not None, query_groups):
        self.hold(rows)
        self.starts, self.searchers, self.query_groups = starts, searchers, query_groups
        batches = [each.batch for entry in filter(None, searchers) for each in entry]
        self.batch = max(batches, default=GROUP_BATCH)

    def query_order(self, Metric metric, Matrix queries, query_ids, parallel_for):
        groups = self.query_groups if query_ids is None else self.query_groups[query_ids]
        return sort_by_group(groups, None, len(self.searchers))[0]

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t start = 0, stop
        qsort(collectors, count, sizeof(Collector), compare_groups)
        for stop in range(1, count + 1):
            if stop == count or collectors[stop].own_group != collectors[start].own_group:
                self.search_group(ctx, collectors + start, stop - start)
                start = stop
        return 0

    cdef int search_group(
        self, Context ctx, Collector* collectors, Py_ssize_t count
    ) except -1 nogil:
        cdef PyObject* entry = items_of(<PyObject*> self.searchers)[collectors.own_group]
        cdef Py_ssize_t i
        if entry == <PyObject*> None:
            return self.scan_group(ctx, collectors, count)
        for i in range(count_items(entry)):
            (<Searcher> items_of(entry)[i]).search(ctx, collectors, count)
        return 0

    cdef int scan_group(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef const int64_t* span = <int64_t*> cnp.PyArray_DATA(self.starts) + collectors.own_group
        cdef Py_ssize_t block = scan_block_rows(ctx), start, stop, i
        cdef Py_ssize_t n_fetched = span[0]
        for start from span[0] <= start < span[1] by block:
            stop = min(start + block, span[1])
            for i in range(count):
                # A group's rows lie far apart, so between them the queries prefetch the next block.
                while n_fetched < min(stop + block * (i + 1) // count, span[1]):
                    ctx.data.fetch(self.row_ids[n_fetched])
                    n_fetched += 1
                scan_own_rows(ctx, collectors + i, self.row_ids + start, stop - start)
        return 0


cdef int scan_own_rows(
    Context ctx, Collector* collector, const int32_t* row_ids, Py_ssize_t count
) except -1 nogil:
    """Measure a block of the kept rows of a query's group.

    Few of them can be ineligible, so the nearest are selected first, by their keys as float32.
    Rounding keeps their order, but for ties, which the cutoff includes.
    """
    cdef double[LONGEST_SCAN_BLOCK + LANES] keys
    cdef float[LONGEST_SCAN_BLOCK + LANES] rounded
    cdef Candidates rows = Candidates(&rounded[0], NULL, count, NULL, NULL, 0, 0)
    cdef Py_ssize_t wanted = collector.capacity + 1 + ctx.n_excluded(collector), start, size, i
    cdef float cutoff = collector.threshold
    cdef uint32_t lanes
    for start from 0 <= start < count by MEASURE_BATCH:
        size = min(MEASURE_BATCH, count - start)
        ctx.measure(collector, ctx.data, row_ids + start, size, keys + start)
    for i in range(count):
        rounded[i] = keys[i]
    if collector.threshold == collector.radius and count > with_spare(wanted):
        cutoff = min(cutoff, cutoff_of_lowest(&rows, wanted))
    for start from 0 <= start < count by LANES:
        lanes = lanes_within(&rows, start, cutoff)
        while lanes:
            i, lanes = start + lowest_bit(lanes), lanes & (lanes - 1)
            if row_ids[i] != collector.own_row and not ctx.is_excluded(collector, row_ids[i]):
                ctx.collect(collector, keys + i, row_ids + i, 1)
    tighten_roughly(collector)
    return 0


cdef extern from "Python.h" nogil:
    # These only read a list or a tuple, so they need no GIL while nothing changes it.
    PyObject** items_of "PySequence_Fast_ITEMS"(PyObject*)
    Py_ssize_t count_items "PySequence_Fast_GET_SIZE"(PyObject*)


cdef int compare_groups(const void* a, const void* b) noexcept nogil:
    cdef int64_t gap = (<const Collector*> a).own_group - (<const Collector*> b).own_group
    return (gap > 0) - (gap < 0)


def sort_by_group(cnp.ndarray groups not None, mask, Py_ssize_t n_groups):
    """The ids that the mask keeps, by group and then by id, and where each group starts in them.

    `groups` are int64 below `n_groups`. The last start is the number of ids.
    """
    cdef const int64_t* group_of = <const int64_t*> address(groups)
    cdef const uint8_t* kept = <const uint8_t*> address(mask)
    cdef Py_ssize_t n_rows = len(groups), i
    starts = np.zeros(n_groups + 2, np.int64)
    cdef int64_t* next_slots = <int64_t*> address(starts) + 1
    for i in range(n_rows):
        next_slots[group_of[i] + 1] += kept == NULL or kept[i] != 0
    ids = np.empty(np.cumsum(starts, out=starts)[n_groups + 1], np.int32)
    cdef int32_t* slots = <int32_t*> address(ids)
    for i in range(n_rows):
        if kept == NULL or kept[i]:
            slots[next_slots[group_of[i]]] = i
            next_slots[group_of[i]] += 1
    return ids, starts[:n_groups + 1]
