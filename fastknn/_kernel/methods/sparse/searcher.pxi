# Searching an inverted index: a batch of queries passes over one block of rows at a time.

cdef Py_ssize_t INVERTED_BATCH = 512  # queries that share a block's words while they are cached
cdef Py_ssize_t SCOUTS = 8  # queries of a batch that show whether speculating works on this data
cdef Py_ssize_t MOST_QUERY_TOKENS = 2**20  # as many roundings as `summing_error` covers
cdef Py_ssize_t SPARE_SCORES = 128  # candidates that a query has room for, beyond 4 * k
cdef double SCORE_LOOSENESS = 2.0**-6  # about twice the share by which rounding raises a score


@cython.final
@cython.internal
cdef class InvertedSearcher(Searcher):
    """Unless cells differ in sign, a bound is close to the true key. So a query speculates that
    about its k-th lowest bound is far enough to look, and refines only at the end. If the exact
    keys do not confirm that cutoff, it searches again, and refines block by block.
    """
    cdef TokenMetric metric
    cdef Postings postings
    cdef bint adds_sizes  # to a bound

    def __init__(self, TokenMetric metric, Matrix data, row_ids, parallel_for):
        self.hold(row_ids)
        self.metric, self.postings = metric, Postings(metric, data, self.rows, parallel_for)
        self.batch, self.adds_sizes = INVERTED_BATCH, metric.overlap == SIZES_LESS_SCORE

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t n_failed = self.search_some(ctx, collectors, min(count, SCOUTS), True)
        if count > SCOUTS:
            self.search_some(ctx, collectors + SCOUTS, count - SCOUTS, 2 * n_failed <= SCOUTS)
        return 0

    cdef Py_ssize_t search_some(
        self, Context ctx, Collector* collectors, Py_ssize_t count, bint may_speculate
    ) except -1 nogil:
        """Return how many queries speculated in vain."""
        cdef Py_ssize_t room = SPARE_SCORES + 4 * self.binding_k(ctx), n_tokens, i
        cdef Py_ssize_t list_bytes = round_up(4 * (room + STRIP_ROWS + LANES), CACHE_LINE)
        cdef Py_ssize_t score_bytes = 4 * min(self.postings.n_padded, POSTING_BLOCK)
        cdef Py_ssize_t size = score_bytes + count * sizeof(ScoredQuery) + 2 * CACHE_LINE
        for i in range(count):
            n_tokens = self.metric.most_tokens(ctx.queries, collectors[i].query)
            size += 2 * list_bytes + n_tokens * sizeof(QueryToken) + CACHE_LINE
        cdef char* memory = reserve(&ctx.searcher_memory, size, False)
        cdef float* scores = <float*> memset(carve(&memory, score_bytes), 0, score_bytes)
        cdef ScoredQuery* queries = <ScoredQuery*> carve(&memory, count * sizeof(ScoredQuery))
        for i in range(count):
            n_tokens = self.metric.most_tokens(ctx.queries, collectors[i].query)
            queries[i].lists = <QueryToken*> carve(&memory, n_tokens * sizeof(QueryToken))
            queries[i].found.bounds = <float*> carve(&memory, list_bytes)
            queries[i].found.positions = <int32_t*> carve(&memory, list_bytes)
            queries[i].found.row_ids, queries[i].found.copies = self.row_ids, NULL
            queries[i].room = room
            self.begin(ctx, collectors + i, queries + i, may_speculate and not collectors[i].size)
        cdef Py_ssize_t n_failed = self.search_once(ctx, collectors, queries, count, scores)
        if n_failed:
            self.search_once(ctx, collectors, queries, count, scores)
        return n_failed

    cdef Py_ssize_t search_once(
        self, Context ctx, Collector* collectors, ScoredQuery* queries, Py_ssize_t count,
        float* scores,
    ) except -1 nogil:
        """Search every block, and return how many queries had to begin again."""
        cdef Py_ssize_t n_failed = 0, first, i
        for first from 0 <= first < self.n_rows by POSTING_BLOCK:
            for i in range(count):
                if queries[i].n_scanned == self.n_rows:
                    continue
                prefetch_lists(queries + (i + 1 if i + 1 < count else 0))
                if self.metric.multiplies:
                    self.search_block(True, ctx, collectors + i, queries + i, first, scores)
                else:
                    self.search_block(False, ctx, collectors + i, queries + i, first, scores)
        for i in range(count):
            refine_found(ctx, collectors + i, queries + i)
            queries[i].n_scanned = self.n_rows
            if self.cutoff(queries + i, collectors[i].threshold) > queries[i].speculative_cutoff:
                reset_collector(collectors + i)
                self.begin(ctx, collectors + i, queries + i, False)
                n_failed += 1
        return n_failed

    cdef int begin(
        self, Context ctx, Collector* collector, ScoredQuery* query, bint may_speculate
    ) except -1 nogil:
        cdef Tokens tokens
        self.metric.read_tokens(ctx.state, ctx.queries, collector.query, &tokens)
        cdef bint is_blind = self.postings.has_huge_weight or tokens.count > MOST_QUERY_TOKENS
        cdef Py_ssize_t i
        for i in range(tokens.count):
            is_blind |= tokens.weights[i] > GREATEST_WEIGHT
        query.size, query.n_scanned = size_as_float(tokens.size), 0
        query.found.size, query.found.gain = 0, 1 - summing_error(tokens.count)
        query.found.slack = -query.found.gain * query.size if self.adds_sizes else 0
        cdef Py_ssize_t n_sharing = self.look_up(&tokens, query)
        query.is_speculating = may_speculate and not is_blind and collector.k < n_sharing
        query.speculative_cutoff = INFINITY
        if not query.is_speculating:
            self.scan_first_rows(ctx, collector, query, is_blind)
        elif self.metric.disjoint_key > -INFINITY:  # The k nearest will share a token.
            query.speculative_cutoff = -LEAST_WEIGHT * LEAST_WEIGHT
        return 0

    cdef inline Py_ssize_t look_up(self, const Tokens* tokens, ScoredQuery* query) noexcept nogil:
        """Find a query's lists and columns. Return how many rows have its most common token."""
        cdef const TokenEntry* entry
        cdef QueryToken token
        cdef Py_ssize_t most_rows = 0, i
        cdef double total = 0
        query.columns, query.n_lists, query.n_columns = query.lists + tokens.count, 0, 0
        for i in range(tokens.count):
            entry = self.postings.find(tokens.ids[i])
            if not entry:
                continue
            most_rows = max(most_rows, entry.n_rows)
            token.words = self.postings.words + entry.start
            token.weight = weight_as_float(tokens.weights[i])
            if self.postings.is_common(entry):
                query.columns, query.n_columns = query.columns - 1, query.n_columns + 1
                query.columns[0] = token
                total += summary_term(self.metric.multiplies, token.weight)
            else:
                query.lists[query.n_lists] = token
                query.n_lists += 1
        query.summary.words = self.postings.words
        query.summary.weight = summary_weight(self.metric.multiplies, total)
        return most_rows

    cdef int scan_first_rows(
        self, Context ctx, Collector* collector, ScoredQuery* query, bint is_blind
    ) except -1 nogil:
        """Fill the collector in row order, so that no later row that merely ties is wanted.

        The rows that share no token with a query may be nearly all, and they tie. While they are
        wanted the filter can rule out nothing, so the scan goes on.
        """
        cdef int32_t[REFINE_BATCH] positions
        cdef Py_ssize_t enough = ctx.n_measured, size, i
        if self.binding_k(ctx) and collector.threshold_id == INT64_MAX:
            enough += collector.capacity
        while query.n_scanned < self.n_rows and (
            is_blind or ctx.n_measured < enough or self.metric.disjoint_key > -INFINITY
            and self.last_wanted(collector, query.n_scanned) >= self.metric.disjoint_key
        ):
            size = min(collector.capacity + query.n_scanned // 4, REFINE_BATCH)
            size = min(size, self.n_rows - query.n_scanned)
            for i in range(size):
                positions[i] = query.n_scanned + i
            refine(ctx, collector, &query.found, positions, size)
            tighten(collector)
            query.n_scanned += size
        return 0

    cdef inline double last_wanted(
        self, const Collector* collector, Py_ssize_t position
    ) noexcept nogil:
        """A bound on the key of any row that is wanted from this position on."""
        if collector.threshold_id >= self.row_ids[position]:
            return collector.threshold
        return nextafter(collector.threshold - self.metric.key_step / 2, -INFINITY)

    cdef inline int search_block(
        self, bint multiplies, Context ctx, Collector* collector, ScoredQuery* query,
        Py_ssize_t first, float* scores,
    ) except -1 nogil:
        cdef Py_ssize_t n_rows = min(POSTING_BLOCK, self.postings.n_padded - first)
        cdef Py_ssize_t n_strips = 0, start, at
        cdef vfloat[2] totals
        cdef uint64_t strips
        if self.last_wanted(collector, max(first, query.n_scanned)) < self.metric.least_key:
            query.n_scanned = self.n_rows
            return 0
        cdef ScoreTest test = self.test_for(collector, query, first)
        cdef Py_ssize_t n_postings = subtract_lists(
            multiplies, query, first >> POSTING_BITS, scores
        )
        for start from 0 <= start < n_rows by SWEEP_ROWS:
            strips = find_strips(
                multiplies, query.summary, first + start, min(n_rows - start, SWEEP_ROWS),
                scores + start, self.postings.sizes, test,
            )
            n_strips += count_bits(strips)
            while strips:
                at, strips = start + STRIP_ROWS * lowest_bit(strips), strips & (strips - 1)
                if query.found.size >= query.room:
                    narrow_cutoff(ctx, collector, query)
                    test = self.test_for(collector, query, first + at)
                finish_scores(multiplies, query, first + at, scores + at, totals)
                self.add_candidates(ctx, collector, query, first + at, totals, test)
        if query.found.size:
            narrow_cutoff(ctx, collector, query)
        return ctx.spend_on_filter(
            POSTING_NS * n_postings + SEGMENT_NS * query.n_lists + SCORE_VECTOR_NS * n_rows / LANES
            + (STRIP_NS + STRIP_COLUMN_NS * query.n_columns) * n_strips
        )

    cdef inline void add_candidates(
        self, Context ctx, const Collector* collector, ScoredQuery* query, Py_ssize_t first,
        const vfloat* scores, ScoreTest test,
    ) noexcept nogil:
        """List the eligible rows of a strip that pass the test."""
        cdef const float* sizes = self.postings.sizes
        cdef vfloat bounds
        cdef vword positions
        cdef uint32_t lanes
        cdef Py_ssize_t at, v
        for v in range(2):
            at = first + v * LANES
            bounds, positions = left_side(test, scores[v], sizes + at), count_from(at)
            lanes = lanes_at_most(bounds, splat_float(test.limit))
            if (at < query.n_scanned) | (at + LANES > self.n_rows):
                lanes &= first_lanes(self.n_rows - at) & ~first_lanes(query.n_scanned - at)
            if ctx.is_restricted:
                lanes = eligible_lanes(ctx, collector, self.row_ids + at, lanes)
            if test.is_ratio:
                bounds = scores[v] / (floats_at(sizes + at) + splat_float(query.size))
            query.found.size = append_lanes(
                &query.found, query.found.size, &bounds, &positions, lanes
            )

    cdef inline double cutoff(self, const ScoredQuery* query, double last) noexcept nogil:
        """What the bound of every row with a key up to `last` is within."""
        cdef double cutoff = cutoff_for(&query.found, self.metric.safe_reach(last))
        if last < self.metric.disjoint_key:  # A wanted row shares a token, so it has some score.
            return min(cutoff, -LEAST_WEIGHT * LEAST_WEIGHT)
        return cutoff

    cdef inline ScoreTest test_for(
        self, const Collector* collector, const ScoredQuery* query, Py_ssize_t position
    ) noexcept nogil:
        """A test that all wanted rows from this position on pass, if the speculation is right."""
        cdef double last = self.last_wanted(collector, max(position, query.n_scanned))
        cdef double cutoff = min(self.cutoff(query, last), query.speculative_cutoff)
        if self.metric.overlap == SCORE_OVER_SIZES:
            return ScoreTest(-cutoff, cutoff * query.size, True)
        return ScoreTest(query.found.gain if self.adds_sizes else 0, cutoff, False)


cdef int narrow_cutoff(Context ctx, Collector* collector, ScoredQuery* query) except -1 nogil:
    """Lower the cutoff: by speculating, or by refining if that leaves too many candidates."""
    cdef Py_ssize_t wanted = collector.k + (collector.own_row >= 0)
    cdef double cutoff
    if query.is_speculating and query.found.size > with_spare(wanted):
        cutoff = cutoff_of_lowest(&query.found, wanted)
        cutoff += SCORE_LOOSENESS * (fabs(cutoff) - query.found.slack)
        query.speculative_cutoff = min(query.speculative_cutoff, cutoff)
        drop_above(&query.found, query.speculative_cutoff)
    if not query.is_speculating or 2 * query.found.size >= query.room:
        refine_found(ctx, collector, query)
    return 0


cdef inline int refine_found(Context ctx, Collector* collector, ScoredQuery* query) except -1 nogil:
    refine_until(ctx, collector, &query.found, 0)
    tighten(collector)
    return 0
