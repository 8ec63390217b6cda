# A screen's storage: its rows, shuffled, coded and packed for the tile.

cdef struct Encoder:
    # Memory for Code.locate and Code.encode_row.
    double* points
    uint32_t* words
    double[TILE_QUERIES] errors


cdef inline Py_ssize_t word_bytes(Code code) noexcept nogil:
    return round_up(4 * (code.n_words + PADDING), CACHE_LINE)


cdef inline Py_ssize_t point_bytes(Code code) noexcept nogil:
    return round_up(sizeof(double) * (TILE_QUERIES * code.padded + code.n_spare), CACHE_LINE)


cdef cnp.ndarray shuffled(rows):
    """Stride through the rows by the golden ratio, which spreads every prefix evenly."""
    cdef Py_ssize_t count = len(rows), stride = round(count * 0.6180339887), place = 0, i
    cdef cnp.ndarray result = np.empty(count, np.int32)
    cdef const int32_t* source = <const int32_t*> address(rows)
    cdef int32_t* target = <int32_t*> address(result)
    while gcd(stride, count) != 1:
        stride += 1
    for i in range(count):
        target[i] = source[place]
        place += stride - (count if place + stride >= count else 0)
    return result


cdef class Panels(Finder):
    cdef Code code
    cdef cnp.ndarray memory
    cdef vword* panels
    cdef Py_ssize_t n_panels, panel_bytes

    def __init__(self, Code code, Rows data, rows, spread):
        self.hold(shuffled(rows))
        self.code = code
        self.n_panels = parts_of(self.n_rows, PANEL)
        self.panel_bytes = panel_vectors(code.n_words) * VECTOR_BYTES
        self.memory = aligned_bytes(self.n_panels * self.panel_bytes)
        self.panels = <vword*> address(self.memory)
        spread(
            lambda start, stop: self.encode_panels(data, start, stop),
            self.n_panels, PANEL * (encoding_cost(code.metric) + code.locate_cost),
        )

    @cython.final
    cdef inline vword* panel(self, Py_ssize_t number) noexcept nogil:
        return self.panels + number * panel_vectors(self.code.n_words)

    def encode_panels(self, Rows data, Py_ssize_t start, Py_ssize_t stop):
        cdef Workspace work = Workspace(self.code.metric)
        cdef cnp.ndarray scratch = aligned_bytes(point_bytes(self.code) + word_bytes(self.code))
        cdef Encoder encoder
        cdef Py_ssize_t first = start * PANEL, last = min(stop * PANEL, self.n_rows), i
        cdef Py_ssize_t ahead = max(data.rows_in_flight // 2, TILE_QUERIES)
        encoder.points = <double*> address(scratch)
        encoder.words = <uint32_t*> (<char*> encoder.points + point_bytes(self.code))
        with nogil:
            if last % PANEL:
                memset(self.panel(stop - 1), 0, self.panel_bytes)
            while first < last:
                for i in range(first + ahead, min(first + ahead + TILE_QUERIES, last)):
                    data.fetch(self.row_numbers[i])
                self.encode_rows(work, data, first, min(TILE_QUERIES, last - first), &encoder)
                first += TILE_QUERIES

    cdef void encode_rows(
        self, Workspace work, Rows data, Py_ssize_t first, Py_ssize_t count, Encoder* encoder
    ) noexcept nogil:
        cdef Py_ssize_t n_words = self.code.n_words, i, word
        cdef const uint32_t* words = encoder.words
        cdef uint32_t* lane
        cdef float* columns
        cdef Terms terms = Terms(0, 0, 0)
        self.code.locate(
            work, data, self.row_numbers + first, count, False, encoder.points, encoder.errors
        )
        for i in range(count):
            self.code.encode_row(
                encoder.points + i * self.code.padded, encoder.errors[i], encoder.words, &terms
            )
            lane = <uint32_t*> self.panel((first + i) // PANEL) + (first + i) % PANEL
            for word in range(n_words):
                lane[word * PANEL] = words[word]
            columns = <float*> lane + n_words * PANEL
            columns[0], columns[PANEL], columns[2 * PANEL] = terms.scale, terms.first, terms.second
