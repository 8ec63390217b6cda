# Factorizing: numbering the distinct values of an array from 0.

cdef inline uint64_t hash_bytes(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t state = 0, word
    cdef Py_ssize_t i
    for i in range(size // 8):
        memcpy(&word, data + 8 * i, 8)
        state = (state ^ word ^ (state >> 29)) * 0xBF58476D1CE4E5B9ULL
    word = 0
    for i in range(size - size % 8, size):
        word = word << 8 | data[i]
    return mix(state, word)


cdef object empty_table(n_items):
    """Return a hash table, whose slots hold one more than a value's first position, or 0."""
    return np.zeros(2 << n_items.bit_length(), np.int32)  # Unused pages stay untouched.


cdef inline bint assign(int32_t* slot, int32_t* codes, int32_t item, int32_t unused) noexcept nogil:
    """Give the item its slot's code, or else the `unused` one and return True."""
    if slot[0]:
        codes[item] = codes[slot[0] - 1]
        return False
    slot[0], codes[item] = item + 1, unused
    return True


def factorize_bytes(const uint8_t[:, ::1] items):
    """Number the distinct rows of `items` in order of first appearance."""
    cdef Py_ssize_t n = items.shape[0], width = items.shape[1], i
    codes_array = np.empty(n, np.int32)
    cdef int32_t[::1] codes = codes_array
    cdef int32_t[::1] table = empty_table(n)
    cdef uint64_t mask = table.shape[0] - 1, slot
    cdef int32_t n_codes = 0
    with nogil:
        for i in range(n):
            slot = hash_bytes(&items[i, 0], width) & mask
            while table[slot] and memcmp(&items[table[slot] - 1, 0], &items[i, 0], width):
                slot = (slot + 1) & mask
            n_codes += assign(&table[slot], &codes[0], i, n_codes)
    return codes_array


def rank_integers(cnp.ndarray values not None):
    """Number the distinct integers in order of size, or return None if they lie far apart."""
    cdef cnp.ndarray wide = as_array(values, cnp.NPY_INT64)
    cdef const int64_t* items = <int64_t*>address(wide)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(wide), n_codes = 0, i
    cdef int64_t lowest = INT64_MAX, highest = -INT64_MAX
    for i in range(n):
        lowest, highest = min(lowest, items[i]), max(highest, items[i])
    cdef bint has_wrapped = lowest < 0 and cnp.PyArray_ISUNSIGNED(values)
    if not n or has_wrapped or <uint64_t>(highest - lowest) > <uint64_t>n + 255:
        return None
    table = new_array(highest - lowest + 1, cnp.NPY_INT32)
    cdef int32_t* ranks = <int32_t*>address(table)  # They count from 1.
    for i in range(n):
        ranks[items[i] - lowest] = 1
    for i in range(highest - lowest + 1):
        n_codes += ranks[i]
        ranks[i] *= n_codes
    codes = new_array(n, cnp.NPY_INT32)
    cdef int32_t* code_of = <int32_t*>address(codes)
    for i in range(n):
        code_of[i] = ranks[items[i] - lowest] - 1
    return codes


def factorize_objects(cnp.ndarray[object] items):
    """Number the distinct objects in order of first appearance."""
    codes_array = np.empty(len(items), np.int32)
    cdef int32_t[::1] codes = codes_array
    # Reading all the hashes first lets the objects' cache misses overlap.
    cdef int64_t[::1] hashes = np.empty(len(items), np.int64)
    cdef Py_ssize_t i
    for i in range(len(items)):
        hashes[i] = hash(items[i])
    cdef int32_t[::1] table = empty_table(len(items))
    cdef uint64_t mask = table.shape[0] - 1, slot
    cdef int32_t n_codes = 0, seen
    for i in range(len(items)):
        slot = mix(0, hashes[i]) & mask
        while table[slot]:
            seen = table[slot] - 1
            if hashes[seen] == hashes[i] and PyObject_RichCompareBool(items[seen], items[i], Py_EQ):
                break
            slot = (slot + 1) & mask
        n_codes += assign(&table[slot], &codes[0], i, n_codes)
    return codes_array


def object_array(list items not None):
    """Return the items as an array, and their one type or None. `np.fromiter` is far slower."""
    cdef cnp.npy_intp n = len(items), i
    array = cnp.PyArray_SimpleNew(1, &n, cnp.NPY_OBJECT)  # It starts as null pointers.
    cdef PyObject** cells = <PyObject**>address(array)
    cdef object first = type(items[0]) if n else None  # A `cdef type` would refuse metaclasses.
    cdef bint is_mixed = False
    for i in range(n):
        item = items[i]
        Py_INCREF(item)
        cells[i] = <PyObject*>item
        is_mixed |= type(item) is not first
    return array, None if is_mixed else first


def first_missing(cnp.ndarray[object] items):
    """Return the position of the first missing value, or -1. Refuse what cannot be hashed."""
    cdef Py_ssize_t i
    for i in range(len(items)):
        item = items[i]
        if type(item) is not str and type(item) is not int:
            hash(item)
            same = item == item  # NaN and NaT give False, and pandas' NA gives NA.
            if item is None or not (same is True or same is np.True_):
                return i
    return -1
