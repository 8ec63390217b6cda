# Building a tree: split at the mean of the most spread-out axis, both judged from a sample.

cdef enum:
    SPLIT_SAMPLE = 16
    # Rows of so few bytes are kept again in the tree's order: fetching each from wherever it lies
    # in the table would take a third of a query's time.
    SHORT_ROW = 32


cdef struct Shoot:
    # The nodes of a subtree while it grows, and its thread's scratch.
    char* nodes
    Py_ssize_t n_nodes, room
    double* point
    float* in_leaf_units
    uint64_t random


@cython.final
cdef class TreeBuilder:
    cdef Metric metric
    cdef Rows data, copies
    cdef Shape shape
    cdef Py_ssize_t leaf_size, piece_size
    cdef bint in_place  # whether the table's rows serve as the points
    cdef double error  # the largest of any embedding
    cdef cnp.ndarray numbers, point_array, order_array, rows, coordinates
    cdef const int32_t* row_numbers
    cdef double* points
    cdef int32_t* order  # of the points; every node's share stays in rising order
    cdef int32_t* leaf_rows  # serves as scratch for splitting until its leaf is written
    cdef float* leaf_columns

    def __init__(self, Metric metric, Rows data, rows):
        cdef Py_ssize_t count = len(rows), n_axes = metric.n_axes
        cdef Py_ssize_t width = round_up(n_axes, WIDE_LANES)
        self.metric, self.data, self.numbers = metric, data, rows
        self.shape = Shape(metric.geometry, n_axes, width, CACHE_LINE + 2 * width * sizeof(double))
        self.leaf_size = 128 if n_axes <= 4 else 192  # by experiment
        self.piece_size = max(4096, min(count // 8, (1 << 23) // (n_axes + 32)))
        self.in_place = metric.embeds_as_is and data.cell_type == FLOAT64
        self.point_array = data.array if self.in_place else np.empty((count, n_axes))
        self.order_array = rows.copy() if self.in_place else np.arange(count, dtype=np.int32)
        self.rows = np.empty(count, np.int32)
        if data.row_bytes <= SHORT_ROW:
            self.copies = Rows(np.empty((count, data.n_columns), data.array.dtype))
        # A leaf is read in whole chunks, so the last one needs something to run over.
        self.coordinates = np.empty(count * n_axes + CHUNK, np.float32)
        self.coordinates[count * n_axes:] = 0
        self.row_numbers = <const int32_t*> address(rows)
        self.points = <double*> address(self.point_array)
        self.order = <int32_t*> address(self.order_array)
        self.leaf_rows = <int32_t*> address(self.rows)
        self.leaf_columns = <float*> address(self.coordinates)

    def build(self, bint balls, spread):
        """The nodes. Large pieces are split a level at a time, and small ones grown whole."""
        cdef Py_ssize_t count = len(self.numbers), n_axes = self.shape.n_axes
        if not self.in_place:
            self.error = max(spread(self.embed, count, 8 + 2 * (n_axes + self.metric.cost)))
        grown = {}
        level = [(0, count, 0)]
        while level:
            size = sum([piece[1] for piece in level]) / len(level)
            spread(
                lambda start, stop: grown.update({p: self.grow(*p) for p in level[start:stop]}),
                len(level), size * (4 if size > self.piece_size else 40 + 2 * n_axes),
            )
            level = [child for piece in level for child in grown[piece][1]]
        parts = self.assemble(grown, (0, count, 0))
        nodes = np.concatenate(parts, out=aligned_bytes(sum(map(len, parts))))
        if balls:
            n_nodes = len(nodes) // self.shape.node_bytes
            spread(
                lambda start, stop: self.shrink_to_balls(nodes, start, stop),
                n_nodes, 20.0 * count * (4 + n_axes) / n_nodes,
            )
        return nodes

    def embed(self, Py_ssize_t start, Py_ssize_t stop):
        cdef Workspace work = Workspace(self.metric)
        cdef Py_ssize_t n_axes = self.shape.n_axes, i, j
        cdef double error = 0
        with nogil:
            for i in range(start, stop):
                error = max(
                    error, self.metric.embed(work, self.data, self.row_numbers[i], work.query)
                )
                for j in range(n_axes):
                    self.points[i * n_axes + j] = work.query[j]
        return error

    def grow(self, Py_ssize_t start, Py_ssize_t count, int depth):
        """A piece's nodes, and the two pieces that are left to grow if it was only split."""
        cdef Workspace work = Workspace(self.metric)
        cdef Shoot shoot = Shoot(NULL, 0, 0, work.query, <float*> work.spare, start + count)
        cdef bint whole = count <= self.piece_size
        cdef Py_ssize_t n_left
        try:
            with nogil:
                n_left = self.add_node(&shoot, start, count, depth, whole)
            nodes = np.frombuffer(
                bytearray(shoot.nodes[:shoot.n_nodes * self.shape.node_bytes]), np.uint8
            )
        finally:
            free(shoot.nodes)
        if whole or not n_left:
            return nodes, ()
        return nodes, ((start, n_left, depth + 1), (start + n_left, count - n_left, depth + 1))

    def assemble(self, grown, piece):
        nodes, children = grown[piece]
        if not children:
            return [nodes]
        left, right = self.assemble(grown, children[0]), self.assemble(grown, children[1])
        self.join(
            <Node*> address(nodes), <Node*> address(left[0]), <Node*> address(right[0]),
            sum(map(len, left)) // self.shape.node_bytes,
        )
        return [nodes, *left, *right]

    cdef Py_ssize_t add_node(
        self, Shoot* shoot, Py_ssize_t start, Py_ssize_t count, int depth, bint whole
    ) except -1 nogil:
        """Return how many rows go to the first child, or 0 for a leaf."""
        cdef Py_ssize_t place = shoot.n_nodes, n_left, right
        cdef Node* node = self.new_node(shoot)
        node[0] = Node(LEAF, 0, start, count, 0, 0, 0, 0)
        if count > self.leaf_size and depth < DEEPEST:
            self.choose_split(shoot, node)
        if node.axis < 0:
            self.write_leaf(shoot, node)
            return 0
        n_left = self.split(node)
        if whole:
            self.add_node(shoot, start, n_left, depth + 1, True)
            right = shoot.n_nodes - place
            self.add_node(shoot, start + n_left, count - n_left, depth + 1, True)
            node = node_after(&self.shape, shoot.nodes, place)
            self.join(
                node, node_after(&self.shape, node, 1), node_after(&self.shape, node, right),
                right - 1,
            )
        return n_left

    cdef Node* new_node(self, Shoot* shoot) except NULL nogil:
        cdef void* grown
        if shoot.n_nodes == shoot.room:
            shoot.room = 2 * shoot.room + 1
            grown = realloc(shoot.nodes, shoot.room * self.shape.node_bytes)
            if grown == NULL:
                out_of_memory()
            shoot.nodes = <char*> grown
        shoot.n_nodes += 1
        return node_after(&self.shape, shoot.nodes, shoot.n_nodes - 1)

    cdef inline const double* point(self, Py_ssize_t place) noexcept nogil:
        return self.points + self.order[place] * self.shape.n_axes

    cdef void choose_split(self, Shoot* shoot, Node* node) noexcept nogil:
        """Set an axis and a value that leave neither side empty, unless all points are equal."""
        cdef (const double*)[SPLIT_SAMPLE] sample
        cdef double[SPLIT_SAMPLE + SORT_OVERRUN] values
        cdef int64_t[SPLIT_SAMPLE + SORT_OVERRUN] labels
        cdef Py_ssize_t n_axes = self.shape.n_axes, axis = 0, i, j
        cdef vdouble share = splat_double(1.0 / SPLIT_SAMPLE), origin, offset, mean, deviation
        cdef double* deviations = shoot.point
        cdef double split = 0
        for i in range(SPLIT_SAMPLE):
            sample[i] = self.point(
                node.start + (i * <Py_ssize_t> node.count + random_below(&shoot.random, node.count))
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
            store(deviations + j, deviation)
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
        cdef int32_t* left = self.order + node.start
        cdef int32_t* right = self.leaf_rows + node.start
        cdef const double* column = self.points + node.axis
        cdef Py_ssize_t n_axes = self.shape.n_axes, count = node.count, n_left = 0, i
        cdef double split = node.split
        cdef int32_t point
        for i in range(count):
            point = left[i]
            prefetch(column + left[min(i + 32, count - 1)] * n_axes)
            left[n_left] = right[i - n_left] = point
            n_left += column[point * n_axes] < split
        memcpy(left + n_left, right, (count - n_left) * sizeof(int32_t))
        return n_left

    cdef void join(
        self, Node* parent, const Node* left, const Node* right, Py_ssize_t n_left_nodes
    ) noexcept nogil:
        cdef Py_ssize_t width = self.shape.width, j
        parent.right = n_left_nodes + 1
        for j from 0 <= j < width by WIDE_LANES:
            store(
                corners(parent) + j, min_double(load(corners(left) + j), load(corners(right) + j))
            )
        for j from width <= j < 2 * width by WIDE_LANES:
            store(
                corners(parent) + j, max_double(load(corners(left) + j), load(corners(right) + j))
            )

    cdef void write_leaf(self, Shoot* shoot, Node* leaf) noexcept nogil:
        cdef Py_ssize_t n_axes = self.shape.n_axes, start = leaf.start, count = leaf.count
        cdef Py_ssize_t row, i, j
        cdef float* columns = self.leaf_columns + start * n_axes
        cdef vdouble low, high, values
        for i in range(start, start + count):
            self.leaf_rows[i] = self.order[i] if self.in_place else self.row_numbers[self.order[i]]
            prefetch(self.data.row(self.leaf_rows[i]))
        for j from 0 <= j < n_axes by WIDE_LANES:
            low, high = splat_double(INFINITY), splat_double(-INFINITY)
            for i in range(start, start + count):
                values = load_some(self.point(i) + j, n_axes - j)
                low, high = min_double(low, values), max_double(high, values)
            store(corners(leaf) + j, low)
            store(corners(leaf) + self.shape.width + j, high)
        leaf.extent = self.extent(leaf)
        leaf.gain = 1 / leaf.extent
        for i in range(count):
            row = self.leaf_rows[start + i]
            if self.copies is not None:
                memcpy(<void*> self.copies.row(start + i), self.data.row(row), self.data.row_bytes)
            self.pad_point(start + i, shoot.point)
            to_leaf_units(&self.shape, leaf, shoot.point, shoot.in_leaf_units)
            for j in range(n_axes):
                columns[j * count + i] = shoot.in_leaf_units[j]
        if self.are_copies(self.leaf_rows + start, count):
            leaf.axis = COPIES

    cdef inline void pad_point(self, Py_ssize_t place, double* out) noexcept nogil:
        widen_cells(self.point(place), self.shape.n_axes, out)

    cdef double extent(self, const Node* node) noexcept nogil:
        cdef double widest = UNDERFLOW_ERROR
        cdef Py_ssize_t j
        for j in range(self.shape.n_axes):
            widest = max(widest, corners(node)[self.shape.width + j] - corners(node)[j])
        return widest

    cdef bint are_copies(self, const int32_t* rows, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(1, count):
            if not self.data.are_equal(rows[0], rows[i]):
                return False
        return True

    def shrink_to_balls(self, nodes, Py_ssize_t start, Py_ssize_t stop):
        cdef Workspace work = Workspace(self.metric)
        cdef char* first = <char*> address(nodes)
        cdef Py_ssize_t place
        with nogil:
            for place in range(start, stop):
                self.shrink_to_ball(node_after(&self.shape, first, place), work.query, work.spare)

    cdef void shrink_to_ball(self, Node* node, double* point, double* corner) noexcept nogil:
        cdef Py_ssize_t width = self.shape.width, i, j
        cdef double extent = self.extent(node), farthest = 0
        cdef vdouble centre, low, high
        for j from 0 <= j < width by WIDE_LANES:
            centre = box_centre(&self.shape, node, j)
            low, high = load(corners(node) + j), load(corners(node) + width + j)
            store(corner + j, choose_double(is_less(centre - low, high - centre), high, low))
            store(corners(node) + j, centre)
            store(corners(node) + width + j, centre)
        if node.count > self.piece_size:  # so large a ball prunes little, however tight
            farthest = box_gap(self.shape.geometry, &self.shape, node, corner, 1 / extent)
        else:
            for i in range(node.start, node.start + node.count):
                self.pad_point(i, point)
                farthest = max(
                    farthest, box_gap(self.shape.geometry, &self.shape, node, point, 1 / extent)
                )
        if self.shape.geometry == L2:
            farthest = sqrt(farthest)
        node.radius = extent * farthest * (1 + RELATIVE_ERROR)
