# Scratch memory that can be allocated without the GIL.

cdef enum:
    CACHE_LINE = 64


cdef struct Buffer:
    void* block  # what its owner must free
    char* start  # aligned to a cache line
    Py_ssize_t size


cdef inline Py_ssize_t parts_of(Py_ssize_t total, Py_ssize_t part) noexcept nogil:
    return (total + part - 1) // part


cdef inline Py_ssize_t round_up(Py_ssize_t total, Py_ssize_t part) noexcept nogil:
    return parts_of(total, part) * part


cdef int out_of_memory() except -1 with gil:
    raise MemoryError("not enough memory for this search")


cdef inline char* align(void* address) noexcept nogil:
    return <char*> address + (-<size_t> address) % CACHE_LINE


cdef inline char* try_reserve(Buffer* buffer, Py_ssize_t size, bint zeroed) noexcept nogil:
    """Return at least `size` bytes, or NULL. A buffer that grows is `zeroed`, or holds anything."""
    if buffer.block == NULL or size > buffer.size:
        free(buffer.block)
        buffer.block = calloc(size + CACHE_LINE, 1) if zeroed else malloc(size + CACHE_LINE)
        buffer.start = align(buffer.block) if buffer.block else NULL
        buffer.size = size
    return buffer.start


cdef char* reserve(Buffer* buffer, Py_ssize_t size, bint zeroed) except NULL nogil:
    if try_reserve(buffer, size, zeroed) == NULL:
        out_of_memory()
    return buffer.start


cdef void* reallocate(void* block, Py_ssize_t size) except NULL nogil:
    block = realloc(block, size)
    if block == NULL:
        out_of_memory()
    return block


cdef inline void* carve(char** cursor, Py_ssize_t size) noexcept nogil:
    """Take the next `size` bytes of a buffer. Alignment may use up to CACHE_LINE more."""
    cdef char* start = cursor[0]
    cursor[0] += round_up(size, CACHE_LINE)
    return start


cdef inline void* address(array) noexcept:
    """The cells of a C-contiguous array, or NULL for None."""
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray> array)


cdef cnp.ndarray aligned_bytes(Py_ssize_t size):
    """Uninitialised memory from NumPy, which asks for huge pages."""
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = align(address(block)) - <char*> address(block)
    return block[start:start + size]


cdef inline void prefetch_span(const void* start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t offset
    for offset from 0 <= offset < size by CACHE_LINE:
        prefetch(<const char*> start + offset)
    prefetch(<const char*> start + size - 1)
