# Arrays as the kernel reads them: in place, in their own dtype.

cdef enum CellType:
    FLOAT64
    FLOAT32
    FLOAT16
    UINT8
    INT8
    OBJECT


cdef enum:
    MEASURE_BATCH = 64  # rows measured in one call
    PREFETCH_BYTES = 4096  # of rows, requested ahead of those being measured
    CACHED_BYTES = 1 << 21  # a matrix this small stays in the cache, and is not prefetched

# Reading a byte costs more as a matrix outgrows each cache: at random (a fetch), or in order.
cdef double MEDIUM_MATRIX_BYTES = 1e6, LARGE_MATRIX_BYTES = 2e7, HUGE_MATRIX_BYTES = 1e8
cdef double FETCH_LATENCY_BYTES = 150  # the wait for a row, as that many more bytes
cdef double FETCH_MEDIUM_NS = 0.006  # for a byte of a medium matrix
cdef double FETCH_LARGE_NS = 0.02  # of a large one
cdef double FETCH_HUGE_NS = 0.05  # of a huge one
cdef double STREAM_CACHED_NS = 0.014  # for a byte in order, below the large size
cdef double STREAM_LARGE_NS = 0.025  # and above it


@cython.final
cdef class Matrix:
    """Rows that the kernel reads in place: a C-contiguous array, either 2-D of float64, float32,
    float16, uint8 or int8, or 1-D of objects. It must not change while the matrix is in use.

    A matrix may be *unchecked*: its cells have not yet been held against the metric's domain. The
    searchers then check each row as they first read it, which spares a pass over the memory and
    makes a search for one query 2.0 times as fast.
    """
    cdef readonly cnp.ndarray array
    cdef const char* cells
    cdef Py_ssize_t n_rows, n_columns, row_bytes
    cdef CellType cell_type
    cdef Py_ssize_t fetch_bytes, rows_in_flight
    cdef double fetch_cost, stream_cost  # nanoseconds to read a row at random, and in order
    cdef readonly bint is_unchecked
    cdef object refuse
    cdef readonly cnp.ndarray removed_at
    cdef readonly Py_ssize_t n_removed

    def __cinit__(self, cnp.ndarray array not None):
        cdef int dtype = cnp.PyArray_TYPE(array)
        if not (is_numeric_array(array) and array.ndim == 2
                or dtype == cnp.NPY_OBJECT and array.ndim == 1 and cnp.PyArray_ISCARRAY_RO(array)):
            raise TypeError("the kernel cannot read this array in place")
        self.array = array
        self.cells = <const char*> address(array)
        self.n_rows = array.shape[0]
        self.n_columns = array.shape[1] if array.ndim == 2 else 1
        self.row_bytes = self.n_columns * cnp.PyArray_ITEMSIZE(array)
        cdef double size = self.n_rows * self.row_bytes
        cdef bint is_large = size > LARGE_MATRIX_BYTES
        self.fetch_cost = (FETCH_LATENCY_BYTES + self.row_bytes) * (
            FETCH_HUGE_NS if size > HUGE_MATRIX_BYTES else FETCH_LARGE_NS if is_large
            else FETCH_MEDIUM_NS if size > MEDIUM_MATRIX_BYTES else 0
        )
        self.stream_cost = self.row_bytes * (STREAM_LARGE_NS if is_large else STREAM_CACHED_NS)
        if size > CACHED_BYTES:
            self.fetch_bytes = min(self.row_bytes, PREFETCH_BYTES)
        self.rows_in_flight = min(
            round_up(parts_of(PREFETCH_BYTES, max(self.fetch_bytes, 1)), WIDE_LANES), MEASURE_BATCH
        )
        self.cell_type = cell_type_of(array)

    cdef inline const void* row(self, Py_ssize_t row_id) noexcept nogil:
        return self.cells + row_id * self.row_bytes

    cdef inline void fetch(self, Py_ssize_t row_id) noexcept nogil:
        if self.fetch_bytes:
            prefetch_span(self.row(row_id), self.fetch_bytes)

    cdef void widen(self, Py_ssize_t row_id, double* out) noexcept nogil:
        """Copy a row as float64, padded."""
        if self.cell_type == FLOAT64:
            widen_cells(<const double*> self.row(row_id), self.n_columns, out)
        elif self.cell_type == FLOAT32:
            widen_cells(<const float*> self.row(row_id), self.n_columns, out)
        elif self.cell_type == FLOAT16:
            widen_cells(<const float16*> self.row(row_id), self.n_columns, out)
        elif self.cell_type == UINT8:
            widen_cells(<const uint8_t*> self.row(row_id), self.n_columns, out)
        else:
            widen_cells(<const int8_t*> self.row(row_id), self.n_columns, out)

    cdef bint are_equal(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """Whether two rows are equal as numbers, so that a zero equals a negative zero."""
        cdef Py_ssize_t j
        if memcmp(self.row(a), self.row(b), self.row_bytes):
            for j in range(self.n_columns):
                if self.cell(a * self.n_columns + j) != self.cell(b * self.n_columns + j):
                    return False
        return True

    cdef inline double cell(self, Py_ssize_t index) noexcept nogil:
        """A cell by its position in the flattened matrix."""
        if self.cell_type == FLOAT64:
            return (<const double*> self.cells)[index]
        if self.cell_type == FLOAT32:
            return (<const float*> self.cells)[index]
        if self.cell_type == FLOAT16:
            return value_f16(<const float16*> self.cells + index)
        if self.cell_type == UINT8:
            return (<const uint8_t*> self.cells)[index]
        return (<const int8_t*> self.cells)[index]

    cdef bint is_within(self, double largest, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Whether these rows hold no NaN and no magnitude above `largest`. Bytes always pass."""
        cdef const void* cells = self.row(start)
        cdef Py_ssize_t count = (stop - start) * self.n_columns, i
        cdef int all_within = True
        cdef float largest_float = min(largest, FLT_MAX)
        cdef float16 widest = float16(0)
        if self.cell_type == FLOAT64:
            for i in range(count):
                all_within &= fabs((<const double*> cells)[i]) <= largest
        elif self.cell_type == FLOAT32:
            for i in range(count):
                all_within &= fabsf((<const float*> cells)[i]) <= largest_float
        elif self.cell_type == FLOAT16:
            for i in range(count):  # Magnitudes are in the order of their bits, with NaN last.
                widest.bits = max(widest.bits, <uint16_t> ((<const uint16_t*> cells)[i] & 0x7fff))
            return value_f16(&widest) <= largest
        return all_within

    def mark_removed(self, cnp.ndarray removed_at, Py_ssize_t n_removed):
        """A row is removed if its uint32 in `removed_at` is from 1 to `n_removed`.

        Later matrices share the array, and write higher numbers, which this one ignores.
        """
        self.removed_at, self.n_removed = removed_at, n_removed

    cdef inline bint is_removed(self, Py_ssize_t row_id) noexcept nogil:
        return self.n_removed and (
            0 < (<const uint32_t*> cnp.PyArray_DATA(self.removed_at))[row_id] <= self.n_removed
        )

    def mark_unchecked(self, refuse):
        """Whoever next reads a row must check it, and call `refuse()` if it is invalid."""
        self.refuse, self.is_unchecked = refuse, True


cdef inline CellType cell_type_of(cnp.ndarray array) noexcept:
    cdef int dtype = cnp.PyArray_TYPE(array)
    return (
        FLOAT64 if dtype == cnp.NPY_FLOAT64 else FLOAT32 if dtype == cnp.NPY_FLOAT32
        else FLOAT16 if dtype == cnp.NPY_FLOAT16 else UINT8 if dtype == cnp.NPY_UINT8
        else INT8 if dtype == cnp.NPY_INT8 else OBJECT
    )


cdef inline bint is_numeric_array(cnp.ndarray array) noexcept:
    # The test of the layout includes that it is aligned, and in native byte order.
    return cnp.PyArray_ISCARRAY_RO(array) and cell_type_of(array) != OBJECT
