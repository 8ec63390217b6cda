# Sparse rows, read in place. Each is a bytes object in a matrix of objects.

cdef extern from "Python.h" nogil:
    # These only read an object, which the matrix keeps alive, so they need no GIL.
    char* PyBytes_AS_STRING(PyObject*)
    Py_ssize_t PyBytes_GET_SIZE(PyObject*)


cdef enum:
    END_COLUMN = 0x7fffffff


cdef packed struct SparseCell:
    # A row holds its cells that are not zero by rising column, and then a zero in END_COLUMN.
    int32_t column
    double value


cdef inline PyObject* object_at(Matrix rows, Py_ssize_t row_id) noexcept nogil:
    return (<PyObject**> rows.cells)[row_id]


cdef inline const SparseCell* cells_at(Matrix rows, Py_ssize_t row_id) noexcept nogil:
    return <const SparseCell*> PyBytes_AS_STRING(object_at(rows, row_id))


cdef inline Py_ssize_t count_cells(Matrix rows, Py_ssize_t row_id) noexcept nogil:
    return PyBytes_GET_SIZE(object_at(rows, row_id)) // sizeof(SparseCell) - 1


cdef void scatter_cells(Matrix rows, Py_ssize_t row_id, Matrix dense, Py_ssize_t to) noexcept nogil:
    """Write a sparse row over a row of a matrix of float64."""
    cdef double* out = <double*> memset(<void*> dense.row(to), 0, dense.row_bytes)
    cdef const SparseCell* cells = cells_at(rows, row_id)
    cdef Py_ssize_t i
    for i in range(count_cells(rows, row_id)):
        out[cells[i].column] = cells[i].value


cdef struct CellPair:
    # Steps through the columns that either of two rows holds, and gives the value of each there.
    const SparseCell* next_a
    const SparseCell* next_b
    int32_t column
    double a, b


cdef inline CellPair pair_up(const SparseCell* a, const SparseCell* b) noexcept nogil:
    return CellPair(a, b, 0, 0, 0)


cdef inline bint next_pair(CellPair* pair) noexcept nogil:
    """Return False at the end. It multiplies by 0 or 1, as a branch would be mispredicted."""
    cdef int32_t in_a = pair.next_a.column <= pair.next_b.column
    cdef int32_t in_b = pair.next_b.column <= pair.next_a.column
    pair.column = min(pair.next_a.column, pair.next_b.column)
    pair.a, pair.b = pair.next_a.value * in_a, pair.next_b.value * in_b
    pair.next_a += in_a
    pair.next_b += in_b
    return pair.column != END_COLUMN
