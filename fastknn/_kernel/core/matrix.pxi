# Tables as the kernel reads them: in place, in their own dtype.

cdef enum CellType:
    FLOAT64
    FLOAT32
    UINT8
    OBJECT


cdef enum:
    MEASURE_BATCH = 64  # rows measured in one call
    PREFETCH_BYTES = 4096  # of rows, requested ahead of those being measured
    CACHED_BYTES = 1 << 21  # a table so small is not worth prefetching


@cython.final
cdef class Matrix:
    """Rows that the kernel reads in place: a C-contiguous array, either 2-D of float64, float32 or
    uint8, or 1-D of objects. The array must not change while the matrix is in use.

    A matrix may be *unchecked*: its cells have not yet been held against the metric's domain. The
    searchers then check each row as they first read it, which spares a pass over the memory and
    halves the time of a search for one query.
    """
    cdef readonly cnp.ndarray array
    cdef const char* cells
    cdef Py_ssize_t n_rows, n_columns, row_bytes
    cdef CellType cell_type
    cdef Py_ssize_t fetch_bytes, rows_in_flight
    cdef double fetch_cost  # of a row at random, in rough nanoseconds
    cdef double stream_cost  # and of the next in turn
    cdef readonly bint is_unchecked
    cdef object refuse

    def __cinit__(self, cnp.ndarray array not None):
        cdef int dtype = cnp.PyArray_TYPE(array)
        if not (is_number_table(array) and array.ndim == 2
                or dtype == cnp.NPY_OBJECT and array.ndim == 1 and cnp.PyArray_ISCARRAY_RO(array)):
            raise TypeError("the kernel cannot read this array in place")
        self.array = array
        self.cells = <const char*> address(array)
        self.n_rows = array.shape[0]
        self.n_columns = array.shape[1] if array.ndim == 2 else 1
        self.row_bytes = self.n_columns * cnp.PyArray_ITEMSIZE(array)
        cdef double size = self.n_rows * self.row_bytes
        self.fetch_cost = (150 + self.row_bytes) * (
            0.05 if size > 1e8 else 0.02 if size > 2e7 else 0.006 if size > 1e6 else 0
        )
        self.stream_cost = self.row_bytes * (0.025 if size > 2e7 else 0.014)
        if size > CACHED_BYTES:
            self.fetch_bytes = min(self.row_bytes, PREFETCH_BYTES)
        self.rows_in_flight = min(
            round_up(parts_of(PREFETCH_BYTES, max(self.fetch_bytes, 1)), WIDE_LANES), MEASURE_BATCH
        )
        self.cell_type = (
            FLOAT64 if dtype == cnp.NPY_FLOAT64 else FLOAT32 if dtype == cnp.NPY_FLOAT32
            else UINT8 if dtype == cnp.NPY_UINT8 else OBJECT
        )

    cdef inline const void* row(self, Py_ssize_t number) noexcept nogil:
        return self.cells + number * self.row_bytes

    cdef inline void fetch(self, Py_ssize_t number) noexcept nogil:
        if self.fetch_bytes:
            prefetch_span(self.row(number), self.fetch_bytes)

    cdef void widen(self, Py_ssize_t number, double* out) noexcept nogil:
        """Copy a row as float64, padded."""
        if self.cell_type == FLOAT64:
            widen_cells(<const double*> self.row(number), self.n_columns, out)
        elif self.cell_type == FLOAT32:
            widen_cells(<const float*> self.row(number), self.n_columns, out)
        else:
            widen_cells(<const uint8_t*> self.row(number), self.n_columns, out)

    cdef bint are_equal(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """As numbers, so that a zero equals a negative zero."""
        if self.cell_type == FLOAT64:
            return equal_cells(
                <const double*> self.row(a), <const double*> self.row(b), self.n_columns
            )
        if self.cell_type == FLOAT32:
            return equal_cells(
                <const float*> self.row(a), <const float*> self.row(b), self.n_columns
            )
        return memcmp(self.row(a), self.row(b), self.row_bytes) == 0

    cdef inline double cell(self, Py_ssize_t index) noexcept nogil:
        """A cell by its position in the flattened matrix."""
        if self.cell_type == FLOAT64:
            return (<const double*> self.cells)[index]
        if self.cell_type == FLOAT32:
            return (<const float*> self.cells)[index]
        return (<const uint8_t*> self.cells)[index]

    cdef bint is_within(self, double largest, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Whether these rows hold no NaN and no magnitude above `largest`."""
        cdef const void* cells = self.row(start)
        cdef Py_ssize_t count = (stop - start) * self.n_columns, i
        cdef int fine = True
        cdef float largest_float = min(largest, FLT_MAX)
        if self.cell_type == FLOAT64:
            for i in range(count):
                fine &= fabs((<const double*> cells)[i]) <= largest
        elif self.cell_type == FLOAT32:
            for i in range(count):
                fine &= fabsf((<const float*> cells)[i]) <= largest_float
        return fine

    def mark_unchecked(self, refuse):
        """Whoever next reads a row must check it, and call `refuse()` if it is invalid."""
        self.refuse, self.is_unchecked = refuse, True


cdef inline bint is_number_table(cnp.ndarray array) noexcept:
    cdef int dtype = cnp.PyArray_TYPE(array)
    return cnp.PyArray_ISCARRAY_RO(array) and (  # which includes aligned, in native byte order
        dtype == cnp.NPY_FLOAT64 or dtype == cnp.NPY_FLOAT32 or dtype == cnp.NPY_UINT8
    )


cdef inline bint equal_cells(const cell* a, const cell* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        if a[j] != b[j]:
            return False
    return True
