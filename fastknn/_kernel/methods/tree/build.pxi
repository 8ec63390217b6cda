# Building a tree, with many threads.

cdef enum:
    PIECE_SAMPLE = 32  # the most rows of the sample that stand for one piece
    PIECE_COORDINATES = 65536  # so that a piece's points stay in the cache
    LEAST_PIECE_ROWS = 2048
    MOST_PIECE_ROWS = 8192
    SMALL_LEAF_ROWS = 128  # with up to SMALL_LEAF_AXES axes; the leaf sizes are from experiment
    SMALL_LEAF_AXES = 4
    LEAF_ROWS = 192
    SHORT_ROW_BYTES = 32  # Rows this short are copied in the tree's order, for a gain of 1.45.

cdef double TREE_EMBED_ROW_NS = 8  # storing one row's embedding
cdef double TREE_GROW_ROW_NS = 12  # taking one row down to its leaf
cdef double TREE_BALL_ROW_NS = 20  # fitting the balls around it
cdef double TREE_PASS_AXIS_NS = 1  # a pass over one coordinate, in any of those


cdef struct Piece:
    Py_ssize_t start, count  # of its rows, in the tree's order
    PyObject* splitter
    Py_ssize_t first_node, n_nodes  # in the splitter


@cython.final
@cython.internal
cdef class TreeBuilder:
    """Builds one tree. The top is split on a sample, and sorts the rows into *pieces*. Threads grow
    the pieces into subtrees, which are then grafted on to the top.

    After `build`, each node's rows are a range of `ordered_ids`, and lie within its radius of its
    box. The ids rise within a leaf, and the tree is the same for any number of threads.
    """
    cdef Metric metric
    cdef Matrix data, copies
    cdef Matrix points  # the data itself, or the embeddings of the tree's rows
    cdef Shape shape
    cdef bint uses_balls
    cdef Py_ssize_t leaf_size, piece_size
    cdef double error  # the largest of any embedding
    cdef cnp.ndarray rising_ids, ordered_ids, coordinates
    cdef const int32_t* row_ids
    cdef int32_t* leaf_ids  # `ordered_ids`, which holds positions until its piece is grown
    cdef float* leaf_columns
    cdef Buffer piece_memory
    cdef Piece* pieces

    def __init__(self, Metric metric, Matrix data, row_ids, bint uses_balls):
        cdef Py_ssize_t count = len(row_ids), n_axes = metric.n_axes
        self.metric, self.data, self.rising_ids, self.uses_balls = metric, data, row_ids, uses_balls
        self.shape = shape_for(metric)
        self.leaf_size = SMALL_LEAF_ROWS if n_axes <= SMALL_LEAF_AXES else LEAF_ROWS
        self.piece_size = max(LEAST_PIECE_ROWS, min(PIECE_COORDINATES // n_axes, MOST_PIECE_ROWS))
        self.points = data if metric.embeds_as_is else Matrix(np.empty((count, n_axes)))
        self.ordered_ids = np.empty(count, np.int32)
        if data.row_bytes <= SHORT_ROW_BYTES:
            self.copies = Matrix(np.empty((count, data.n_columns), data.array.dtype))
        # A leaf is read in whole chunks, so the last one needs zeros past its end.
        self.coordinates = np.empty(count * n_axes + CHUNK, np.float32)
        self.coordinates[count * n_axes:] = 0
        self.row_ids = <const int32_t*> address(row_ids)
        self.leaf_ids = <int32_t*> address(self.ordered_ids)
        self.leaf_columns = <float*> address(self.coordinates)

    def __dealloc__(self):
        free(self.piece_memory.block)

    def build(self, parallel_for):
        """Return the nodes."""
        cdef Py_ssize_t count = len(self.rising_ids), n_axes = self.shape.n_axes, n_pieces, i
        cdef Splitter top = Splitter(self.metric), splitter
        cdef const Piece* next_piece
        cdef double pass_cost = TREE_PASS_AXIS_NS * n_axes
        if self.points is not self.data:
            row_cost = TREE_EMBED_ROW_NS + 2 * (pass_cost + self.metric.cost)
            self.error = max(parallel_for(self.embed, count, row_cost))
        starts = self.sort_into_pieces(top, parallel_for)
        n_pieces = len(starts) - 1
        next_piece = self.pieces = <Piece*> reserve(
            &self.piece_memory, n_pieces * sizeof(Piece), False
        )
        for i in range(n_pieces):
            self.pieces[i].start, self.pieces[i].count = starts[i], starts[i + 1] - starts[i]
        row_cost = TREE_GROW_ROW_NS + pass_cost
        row_cost += self.uses_balls * (TREE_BALL_ROW_NS + 2 * pass_cost)
        splitters = parallel_for(self.grow, n_pieces, row_cost * count / n_pieces)
        n_nodes = n_pieces - 1 + sum([splitter.n_nodes for splitter in splitters])
        nodes = aligned_bytes(n_nodes * self.shape.node_bytes)
        self.graft(top.node(0), &next_piece, <Node*> address(nodes), top.vector)
        if self.uses_balls:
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

    cdef list sort_into_pieces(self, Splitter top, parallel_for):
        """Split the top, sort the rows into its pieces, and return where those start and end."""
        cdef Py_ssize_t count = len(self.rising_ids), i
        cdef Py_ssize_t size = 1 + count * PIECE_SAMPLE // self.piece_size
        cdef uint64_t random = 0
        ids = self.rising_ids if self.points is self.data else np.arange(count, dtype=np.int32)
        cdef const int32_t* point_ids = <const int32_t*> address(ids)
        for i in range(size):
            self.leaf_ids[i] = point_ids[(i * count + random_below(&random, count)) // size]
        top.grow(self.points, self.leaf_ids, size, PIECE_SAMPLE, TOP_LEVELS)
        if top.n_nodes == 1:
            self.ordered_ids[:] = np.arange(count, dtype=np.int32)
            return [0, count]
        router = Router.of(&self.shape, top.node(0), top.n_nodes, 0)
        return router.sort(None, self.points, ids, self.ordered_ids, parallel_for).tolist()

    def grow(self, Py_ssize_t start, Py_ssize_t stop):
        """Grow these pieces, and return the splitter that holds their nodes."""
        cdef Splitter splitter = Splitter(self.metric)
        cdef Py_ssize_t i
        with nogil:
            for i in range(start, stop):
                self.grow_piece(splitter, self.pieces + i)
        splitter.drop_points()
        return splitter

    cdef int grow_piece(self, Splitter splitter, Piece* piece) except -1 nogil:
        cdef int32_t* ids = self.leaf_ids + piece.start
        cdef Py_ssize_t first = splitter.n_nodes, position
        cdef Node* node
        if self.points is self.data:
            self.to_row_ids(ids, piece.count)
        splitter.grow(self.points, ids, piece.count, self.leaf_size, MOST_LEVELS - TOP_LEVELS)
        for position in range(piece.count):
            splitter.spare[position] = ids[splitter.order[position]]
        memcpy(ids, splitter.spare, piece.count * sizeof(int32_t))
        if self.points is not self.data:
            self.to_row_ids(ids, piece.count)
        for position in range(splitter.n_nodes - 1, first - 1, -1):
            node = splitter.node(position)
            if node.axis < 0:
                self.write_leaf(splitter, node, piece.start + node.start)
            else:
                self.enclose_children(node)
        for position in range(first, splitter.n_nodes):
            if self.uses_balls and position > first:  # `graft` still needs the root's box.
                self.shrink_to_ball(splitter, splitter.node(position))
            splitter.node(position).start += piece.start
        piece.splitter = <PyObject*> splitter
        piece.first_node, piece.n_nodes = first, splitter.n_nodes - first
        return 0

    cdef inline void to_row_ids(self, int32_t* positions, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t last = self.rising_ids.shape[0] - 1, i
        if self.row_ids[last] != last:  # Otherwise each rising id equals its position.
            for i in range(count):
                positions[i] = self.row_ids[positions[i]]

    cdef Py_ssize_t graft(
        self, const Node* top, const Piece** next_piece, Node* out, double* scratch
    ) noexcept:
        """Write a node of the top and all below it, and return how many nodes that is."""
        cdef const Shape* shape = &self.shape
        cdef const Piece* piece = next_piece[0]
        if top.axis < 0:
            next_piece[0] += 1
            splitter = <Splitter> piece.splitter
            memcpy(out, splitter.node(piece.first_node), piece.n_nodes * shape.node_bytes)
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
        if self.uses_balls:
            self.shrink_to_loose_ball(left, scratch)
            self.shrink_to_loose_ball(right, scratch)
        return 1 + n_left + n_right

    cdef void enclose_children(self, Node* parent) noexcept nogil:
        cdef const double* left = corners(node_after(&self.shape, parent, 1))
        cdef const double* right = corners(node_after(&self.shape, parent, parent.right))
        cdef double* box = corners(parent)
        cdef Py_ssize_t width = self.shape.width, j
        for j from 0 <= j < width by WIDE_LANES:
            store_doubles(box + j, min_double(load_cells(left + j), load_cells(right + j)))
        for j from width <= j < 2 * width by WIDE_LANES:
            store_doubles(box + j, max_double(load_cells(left + j), load_cells(right + j)))

    cdef void write_leaf(self, Splitter splitter, Node* leaf, Py_ssize_t start) noexcept nogil:
        """Write a leaf's box and float32 columns. `start` is its position in the tree's order."""
        cdef Py_ssize_t n_axes = self.shape.n_axes, count = leaf.count, i, j
        cdef const int32_t* order = splitter.order + leaf.start
        cdef const double* points = splitter.points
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
            store_doubles(splitter.vector + j, box_centre(&self.shape, leaf, j))
        leaf.extent = self.extent(leaf)
        leaf.gain = gain = 1 / leaf.extent
        for j in range(n_axes):  # This must round as `to_leaf_units` does.
            centre = splitter.vector[j]
            for i in range(count):
                column[i] = (points[order[i] * n_axes + j] - centre) * gain
            column += count
        if self.copies is not None:
            self.copy_rows(start, count)
        if self.are_copies(self.leaf_ids + start, count):
            leaf.axis = COPIES

    cdef inline void copy_rows(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        if self.data.cell_type == FLOAT64:
            self.copy_columns(sizeof(double), start, count)
        elif self.data.cell_type == FLOAT32:
            self.copy_columns(sizeof(float), start, count)
        elif self.data.cell_type == FLOAT16:
            self.copy_columns(sizeof(float16), start, count)
        else:
            self.copy_columns(1, start, count)

    cdef inline void copy_columns(
        self, size_t cell_bytes, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t size = self.data.row_bytes, i, j
        cdef const int32_t* ids = self.leaf_ids + start
        cdef const char* source = self.data.cells
        cdef char* out = <char*> self.copies.row(start)
        for j from 0 <= j < size by cell_bytes:
            for i in range(count):
                memcpy(out + i * size + j, source + ids[i] * size + j, cell_bytes)

    cdef double extent(self, const Node* node) noexcept nogil:
        cdef double widest = UNDERFLOW_ERROR
        cdef Py_ssize_t j
        for j in range(self.shape.n_axes):
            widest = max(widest, corners(node)[self.shape.width + j] - corners(node)[j])
        return widest

    cdef bint are_copies(self, const int32_t* ids, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(1, count):
            if not self.data.are_equal(ids[0], ids[i]):
                return False
        return True

    cdef void shrink_to_ball(self, Splitter splitter, Node* node) noexcept nogil:
        cdef double extent = self.shrink_to_centre(node, splitter.vector), farthest = 0, gap
        cdef Py_ssize_t i
        for i in range(node.start, node.start + node.count):
            widen_cells(splitter.point(i), self.shape.n_axes, splitter.vector)
            gap = box_gap(self.shape.geometry, &self.shape, node, splitter.vector, 1 / extent)
            farthest = max(farthest, gap)
        self.set_radius(node, farthest, extent)

    cdef void shrink_to_loose_ball(self, Node* node, double* corner) noexcept nogil:
        """Take the ball around the box. One so near the root prunes little, however tight it is."""
        cdef double extent = self.shrink_to_centre(node, corner)
        self.set_radius(
            node, box_gap(self.shape.geometry, &self.shape, node, corner, 1 / extent), extent
        )

    cdef double shrink_to_centre(self, Node* node, double* corner) noexcept nogil:
        """Shrink a box to its centre. Write its farthest corner, and return its former extent."""
        cdef Py_ssize_t width = self.shape.width, j
        cdef double extent = self.extent(node)
        cdef vdouble centre, low, high, farther
        for j from 0 <= j < width by WIDE_LANES:
            centre = box_centre(&self.shape, node, j)
            low, high = load_cells(corners(node) + j), load_cells(corners(node) + width + j)
            farther = choose_double(is_less(centre - low, high - centre), high, low)
            store_doubles(corner + j, farther)
            store_doubles(corners(node) + j, centre)
            store_doubles(corners(node) + width + j, centre)
        return extent

    cdef inline void set_radius(self, Node* node, double gap, double extent) noexcept nogil:
        node.radius = extent * (sqrt(gap) if self.shape.geometry == L2 else gap)
        node.radius *= 1 + RELATIVE_ERROR
