# A screen's storage: its rows, coded, packed for the tile, and shuffled.
#
# The table is read as LANES equal strips side by side, each from start to end, which memory serves
# far faster than rows at random. A panel takes the next few rows of every strip. Panels are then
# dealt out by the golden ratio, which spreads every prefix evenly over the strips.

cdef enum:
    STRIP_BYTES_AHEAD = 512


cdef inline Py_ssize_t encoder_bytes(Quantizer quantizer) noexcept nogil:
    return (
        VECTOR_BYTES * round_up(quantizer.n_axes, 4) + embedding_bytes(quantizer.metric) + 8 * quantizer.n_spare
        + 3 * CACHE_LINE
    )


cdef inline void start_encoder(Encoder* encoder, Quantizer quantizer, char** memory) noexcept nogil:
    encoder.points.columns.first = <vfloat*> carve(memory, VECTOR_BYTES * round_up(quantizer.n_axes, 4))
    encoder.points.columns.step, encoder.points.ahead = 1, 0
    encoder.points.embeddings = <double*> carve(memory, embedding_bytes(quantizer.metric))
    encoder.spare = <double*> carve(memory, 8 * quantizer.n_spare)


@cython.internal
cdef class Panels(Searcher):
    cdef Quantizer quantizer
    cdef cnp.ndarray memory, rising_row_ids
    cdef vword* panels
    cdef Py_ssize_t n_panels, panel_bytes
    cdef bint is_small  # and so left in order
    cdef Py_ssize_t n_whole, stride  # of the full panels, and for dealing them out

    def __init__(self, Quantizer quantizer, Matrix data, rows, parallel_for, bint is_small):
        self.quantizer, self.rising_row_ids = quantizer, np.ascontiguousarray(rows, np.int32)
        self.hold(np.empty_like(self.rising_row_ids))
        self.n_panels, self.n_whole = parts_of(self.n_rows, PANEL), self.n_rows // PANEL
        self.is_small = is_small
        self.stride = round(self.n_whole * 0.6180339887)
        while gcd(self.stride, self.n_whole) != 1:
            self.stride += 1
        self.panel_bytes = panel_vectors(quantizer.n_words) * VECTOR_BYTES
        self.memory = aligned_bytes(self.n_panels * self.panel_bytes)
        self.panels = <vword*> address(self.memory)
        parallel_for(
            lambda start, stop: self.encode_panels(data, start, stop),
            self.n_panels, PANEL * (encoding_cost(quantizer.metric, data) + quantizer.locate_cost),
        )
        if self.n_rows == data.n_rows:
            data.is_unchecked = False

    @cython.final
    cdef inline vword* panel(self, Py_ssize_t number) noexcept nogil:
        return self.panels + number * panel_vectors(self.quantizer.n_words)

    @cython.final
    cdef inline const vfloat* terms_of(self, Py_ssize_t number) noexcept nogil:
        return <const vfloat*> (self.panel(number) + self.quantizer.n_words * TILE_VECTORS)

    def encode_panels(self, Matrix data, Py_ssize_t start, Py_ssize_t stop):
        cdef MetricState state = self.quantizer.metric.new_state()
        cdef cnp.ndarray scratch = aligned_bytes(encoder_bytes(self.quantizer))
        cdef char* memory = <char*> address(scratch)
        cdef Py_ssize_t number
        cdef Encoder encoder
        start_encoder(&encoder, self.quantizer, &memory)
        encoder.points.ahead = parts_of(STRIP_BYTES_AHEAD, data.row_bytes)
        if self.is_small:
            encoder.points.ahead = LANES
        with nogil:
            for number in range(start, stop):
                self.deal(number)
            for number in range(start, stop):
                prefetch_span(self.row_ids + self.place_of(number + 2) * PANEL, 4 * PANEL)
                self.encode_panel(state, data, self.place_of(number), &encoder)

    cdef inline Py_ssize_t place_of(self, Py_ssize_t number) noexcept nogil:
        """The rows left over come last."""
        if self.is_small or number >= self.n_whole:
            return number
        return number * self.stride % self.n_whole

    cdef inline void deal(self, Py_ssize_t number) noexcept nogil:
        """Give a panel its row numbers."""
        cdef const int32_t* rows = <const int32_t*> cnp.PyArray_DATA(self.rising_row_ids)
        cdef int32_t* dealt = <int32_t*> self.row_ids + self.place_of(number) * PANEL
        cdef Py_ssize_t lane, v
        if number == self.n_whole:
            memset(self.panel(number), 0, self.panel_bytes)
        if number == self.n_whole or self.is_small:
            memcpy(dealt, rows + number * PANEL, 4 * min(PANEL, self.n_rows - number * PANEL))
            return
        for lane in range(LANES):
            for v in range(TILE_VECTORS):
                dealt[v * LANES + lane] = rows[(lane * self.n_whole + number) * TILE_VECTORS + v]

    cdef int encode_panel(
        self, MetricState state, Matrix data, Py_ssize_t place, Encoder* encoder
    ) except -1 nogil:
        cdef Py_ssize_t last = min((place + 1) * PANEL, self.n_rows), first
        encoder.words = self.panel(place)
        for first from place * PANEL <= first < last by LANES:
            self.quantizer.locate(
                state, data, self.row_ids + first, min(LANES, last - first), False, encoder
            )
            self.quantizer.encode_rows(encoder)
            encoder.words += 1
        return 0


cdef inline double encoding_cost(Metric metric, Matrix data) noexcept:
    if metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE):
        return 10 + 0.25 * metric.n_axes + 2 * metric.cost
    return 2.5 + normalizing_cost(metric, data) + 1.5 * metric.n_axes / LANES
