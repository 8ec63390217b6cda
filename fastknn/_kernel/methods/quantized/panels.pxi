# A quantized scan's storage.

cdef enum:
    STRIP_BYTES_AHEAD = 512  # prefetched in each strip
cdef double GOLDEN_SHARE = 0.6180339887
cdef double ENCODE_ROW_NS = 2.5  # for a row, beyond normalizing it
cdef double ENCODE_VECTOR_NS = 1.5  # and for each LANES of its axes
cdef double ENCODE_BITS_ROW_NS = 10  # for a row that is embedded as bits
cdef double ENCODE_BITS_AXIS_NS = 0.25  # and for each of its axes


cdef inline double encoding_cost(Metric metric, Matrix data) noexcept:
    if metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE):
        return ENCODE_BITS_ROW_NS + ENCODE_BITS_AXIS_NS * metric.n_axes + 2 * metric.cost
    return ENCODE_ROW_NS + normalizing_cost(metric, data) + ENCODE_VECTOR_NS * metric.n_axes / LANES


@cython.final
@cython.internal
cdef class Panels:
    """Rows, checked, encoded and packed for the micro-kernel. They never change.

    Position p is in panel p // PANEL, and holds row `row_ids[p]`. Only the last panel can be
    short, and its spare lanes mean nothing. The rows keep the order given, or are shuffled so that
    every prefix is a fair sample. To shuffle them without reading memory at random, they are split
    into LANES equal strips, and each panel takes the next few rows of every strip. The panels are
    then stored in steps of the golden ratio, which spreads any prefix evenly along the strips.
    """
    cdef Quantizer quantizer
    cdef cnp.ndarray given_row_ids, row_ids, memory
    cdef char* start
    cdef float radius  # as in Encoder
    cdef Py_ssize_t n_rows, count, panel_bytes
    cdef Py_ssize_t n_shuffled, stride  # of the panels: none, or all that are full

    def __init__(self, Quantizer quantizer, row_ids, bint shuffles):
        """Only `pack` fills them."""
        self.quantizer, self.given_row_ids = quantizer, np.ascontiguousarray(row_ids, np.int32)
        self.row_ids, self.n_rows = np.empty_like(self.given_row_ids), len(row_ids)
        self.count, self.n_shuffled = parts_of(self.n_rows, PANEL), shuffles * self.n_rows // PANEL
        self.stride = round(self.n_shuffled * GOLDEN_SHARE)
        while gcd(self.stride, self.n_shuffled) != 1:
            self.stride += 1
        self.panel_bytes = 4 * PANEL * (quantizer.n_words + N_TERMS)
        self.memory = aligned_bytes(self.count * self.panel_bytes)
        self.start = <char*> address(self.memory)
        if self.n_rows % PANEL:
            memset(self.words_of(self.count - 1), 0, self.panel_bytes)

    cdef inline vword* words_of(self, Py_ssize_t panel) noexcept nogil:
        return <vword*> (self.start + panel * self.panel_bytes)

    cdef inline const vfloat* terms_of(self, Py_ssize_t panel) noexcept nogil:
        return <const vfloat*> (self.words_of(panel) + self.quantizer.n_words * TILE_VECTORS)

    cdef inline Py_ssize_t panel_at(self, Py_ssize_t turn) noexcept nogil:
        """The panel that is filled in this turn."""
        return turn * self.stride % self.n_shuffled if turn < self.n_shuffled else turn

    cdef fill(self, tuple targets, Matrix data, Py_ssize_t start, Py_ssize_t stop):
        """Load the rows of these turns, and encode them for each of the `targets`."""
        cdef MetricState state = self.quantizer.metric.new_state()
        cdef cnp.ndarray scratch = aligned_bytes(self.quantizer.encoder_bytes())
        cdef char* memory = <char*> address(scratch)
        cdef int32_t* row_ids = <int32_t*> address(self.row_ids)
        cdef PyObject** items = PySequence_Fast_ITEMS(targets)
        cdef Py_ssize_t in_strip = parts_of(STRIP_BYTES_AHEAD, data.row_bytes)
        cdef Py_ssize_t n_targets = len(targets), turn, panel, first, i
        cdef Encoder encoder
        self.quantizer.start_encoder(&encoder, &memory, False)
        encoder.points.ahead = in_strip if self.n_shuffled else LANES
        with nogil:
            for turn in range(start, stop):
                self.choose_rows(turn, row_ids + self.panel_at(turn) * PANEL)
            for turn in range(start, stop):
                prefetch_span(row_ids + self.panel_at(turn + 2) * PANEL, 4 * PANEL)
                panel = self.panel_at(turn)
                for first from 0 <= first < min(PANEL, self.n_rows - panel * PANEL) by LANES:
                    encoder.points.count = min(LANES, self.n_rows - panel * PANEL - first)
                    encoder.words = self.words_of(panel) + first // LANES  # Bits are loaded there.
                    self.quantizer.load(state, data, row_ids + panel * PANEL + first, &encoder)
                    for i in range(n_targets):
                        encoder.words = (<Panels> items[i]).words_of(panel) + first // LANES
                        (<Panels> items[i]).quantizer.encode_rows(&encoder)
        return encoder.radius

    cdef inline void choose_rows(self, Py_ssize_t turn, int32_t* out) noexcept nogil:
        cdef const int32_t* given = <const int32_t*> cnp.PyArray_DATA(self.given_row_ids)
        cdef Py_ssize_t n_left = self.n_rows - turn * PANEL, lane, v
        if turn >= self.n_shuffled:
            memcpy(out, given + turn * PANEL, 4 * min(PANEL, n_left))
            return
        for lane in range(LANES):
            for v in range(TILE_VECTORS):
                out[v * LANES + lane] = given[(lane * self.n_shuffled + turn) * TILE_VECTORS + v]

    def inspect(self, Matrix queries, int32_t query_id, size_t position, double key, bint single):
        """For tests: take one query and one row through the filter, at a threshold of `key`.

        Return the words of each, their total, the bound, the cutoff, and whether the row passes.
        """
        cdef Quantizer quantizer = self.quantizer
        cdef Py_ssize_t panel = position // PANEL, lane = position % PANEL, n = quantizer.n_words
        scratch, codes = aligned_bytes(quantizer.encoder_bytes()), aligned_bytes(self.panel_bytes)
        cdef char* memory = <char*> address(scratch)
        cdef Encoder encoder
        cdef QuantizedQuery query
        cdef (QuantizedQuery*)[TILE_QUERIES] tile
        cdef Hit[TILE_QUERIES] hits
        cdef vword[TILE_QUERIES * TILE_VECTORS] out
        cdef vfloat bounds
        memset(&query, 0, sizeof(query))
        quantizer.start_encoder(&encoder, &memory, True)
        encoder.words, encoder.points.count = <vword*> address(codes), 1
        quantizer.load(quantizer.metric.new_state(), queries, &query_id, &encoder)
        quantizer.encode_queries(&encoder, &query)
        words = codes.view(np.uint32)[:n * PANEL:PANEL].copy()
        row_words = self.memory.view(np.uint32).reshape(self.count, -1, PANEL)[panel, :n, lane]
        cutoff = cutoff_for(&query.candidates, quantizer.metric.safe_reach(key))
        quantizer.set_cutoff(&query, cutoff)
        query.words = <uint32_t*> address(words)
        for i in range(TILE_QUERIES):
            tile[i] = &query
        cdef Sweep sweep = Sweep(
            &tile[0], self.words_of(panel), n, 1, &hits[0], &out[0], NULL, 0, NULL
        )
        cdef Py_ssize_t n_hits = sweep_panels(quantizer.op, single, &sweep), v = lane // LANES
        cdef const vword* totals = sweep.totals + max(n_hits - 1, 0) * TILE_VECTORS
        quantizer.write_bounds(&query, totals + v, self.terms_of(panel) + v, 1, &bounds)
        passes = n_hits > 0 and passing_rows(totals, self.terms_of(panel), &query) >> lane & 1 != 0
        total, bound = (<int32_t*> totals)[lane], lane_of(&bounds, lane % LANES)
        return words, row_words.copy(), total, bound, cutoff, passes


cdef tuple pack(list quantizers, Problem problem, row_ids, bint shuffles):
    """Panels for each of some quantizers that share a normalizer, in one pass over the rows.

    The one with the widest projection loads them, since its encoder has room for the others.
    """
    cdef tuple result = tuple([Panels(each, row_ids, shuffles) for each in quantizers])
    cdef Panels loader = result[0], panels
    cdef Matrix data = problem.data
    cdef double row_cost = encoding_cost(problem.metric, data)
    for panels in result:
        row_cost += panels.quantizer.load_cost
        if panels.quantizer.n_projected > loader.quantizer.n_projected:
            loader = panels
    radii = problem.parallel_for(
        lambda i, j: loader.fill(result, data, i, j), loader.count, PANEL * row_cost
    )
    for panels in result:
        panels.row_ids, panels.radius = loader.row_ids, max(radii)
    if loader.n_rows == data.n_rows:
        data.is_unchecked = False
    return result
