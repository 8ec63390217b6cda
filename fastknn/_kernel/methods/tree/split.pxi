# Splitting points at the mean of their most spread-out axis, both judged from a sample.

cdef enum:
    SPLIT_SAMPLE = 16


@cython.final
@cython.internal
cdef class Shoot:
    """Grows subtrees end to end, each on a copy of its points that is compact enough to cache.

    A node gets no box here, and its `start` is a place in `order`.
    """
    cdef Shape shape
    cdef char* nodes
    cdef Py_ssize_t n_nodes, room
    cdef uint64_t random
    cdef Buffer memory
    cdef double* points
    cdef int32_t* order  # of the points; every node's share stays in rising order
    # Scratch:
    cdef double* vector  # padded
    cdef double* values
    cdef int32_t* spare

    def __cinit__(self, Metric metric):
        self.shape = shape_for(metric)

    def __dealloc__(self):
        free(self.nodes)
        free(self.memory.block)

    cdef int grow(
        self, Matrix table, const int32_t* rows, Py_ssize_t count, Py_ssize_t leaf_size, int levels
    ) except -1 nogil:
        cdef Py_ssize_t n_axes = self.shape.n_axes, room = count + LANES, i
        cdef char* memory = reserve(
            &self.memory, 8 * (room + 1) * (n_axes + 2) + 5 * CACHE_LINE, False
        )
        self.points = <double*> carve(&memory, 8 * count * n_axes)
        self.vector = <double*> carve(&memory, 8 * n_axes)
        self.values = <double*> carve(&memory, 8 * room)
        self.order = <int32_t*> carve(&memory, 4 * room)
        self.spare = <int32_t*> carve(&memory, 4 * room)
        copy_points(table, rows, count, self.points)
        for i in range(count):
            self.order[i] = i
        self.random = count
        return self.add_node(0, count, leaf_size, levels)

    cdef void drop_points(self) noexcept:
        free(self.memory.block)
        self.memory.block = NULL

    cdef inline Node* node(self, Py_ssize_t place) noexcept nogil:
        return node_after(&self.shape, self.nodes, place)

    cdef inline const double* point(self, Py_ssize_t place) noexcept nogil:
        return self.points + self.order[place] * self.shape.n_axes

    cdef int add_node(
        self, Py_ssize_t start, Py_ssize_t count, Py_ssize_t leaf_size, int levels
    ) except -1 nogil:
        cdef Py_ssize_t place = self.n_nodes, n_left
        cdef Node* node = self.new_node()
        node[0] = Node(LEAF, 0, start, count, 0, 0, 0, 0)
        if count > leaf_size and levels:
            self.choose_split(node)
        if node.axis < 0:
            return 0
        n_left = self.split(node)
        self.add_node(start, n_left, leaf_size, levels - 1)
        self.node(place).right = self.n_nodes - place
        return self.add_node(start + n_left, count - n_left, leaf_size, levels - 1)

    cdef Node* new_node(self) except NULL nogil:
        cdef void* grown
        if self.n_nodes == self.room:
            self.room = 2 * self.room + 16
            grown = realloc(self.nodes, self.room * self.shape.node_bytes)
            if grown == NULL:
                out_of_memory()
            self.nodes = <char*> grown
        self.n_nodes += 1
        return self.node(self.n_nodes - 1)

    cdef void choose_split(self, Node* node) noexcept nogil:
        """Set an axis and a value that leave neither side empty, unless all points are equal."""
        cdef (const double*)[SPLIT_SAMPLE] sample
        cdef double[SPLIT_SAMPLE + SORT_OVERRUN] values
        cdef int64_t[SPLIT_SAMPLE + SORT_OVERRUN] labels
        cdef Py_ssize_t n_axes = self.shape.n_axes, axis = 0, i, j
        cdef vdouble share = splat_double(1.0 / SPLIT_SAMPLE), origin, offset, mean, deviation
        cdef double* deviations = self.vector
        cdef double split = 0
        for i in range(SPLIT_SAMPLE):
            sample[i] = self.point(
                node.start + (i * <Py_ssize_t> node.count + random_below(&self.random, node.count))
                // SPLIT_SAMPLE
            )
        for j from 0 <= j < n_axes by WIDE_LANES:
            origin = load_some(sample[0] + j, n_axes - j)  # a constant axis comes to exactly 0
            mean = deviation = splat_double(0)
            for i in range(SPLIT_SAMPLE):
                mean += (load_some(sample[i] + j, n_axes - j) - origin) * share
            for i in range(SPLIT_SAMPLE):
                offset = load_some(sample[i] + j, n_axes - j) - origin
                deviation += abs_double(offset - mean) * share
            store_doubles(deviations + j, deviation)
        for j in range(1, n_axes):
            axis = j if deviations[j] > deviations[axis] else axis
        if not deviations[axis] > 0:
            self.split_off_strays(node, sample[0])
            return
        for i in range(SPLIT_SAMPLE):
            values[i], labels[i] = sample[i][axis], i
            split += values[i] / SPLIT_SAMPLE
        sort_few(values, labels, SPLIT_SAMPLE)
        node.axis = axis
        node.split = max(values[2], min(split, values[SPLIT_SAMPLE - 3]))  # to bound the depth
        if node.split == values[0]:
            node.split = nextafter(node.split, INFINITY)

    cdef void split_off_strays(self, Node* node, const double* usual) noexcept nogil:
        cdef const double* point
        cdef Py_ssize_t i, j
        for i in range(node.start, node.start + node.count):
            point = self.point(i)
            for j in range(self.shape.n_axes):
                if point[j] != usual[j]:
                    node.axis = j
                    node.split = usual[j] if point[j] < usual[j] else nextafter(usual[j], INFINITY)
                    return

    cdef Py_ssize_t split(self, const Node* node) noexcept nogil:
        """Return how many points go to the first child."""
        cdef int32_t* order = self.order + node.start
        cdef int32_t* right = self.spare
        cdef double* values = self.values
        cdef const double* column = self.points + node.axis
        cdef Py_ssize_t n_axes = self.shape.n_axes, count = node.count, n_left = 0, i
        cdef vdouble split = splat_double(node.split)
        cdef vword some, after = (<vword*> (order + count))[0]  # the last store may run over these
        cdef uint32_t present, high
        for i in range(count):
            values[i] = column[order[i] * n_axes]
        for i from 0 <= i < count by LANES:
            some, present = (<vword*> (order + i))[0], first_lanes(count - i)
            high = wide_lanes_at_most(split, load_cells(values + i))
            high |= wide_lanes_at_most(split, load_cells(values + i + WIDE_LANES)) << WIDE_LANES
            store_lanes(order + n_left, &some, present & ~high)
            store_lanes(right + i - n_left, &some, present & high)
            n_left += count_bits(present & ~high)
        memcpy(order + n_left, right, (count - n_left) * sizeof(int32_t))
        (<vword*> (order + count))[0] = after
        return n_left


cdef void copy_points(
    Matrix table, const int32_t* rows, Py_ssize_t count, double* out
) noexcept nogil:
    """Write rows as float64, end to end."""
    if table.cell_type == FLOAT64:
        copy_points_of(<const double*> table.cells, table.n_columns, rows, count, out)
    elif table.cell_type == FLOAT32:
        copy_points_of(<const float*> table.cells, table.n_columns, rows, count, out)
    else:
        copy_points_of(<const uint8_t*> table.cells, table.n_columns, rows, count, out)


cdef inline void copy_points_of(
    const cell* cells, Py_ssize_t n_axes, const int32_t* rows, Py_ssize_t count, double* out
) noexcept nogil:
    cdef size_t whole = n_axes - n_axes % WIDE_LANES, i, j
    for i in range(<size_t> count):
        prefetch(cells + rows[min(<Py_ssize_t> i + 32, count - 1)] * n_axes)
        for j from 0 <= j < whole by WIDE_LANES:
            store_doubles(out + i * n_axes + j, load_cells(cells + rows[i] * n_axes + j))
        for j in range(<size_t> n_axes % WIDE_LANES):
            out[i * n_axes + whole + j] = cells[rows[i] * n_axes + whole + j]
