# Metrics on sparse rows. Each does the arithmetic of its dense twin in the same order, less the
# columns in which both rows are zero. Those add nothing to a sum, so the keys have the same bits.

cdef double SPARSE_PAIR_NS = 30  # a distance between two sparse rows
cdef double SPARSE_CELL_NS = 3  # each cell of either


cdef struct PartialSums:
    double[PADDING] parts


cdef inline PartialSums no_sums() noexcept nogil:
    cdef PartialSums sums
    memset(&sums, 0, sizeof(sums))
    return sums


cdef inline void add_at(PartialSums* sums, int32_t column, double term) noexcept nogil:
    sums.parts[column & (PADDING - 1)] += term


cdef inline double total_of(const PartialSums* sums) noexcept nogil:
    return sum_terms(CELL, sums.parts, &sums.parts[0], PADDING)


cdef inline uint64_t column_token(int32_t column, uint32_t variant) noexcept nogil:
    return <uint64_t> variant << 32 | <uint64_t> column + 1


cdef inline uint64_t signed_token(const SparseCell* stored) noexcept nogil:
    """Cells of opposite signs get different tokens, so that no score has a negative term."""
    return column_token(stored.column, stored.value < 0)


cdef struct Direction:
    # A row times `gain` is safe to square, and that times `inverse_length` is a unit vector.
    double gain, inverse_length


@cython.final
@cython.internal
cdef class SparseState(TokenState):
    cdef const SparseCell* cells  # of the query
    cdef Direction direction  # of the query, under the cosine


