# Searching a tree: nearer child first, skipping nodes that are out of reach.

cdef enum:
    SPARE_CANDIDATES = 256  # that a walk has room for, beyond 2 * k
    QUERIES_PER_BUCKET = 4  # when queries are sorted
    MOST_QUERY_BUCKETS = 1 << 14

cdef double TREE_NODE_NS = 13  # visiting a node
cdef double TREE_BOX_VECTOR_NS = 1.2  # each vector of its box
cdef double TREE_LEAF_ROW_NS = 0.12  # bounding one row of a leaf
cdef double TREE_LEAF_AXIS_NS = 0.095  # each of its coordinates, with vectors of 4 lanes
cdef double TREE_SPECULATE_NS = 40  # choosing a speculative reach
cdef double TREE_ELIGIBLE_NS = 1.5  # testing a row against a mask or groups
cdef double MOST_LEAF_SPEEDUP = 2.5  # from wider vectors


cdef struct Walk:
    Collector* collector
    const int32_t* labels  # of the nodes, or NULL
    double* point  # the query's embedding
    float* in_leaf_units
    double error  # of the query's embedding and any row's together
    double reach, inverse_reach
    double sure_reach  # within which a count takes rows unmeasured, or 0
    Candidates candidates  # whose bounds are in the units of the first leaf that gave any
    Py_ssize_t room
    bint is_speculating
    Py_ssize_t n_spare  # rows beyond k that it speculates on, as so many may be excluded
    double speculative_reach
    double stretch, looseness  # the factor and the amount by which those bounds may fall short


cdef struct Pending:
    const Node* node
    double gap  # from the query to the plane that split it off


