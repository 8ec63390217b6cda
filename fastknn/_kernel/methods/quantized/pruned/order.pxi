# Ordering rows so that each panel, and each cell, holds rows that are near one another.

cdef enum:
    MOST_CELL_AXES = 64
    DIRECTION_SAMPLE = 128  # rows from which a direction is found
    SPLIT_STEPS = 5
    SHARED_DEPTH = 4  # Below so many splits, each thread finishes a range of its own.
    SPLIT_LOOKAHEAD = 8  # rows to prefetch
cdef double SPLIT_ROW_NS = 10  # for each row, in each split


@cython.final
@cython.internal
cdef class Ordering:
    """Halves the rows, again and again, across the direction in which they spread most."""
    cdef cnp.ndarray coordinates, errors  # of the projected points, in the rows' given order
    cdef cnp.ndarray order
    cdef const float* start
    cdef Py_ssize_t width, cell_rows

    def __init__(
        self, Quantizer quantizer, Projection projection, Problem problem, row_ids, cell_rows
    ):
        cdef Py_ssize_t n_rows = len(row_ids), n_groups = parts_of(n_rows, LANES)
        self.width, self.cell_rows = projection.width, cell_rows
        self.coordinates = aligned_bytes(4 * n_groups * LANES * self.width)
        self.errors = np.empty(n_groups * LANES, np.float32)
        self.start = <const float*> address(self.coordinates)
        self.order = np.arange(n_rows, dtype=np.int32)
        cost = encoding_cost(problem.metric, problem.data)
        cost += projecting_cost(projection.depth, self.width)
        problem.parallel_for(
            lambda i, j: self.project(quantizer, projection, problem.data, row_ids, i, j),
            n_groups, LANES * cost,
        )
        ranges = [(0, n_rows)]
        for depth in range(SHARED_DEPTH + 1):
            is_last = depth == SHARED_DEPTH
            cost = SPLIT_ROW_NS * n_rows / len(ranges) * (log2(1 + n_rows) / 2 if is_last else 1)
            halves = problem.parallel_for(
                lambda i, j: [self.halve(a, b, is_last) for a, b in ranges[i:j]], len(ranges), cost
            )
            ranges = [half for block in halves for pair in block for half in pair]

    cdef project(
        self, Quantizer quantizer, Projection projection, Matrix data, row_ids,
        Py_ssize_t start, Py_ssize_t stop,
    ):
        cdef MetricState state = quantizer.metric.new_state()
        cdef cnp.ndarray scratch = aligned_bytes(quantizer.encoder_bytes())
        cdef char* memory = <char*> address(scratch)
        cdef const int32_t* ids = <const int32_t*> address(row_ids)
        cdef vfloat* errors = <vfloat*> address(self.errors)
        cdef Py_ssize_t n_rows = len(row_ids), group, i, j
        cdef vword[MOST_CELL_AXES] columns
        cdef Encoder encoder
        cdef Points projected
        projected.columns = Columns(<vfloat*> columns, 1)
        quantizer.start_encoder(&encoder, &memory, False)
        encoder.points.ahead = LANES
        with nogil:
            for group in range(start, stop):
                encoder.points.count = min(LANES, n_rows - group * LANES)
                quantizer.load(state, data, ids + group * LANES, &encoder)
                projection.project(&encoder.points, &projected)
                errors[group] = projected.errors
                for j from 0 <= j < self.width by LANES:
                    transpose(columns + j)
                    for i in range(LANES):
                        (<vword*> (self.point(group * LANES + i) + j))[0] = columns[j + i]

    cdef inline const float* point(self, Py_ssize_t i) noexcept nogil:
        return self.start + i * self.width

    cdef tuple halve(self, Py_ssize_t start, Py_ssize_t stop, bint repeats):
        """Split a range of the order, and return the two parts."""
        cdef Py_ssize_t count = stop - start, n_left
        cdef int32_t* order = <int32_t*> address(self.order) + start
        pairs = np.empty((2, count + SORT_OVERRUN))
        cdef double* keys = <double*> address(pairs)
        cdef SortScratch scratch
        memset(&scratch, 0, sizeof(scratch))
        prepare_to_sort(&scratch, count)
        with nogil:
            n_left = self.split(
                order, count, repeats, keys, <int64_t*> keys + count + SORT_OVERRUN, &scratch
            )
        free(scratch.buffer.block)
        return (start, start + n_left), (start + n_left, stop)

    cdef Py_ssize_t split(
        self, int32_t* order, Py_ssize_t count, bint repeats, double* keys, int64_t* labels,
        SortScratch* scratch,
    ) noexcept nogil:
        cdef Py_ssize_t unit = self.cell_rows if count > self.cell_rows else PANEL
        cdef Py_ssize_t n_left = parts_of(count, unit) // 2 * unit, i
        cdef double[MOST_CELL_AXES] direction
        if count <= PANEL:
            return count
        self.find_direction(order, count, direction)
        for i in range(count):
            prefetch_span(self.point(order[min(i + SPLIT_LOOKAHEAD, count - 1)]), 4 * self.width)
            keys[i], labels[i] = self.along(order[i], direction), order[i]
        select_pair(keys, labels, count, n_left - 1, scratch)
        for i in range(count):
            order[i] = labels[i]
        if repeats:
            self.split(order, n_left, True, keys, labels, scratch)
            self.split(order + n_left, count - n_left, True, keys, labels, scratch)
        return n_left

    cdef inline double along(self, Py_ssize_t i, const double* direction) noexcept nogil:
        cdef vdouble total = splat_double(0)
        cdef Py_ssize_t j
        for j from 0 <= j < self.width by WIDE_LANES:
            total = madd_double(load_f32(self.point(i) + j), load_f64(direction + j), total)
        return sum_lanes(total)

    cdef void find_direction(self, const int32_t* order, int count, double* out) noexcept nogil:
        """Start from one row, and turn towards the gap between the two sides of a sample."""
        cdef Py_ssize_t size = min(count, DIRECTION_SAMPLE), i, j, _
        cdef int32_t[DIRECTION_SAMPLE] sample
        cdef double[DIRECTION_SAMPLE] sides
        cdef double mean
        cdef vdouble total
        for i in range(size):
            sample[i], sides[i] = order[i * count // size], i == 0
        for _ in range(SPLIT_STEPS):
            mean = mean_of(sides, size)
            for j from 0 <= j < self.width by WIDE_LANES:
                total = splat_double(0)
                for i in range(size):
                    total += splat_double(sides[i] - mean) * load_f32(self.point(sample[i]) + j)
                store_doubles(out + j, total)
            for i in range(size):
                sides[i] = self.along(sample[i], out)
            mean = mean_of(sides, size)
            for i in range(size):
                sides[i] = sides[i] > mean


cdef inline double mean_of(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += values[i]
    return total / count
