# Tables as the kernel reads them: in place, in their own dtype.

cdef enum CellType:
    FLOAT64
    FLOAT32
    UINT8
    OBJECT


ctypedef fused cell:
    double
    float
    uint8_t


cdef enum:
    MEASURE_BATCH = 64  # rows measured in one call
    PREFETCH_BYTES = 4096  # of rows, requested ahead of those being measured
    MOST_COUNTED = 1 << 21  # row numbers that are kept for the next table
    CACHED_BYTES = 1 << 21  # a table so small is not worth prefetching


@cython.final
cdef class Rows:
    """A C-contiguous array: 2-D of float64, float32 or uint8, or 1-D of objects."""
    cdef readonly cnp.ndarray array
    cdef const char* cells
    cdef Py_ssize_t n_rows, n_columns, row_bytes
    cdef CellType cell_type
    cdef Py_ssize_t fetch_bytes, rows_in_flight
    cdef double fetch_cost  # of a row at random, in rough nanoseconds
    cdef double stream_cost  # and of the next in turn
    cdef readonly bint is_unchecked
    cdef double largest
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

    cpdef bint within(self, double largest, Py_ssize_t start, Py_ssize_t stop) noexcept:
        """Whether these rows hold no NaN and no magnitude above `largest`."""
        cdef Py_ssize_t count = (stop - start) * self.n_columns
        if count < 4096:  # not worth a turn at the GIL
            return self.cells_within(self.row(start), count, largest)
        with nogil:
            return self.cells_within(self.row(start), count, largest)

    def check_as_read(self, double largest, refuse):
        """Leave it to the finders to call `refuse()`, which spares a pass over the memory."""
        self.largest, self.refuse, self.is_unchecked = largest, refuse, True

    def mark_checked(self):
        self.is_unchecked = False

    cdef inline int check(self, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
        if self.is_unchecked and not self.cells_within(
            self.row(start), count * self.n_columns, self.largest
        ):
            with gil:
                self.refuse()
        return 0

    cdef inline int check_all(self) except -1 nogil:
        self.check(0, self.n_rows)
        self.is_unchecked = False
        return 0

    cdef bint cells_within(
        self, const void* cells, Py_ssize_t count, double largest
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef int fine = True
        cdef float largest_float = min(largest, FLT_MAX)
        if self.cell_type == FLOAT64:
            for i in range(count):
                fine &= fabs((<const double*> cells)[i]) <= largest
        elif self.cell_type == FLOAT32:
            for i in range(count):
                fine &= fabsf((<const float*> cells)[i]) <= largest_float
        return fine


cdef inline bint is_number_table(cnp.ndarray array) noexcept:
    cdef int dtype = cnp.PyArray_TYPE(array)
    return cnp.PyArray_ISCARRAY_RO(array) and (  # which includes aligned, in native byte order
        dtype == cnp.NPY_FLOAT64 or dtype == cnp.NPY_FLOAT32 or dtype == cnp.NPY_UINT8
    )


cdef inline vdouble load(const cell* cells) noexcept nogil:
    if cell is double:
        return load_f64(cells)
    elif cell is float:
        return load_f32(cells)
    else:
        return load_u8(cells)


cdef inline vdouble load_some(const cell* cells, Py_ssize_t available) noexcept nogil:
    """Like `load`, with zeros in place of what lies past the `available` cells."""
    if available >= WIDE_LANES:
        return load(cells)
    if available <= 0:
        return splat_double(0)
    if cell is double:
        return first_f64(cells, available)
    elif cell is float:
        return first_f32(cells, available)
    else:
        return first_u8(cells, available)


cdef inline vfloat floats_at(const float* cells) noexcept nogil:
    return (<const vfloat*> cells)[0]


cdef inline void store(double* cells, vdouble values) noexcept nogil:
    (<vdouble*> cells)[0] = values


cdef inline void widen_cells(const cell* cells, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < round_up(count, PADDING) by WIDE_LANES:
        store(out + j, load_some(cells + j, count - j))


cdef inline bint equal_cells(const cell* a, const cell* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        if a[j] != b[j]:
            return False
    return True


cdef cnp.ndarray counted = np.empty(0, np.int32)


cpdef cnp.ndarray first_numbers(Py_ssize_t count):
    """0, 1, 2 and so on, read-only. Writing them out would take half as long as a search."""
    global counted
    cdef cnp.ndarray numbers = counted
    if count > numbers.shape[0]:
        numbers = np.arange(count, dtype=np.int32)
        numbers.flags.writeable = False
        counted = numbers if count <= MOST_COUNTED else counted
    return numbers[:count]
