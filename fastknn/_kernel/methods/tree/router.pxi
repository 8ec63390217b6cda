# Sorting points by the cell of a tree that they fall in: rows, to be grown into subtrees by many
# threads, and queries, so that each finds its nodes and rows still in the cache.


cdef enum:
    DESCENTS = 32  # points taken down together, so that their waits overlap
    SORTED_AT_ONCE = 1 << 15  # by a thread, at least


cdef struct Fork:
    double split  # infinite in a cell
    int32_t axis
    int32_t first  # of its two children; in a cell, itself


@cython.final
@cython.internal
cdef class Router:
    """The top of a tree in little memory. Its cells are the nodes of `cell_size` rows or fewer."""
    cdef Shape shape
    cdef Buffer memory
    cdef Fork* forks
    cdef int32_t* cell_numbers  # by fork
    cdef Py_ssize_t n_forks, n_cells

    @staticmethod
    cdef Router of(const Shape* shape, const Node* root, Py_ssize_t n_nodes, Py_ssize_t cell_size):
        cdef Router router = Router.__new__(Router)
        router.shape, router.n_forks = shape[0], 1
        router.forks = <Fork*> reserve(&router.memory, n_nodes * (sizeof(Fork) + 4), False)
        router.cell_numbers = <int32_t*> (router.forks + n_nodes)
        router.add(root, 0, cell_size)
        return router

    def __dealloc__(self):
        free(self.memory.block)

    cdef void add(self, const Node* node, Py_ssize_t place, Py_ssize_t cell_size) noexcept:
        cdef Py_ssize_t first = self.n_forks
        if node.axis < 0 or node.count <= cell_size:
            self.forks[place], self.cell_numbers[place] = Fork(INFINITY, 0, place), self.n_cells
            self.n_cells += 1
            return
        self.forks[place] = Fork(node.split, node.axis, first)
        self.n_forks += 2
        self.add(node_after(&self.shape, node, 1), first, cell_size)
        self.add(node_after(&self.shape, node, node.right), first + 1, cell_size)

    cdef sort(self, Metric metric, Matrix table, rows, order, parallel_for):
        """Put the places in `rows` in order of cell, and return where each cell's begin.

        With no metric, the rows are the points. Places rise within a cell.
        """
        cdef Py_ssize_t count = len(rows)
        cdef Py_ssize_t n_parts = parts_of(count, max(SORTED_AT_ONCE, 256 * self.n_cells))
        cdef double embedding = 0 if metric is None else 2 * metric.cost
        cells, slots = np.empty(count, np.int32), np.zeros((n_parts, self.n_cells), np.int32)
        parallel_for(
            partial(self.locate, metric, table, rows, cells), count,
            embedding + 0.3 * self.shape.n_axes + 0.5 * log2(2 * self.n_cells),
        )
        parallel_for(partial(_deal_places, cells, slots, None), n_parts, 0.5 * count / n_parts)
        starts = first_slots(slots)
        parallel_for(partial(_deal_places, cells, slots, order), n_parts, count / n_parts)
        return starts

    def locate(self, Metric metric, Matrix table, rows, cells, Py_ssize_t start, Py_ssize_t stop):
        cdef MetricState state = None if metric is None else metric.new_state()
        cdef Py_ssize_t n_axes = self.shape.n_axes, first, size, i
        cdef cnp.ndarray scratch = np.empty(DESCENTS * n_axes + PADDING)
        cdef double* points = <double*> address(scratch)
        cdef const int32_t* numbers = <const int32_t*> address(rows)
        cdef int32_t* found = <int32_t*> address(cells)
        with nogil:
            for first from start <= first < stop by DESCENTS:
                size = min(DESCENTS, stop - first)
                if metric is None:
                    copy_points(table, numbers + first, size, points)
                else:
                    for i in range(size):
                        metric.embed(state, table, numbers[first + i], points + i * n_axes)
                self.descend(points, size, found + first)

    cdef inline void descend(
        self, const double* points, Py_ssize_t count, int32_t* cells
    ) noexcept nogil:
        cdef const Fork* forks = self.forks
        cdef const Fork* fork
        cdef Py_ssize_t[DESCENTS] places
        cdef Py_ssize_t n_axes = self.shape.n_axes, total = 0, before = -1, i
        memset(places, 0, sizeof(places))
        while total != before:  # places only rise
            before, total = total, 0
            for i in range(count):
                fork = forks + places[i]
                places[i] = fork.first + (points[i * n_axes + fork.axis] >= fork.split)
                total += places[i]
        for i in range(count):
            cells[i] = self.cell_numbers[places[i]]


def _deal_places(cells, slots, order, Py_ssize_t first_part, Py_ssize_t last_part):
    """A pass of a counting sort, in which each part of `cells` has its own line of `slots`.

    Each place takes its cell's next slot in `order`; with no order, it is only counted.
    """
    cdef Py_ssize_t count = len(cells), n_parts = len(slots), n_cells = slots.shape[1], part, i
    cdef const int32_t* cell_of = <const int32_t*> address(cells)
    cdef int32_t* lines = <int32_t*> address(slots)
    cdef int32_t* places = <int32_t*> address(order)
    cdef int32_t* slot
    with nogil:
        for part in range(first_part, last_part):
            for i in range(count * part // n_parts, count * (part + 1) // n_parts):
                slot = lines + part * n_cells + cell_of[i]
                slot[0] += 1
                if places:
                    places[slot[0] - 1] = i


cdef first_slots(slots):
    """Turn counts into first slots, and return each cell's first, and then the total."""
    ends = slots.T.cumsum().reshape(-1, len(slots))
    slots[:] = ends.T - slots
    return np.append(0, ends[:, len(slots) - 1])
