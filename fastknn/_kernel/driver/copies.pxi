# Searching rows of which many are identical, without measuring each.

@cython.final
cdef class CopiesSearcher(Searcher):
    """Searches all but the copies with any other searcher, and then adds the copies.

    A *copy* is a row that equals an earlier one, its *original*. It has the same key and a higher
    id, so it can be in an answer only if its original is there too, or is not eligible.

    `originals` are int32 ids, and rise. The copies of the i-th have the ids
    `copies[starts[i]:starts[i + 1]]`, which rise too. `starts` is of int64.
    """
    cdef readonly Searcher distinct
    cdef cnp.ndarray originals, copies, starts

    def __init__(self, Searcher distinct not None, rows, originals, copies, starts):
        self.hold(rows)
        self.distinct, self.originals, self.copies = distinct, originals, copies
        self.starts, self.method, self.query_cost = starts, distinct.method, distinct.query_cost
        self.batch, self.batch_cost = distinct.batch, distinct.batch_cost
        self.is_divisible = distinct.is_divisible

    def restricted(self):
        distinct = self.distinct.restricted()
        return CopiesSearcher(distinct, self.rows, self.originals, self.copies, self.starts)

    def query_order(self, Metric metric, Matrix queries, query_ids, parallel_for):
        return self.distinct.query_order(metric, queries, query_ids, parallel_for)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t i
        cdef bint drops_pairs = ctx.drops_pairs
        ctx.drops_pairs = False  # A count too needs to know which originals were found.
        self.distinct.search(ctx, collectors, count)
        ctx.drops_pairs = drops_pairs
        for i in range(count):
            self.add_copies_of_found(ctx, collectors + i)
            if ctx.part == 0:
                self.add_copies_of_ineligible(ctx, collectors + i)
        return 0

    cdef int add_copies_of_found(self, Context ctx, Collector* collector) except -1 nogil:
        tighten(collector)
        cdef Py_ssize_t size = collector.size, i
        cdef int64_t* found = <int64_t*> reserve(&ctx.searcher_memory, 8 * size, False)
        if size:  # Collecting moves the pairs. Nearest first, the copies soon fill the answer.
            put_in_order(collector)
            memcpy(found, collector.row_ids, 8 * size)
        for i in range(size):
            self.add_copies(ctx, collector, self.position_of(found[i]))
        return 0

    cdef int add_copies_of_ineligible(self, Context ctx, Collector* collector) except -1 nogil:
        cdef const int32_t* originals = <const int32_t*> cnp.PyArray_DATA(self.originals)
        cdef Py_ssize_t i
        if not ctx.is_restricted:
            return self.add_copies(ctx, collector, self.position_of(collector.own_row))
        for i in range(self.originals.shape[0]):
            if not ctx.is_eligible(collector, originals[i]):
                self.add_copies(ctx, collector, i)
        return 0

    cdef inline Py_ssize_t position_of(self, int64_t row_id) noexcept nogil:
        """Its position among the originals, or -1."""
        cdef const int32_t* originals = <const int32_t*> cnp.PyArray_DATA(self.originals)
        cdef Py_ssize_t low = 0, size = self.originals.shape[0], half
        while size > 1:
            half = size // 2
            low, size = low + half * (originals[low + half] <= row_id), size - half
        return low if originals[low] == row_id else -1

    cdef int add_copies(self, Context ctx, Collector* collector, Py_ssize_t at) except -1 nogil:
        cdef const int64_t* starts = <const int64_t*> cnp.PyArray_DATA(self.starts)
        cdef const int32_t* copies = <const int32_t*> cnp.PyArray_DATA(self.copies)
        if at < 0:
            return 0
        return ctx.collect_ties(collector, copies + starts[at], starts[at + 1] - starts[at])
