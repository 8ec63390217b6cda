# Cells: runs of ordered rows that a query can rank, and often skip whole.

cdef enum:
    CELL_ROWS = 256
    MOST_CELLS = 8192  # Beyond so many, they grow instead.
    BOX_AXES = 16
    RANK_BISECTIONS = 12
    RANK_COUNTS = 4  # kept apart, so that none waits for another
cdef double CELL_NS = 60  # to rank a cell and test its box, for LANES queries


cdef struct Cell:
    float[MOST_CELL_AXES] mean  # of its rows' projected points
    float[BOX_AXES] low, high
    float bias  # half the mean's squared norm, or 0 for an inner product
    float error  # the largest among those points


@cython.final
@cython.internal
cdef class CellTable:
    """Each method takes LANES projected queries, one in each lane."""
    cdef Projection projection
    cdef cnp.ndarray memory
    cdef Cell* cells
    cdef Py_ssize_t count, width

    def __init__(self, Projection projection, Ordering ordering, Problem problem):
        self.projection, self.width = projection, projection.width
        self.count = parts_of(len(ordering.order), ordering.cell_rows)
        self.memory = np.zeros(self.count * sizeof(Cell), np.uint8)
        self.cells = <Cell*> address(self.memory)
        problem.parallel_for(
            lambda i, j: self.fill(ordering, problem.metric.geometry == L2, i, j),
            self.count, SPLIT_ROW_NS * ordering.cell_rows,
        )

    cdef fill(self, Ordering ordering, bint is_l2, Py_ssize_t start, Py_ssize_t stop):
        cdef const int32_t* order = <const int32_t*> address(ordering.order)
        cdef const float* errors = <const float*> address(ordering.errors)
        cdef Py_ssize_t n_rows = len(ordering.order), first, last, c, i, j
        cdef vfloat total, low, high, values
        cdef Cell* cell
        with nogil:
            for c in range(start, stop):
                cell, first = self.cells + c, c * ordering.cell_rows
                last = min(first + ordering.cell_rows, n_rows)
                for j from 0 <= j < self.width by LANES:
                    total, low, high = splat_float(0), splat_float(INFINITY), splat_float(-INFINITY)
                    for i in range(first, last):
                        values = floats_at(ordering.point(order[i]) + j)
                        total += values
                        low, high = min_float(low, values), max_float(high, values)
                    (<vfloat*> (cell.mean + j))[0] = total / splat_float(last - first)
                    if j < BOX_AXES:
                        (<vfloat*> (cell.low + j))[0], (<vfloat*> (cell.high + j))[0] = low, high
                for j in range(self.width if is_l2 else 0):
                    cell.bias += cell.mean[j] * cell.mean[j] / 2
                for i in range(first, last):
                    cell.error = max(cell.error, errors[order[i]])

    cdef inline Py_ssize_t remoteness_bytes(self) noexcept nogil:
        return round_up(self.count, RANK_COUNTS) * VECTOR_BYTES

    cdef void write_remoteness(self, const vfloat* queries, vfloat* out) noexcept nogil:
        """For each cell, how much worse its mean suits the queries than the best cell's does."""
        cdef vfloat[4] sums
        cdef vfloat least = splat_float(INFINITY)
        cdef Py_ssize_t c, i, j
        cdef const float* mean
        for c in range(self.count):
            mean = self.cells[c].mean
            for i in range(4):
                sums[i] = splat_float(0)
            for j from 0 <= j < self.width by 4:
                for i in range(4):
                    sums[i] = madd_float(splat_float(mean[j + i]), queries[j + i], sums[i])
            out[c] = splat_float(self.cells[c].bias) - ((sums[0] + sums[1]) + (sums[2] + sums[3]))
            least = min_float(least, out[c])
        for c in range(self.count):
            out[c] -= least
        for c in range(self.count, round_up(self.count, RANK_COUNTS)):
            out[c] = splat_float(INFINITY)

    cdef vfloat nearest(self, const vfloat* remoteness) noexcept nogil:
        cdef vfloat found = splat_float(0), zero = found
        cdef Py_ssize_t c
        for c in range(self.count):
            found = choose_float(is_at_most(remoteness[c], zero), splat_float(c), found)
        return found

    cdef vfloat remoteness_at(self, const vfloat* remoteness, Py_ssize_t rank) noexcept nogil:
        """About the `rank`-th lowest. It bisects the floats' bits, which suits any scale."""
        cdef vfloat low = splat_float(0), high = splat_float(INFINITY), middle
        cdef const vword* bits = <const vword*> remoteness
        cdef vword[RANK_COUNTS] counts
        cdef vword is_enough
        cdef Py_ssize_t c, i, _
        for _ in range(RANK_BISECTIONS):
            middle = from_bits((bits_of(low) + bits_of(high)) >> 1)
            for i in range(RANK_COUNTS):
                counts[i] = splat_word(0)
            for c from 0 <= c < self.count by RANK_COUNTS:
                for i in range(RANK_COUNTS):
                    counts[i] = count_if_less(counts[i], bits[c + i], bits_of(middle))
            for i in range(1, RANK_COUNTS):
                counts[0] += counts[i]
            is_enough = is_at_most(splat_float(rank), to_float(counts[0]))
            low, high = choose_float(is_enough, low, middle), choose_float(is_enough, middle, high)
        return high

    cdef inline uint32_t lanes_reaching(
        self, Py_ssize_t c, const vfloat* queries, vfloat cutoffs
    ) noexcept nogil:
        """The queries that are within their cutoffs of the cell's box."""
        cdef const Cell* cell = self.cells + c
        cdef vfloat[2] sums
        cdef vfloat gap
        cdef Py_ssize_t i, j
        sums[0] = sums[1] = splat_float(0)
        for j from 0 <= j < BOX_AXES by 2:
            for i in range(2):
                gap = max_float(queries[j + i], splat_float(cell.low[j + i]))
                gap = queries[j + i] - min_float(gap, splat_float(cell.high[j + i]))
                sums[i] = madd_float(gap, gap, sums[i])
        return lanes_at_most(sqrt_float(sums[0] + sums[1]), cutoffs + splat_float(cell.error))


cdef Py_ssize_t cell_rows_for(Py_ssize_t n_rows) noexcept:
    return CELL_ROWS * parts_of(n_rows, CELL_ROWS * MOST_CELLS)