@cython.final
@cython.internal
cdef class TreeSearcher(Searcher):
    """A kd-tree or a ball tree, whose leaves are filtered in float32.

    Those bounds are very close to the true distances. So a walk speculates that the k-th lowest
    bound, plus its slack, is far enough to look, and refines only at the end. If the exact keys do
    not confirm that reach, the query walks again, and refines leaf by leaf.

    A speculating walk leaves the query's exclusions to the refinement, since few are usually near.
    If some are, the next walk speculates on as many more rows as it has exclusions.
    """
    cdef Shape shape
    cdef bint uses_balls
    cdef cnp.ndarray nodes, coordinates
    cdef Matrix data, copies
    cdef const Node* root
    cdef const float* leaf_columns
    cdef double error
    cdef double leaf_stretch, leaf_shrink, leaf_slack  # for the float32 roundings in a leaf
    cdef double node_cost, chunk_cost

    def __init__(self, Metric metric, Matrix data, row_ids, bint uses_balls, parallel_for):
        cdef TreeBuilder builder = TreeBuilder(metric, data, row_ids, uses_balls)
        cdef Py_ssize_t n_axes = metric.n_axes
        self.nodes = builder.build(parallel_for)
        self.hold(builder.ordered_ids)
        self.batch = 1
        self.shape, self.uses_balls, self.error = builder.shape, uses_balls, builder.error
        if metric.has_relative_error and self.error < INFINITY:
            self.error = 0  # The query's error covers nearby rows, and an outlier's would swamp it.
        self.coordinates, self.leaf_columns = builder.coordinates, builder.leaf_columns
        self.data, self.copies = data, builder.copies
        self.root = <const Node*> address(self.nodes)
        self.leaf_stretch = 1 + summing_error(n_axes)
        self.leaf_shrink = 1 / self.leaf_stretch
        self.leaf_slack = POINT_ERROR * self.leaf_stretch * unit_diagonal(metric.geometry, n_axes)
        self.node_cost = TREE_NODE_NS + TREE_BOX_VECTOR_NS * self.shape.width / WIDE_LANES
        cdef double speedup = min(LANES / 4, MOST_LEAF_SPEEDUP)
        self.chunk_cost = TREE_LEAF_ROW_NS * CHUNK + TREE_LEAF_AXIS_NS * CHUNK * n_axes / speedup

    def restricted(self):
        return RestrictedTree(self)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        return self.search_by_labels(ctx, collectors, count, NULL)

    cdef int search_by_labels(
        self, Context ctx, Collector* collectors, Py_ssize_t count, const int32_t* labels
    ) except -1 nogil:
        cdef Py_ssize_t padded = round_up(self.shape.n_axes, PADDING), n_excluded, i
        cdef bint takes_nodes = ctx.drops_pairs and not (ctx.is_restricted or self.uses_balls)
        cdef Walk walk
        walk.labels = labels
        walk.room = SPARE_CANDIDATES + 2 * self.binding_k(ctx)
        walk.stretch = self.leaf_stretch * self.leaf_stretch
        cdef Py_ssize_t list_size = walk.room + CHUNK + LANES
        walk.point = <double*> reserve(&ctx.searcher_memory, 16 * padded + 8 * list_size, False)
        walk.in_leaf_units = <float*> (walk.point + padded)
        cdef float* bounds = <float*> (walk.point + 2 * padded)
        walk.candidates = Candidates(
            bounds, <int32_t*> bounds + list_size, 0, self.row_ids, NULL, 0, 0
        )
        if self.copies is not None:
            walk.candidates.copies = <PyObject*> self.copies
        for i in range(count):
            walk.collector = collectors + i
            walk.sure_reach = ctx.metric.sure_reach(collectors[i].radius) if takes_nodes else 0
            walk.error = self.error + ctx.metric.embed(
                ctx.state, ctx.queries, collectors[i].query, walk.point
            )
            walk.is_speculating = ctx.metric.is_tight and collectors[i].size == 0
            walk.n_spare = 0
            if ctx.request.exclusions is not None:
                ctx.request.exclusions.fetch(ctx.request.query_of(collectors[i].position))
            while not self.walk_once(ctx, &walk):
                reset_collector(walk.collector)
                n_excluded = ctx.n_excluded(walk.collector) if ctx.request.only_excludes else 0
                walk.is_speculating = walk.n_spare < n_excluded <= SPARE_CANDIDATES // 2
                walk.n_spare = n_excluded
        return 0

    cdef inline int walk_once(self, Context ctx, Walk* walk) except -1 nogil:
        """Search the tree, and return whether the exact keys confirm the speculative reach."""
        walk.speculative_reach = INFINITY
        update_reach(ctx, walk)
        if self.shape.geometry == L2:
            self.walk(L2, ctx, walk)
        elif self.shape.geometry == L1:
            self.walk(L1, ctx, walk)
        else:
            self.walk(L_INFINITY, ctx, walk)
        refine_lowest(ctx, walk.collector, &walk.candidates, walk.candidates.size)
        tighten(walk.collector)
        return proven_reach(ctx, walk) <= walk.speculative_reach

    cdef inline int walk(self, Geometry geometry, Context ctx, Walk* walk) except -1 nogil:
        cdef Pending[MOST_LEVELS + 1] stack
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
            if self.is_left_out(node, walk) or not self.in_reach(geometry, node, walk):
                continue
            if walk.sure_reach and self.is_all_counted(geometry, node, walk):
                walk.collector.n_dropped += node.count
                continue
            while node.axis >= 0:
                offset = walk.point[node.axis] - node.split
                stack[depth].gap = 0 if self.uses_balls else fabs(offset)
                near = node_after(&self.shape, node, 1)
                far = node_after(&self.shape, node, node.right)
                if offset >= 0:
                    near, far = far, near
                    prefetch(near)  # This also keeps the branch, which sorted queries predict.
                stack[depth].node = far
                depth += stack[depth].gap <= walk.reach
                node = near
                if self.is_left_out(node, walk):
                    break
            if walk.labels and (
                self.is_left_out(node, walk) or not self.in_reach(geometry, node, walk)
            ):
                n_visited += 1
            elif node.axis == COPIES:
                ctx.collect_ties(walk.collector, self.row_ids + node.start, node.count)
                update_reach(ctx, walk)
            else:
                self.visit_leaf(geometry, ctx, node, walk)
        return ctx.spend_on_filter(n_visited * self.node_cost)

    cdef inline bint is_left_out(self, const Node* node, const Walk* walk) noexcept nogil:
        if walk.labels == NULL:
            return False
        cdef Py_ssize_t offset = <char*> node - <char*> self.root
        cdef int32_t label = walk.labels[offset // self.shape.node_bytes]
        return label == NONE_KEPT or label != MIXED and label == walk.collector.own_group + 1

    cdef inline bint in_reach(
        self, Geometry geometry, const Node* node, const Walk* walk
    ) noexcept nogil:
        if walk.reach == INFINITY:
            return True
        cdef double gain = 1 / (walk.reach + node.radius) if self.uses_balls else walk.inverse_reach
        return box_gap(geometry, &self.shape, node, walk.point, gain) <= 1

    cdef inline bint is_all_counted(
        self, Geometry geometry, const Node* node, const Walk* walk
    ) noexcept nogil:
        """Whether a count takes every row of a node. It must not hold the query's own row."""
        cdef double gain = 1 / walk.sure_reach
        return (
            walk.collector.size > 0  # A later searcher may reset an empty collector.
            and far_corner_gap(geometry, &self.shape, node, walk.point, gain) <= 1
            and (walk.collector.own_row < 0
                 or box_gap(geometry, &self.shape, node, walk.point, gain) > 0)
        )

    cdef inline int visit_leaf(
        self, Geometry geometry, Context ctx, const Node* leaf, Walk* walk
    ) except -1 nogil:
        cdef const float* columns = self.leaf_columns + leaf.start * self.shape.n_axes
        cdef const int32_t* ids
        cdef Py_ssize_t count = leaf.count, n_tested = 0, start, v, j
        cdef vfloat[CHUNK_VECTORS] bounds
        cdef uint32_t[CHUNK_VECTORS] lanes
        cdef uint32_t any_lanes
        cdef vfloat gap
        cdef double cutoff
        cdef bint defers_tests = walk.is_speculating and ctx.request.only_excludes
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
                if walk.sure_reach and walk.collector.size:
                    lanes[v] = self.count_sure_lanes(geometry, leaf, walk, bounds[v], lanes[v])
                elif ctx.is_restricted and not defers_tests:
                    n_tested += count_bits(lanes[v])
                    ids = self.row_ids + leaf.start + start + v * LANES
                    lanes[v] = eligible_lanes(ctx, walk.collector, ids, lanes[v])
                any_lanes |= lanes[v]
            if any_lanes:
                self.add_candidates(geometry, leaf, walk, leaf.start + start, bounds, lanes)
                if walk.candidates.size >= walk.room:
                    narrow_reach(ctx, walk)
        if walk.candidates.size:
            narrow_reach(ctx, walk)
        return ctx.spend_on_filter(
            parts_of(count, CHUNK) * self.chunk_cost + n_tested * TREE_ELIGIBLE_NS
        )

    cdef inline uint32_t count_sure_lanes(
        self, Geometry geometry, const Node* leaf, Walk* walk, vfloat bounds, uint32_t lanes
    ) noexcept nogil:
        """Count the rows that are surely within the radius, and return the lanes of the others."""
        cdef double cutoff = min(walk.sure_reach * leaf.gain, LEAF_CLAMP / 2) - self.leaf_slack
        cutoff *= self.leaf_shrink
        cutoff *= fabs(cutoff) if geometry == L2 else 1
        cdef uint32_t sure = lanes & lanes_at_most(bounds, splat_float(cutoff))
        sure &= ~lanes_at_most(bounds, splat_float(self.leaf_slack))  # One may be its own row.
        walk.collector.n_dropped += count_bits(sure)
        return lanes ^ sure

    cdef inline void add_candidates(
        self, Geometry geometry, const Node* leaf, Walk* walk, Py_ssize_t first,
        const vfloat* in_leaf_units, const uint32_t* lanes,
    ) noexcept nogil:
        cdef Candidates* candidates = &walk.candidates
        cdef Py_ssize_t size = candidates.size, v
        cdef vfloat bounds
        cdef vword positions
        if size == 0:
            candidates.gain, walk.looseness = leaf.gain * self.leaf_stretch, 0
            candidates.slack = candidates.gain * walk.error + LEAF_UNDERFLOW_SLACK
        cdef double ratio = min(candidates.gain * leaf.extent * self.leaf_shrink, LEAF_RATIO_CLAMP)
        walk.looseness = max(walk.looseness, 2 * self.leaf_slack * ratio)
        for v in range(CHUNK_VECTORS):
            bounds = sqrt_float(in_leaf_units[v]) if geometry == L2 else in_leaf_units[v]
            bounds = (bounds - splat_float(self.leaf_slack)) * splat_float(ratio)
            positions = count_from(first + v * LANES)
            size = append_lanes(candidates, size, &bounds, &positions, lanes[v])
        candidates.size = size
        if candidates.copies:
            prefetch_span(self.copies.row(first), CHUNK * self.copies.row_bytes)
            prefetch_span(self.row_ids + first, 4 * CHUNK)

    def query_order(self, Metric metric, Matrix queries, query_ids, parallel_for):
        """Put each query near the last, so that it finds its nodes and rows still in the cache."""
        if query_ids is None and queries is self.data and queries.n_rows == self.n_rows:
            return self.rows
        ids = np.arange(queries.n_rows, dtype=np.int32) if query_ids is None else query_ids
        ids = ids.astype(np.int32, copy=False)
        cdef Py_ssize_t n_nodes = len(self.nodes) // self.shape.node_bytes
        cdef Py_ssize_t n_buckets = min(parts_of(len(ids), QUERIES_PER_BUCKET), MOST_QUERY_BUCKETS)
        router = Router.of(&self.shape, self.root, n_nodes, self.n_rows // n_buckets)
        order = np.empty(len(ids), np.int32)
        router.sort(None if metric.embeds_as_is else metric, queries, ids, order, parallel_for)
        return order


cdef inline double proven_reach(Context ctx, const Walk* walk) noexcept nogil:
    return ctx.metric.safe_reach(walk.collector.threshold) + walk.error * (1 + RELATIVE_ERROR)


cdef inline void update_reach(Context ctx, Walk* walk) noexcept nogil:
    walk.reach = min(walk.speculative_reach, proven_reach(ctx, walk))
    walk.inverse_reach = 1 / walk.reach


cdef inline int narrow_reach(Context ctx, Walk* walk) except -1 nogil:
    """Shorten the reach: by speculating once there are enough candidates, or by refining them."""
    cdef Py_ssize_t wanted = walk.collector.k + (walk.collector.own_row >= 0) + walk.n_spare
    cdef Py_ssize_t enough = wanted if walk.reach == INFINITY else wanted + wanted // 2 + 4
    if walk.is_speculating and walk.candidates.size >= enough:
        speculate_on_bounds(walk, wanted)
        ctx.spend_on_filter(TREE_SPECULATE_NS)
    if not walk.is_speculating or walk.candidates.size >= walk.room:
        refine_until(ctx, walk.collector, &walk.candidates, 0)
        update_reach(ctx, walk)
    return 0


cdef inline void speculate_on_bounds(Walk* walk, Py_ssize_t wanted) noexcept nogil:
    cdef Candidates* candidates = &walk.candidates
    cdef double cutoff = cutoff_of_lowest(candidates, wanted) + walk.looseness
    cutoff = (cutoff + 2 * candidates.slack) * (walk.collector.widening * walk.stretch)
    walk.speculative_reach = min(walk.speculative_reach, cutoff / candidates.gain)
    walk.reach = min(walk.reach, walk.speculative_reach)
    walk.inverse_reach = 1 / walk.reach
    drop_above(candidates, cutoff_for(candidates, walk.reach))
