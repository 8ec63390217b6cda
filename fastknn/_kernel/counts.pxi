# Metrics that count differing cells or bits.

cdef class Hamming(Metric):
    """The share of columns that differ. Cells differ at least where just one is zero."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_BITS)

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef Py_ssize_t i
        sum_rows(MISMATCH, work.query, data, rows, count, keys)
        for i in range(count):
            keys[i] /= self.n_columns

    cdef double reach(self, double key) noexcept nogil:
        return key * self.n_columns


cdef class Jaccard(Metric):
    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_SHARE, 3)

    cdef double measure_one(self, Workspace work, Rows data, Py_ssize_t row) noexcept nogil:
        data.widen(row, work.spare)
        cdef double either = sum_terms(ANY_NONZERO, work.query, work.spare, self.padded)
        return sum_terms(ONE_NONZERO, work.query, work.spare, self.padded) / max(either, 1)


cdef class PackedHamming(Metric):
    """The number of differing bits between rows of uint8."""

    def __init__(self, n_columns):
        Metric.__init__(self, n_columns, DIFFERING_BITS)
        self.cost = 1 + 0.025 * n_columns

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        memcpy(work.query, queries.row(number), self.n_columns)
        return 0

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef const uint8_t* query = <const uint8_t*> work.query
        # The usual sizes of hashes and descriptors get loops of known length.
        if self.n_columns == 8:
            count_differing_bits(query, data, 8, rows, count, keys)
        elif self.n_columns == 16:
            count_differing_bits(query, data, 16, rows, count, keys)
        elif self.n_columns == 32:
            count_differing_bits(query, data, 32, rows, count, keys)
        else:
            count_differing_bits(query, data, self.n_columns, rows, count, keys)

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return 8 * self.n_columns

    cdef void embed_bits(
        self, Workspace work, Rows rows, Py_ssize_t row, uint32_t* zeroed
    ) noexcept nogil:
        memcpy(zeroed, rows.row(row), self.n_columns)


cdef inline void count_differing_bits(
    const uint8_t* query, Rows data, Py_ssize_t n_bytes, const int32_t* rows, Py_ssize_t count,
    double* keys,
) noexcept nogil:
    cdef const uint8_t* cells = <const uint8_t*> data.cells
    cdef const uint8_t* row
    cdef Py_ssize_t whole = n_bytes & -8, i, j, bits
    cdef uint64_t a, b, uncounted = ~<uint64_t> 0
    memset(&uncounted, 0, whole + 8 - n_bytes)
    for i in range(count):
        row = cells + rows[i] * n_bytes
        bits = 0
        for j in range(n_bytes >> 3):
            memcpy(&a, query + 8 * j, 8)
            memcpy(&b, row + 8 * j, 8)
            bits += count_bits(a ^ b)
        if whole and whole < n_bytes:  # the last word overlaps the one before
            memcpy(&a, query + n_bytes - 8, 8)
            memcpy(&b, row + n_bytes - 8, 8)
            bits += count_bits((a ^ b) & uncounted)
        for j in range(0 if whole else n_bytes):
            bits += count_bits(query[j] ^ row[j])
        keys[i] = bits
