# Searching a tree: nearer child first, skipping nodes that are out of reach.
#
# A leaf's bounds are within a hair of the true distances, so the walk bets that the k-th lowest
# bound, padded, is far enough to look, and measures exactly only at the end. If the exact
# distances don't bear that out, it walks again and verifies leaf by leaf.

cdef struct Walk:
    Collector* collector
    double* point
    float* in_leaf_units
    double error  # of the query's embedding and any row's together
    double reach, inverse_reach
    Shortlist shortlist  # in the units of the first leaf on it
    Py_ssize_t room
    bint betting
    double bet  # a reach
    double padding  # the factor by which the bounds on the list may fall short
    double looseness  # and the amount


cdef struct Pending:
    const Node* node
    double gap  # from the query to the plane that split it off


@cython.final
cdef class Tree(Finder):
    cdef Shape shape
    cdef bint balls
    cdef cnp.ndarray nodes, coordinates
    cdef Rows copies
    cdef const Node* root
    cdef const float* leaf_columns
    cdef double error
    cdef double leaf_stretch, leaf_shrink, leaf_slack  # for the float32 roundings in a leaf
    cdef double node_cost, chunk_cost

    def __init__(self, Metric metric, Rows data, rows, bint balls, spread):
        cdef TreeBuilder builder = TreeBuilder(metric, data, rows, balls)
        cdef Py_ssize_t n_axes = metric.n_axes
        self.nodes = builder.build(spread)
        self.hold(builder.rows)
        self.name, self.batch = "ball_tree" if balls else "kd_tree", 1
        self.shape, self.balls, self.error = builder.shape, balls, builder.error
        if metric.has_relative_error and self.error < INFINITY:
            self.error = 0  # or one wild row would blur them all
        self.coordinates, self.leaf_columns = builder.coordinates, builder.leaf_columns
        self.copies = builder.copies
        self.root = <const Node*> address(self.nodes)
        self.leaf_stretch = 1 + summing_error(n_axes)
        self.leaf_shrink = 1 / self.leaf_stretch
        self.leaf_slack = POINT_ERROR * self.leaf_stretch * unit_diagonal(metric.geometry, n_axes)
        self.node_cost = 13 + 1.2 * self.shape.width / WIDE_LANES
        self.chunk_cost = 0.12 * CHUNK + 0.095 * CHUNK * n_axes / min(LANES / 4, 2.5)

    cdef int search(self, Run run, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t padded = round_up(self.shape.n_axes, PADDING), i
        cdef Walk walk
        walk.room = 256 + 2 * self.binding_k(run)
        walk.padding = self.leaf_stretch * self.leaf_stretch
        cdef Py_ssize_t list_size = walk.room + CHUNK + LANES
        walk.point = <double*> reserve(&run.finder_memory, 16 * padded + 8 * list_size, False)
        walk.in_leaf_units = <float*> (walk.point + padded)
        cdef float* bounds = <float*> (walk.point + 2 * padded)
        walk.shortlist = Shortlist(
            bounds, <int32_t*> bounds + list_size, 0, self.row_numbers, NULL, 0, 0
        )
        if self.copies is not None:
            walk.shortlist.copies = <PyObject*> self.copies
        for i in range(count):
            walk.collector = collectors + i
            walk.error = self.error + run.metric.embed(
                run, run.queries, collectors[i].query, walk.point
            )
            walk.betting = run.metric.is_tight and not run.filtered and collectors[i].size == 0
            while not self.walk_once(run, &walk):
                empty(walk.collector)
                walk.betting = False
        return 0

    cdef inline int walk_once(self, Run run, Walk* walk) except -1 nogil:
        """Return whether the answer stands."""
        walk.bet = INFINITY
        update_reach(run, walk)
        if self.shape.geometry == L2:
            self.walk(L2, run, walk)
        elif self.shape.geometry == L1:
            self.walk(L1, run, walk)
        else:
            self.walk(L_INFINITY, run, walk)
        verify_lowest(run, walk.collector, &walk.shortlist, walk.shortlist.size)
        tighten(walk.collector)
        return proven_reach(run, walk) <= walk.bet

    cdef inline int walk(self, Geometry geometry, Run run, Walk* walk) except -1 nogil:
        cdef Pending[DEEPEST + 1] stack
        cdef Py_ssize_t depth = 1, n_visited = 0
        cdef const Node* near
        cdef const Node* far
        cdef const Node* node
        cdef double offset
        stack[0] = Pending(self.root, 0)
        while depth:
            depth -= 1
            if stack[depth].gap > walk.reach:
                continue
            node = stack[depth].node
            n_visited += 1
            if not self.in_reach(geometry, node, walk):
                continue
            while node.axis >= 0:
                offset = walk.point[node.axis] - node.split
                stack[depth].gap = 0 if self.balls else fabs(offset)
                near = node_after(&self.shape, node, 1)
                far = node_after(&self.shape, node, node.right)
                if offset >= 0:
                    near, far = far, near
                    prefetch(near)  # also keeps this a branch, which sorted queries predict
                stack[depth].node = far
                depth += stack[depth].gap <= walk.reach
                node = near
            if node.axis == COPIES:
                run.collect_ties(walk.collector, self.row_numbers + node.start, node.count)
                update_reach(run, walk)
            else:
                self.visit_leaf(geometry, run, node, walk)
        return run.spend_filtering(n_visited * self.node_cost)

    cdef inline bint in_reach(
        self, Geometry geometry, const Node* node, const Walk* walk
    ) noexcept nogil:
        if walk.reach == INFINITY:
            return True
        cdef double gain = 1 / (walk.reach + node.radius) if self.balls else walk.inverse_reach
        return box_gap(geometry, &self.shape, node, walk.point, gain) <= 1

    cdef inline int visit_leaf(
        self, Geometry geometry, Run run, const Node* leaf, Walk* walk
    ) except -1 nogil:
        cdef const float* columns = self.leaf_columns + leaf.start * self.shape.n_axes
        cdef Py_ssize_t count = leaf.count, start, v, j
        cdef vfloat[CHUNK_VECTORS] bounds
        cdef uint32_t[CHUNK_VECTORS] lanes
        cdef uint32_t any_lanes
        cdef vfloat gap
        cdef double cutoff
        to_leaf_units(&self.shape, leaf, walk.point, walk.in_leaf_units)
        for start from 0 <= start < count by CHUNK:
            for v in range(CHUNK_VECTORS):
                bounds[v] = splat_float(0)
            for j in range(self.shape.n_axes):
                for v in range(CHUNK_VECTORS):
                    gap = (<const vfloat*> (columns + j * count + start))[v]
                    gap -= splat_float(walk.in_leaf_units[j])
                    if geometry == L2:
                        bounds[v] = madd_float(gap, gap, bounds[v])
                    elif geometry == L1:
                        bounds[v] += abs_float(gap)
                    else:
                        bounds[v] = max_float(bounds[v], abs_float(gap))
            cutoff = walk.reach * leaf.gain * self.leaf_stretch + self.leaf_slack
            cutoff *= cutoff if geometry == L2 else 1
            any_lanes = 0
            for v in range(CHUNK_VECTORS):
                lanes[v] = lanes_at_most(bounds[v], splat_float(cutoff))
                lanes[v] &= first_lanes(count - start - v * LANES)
                any_lanes |= lanes[v]
            if any_lanes:
                self.shortlist_chunk(geometry, leaf, walk, leaf.start + start, bounds, lanes)
                if walk.shortlist.size >= walk.room:
                    narrow(run, walk)
        if walk.shortlist.size:
            narrow(run, walk)
        return run.spend_filtering(parts_of(count, CHUNK) * self.chunk_cost)

    cdef inline void shortlist_chunk(
        self, Geometry geometry, const Node* leaf, Walk* walk, Py_ssize_t first,
        const vfloat* in_leaf_units, const uint32_t* lanes,
    ) noexcept nogil:
        cdef Shortlist* shortlist = &walk.shortlist
        cdef Py_ssize_t size = shortlist.size, v
        cdef vfloat bounds
        cdef vword places
        if size == 0:
            shortlist.gain, walk.looseness = leaf.gain * self.leaf_stretch, 0
            shortlist.slack = shortlist.gain * walk.error + 2.0**-60
        cdef double ratio = min(shortlist.gain * leaf.extent * self.leaf_shrink, 2.0**60)
        walk.looseness = max(walk.looseness, 2 * self.leaf_slack * ratio)
        for v in range(CHUNK_VECTORS):
            bounds = sqrt_float(in_leaf_units[v]) if geometry == L2 else in_leaf_units[v]
            bounds = (bounds - splat_float(self.leaf_slack)) * splat_float(ratio)
            places = count_from(first + v * LANES)
            size = append_lanes(shortlist, size, &bounds, &places, lanes[v])
        shortlist.size = size
        if shortlist.copies:
            prefetch_span(self.copies.row(first), CHUNK * self.copies.row_bytes)
            prefetch_span(self.row_numbers + first, 4 * CHUNK)

    def order_of(self, Metric metric, Rows queries, numbers, spread):
        """The places in `numbers`, of int32, so ordered that each query lies near the last."""
        cdef Py_ssize_t n_cells = min(parts_of(len(numbers), 4), 1 << 14)
        router = Router.of(
            &self.shape, self.root, len(self.nodes) // self.shape.node_bytes, self.n_rows // n_cells
        )
        order = np.empty(len(numbers), np.int32)
        router.sort(None if metric.embeds_as_is else metric, queries, numbers, order, spread)
        return order


cdef inline double proven_reach(Run run, const Walk* walk) noexcept nogil:
    return run.metric.safe_reach(walk.collector.limit) + walk.error * (1 + RELATIVE_ERROR)


cdef inline void update_reach(Run run, Walk* walk) noexcept nogil:
    walk.reach = min(walk.bet, proven_reach(run, walk))
    walk.inverse_reach = 1 / walk.reach


cdef inline int narrow(Run run, Walk* walk) except -1 nogil:
    """Shorten the reach by what is on the list, if that is worth the time."""
    cdef Py_ssize_t wanted = walk.collector.k + (walk.collector.own_row >= 0)
    cdef Py_ssize_t enough = wanted if walk.reach == INFINITY else wanted + wanted // 2 + 4
    if walk.betting and walk.shortlist.size >= enough:
        bet_on_bounds(walk, wanted)
        run.spend_filtering(40)
    if not walk.betting or walk.shortlist.size >= walk.room:
        settle(run, walk.collector, &walk.shortlist, 0)
        update_reach(run, walk)
    return 0


cdef inline void bet_on_bounds(Walk* walk, Py_ssize_t wanted) noexcept nogil:
    cdef Shortlist* shortlist = &walk.shortlist
    cdef double cutoff = cutoff_of_lowest(shortlist, wanted) + walk.looseness + 2 * shortlist.slack
    cutoff *= walk.collector.widening * walk.padding
    walk.bet = min(walk.bet, cutoff / shortlist.gain)
    walk.reach = min(walk.reach, walk.bet)
    walk.inverse_reach = 1 / walk.reach
    drop_above(shortlist, cutoff_for(shortlist, walk.reach))