cdef inline CellPair with_query(MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
    return pair_up((<SparseState> state).cells, cells_at(data, row_id))


cdef class SparseMetric(TokenMetric):
    def __init__(self, n_columns, typical_length, overlap=NO_OVERLAP, multiplies=False):
        cost = SPARSE_PAIR_NS + 2 * SPARSE_CELL_NS * typical_length
        TokenMetric.__init__(self, overlap, multiplies, typical_length, cost)
        self.n_columns = n_columns

    cdef MetricState new_state(self):
        return SparseState.__new__(SparseState, self)

    cdef Py_ssize_t find_invalid(
        self, Matrix rows, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef const SparseCell* cells
        cdef Py_ssize_t row_id, i
        for row_id in range(start, stop):
            cells = cells_at(rows, row_id)
            for i in range(count_cells(rows, row_id)):
                if not fabs(cells[i].value) <= self.largest_cell:
                    return row_id * self.n_columns + cells[i].column
        return -1

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        (<SparseState> state).cells = cells_at(queries, row_id)
        state.cost = self.cost + SPARSE_CELL_NS * count_cells(queries, row_id)
        return 0

    cdef Py_ssize_t most_tokens(self, Matrix rows, Py_ssize_t row_id) noexcept nogil:
        return count_cells(rows, row_id) + 1

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        cdef const SparseCell* cells = cells_at(rows, row_id)
        cdef Py_ssize_t i
        for i in range(count_cells(rows, row_id)):
            add_token(tokens, signed_token(cells + i), fabs(cells[i].value))
        return 0


cdef class SparseInnerProduct(SparseMetric):
    def __init__(self, n_columns, typical_length):
        cdef Metric dense = InnerProduct(1)
        SparseMetric.__init__(self, n_columns, typical_length, SCORE, True)
        self.largest_cell, self.domain = dense.largest_cell, dense.domain
        self.least_key, self.disjoint_key = -INFINITY, 0

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        return -sparse_dot(with_query(state, data, row_id), 1, 1)


cdef inline double sparse_dot(CellPair pair, double gain_a, double gain_b) noexcept nogil:
    cdef PartialSums sums = no_sums()
    while next_pair(&pair):
        add_at(&sums, pair.column, (pair.a * gain_a) * (pair.b * gain_b))
    return total_of(&sums)


cdef class SparseCosine(SparseMetric):
    def __init__(self, n_columns, typical_length):
        SparseMetric.__init__(self, n_columns, typical_length, SCORE, True)
        self.disjoint_key = 1

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        (<SparseState> state).direction = direction_of(queries, row_id)
        return SparseMetric.load_query(self, state, queries, row_id)

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef Direction query = (<SparseState> state).direction, row = direction_of(data, row_id)
        cdef CellPair pair = with_query(state, data, row_id)
        cdef double far = far_key(
            sparse_dot(pair, query.gain, row.gain), row.inverse_length * query.inverse_length
        )
        if far >= 0.5 + COSINE_FORMULA_GAP:
            return far
        cdef PartialSums sums = no_sums()
        cdef double gap
        while next_pair(&pair):
            gap = in_unit_vector(pair.a, query) - in_unit_vector(pair.b, row)
            add_at(&sums, pair.column, gap * gap)
        cdef double near = total_of(&sums) / 2
        return near if near <= 0.5 else far

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        cdef Direction direction = direction_of(rows, row_id)
        cdef Py_ssize_t i
        SparseMetric.write_tokens(self, state, rows, row_id, tokens)
        for i in range(tokens.count):
            tokens.weights[i] = in_unit_vector(tokens.weights[i], direction)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return key - 1 + COSINE_FORMULA_GAP


cdef inline double in_unit_vector(double value, Direction direction) noexcept nogil:
    return value * direction.gain * direction.inverse_length


cdef inline Direction direction_of(Matrix rows, Py_ssize_t row_id) noexcept nogil:
    """As in `Cosine.read_row`."""
    cdef const SparseCell* cells = cells_at(rows, row_id)
    cdef Py_ssize_t count = count_cells(rows, row_id), i
    cdef double gain = 1, largest = 0, total = squared_length(cells, count, gain)
    if not is_safe_sum(total):
        for i in range(count):
            largest = max(largest, fabs(cells[i].value))
        gain = gain_for(largest)
        total = squared_length(cells, count, gain)
    return Direction(gain, 1 / sqrt(total) if total else 0)


cdef inline double squared_length(
    const SparseCell* cells, Py_ssize_t count, double gain
) noexcept nogil:
    cdef PartialSums sums = no_sums()
    cdef Py_ssize_t i
    for i in range(count):
        add_at(&sums, cells[i].column, (cells[i].value * gain) * (cells[i].value * gain))
    return total_of(&sums)


cdef class SparseHamming(SparseMetric):
    """Each cell has a token for its column, and one for its column and a hash of its value."""

    def __init__(self, n_columns, typical_length):
        SparseMetric.__init__(self, n_columns, typical_length, SIZES_LESS_SCORE)
        self.key_step = 1.0 / self.n_columns

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef CellPair pair = with_query(state, data, row_id)
        cdef Py_ssize_t n_differing = 0
        while next_pair(&pair):
            n_differing += pair.a != pair.b
        return <double> n_differing / self.n_columns

    cdef Py_ssize_t most_tokens(self, Matrix rows, Py_ssize_t row_id) noexcept nogil:
        return 2 * count_cells(rows, row_id)

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        cdef const SparseCell* cells = cells_at(rows, row_id)
        cdef Py_ssize_t i
        cdef double value
        cdef uint64_t bits
        for i in range(count_cells(rows, row_id)):
            value = cells[i].value
            memcpy(&bits, &value, 8)
            add_token(tokens, column_token(cells[i].column, 0), 1)
            add_token(tokens, column_token(cells[i].column, scramble(bits) >> 32 | 1), 1)
        tokens.size = count_cells(rows, row_id)
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return key * self.n_columns


cdef class SparseJaccard(SparseMetric):
    def __init__(self, n_columns, typical_length):
        SparseMetric.__init__(self, n_columns, typical_length, SCORE_OVER_SIZES)
        self.disjoint_key = 1

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef CellPair pair = with_query(state, data, row_id)
        cdef Py_ssize_t in_either = 0, in_one = 0
        while next_pair(&pair):
            in_either += 1
            in_one += (pair.a == 0) | (pair.b == 0)
        return <double> in_one / max(in_either, 1)

    cdef int write_tokens(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, Tokens* tokens
    ) except -1 nogil:
        cdef const SparseCell* cells = cells_at(rows, row_id)
        cdef Py_ssize_t i
        # Two empty rows are at 0, so they share the token of END_COLUMN.
        for i in range(max(count_cells(rows, row_id), 1)):
            add_token(tokens, column_token(cells[i].column, 0), 1)
        tokens.size = tokens.count
        return 0

    cdef double reach(self, double key) noexcept nogil:
        return jaccard_reach(key)
