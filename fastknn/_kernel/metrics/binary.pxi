# Metrics that count differing cells or bits.

cdef class Hamming(Metric):
    """The share of columns that differ. A row embeds as a bit for each cell that is not zero,
    which gives a lower bound: where those bits differ, so do the cells."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_BITS)

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef Py_ssize_t i
        sum_rows(MISMATCH, state.query, data, row_ids, count, keys)
        for i in range(count):
            keys[i] /= self.n_columns

    cdef double reach(self, double key) noexcept nogil:
        return key * self.n_columns


cdef class Jaccard(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_SHARE, LONE_ROW_PASSES)

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        data.widen(row_id, state.spare)
        cdef double either = sum_terms(ANY_NONZERO, state.query, state.spare, self.padded)
        return sum_terms(ONE_NONZERO, state.query, state.spare, self.padded) / max(either, 1)


cdef double PACKED_ROW_NS = 1  # a distance between packed rows
cdef double PACKED_BYTE_NS = 0.025  # each of their bytes


cdef class PackedHamming(Metric):
    """The number of differing bits between rows of uint8."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_BITS)
        self.cost = PACKED_ROW_NS + PACKED_BYTE_NS * n_columns
        self.needs_bytes, self.domain = True, "hamming_packed needs bytes, as from numpy.packbits"

    cdef Py_ssize_t find_invalid(
        self, Matrix rows, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t index
        if rows.cell_type != UINT8:
            for index in range(start * self.n_columns, stop * self.n_columns):
                if not 0 <= rows.cell(index) <= 255 or rows.cell(index) != ceil(rows.cell(index)):
                    return index
        return -1

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        memcpy(state.query, queries.row(row_id), self.n_columns)
        return 0

    cdef void distances(
        self, MetricState state, Matrix data, const int32_t* row_ids, Py_ssize_t count,
        double threshold, double* keys,
    ) noexcept nogil:
        cdef const uint8_t* query = <const uint8_t*> state.query
        # The usual sizes of hashes and descriptors get loops of known length.
        if self.n_columns == 8:
            count_differing_bits(query, data, 8, row_ids, count, keys)
        elif self.n_columns == 16:
            count_differing_bits(query, data, 16, row_ids, count, keys)
        elif self.n_columns == 32:
            count_differing_bits(query, data, 32, row_ids, count, keys)
        else:
            count_differing_bits(query, data, self.n_columns, row_ids, count, keys)

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return 8 * self.n_columns

    cdef void embed_bits(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, uint32_t* zeroed
    ) noexcept nogil:
        memcpy(zeroed, rows.row(row_id), self.n_columns)


cdef inline void count_differing_bits(
    const uint8_t* query, Matrix data, Py_ssize_t n_bytes, const int32_t* row_ids, Py_ssize_t count,
    double* keys,
) noexcept nogil:
    cdef const uint8_t* cells = <const uint8_t*> data.cells
    cdef const uint8_t* row
    cdef Py_ssize_t whole = n_bytes & -8, i, j, bits
    cdef uint64_t a, b, uncounted = ~<uint64_t> 0
    memset(&uncounted, 0, whole + 8 - n_bytes)
    for i in range(count):
        row = cells + row_ids[i] * n_bytes
        bits = 0
        for j in range(n_bytes >> 3):
            memcpy(&a, query + 8 * j, 8)
            memcpy(&b, row + 8 * j, 8)
            bits += count_bits(a ^ b)
        if whole and whole < n_bytes:  # The last word overlaps the one before.
            memcpy(&a, query + n_bytes - 8, 8)
            memcpy(&b, row + n_bytes - 8, 8)
            bits += count_bits((a ^ b) & uncounted)
        for j in range(0 if whole else n_bytes):
            bits += count_bits(query[j] ^ row[j])
        keys[i] = bits
