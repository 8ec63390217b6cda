# Factorizing tokens.

@cython.final
@cython.internal
cdef class Vocabulary:
    """Numbers the distinct ids of tokens from 0, in the order in which they come."""
    cdef IdSet table
    cdef uint32_t* numbers  # of the token in each slot
    cdef uint64_t* ids  # by number
    cdef Py_ssize_t size

    def __cinit__(self):
        self.grow()

    def __dealloc__(self):
        free(self.table.memory.block)
        free(self.numbers)
        free(self.ids)

    cdef inline Py_ssize_t find(self, uint64_t id) noexcept nogil:
        """A token's number, or -1 if it has none."""
        cdef Py_ssize_t slot = slot_for(&self.table, id)
        return <Py_ssize_t> self.numbers[slot] if self.table.slots[slot] else -1

    cdef inline Py_ssize_t learn(self, uint64_t id) except -1 nogil:
        """A token's number, which is the next one if the token is new."""
        cdef Py_ssize_t slot = slot_for(&self.table, id)
        if self.table.slots[slot]:
            return self.numbers[slot]
        self.table.slots[slot], self.numbers[slot], self.ids[self.size] = id, self.size, id
        self.size += 1
        if 2 * self.size == self.table.n_slots:
            self.grow()
        return self.size - 1

    cdef int grow(self) except -1 nogil:
        """Double the slots. Half of them may be filled."""
        cdef Py_ssize_t slot, number
        if self.size >> 32 or not reset_ids(&self.table, 2 * self.table.n_slots):
            out_of_memory()
        self.numbers = <uint32_t*> reallocate(self.numbers, 4 * self.table.n_slots)
        self.ids = <uint64_t*> reallocate(self.ids, 8 * (self.table.n_slots // 2))
        for number in range(self.size):
            slot = slot_for(&self.table, self.ids[number])
            self.table.slots[slot], self.numbers[slot] = self.ids[number], number
        return 0
