# Splitting points at the mean of their most spread-out axis, both judged from a sample.

cdef enum:
    SPLIT_SAMPLE = 16  # points that a split is judged from
    SPLIT_MARGIN = 2  # of those, how many stay on either side, which bounds the depth
    POINTS_AHEAD = 32  # to prefetch


@cython.final
@cython.internal
cdef class Splitter:
    """One thread's maker of subtrees. Each call of `grow` appends one to `nodes`, working on a copy
    of its points that is compact enough to stay in the cache.

    It sets only the splits: a node gets no box here, and its `start` is a position in `order`.
    """
    cdef Shape shape
    cdef char* nodes
    cdef Py_ssize_t n_nodes, room
    cdef uint64_t random
    cdef Buffer memory
    cdef double* points
    cdef int32_t* order  # of the points; every node's share stays in rising order
    cdef double* vector  # scratch for one padded point; the rest is scratch too
    cdef double* values
    cdef int32_t* spare

    def __cinit__(self, Metric metric):
        self.shape = shape_for(metric)

    def __dealloc__(self):
        free(self.nodes)
        free(self.memory.block)

    cdef int grow(
        self, Matrix data, const int32_t* row_ids, Py_ssize_t count, Py_ssize_t leaf_size,
        int levels,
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
        copy_points(data, row_ids, count, self.points)
        for i in range(count):
            self.order[i] = i
        self.random = count
        return self.add_node(0, count, leaf_size, levels)

    cdef void drop_points(self) noexcept:
        free(self.memory.block)
        self.memory.block = NULL

    cdef inline Node* node(self, Py_ssize_t position) noexcept nogil:
        return node_after(&self.shape, self.nodes, position)

    cdef inline const double* point(self, Py_ssize_t position) noexcept nogil:
        return self.points + self.order[position] * self.shape.n_axes

    cdef int add_node(
        self, Py_ssize_t start, Py_ssize_t count, Py_ssize_t leaf_size, int levels
    ) except -1 nogil:
        cdef Py_ssize_t position = self.n_nodes, n_left
        cdef Node* node = self.new_node()
        node[0] = Node(LEAF, 0, start, count, 0, 0, 0, 0)
        if count > leaf_size and levels:
            self.choose_split(node)
        if node.axis < 0:
            return 0
        n_left = self.split(node)
        self.add_node(start, n_left, leaf_size, levels - 1)
        self.node(position).right = self.n_nodes - position
        return self.add_node(start + n_left, count - n_left, leaf_size, levels - 1)

    cdef Node* new_node(self) except NULL nogil:
        if self.n_nodes == self.room:
            self.room = 2 * self.room + 16
            self.nodes = <char*> reallocate(self.nodes, self.room * self.shape.node_bytes)
        self.n_nodes += 1
        return self.node(self.n_nodes - 1)

    cdef void choose_split(self, Node* node) noexcept nogil:
        """Set an axis and a value that leave neither side empty, unless all points are equal."""
        cdef (const double*)[SPLIT_SAMPLE] sample
        cdef double[SPLIT_SAMPLE + SORT_OVERRUN] values
        cdef int64_t[SPLIT_SAMPLE + SORT_OVERRUN] ids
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
            origin = load_some(sample[0] + j, n_axes - j)  # A constant axis then sums to 0.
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
            self.split_off_any_other(node, sample[0])
            return
        for i in range(SPLIT_SAMPLE):
            values[i], ids[i] = sample[i][axis], i
            split += values[i] / SPLIT_SAMPLE
        sort_few(values, ids, SPLIT_SAMPLE)
        node.axis = axis
        node.split = max(values[SPLIT_MARGIN], min(split, values[SPLIT_SAMPLE - 1 - SPLIT_MARGIN]))
        if node.split == values[0]:
            node.split = nextafter(node.split, INFINITY)

    cdef void split_off_any_other(self, Node* node, const double* usual) noexcept nogil:
        """The sample is all copies of `usual`, so split at the first point that differs, if any."""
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
        """Partition a node's points, keeping their order. Return how many go to the first child."""
        cdef int32_t* order = self.order + node.start
        cdef int32_t* right = self.spare
        cdef double* values = self.values
        cdef const double* column = self.points + node.axis
        cdef Py_ssize_t n_axes = self.shape.n_axes, count = node.count, n_left = 0, i
        cdef vdouble split = splat_double(node.split)
        cdef vword some, after = (<vword*> (order + count))[0]  # The last store may overwrite it.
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
    Matrix data, const int32_t* row_ids, Py_ssize_t count, double* out
) noexcept nogil:
    """Write rows as float64, end to end."""
    if data.cell_type == FLOAT64:
        copy_points_of(<const double*> data.cells, data.n_columns, row_ids, count, out)
    elif data.cell_type == FLOAT32:
        copy_points_of(<const float*> data.cells, data.n_columns, row_ids, count, out)
    elif data.cell_type == FLOAT16:
        copy_points_of(<const float16*> data.cells, data.n_columns, row_ids, count, out)
    elif data.cell_type == UINT8:
        copy_points_of(<const uint8_t*> data.cells, data.n_columns, row_ids, count, out)
    else:
        copy_points_of(<const int8_t*> data.cells, data.n_columns, row_ids, count, out)


cdef inline void copy_points_of(
    const cell* cells, Py_ssize_t n_axes, const int32_t* row_ids, Py_ssize_t count, double* out
) noexcept nogil:
    cdef size_t whole = n_axes - n_axes % WIDE_LANES, i, j
    for i in range(<size_t> count):
        prefetch(cells + row_ids[min(<Py_ssize_t> i + POINTS_AHEAD, count - 1)] * n_axes)
        for j from 0 <= j < whole by WIDE_LANES:
            store_doubles(out + i * n_axes + j, load_cells(cells + row_ids[i] * n_axes + j))
        for j in range(<size_t> n_axes % WIDE_LANES):
            out[i * n_axes + whole + j] = value_of(cells + row_ids[i] * n_axes + whole + j)
