# Python strings as code points, read in place.

cdef extern from "Python.h" nogil:
    # These only read a string, which the matrix keeps alive, so they need no GIL.
    int PyUnicode_KIND(PyObject*)
    void* PyUnicode_DATA(PyObject*)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)
    uint32_t PyUnicode_MAX_CHAR_VALUE(PyObject*)
    uint32_t PyUnicode_READ(int kind, const void* data, Py_ssize_t index)


cdef struct Text:
    const void* letters
    Py_ssize_t length
    int letter_bytes
    uint32_t highest_letter  # that this string's storage could hold


cdef inline Text text_at(Matrix rows, Py_ssize_t row_id) noexcept nogil:
    cdef PyObject* string = (<PyObject**> rows.cells)[row_id]
    return Text(
        PyUnicode_DATA(string), PyUnicode_GET_LENGTH(string), PyUnicode_KIND(string),
        PyUnicode_MAX_CHAR_VALUE(string),
    )


cdef inline uint32_t letter_at(const Text* text, Py_ssize_t position) noexcept nogil:
    return PyUnicode_READ(text.letter_bytes, text.letters, position)


cdef struct Alphabet:
    # Factorizes the letters of some strings into slots from 1. Every other letter has slot 0.
    uint32_t* slots  # by letter
    uint32_t* letters  # by slot
    uint32_t size, beyond  # `beyond` is above every letter that has a slot
    Buffer slot_memory, letter_memory


cdef int reset_alphabet(Alphabet* alphabet, uint32_t highest, Py_ssize_t length) except -1 nogil:
    """Empty it, and make room for `length` letters up to `highest`."""
    cdef uint32_t slot
    for slot in range(1, alphabet.size):
        alphabet.slots[alphabet.letters[slot]] = 0
    alphabet.size = 1
    alphabet.beyond = highest + 1
    alphabet.slots = <uint32_t*> reserve(&alphabet.slot_memory, 4 * (highest + 2), True)
    alphabet.letters = <uint32_t*> reserve(&alphabet.letter_memory, 4 * (length + 1), False)
    return 0


cdef void learn_letters(Alphabet* alphabet, const Text* text) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint32_t letter
    for i in range(text.length):
        letter = letter_at(text, i)
        if not alphabet.slots[letter]:
            alphabet.slots[letter] = alphabet.size
            alphabet.letters[alphabet.size] = letter
            alphabet.size += 1


cdef inline uint32_t slot_at(
    const Alphabet* alphabet, const Text* text, Py_ssize_t i
) noexcept nogil:
    return alphabet.slots[min(letter_at(text, i), alphabet.beyond)]
