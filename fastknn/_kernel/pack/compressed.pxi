# From the arrays of a matrix in compressed sparse row format to the kernel's sparse rows.

def pack_compressed(
    cnp.ndarray offsets not None, cnp.ndarray columns not None, cnp.ndarray values not None, rows
):
    """Fill an array of objects with sparse rows. Return False if some row repeats a column.

    The arrays are C-contiguous int64, int32 and float64, and the offsets and columns are valid.
    """
    cdef const int64_t* starts = <const int64_t*> address(offsets)
    cdef const int32_t* all_columns = <const int32_t*> address(columns)
    cdef const double* all_values = <const double*> address(values)
    cdef Py_ssize_t room = np.diff(offsets).max(initial=0) + SORT_OVERRUN, row_id, count, i
    scratch_arrays = np.empty(room), np.empty(room, np.int64), np.empty(room, "i4,f8")
    cdef double* keys = <double*> address(scratch_arrays[0])
    cdef int64_t* positions = <int64_t*> address(scratch_arrays[1])
    cdef SparseCell* cells = <SparseCell*> address(scratch_arrays[2])
    cdef bint is_rising
    cdef SortScratch scratch
    memset(&scratch, 0, sizeof(scratch))
    prepare_to_sort(&scratch, room)
    try:
        for row_id in range(len(rows)):
            count, is_rising = 0, True
            for i in range(starts[row_id], starts[row_id + 1]):
                keys[count], positions[count] = all_columns[i], i
                is_rising &= i == starts[row_id] or all_columns[i - 1] < all_columns[i]
                count += all_values[i] != 0
            if not is_rising:
                sort_pairs(keys, positions, count, &scratch)
            for i in range(count):
                if i and keys[i] == keys[i - 1]:
                    return False
                cells[i] = SparseCell(all_columns[positions[i]], all_values[positions[i]])
            cells[count] = SparseCell(END_COLUMN, 0)
            rows[row_id] = (<char*> cells)[:(count + 1) * sizeof(SparseCell)]
            PyErr_CheckSignals()
    finally:
        free(scratch.buffer.block)
    return True
