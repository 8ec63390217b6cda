# Searching an inverted index: a batch of queries passes over one block of rows at a time.

cdef Py_ssize_t INVERTED_BATCH = 512  # queries that share a block's words while they are cached
cdef Py_ssize_t MOST_QUERY_TOKENS = 2**20  # as many roundings as `summing_error` covers


@cython.final
@cython.internal
cdef class InvertedSearcher(Searcher):
    cdef TokenMetric metric
    cdef Postings postings

    def __init__(self, TokenMetric metric, Matrix data, row_ids):
        self.hold(row_ids)
        self.metric, self.postings = metric, Postings(metric, data, self.rows)
        self.batch = INVERTED_BATCH

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t n_tokens = 0, block, i
        for i in range(count):
            n_tokens += self.metric.most_tokens(ctx.queries, collectors[i].query)
        cdef Py_ssize_t block_bytes = 4 * (min(self.postings.n_padded, POSTING_BLOCK) + LANES)
        cdef Py_ssize_t query_bytes = count * sizeof(ScoredQuery)
        cdef char* memory = reserve(
            &ctx.searcher_memory,
            3 * block_bytes + query_bytes + n_tokens * sizeof(QueryToken) + 4 * CACHE_LINE, False,
        )
        cdef float* scores = <float*> memset(carve(&memory, block_bytes), 0, block_bytes)
        cdef Candidates found
        found.bounds = <float*> carve(&memory, block_bytes)
        found.positions = <int32_t*> carve(&memory, block_bytes)
        found.row_ids, found.copies = self.row_ids, NULL
        cdef ScoredQuery* queries = <ScoredQuery*> carve(&memory, query_bytes)
        cdef QueryToken* room = <QueryToken*> memory
        for i in range(count):
            room += self.begin(ctx, collectors + i, queries + i, room, &found)
        for block in range(parts_of(self.n_rows, POSTING_BLOCK)):
            for i in range(count):
                prefetch_lists(queries + (i + 1 if i + 1 < count else 0))
                self.search_block(ctx, collectors + i, queries + i, block, scores, &found)
        return 0

    cdef Py_ssize_t begin(
        self, Context ctx, Collector* collector, ScoredQuery* query, QueryToken* room,
        Candidates* found,
    ) except -1 nogil:
        """Look up a query's tokens, and return how much of `room` they take."""
        cdef Tokens tokens
        self.metric.read_tokens(ctx.state, ctx.queries, collector.query, &tokens)
        cdef bint is_blind = self.postings.has_huge_weight or tokens.count > MOST_QUERY_TOKENS
        cdef const TokenEntry* entry
        cdef QueryToken token
        cdef Py_ssize_t i
        query[0] = ScoredQuery(
            room, room + tokens.count, 0, 0, 0, size_as_float(tokens.size),
            1 - summing_error(tokens.count),
        )
        for i in range(tokens.count):
            is_blind |= tokens.weights[i] > GREATEST_WEIGHT
            entry = self.postings.find(tokens.ids[i])
            if not entry:
                continue
            token.words = self.postings.words + entry.start
            token.weight = weight_as_float(tokens.weights[i])
            if self.postings.is_common(entry):
                query.columns, query.n_columns = query.columns - 1, query.n_columns + 1
                query.columns[0] = token
            else:
                query.lists[query.n_lists] = token
                query.n_lists += 1
        self.scan_first_rows(ctx, collector, query, found, is_blind)
        return tokens.count

    cdef int scan_first_rows(
        self, Context ctx, Collector* collector, ScoredQuery* query, Candidates* found,
        bint is_blind,
    ) except -1 nogil:
        """Fill the collector in row order, so that no later row that merely ties is wanted.

        The rows that share no token with a query may be nearly all, and they tie. While they are
        wanted the filter can rule out nothing, so the scan goes on.
        """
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
                found.positions[i] = query.n_scanned + i
            refine(ctx, collector, found, found.positions, size)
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

    cdef int search_block(
        self, Context ctx, Collector* collector, ScoredQuery* query, Py_ssize_t block,
        float* scores, Candidates* found,
    ) except -1 nogil:
        cdef Py_ssize_t first = block * POSTING_BLOCK, n_postings
        cdef Py_ssize_t n_rows = min(POSTING_BLOCK, self.n_rows - first)
        if query.n_scanned == self.n_rows:
            return 0
        cdef double last = self.last_wanted(collector, max(first, query.n_scanned))
        if last < self.metric.least_key:
            query.n_scanned = self.n_rows
            return 0
        cdef ScoreTest test = self.test_for(query, last, found)
        if self.metric.multiplies:
            n_postings = add_lists(True, query, block, scores)
            sweep_scores(True, query, first, n_rows, scores, self.postings.sizes, test, found)
        else:
            n_postings = add_lists(False, query, block, scores)
            sweep_scores(False, query, first, n_rows, scores, self.postings.sizes, test, found)
        if found.size:
            refine_until(ctx, collector, found, 0)
            tighten(collector)
        return ctx.spend_on_filter(
            POSTING_NS * n_postings + SEGMENT_NS * query.n_lists
            + (SCORE_VECTOR_NS + COLUMN_VECTOR_NS * query.n_columns) * n_rows / LANES
        )

    cdef inline ScoreTest test_for(
        self, const ScoredQuery* query, double last, Candidates* found
    ) noexcept nogil:
        """The test that every row with a key up to `last` passes. It also sets the cutoffs."""
        cdef Overlap overlap = self.metric.overlap
        found.gain = query.shrink
        found.slack = -query.shrink * query.size if overlap == SIZES_LESS_SCORE else 0
        cdef double cutoff = cutoff_for(found, self.metric.safe_reach(last))
        if last < self.metric.disjoint_key:  # A wanted row shares a token, so it has some score.
            cutoff = min(cutoff, -LEAST_WEIGHT * LEAST_WEIGHT)
        if overlap == SCORE_OVER_SIZES:
            return ScoreTest(-cutoff, cutoff * query.size, True)
        return ScoreTest(query.shrink if overlap == SIZES_LESS_SCORE else 0, cutoff, False)
