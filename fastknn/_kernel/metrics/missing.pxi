# Distances between rows in which NaN marks a missing cell.

cdef double LARGEST_PRESENT = 1e300  # no distance between such cells overflows
cdef double MOST_RANGES = 1e290  # nor does a sum of gaps, if cells are within so many ranges of 0


cdef class IncompleteMetric(Metric):
    """A weighted mean, over the columns that both rows have, of gaps or of their squares.

    A pair with no such column is at infinity. The domain rules out overflow, so that infinity has
    no other meaning. `reach` gives the mean gap, or the root of the mean square, for a key.
    """
    cdef const double* weights  # at most 1
    cdef const double* ranges  # by which gaps are divided, or NULL; 0 marks a category
    cdef const double* lowest_ranks  # a query's cell below this is a category too
    cdef const double* largest_cells
    cdef bint squares_gaps

    def __init__(self, n_columns, weights, largest_cells, passes):
        Metric.__init__(self, n_columns, NO_GEOMETRY, passes)
        self.weights = self.padded_copy(weights)
        self.largest_cells = self.padded_copy(largest_cells)
        self.least_key, self.allows_infinity = 0, True
        self.domain = "this metric would overflow on so large a value; scale the data down"

    cdef Py_ssize_t find_invalid(
        self, Matrix rows, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t row_id, j
        for row_id in range(start, stop):
            for j in range(self.n_columns):
                if fabs(rows.cell(row_id * self.n_columns + j)) > self.largest_cells[j]:
                    return row_id * self.n_columns + j
        return -1

    cdef bint ties_with_all(
        self, MetricState state, Matrix queries, Py_ssize_t row_id
    ) noexcept nogil:
        cdef Py_ssize_t j
        queries.widen(row_id, state.spare)
        for j in range(self.n_columns):
            if self.weights[j] and state.spare[j] == state.spare[j]:
                return False
        return True

    cdef inline bint is_category(self, Py_ssize_t j, double query_cell) noexcept nogil:
        return self.ranges != NULL and (self.ranges[j] == 0 or query_cell < self.lowest_ranks[j])

    cdef inline double shared_gaps(
        self, MetricState state, Matrix data, Py_ssize_t row_id
    ) noexcept nogil:
        """Leave the gaps in `state.spare`, 0 if missing. Return the weight of the other columns."""
        cdef vdouble zero = splat_double(0), gaps, weights
        cdef vlong is_shared
        cdef Py_ssize_t j
        data.widen(row_id, state.spare)
        for j from 0 <= j < self.padded by WIDE_LANES:
            gaps = load_f64(state.spare + j) - load_f64(state.query + j)
            is_shared, weights = is_equal(gaps, gaps), load_f64(self.weights + j)
            store_doubles(state.spare + j, choose_double(is_shared, abs_double(gaps), zero))
            store_doubles(state.second_spare + j, choose_double(is_shared, weights, zero))
        return sum_terms(CELL, state.second_spare, state.second_spare, self.padded)


cdef class NanEuclidean(IncompleteMetric):
    """The Euclidean distance over the shared columns, scaled up to all the columns."""
    cdef bint is_squared

    def __init__(self, n_columns, is_squared):
        largest = sqrt(LARGEST_PRESENT) if is_squared else LARGEST_PRESENT
        IncompleteMetric.__init__(
            self, n_columns, np.ones(n_columns), np.full(n_columns, largest), 3
        )
        self.squares_gaps, self.is_squared = True, is_squared

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef double n_shared = self.shared_gaps(state, data, row_id)
        if n_shared == 0:
            return INFINITY
        cdef double factor = self.n_columns / n_shared
        cdef double total = dot(state.spare, state.spare, self.padded) * factor
        if self.is_squared:
            return total
        if is_safe_sum(total):
            return sqrt(total)
        return euclidean_norm(state.spare, self.padded) * sqrt(factor)

    cdef double reach(self, double key) noexcept nogil:
        return (sqrt(key) if self.is_squared else key) / sqrt(self.n_columns)


cdef class Gower(IncompleteMetric):
    """Each column adds gap / range or, if its range is 0, whether the two cells differ.

    In a column that `is_ranked`, a query's negative cell is a level with no rank, and so differs.
    """

    def __init__(self, n_columns, weights, ranges, is_ranked):
        with np.errstate(over="ignore", under="ignore"):
            largest = np.minimum(np.where(ranges, MOST_RANGES * ranges, INFINITY), LARGEST_PRESENT)
            weights = weights / weights.max()
        IncompleteMetric.__init__(self, n_columns, weights, largest, 4)
        self.ranges = self.padded_copy(ranges)
        self.lowest_ranks = self.padded_copy(np.where(is_ranked, 0, -INFINITY))

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        cdef double weight = self.shared_gaps(state, data, row_id)
        cdef vdouble zero = splat_double(0), gaps, ranges
        cdef vlong is_unranked
        cdef Py_ssize_t j
        if weight == 0:
            return INFINITY
        for j from 0 <= j < self.padded by WIDE_LANES:
            gaps, ranges = load_f64(state.spare + j), load_f64(self.ranges + j)
            is_unranked = is_less(load_f64(state.query + j), load_f64(self.lowest_ranks + j))
            store_doubles(state.spare + j, choose_double(
                is_equal(ranges, zero) | is_unranked, term_of(MISMATCH, gaps, zero), gaps / ranges
            ))
        return dot(self.weights, state.spare, self.padded) / weight
