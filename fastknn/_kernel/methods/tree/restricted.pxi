# Searching a tree under a mask or groups, which may leave out whole regions.

cdef double TREE_LABEL_ROW_NS = 0.5  # finding whether one row is like the others of its leaf


@cython.final
@cython.internal
cdef class RestrictedTree(Searcher):
    """A tree for one request, with a label on each node by which a walk can skip it.

    Labelling may read every row's mask and group, so it waits until the walks have cost as much.
    Until then every label is MIXED. That is never wrong, so other threads may walk meanwhile.
    """
    cdef TreeSearcher tree
    cdef cnp.ndarray labels
    cdef double unspent  # before labelling is due; infinite once it has begun

    def __init__(self, TreeSearcher tree):
        self.tree, self.batch, self.unspent = tree, tree.batch, TREE_LABEL_ROW_NS * tree.n_rows
        self.labels = np.zeros(len(tree.nodes) // tree.shape.node_bytes, np.int32)

    cdef int search(self, Context ctx, Collector* collectors, Py_ssize_t count) except -1 nogil:
        cdef int32_t* labels = <int32_t*> cnp.PyArray_DATA(self.labels)
        cdef double before
        cdef Py_ssize_t i
        for i in range(count):
            before = ctx.spent
            self.tree.search_by_labels(ctx, collectors + i, 1, labels)
            if self.unspent < INFINITY:
                self.unspent -= ctx.spent - before
                if self.unspent < 0:
                    self.unspent = INFINITY
                    self.label(ctx.request, 0, labels)
        return 0

    cdef int32_t label(self, Request request, Py_ssize_t at, int32_t* labels) noexcept nogil:
        """Label a node and all below it."""
        cdef const Node* node = node_after(&self.tree.shape, self.tree.root, at)
        cdef int32_t label = NONE_KEPT, row
        cdef Py_ssize_t i
        if node.axis >= 0:
            label = self.label(request, at + 1, labels)
            label = join_labels(label, self.label(request, at + node.right, labels))
        for i in range(node.count if node.axis < 0 else 0):
            row = self.tree.row_ids[node.start + i]
            if (request.mask == NULL or request.mask[row]) and not request.data.is_removed(row):
                label = join_labels(label, request.groups[row] + 1 if request.groups else MIXED)
                if label == MIXED:
                    break
        labels[at] = label
        return label


cdef inline int32_t join_labels(int32_t a, int32_t b) noexcept nogil:
    return b if a == NONE_KEPT else a if b == NONE_KEPT or a == b else MIXED
