# Sorting points by the part of a tree that they fall in: rows, so that threads can grow subtrees
# from them, and queries, so that each finds its nodes and rows still in the cache.

cdef enum:
    DESCENTS = 32  # points taken down together, so that their waits for memory overlap
    LEAST_SORT_PART = 1 << 15  # points that a thread sorts at once
    LEAST_PART_PER_BUCKET = 256  # so that the counters take less room than the points

cdef double ROUTE_AXIS_NS = 0.3  # reading one coordinate of a point
cdef double ROUTE_LEVEL_NS = 0.5  # taking a point down one level
cdef double ROUTE_COUNT_NS = 0.5  # counting a point; writing its position takes twice that


cdef struct Fork:
    double split  # infinite in a bucket
    int32_t axis
    int32_t first  # of its two children; in a bucket, itself


@cython.final
@cython.internal
cdef class Router:
    """A compact copy of a tree's top splits. They end in *buckets*: leaves, and nodes of at most
    `bucket_size` rows.
    """
    cdef Shape shape
    cdef Buffer memory
    cdef Fork* forks
    cdef int32_t* bucket_of_fork
    cdef Py_ssize_t n_forks, n_buckets

    @staticmethod
    cdef Router of(
        const Shape* shape, const Node* root, Py_ssize_t n_nodes, Py_ssize_t bucket_size
    ):
        cdef Router router = Router.__new__(Router)
        router.shape, router.n_forks = shape[0], 1
        router.forks = <Fork*> reserve(&router.memory, n_nodes * (sizeof(Fork) + 4), False)
        router.bucket_of_fork = <int32_t*> (router.forks + n_nodes)
        router.add(root, 0, bucket_size)
        return router

    def __dealloc__(self):
        free(self.memory.block)

    cdef void add(self, const Node* node, Py_ssize_t position, Py_ssize_t bucket_size) noexcept:
        cdef Py_ssize_t first = self.n_forks
        if node.axis < 0 or node.count <= bucket_size:
            self.forks[position] = Fork(INFINITY, 0, position)
            self.bucket_of_fork[position] = self.n_buckets
            self.n_buckets += 1
            return
        self.forks[position] = Fork(node.split, node.axis, first)
        self.n_forks += 2
        self.add(node_after(&self.shape, node, 1), first, bucket_size)
        self.add(node_after(&self.shape, node, node.right), first + 1, bucket_size)

    cdef sort(self, Metric metric, Matrix data, row_ids, order, parallel_for):
        """Fill `order` with the positions in `row_ids`, sorted by bucket and rising within each.
        Return where each bucket starts. With no metric, the rows are their own embeddings.
        """
        cdef Py_ssize_t count = len(row_ids), n_buckets = self.n_buckets
        n_parts = parts_of(count, max(LEAST_SORT_PART, LEAST_PART_PER_BUCKET * n_buckets))
        embed_cost = 0 if metric is None else 2 * metric.cost
        buckets, slots = np.empty(count, np.int32), np.zeros((n_parts, n_buckets), np.int32)
        parallel_for(
            partial(self.locate, metric, data, row_ids, buckets), count,
            embed_cost + ROUTE_AXIS_NS * self.shape.n_axes + ROUTE_LEVEL_NS * log2(2 * n_buckets),
        )
        part_cost = ROUTE_COUNT_NS * count / n_parts
        parallel_for(partial(_counting_pass, buckets, slots, None), n_parts, part_cost)
        ends = slots.T.cumsum().reshape(-1, n_parts)
        slots[:] = ends.T - slots  # Each count becomes the first slot for those points.
        parallel_for(partial(_counting_pass, buckets, slots, order), n_parts, 2 * part_cost)
        return np.append(0, ends[:, n_parts - 1])

    def locate(
        self, Metric metric, Matrix data, row_ids, buckets, Py_ssize_t start, Py_ssize_t stop
    ):
        cdef MetricState state = None if metric is None else metric.new_state()
        cdef Py_ssize_t n_axes = self.shape.n_axes, first, size, i
        cdef cnp.ndarray scratch = np.empty(DESCENTS * n_axes + PADDING)
        cdef double* points = <double*> address(scratch)
        cdef const int32_t* ids = <const int32_t*> address(row_ids)
        cdef int32_t* found = <int32_t*> address(buckets)
        with nogil:
            for first from start <= first < stop by DESCENTS:
                size = min(DESCENTS, stop - first)
                if metric is None:
                    copy_points(data, ids + first, size, points)
                else:
                    for i in range(size):
                        metric.embed(state, data, ids[first + i], points + i * n_axes)
                self.descend(points, size, found + first)

    cdef inline void descend(
        self, const double* points, Py_ssize_t count, int32_t* buckets
    ) noexcept nogil:
        cdef const Fork* forks = self.forks
        cdef const Fork* fork
        cdef Py_ssize_t[DESCENTS] positions
        cdef Py_ssize_t n_axes = self.shape.n_axes, total = 0, before = -1, i
        memset(positions, 0, sizeof(positions))
        while total != before:  # Positions only rise, so an equal total means that all are done.
            before, total = total, 0
            for i in range(count):
                fork = forks + positions[i]
                positions[i] = fork.first + (points[i * n_axes + fork.axis] >= fork.split)
                total += positions[i]
        for i in range(count):
            buckets[i] = self.bucket_of_fork[positions[i]]


def _counting_pass(buckets, slots, order, Py_ssize_t first_part, Py_ssize_t last_part):
    """A pass of a counting sort, in which each part of `buckets` has its own row of `slots`.

    Each position is written to its bucket's next slot in `order`, or only counted if that is None.
    """
    cdef Py_ssize_t count = len(buckets), n_parts = len(slots), n_buckets = slots.shape[1]
    cdef Py_ssize_t part, i
    cdef const int32_t* bucket_of = <const int32_t*> address(buckets)
    cdef int32_t* all_slots = <int32_t*> address(slots)
    cdef int32_t* positions = <int32_t*> address(order)
    cdef int32_t* slot
    with nogil:
        for part in range(first_part, last_part):
            for i in range(count * part // n_parts, count * (part + 1) // n_parts):
                slot = all_slots + part * n_buckets + bucket_of[i]
                slot[0] += 1
                if positions:
                    positions[slot[0] - 1] = i
