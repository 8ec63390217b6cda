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
        self.cost = 2.5 + 0.025 * n_columns

    cdef int load_query(self, Workspace work, Rows queries, Py_ssize_t number) except -1 nogil:
        memcpy(work.query, queries.row(number), self.n_columns)
        return 0

    cdef void measure(
        self, Workspace work, Rows data, const int32_t* rows, Py_ssize_t count, double* keys
    ) noexcept nogil:
        cdef const uint8_t* query = <const uint8_t*> work.query
        cdef const uint8_t* row
        cdef Py_ssize_t whole = self.n_columns - self.n_columns % 8, i, j, bits
        cdef uint64_t a, b
        for i in range(count):
            row = <const uint8_t*> data.row(rows[i])
            bits = 0
            for j from 0 <= j < whole by 8:
                memcpy(&a, query + j, 8)
                memcpy(&b, row + j, 8)
                bits += count_bits(a ^ b)
            for j in range(whole, self.n_columns):
                bits += count_bits(query[j] ^ row[j])
            keys[i] = bits

    cdef Py_ssize_t n_bits(self) noexcept nogil:
        return 8 * self.n_columns

    cdef void embed_bits(
        self, Workspace work, Rows rows, Py_ssize_t row, uint32_t* zeroed
    ) noexcept nogil:
        memcpy(zeroed, rows.row(row), self.n_columns)
