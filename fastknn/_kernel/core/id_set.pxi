# A hash set of 64-bit ids other than 0, with linear probing.

cdef struct IdSet:
    uint64_t* slots  # 0 where empty
    Py_ssize_t n_slots  # a power of two
    int shift
    Buffer memory


cdef bint reset_ids(IdSet* ids, Py_ssize_t fewest_slots) noexcept nogil:
    """Empty it, and give it at least so many slots. Return False if memory is short."""
    ids.n_slots, ids.shift = 16, 60
    while ids.n_slots < fewest_slots:
        ids.n_slots, ids.shift = 2 * ids.n_slots, ids.shift - 1
    ids.slots = <uint64_t*> try_reserve(&ids.memory, ids.n_slots * sizeof(uint64_t), False)
    if ids.slots:
        memset(ids.slots, 0, ids.n_slots * sizeof(uint64_t))
    return ids.slots != NULL


cdef inline uint64_t scramble(uint64_t bits) noexcept nogil:
    """The high bits of the result depend on all of these. The factor is 2**64 / golden ratio."""
    return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15ULL


cdef inline Py_ssize_t slot_for(const IdSet* ids, uint64_t id) noexcept nogil:
    """The slot that holds the id, or else the empty one where it belongs."""
    cdef Py_ssize_t slot = scramble(id) >> ids.shift
    while (ids.slots[slot] != id) & (ids.slots[slot] != 0):
        slot = (slot + 1) & (ids.n_slots - 1)
    return slot
