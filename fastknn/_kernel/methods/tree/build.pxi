# Building a tree. Its top is grown on a sample, and sorts the rows into pieces; threads grow
# the pieces into subtrees, which are then grafted on to the top.


cdef enum:
    PIECE_SAMPLE = 32  # the most rows of the sample that stand for one piece
    # Rows of so few bytes are kept again in the tree's order: fetching each from wherever it lies
    # in the table would take a third of a query's time.
    SHORT_ROW = 32


cdef struct Piece:
    Py_ssize_t start, count  # of its rows, in the tree's order
    PyObject* shoot
    Py_ssize_t first_node, n_nodes  # in the shoot


@cython.final
@cython.internal
cdef class TreeBuilder:
    cdef Metric metric
    cdef Matrix data, copies
    cdef Matrix points  # the table itself, or the embeddings of the tree's rows
    cdef Shape shape
    cdef bint balls
    cdef Py_ssize_t leaf_size, piece_size
    cdef double error  # the largest of any embedding
    cdef cnp.ndarray numbers, rows, coordinates
    cdef const int32_t* row_ids
    cdef int32_t* leaf_rows  # until its piece is grown, a place in `row_ids`
    cdef float* leaf_columns
    cdef Buffer piece_memory
    cdef Piece* pieces

    def __init__(self, Metric metric, Matrix data, rows, bint balls):
        cdef Py_ssize_t count = len(rows), n_axes = metric.n_axes
        self.metric, self.data, self.numbers, self.balls = metric, data, rows, balls
        self.shape = shape_for(metric)
        self.leaf_size = 128 if n_axes <= 4 else 192  # by experiment
        self.piece_size = max(2048, min(65536 // n_axes, 8192))
        self.points = data if metric.embeds_as_is else Matrix(np.empty((count, n_axes)))
        self.rows = np.empty(count, np.int32)
        if data.row_bytes <= SHORT_ROW:
            self.copies = Matrix(np.empty((count, data.n_columns), data.array.dtype))
        # A leaf is read in whole chunks, so the last one needs something to run over.
        self.coordinates = np.empty(count * n_axes + CHUNK, np.float32)
        self.coordinates[count * n_axes:] = 0
        self.row_ids = <const int32_t*> address(rows)
        self.leaf_rows = <int32_t*> address(self.rows)
        self.leaf_columns = <float*> address(self.coordinates)

    def __dealloc__(self):
        free(self.piece_memory.block)

    def build(self, parallel_for):
        """The nodes."""
        cdef Py_ssize_t count = len(self.numbers), n_axes = self.shape.n_axes, n_pieces, i
        cdef Shoot top = Shoot(self.metric), shoot
        cdef const Piece* next_piece
        if self.points is not self.data:
            self.error = max(parallel_for(self.embed, count, 8 + 2 * (n_axes + self.metric.cost)))
        starts = self.sort_into_pieces(top, parallel_for)
        n_pieces = len(starts) - 1
        next_piece = self.pieces = <Piece*> reserve(
            &self.piece_memory, n_pieces * sizeof(Piece), False
        )
        for i in range(n_pieces):
            self.pieces[i].start, self.pieces[i].count = starts[i], starts[i + 1] - starts[i]
        row_cost = 12 + n_axes + self.balls * (20 + 2 * n_axes)
        shoots = parallel_for(self.grow, n_pieces, row_cost * count / n_pieces)
        n_nodes = n_pieces - 1 + sum([shoot.n_nodes for shoot in shoots])
        nodes = aligned_bytes(n_nodes * self.shape.node_bytes)
        self.graft(top.node(0), &next_piece, <Node*> address(nodes), top.vector)
        if self.balls:
            self.shrink_to_loose_ball(<Node*> address(nodes), top.vector)
        return nodes

    def embed(self, Py_ssize_t start, Py_ssize_t stop):
        cdef MetricState state = self.metric.new_state()
        cdef Py_ssize_t i, j
        cdef double error = 0
        with nogil:
            for i in range(start, stop):
                error = max(
                    error, self.metric.embed(state, self.data, self.row_ids[i], state.query)
                )
                for j in range(self.shape.n_axes):
                    (<double*> self.points.row(i))[j] = state.query[j]
        return error

    cdef list sort_into_pieces(self, Shoot top, parallel_for):
        """Grow the top, fill `rows` piece by piece, and return where the pieces start and end."""
        cdef Py_ssize_t count = len(self.numbers), i
        cdef Py_ssize_t size = 1 + count * PIECE_SAMPLE // self.piece_size
        cdef uint64_t random = 0
        numbers = self.numbers if self.points is self.data else np.arange(count, dtype=np.int32)
        cdef const int32_t* point_numbers = <const int32_t*> address(numbers)
        for i in range(size):
            self.leaf_rows[i] = point_numbers[(i * count + random_below(&random, count)) // size]
        top.grow(self.points, self.leaf_rows, size, PIECE_SAMPLE, TOP_LEVELS)
        if top.n_nodes == 1:
            self.rows[:] = np.arange(count, dtype=np.int32)
            return [0, count]
        router = Router.of(&self.shape, top.node(0), top.n_nodes, 0)
        return router.sort(None, self.points, numbers, self.rows, parallel_for).tolist()

    def grow(self, Py_ssize_t start, Py_ssize_t stop):
        """The shoot that holds the nodes of these pieces."""
        cdef Shoot shoot = Shoot(self.metric)
        cdef Py_ssize_t i
        with nogil:
            for i in range(start, stop):
                self.grow_piece(shoot, self.pieces + i)
        shoot.drop_points()
        return shoot

    cdef int grow_piece(self, Shoot shoot, Piece* piece) except -1 nogil:
        cdef int32_t* rows = self.leaf_rows + piece.start
        cdef Py_ssize_t first = shoot.n_nodes, place
        cdef Node* node
        if self.points is self.data:
            self.number_rows(rows, piece.count)
        shoot.grow(self.points, rows, piece.count, self.leaf_size, DEEPEST - TOP_LEVELS)
        for place in range(piece.count):
            shoot.spare[place] = rows[shoot.order[place]]
        memcpy(rows, shoot.spare, piece.count * sizeof(int32_t))
        if self.points is not self.data:
            self.number_rows(rows, piece.count)
        for place in range(shoot.n_nodes - 1, first - 1, -1):
            node = shoot.node(place)
            if node.axis < 0:
                self.write_leaf(shoot, node, piece.start + node.start)
            else:
                self.enclose_children(node)
        for place in range(first, shoot.n_nodes):
            if self.balls and place > first:  # the top has yet to enclose the root's box
                self.shrink_to_ball(shoot, shoot.node(place))
            shoot.node(place).start += piece.start
        piece.shoot = <PyObject*> shoot
        piece.first_node, piece.n_nodes = first, shoot.n_nodes - first
        return 0

    cdef inline void number_rows(self, int32_t* places, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t last = self.numbers.shape[0] - 1, i
        if self.row_ids[last] != last:  # as they rise, they are otherwise their own places
            for i in range(count):
                places[i] = self.row_ids[places[i]]

    cdef Py_ssize_t graft(
        self, const Node* top, const Piece** next_piece, Node* out, double* scratch
    ) noexcept:
        """Write a node of the top and all below it, and return how many nodes that is."""
        cdef const Shape* shape = &self.shape
        cdef const Piece* piece = next_piece[0]
        if top.axis < 0:
            next_piece[0] += 1
            memcpy(
                out, (<Shoot> piece.shoot).node(piece.first_node), piece.n_nodes * shape.node_bytes
            )
            return piece.n_nodes
        cdef Node* left = node_after(shape, out, 1)
        cdef Py_ssize_t n_left = self.graft(node_after(shape, top, 1), next_piece, left, scratch)
        cdef Node* right = node_after(shape, left, n_left)
        cdef Py_ssize_t n_right = self.graft(
            node_after(shape, top, top.right), next_piece, right, scratch
        )
        out[0] = top[0]
        out.right, out.start, out.count = 1 + n_left, left.start, left.count + right.count
        self.enclose_children(out)
        if self.balls:
            self.shrink_to_loose_ball(left, scratch)
            self.shrink_to_loose_ball(right, scratch)
        return 1 + n_left + n_right

    cdef void enclose_children(self, Node* parent) noexcept nogil:
        cdef const double* left = corners(node_after(&self.shape, parent, 1))
        cdef const double* right = corners(node_after(&self.shape, parent, parent.right))
        cdef Py_ssize_t width = self.shape.width, j
        for j from 0 <= j < width by WIDE_LANES:
            store_doubles(corners(parent) + j, min_double(load_cells(left + j), load_cells(right + j)))
        for j from width <= j < 2 * width by WIDE_LANES:
            store_doubles(corners(parent) + j, max_double(load_cells(left + j), load_cells(right + j)))

    cdef void write_leaf(self, Shoot shoot, Node* leaf, Py_ssize_t start) noexcept nogil:
        """`start` is its place in the tree's order."""
        cdef Py_ssize_t n_axes = self.shape.n_axes, count = leaf.count, i, j
        cdef const int32_t* order = shoot.order + leaf.start
        cdef const double* points = shoot.points
        cdef float* column = self.leaf_columns + start * n_axes
        cdef vdouble low, high, values
        cdef double centre, gain
        for j from 0 <= j < n_axes by WIDE_LANES:
            low, high = splat_double(INFINITY), splat_double(-INFINITY)
            for i in range(count):
                values = load_some(points + order[i] * n_axes + j, n_axes - j)
                low, high = min_double(low, values), max_double(high, values)
            store_doubles(corners(leaf) + j, low)
            store_doubles(corners(leaf) + self.shape.width + j, high)
            store_doubles(shoot.vector + j, box_centre(&self.shape, leaf, j))
        leaf.extent = self.extent(leaf)
        leaf.gain = gain = 1 / leaf.extent
        for j in range(n_axes):  # as `to_leaf_units` would
            centre = shoot.vector[j]
            for i in range(count):
                column[i] = (points[order[i] * n_axes + j] - centre) * gain
            column += count
        if self.copies is not None:
            self.copy_rows(start, count)
        if self.are_copies(self.leaf_rows + start, count):
            leaf.axis = COPIES

    cdef inline void copy_rows(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        if self.data.cell_type == FLOAT64:
            self.copy_columns(sizeof(double), start, count)
        elif self.data.cell_type == FLOAT32:
            self.copy_columns(sizeof(float), start, count)
        else:
            self.copy_columns(1, start, count)

    cdef inline void copy_columns(
        self, size_t cell_bytes, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t size = self.data.row_bytes, i, j
        cdef const int32_t* rows = self.leaf_rows + start
        cdef const char* source = self.data.cells
        cdef char* out = <char*> self.copies.row(start)
        for j from 0 <= j < size by cell_bytes:
            for i in range(count):
                memcpy(out + i * size + j, source + rows[i] * size + j, cell_bytes)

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

    cdef void shrink_to_ball(self, Shoot shoot, Node* node) noexcept nogil:
        cdef double extent = self.shrink_to_centre(node, shoot.vector), farthest = 0
        cdef Py_ssize_t i
        for i in range(node.start, node.start + node.count):
            widen_cells(shoot.point(i), self.shape.n_axes, shoot.vector)
            farthest = max(
                farthest, box_gap(self.shape.geometry, &self.shape, node, shoot.vector, 1 / extent)
            )
        self.set_radius(node, farthest, extent)

    cdef void shrink_to_loose_ball(self, Node* node, double* corner) noexcept nogil:
        """One around the box, as so large a ball prunes little, however tight."""
        cdef double extent = self.shrink_to_centre(node, corner)
        self.set_radius(
            node, box_gap(self.shape.geometry, &self.shape, node, corner, 1 / extent), extent
        )

    cdef double shrink_to_centre(self, Node* node, double* corner) noexcept nogil:
        """Return the box's extent, and write its farthest corner."""
        cdef Py_ssize_t width = self.shape.width, j
        cdef double extent = self.extent(node)
        cdef vdouble centre, low, high
        for j from 0 <= j < width by WIDE_LANES:
            centre = box_centre(&self.shape, node, j)
            low, high = load_cells(corners(node) + j), load_cells(corners(node) + width + j)
            store_doubles(corner + j, choose_double(is_less(centre - low, high - centre), high, low))
            store_doubles(corners(node) + j, centre)
            store_doubles(corners(node) + width + j, centre)
        return extent

    cdef inline void set_radius(self, Node* node, double gap, double extent) noexcept nogil:
        node.radius = extent * (sqrt(gap) if self.shape.geometry == L2 else gap)
        node.radius *= 1 + RELATIVE_ERROR
