# The contract between the kernel and an instruction set: all that its header must supply.

cdef extern from "vector.h" nogil:
    # Vectors are declared as scalars so that Cython passes their operators through to C.
    ctypedef double vdouble
    ctypedef float vfloat
    ctypedef long long vlong
    ctypedef unsigned int vword
    ctypedef vfloat aligned_vfloat  # for the members of a local struct
    ctypedef struct float16:
        uint16_t bits

    enum:
        VECTOR_BYTES
        LANES  # of vfloat and vword
        WIDE_LANES  # of vdouble and vlong
        PADDING  # vectors of float64 are padded with zeros to a multiple of this, on every level
        PARTS  # how many vdoubles hold PADDING values
        TILE_QUERIES  # the shape of the quantized scan's tile
        TILE_VECTORS
        FLOAT32_QUERIES  # the height of the float32 scan's tile
        DOT8_WORDS  # words that one dot8 consumes
        COUNTS_NIBBLES  # whether bits are counted faster when stored four to a byte
        DOT8_LARGEST  # the largest magnitude of a code that dot8 takes
        DOT8_ROW_OFFSET  # added to each row code, where the instruction wants it unsigned
    const double WORD_NS  # the quantized micro-kernel's cost for one word

    vdouble splat_double(double)
    vfloat splat_float(float)
    vlong splat_long(int64_t)
    vword splat_word(uint32_t)
    vword count_from(uint32_t)  # rising by one from lane to lane
    vfloat to_float(vword)  # lanes read as int32

    # Widening loads. The `first` kind reads `count` cells, under a vector, and pads with zeros.
    vdouble load_f64(const double*)
    vdouble load_f32(const float*)
    vdouble load_u8(const uint8_t*)
    vdouble first_f64(const double*, int count)
    vdouble first_f32(const float*, int count)
    vdouble first_u8(const uint8_t*, int count)
    vfloat first_floats(const float*, int count)
    # The same from narrow.h, where `count` must be at least 1.
    vdouble load_i8(const int8_t*)
    vdouble load_f16(const float16*)
    vdouble first_i8(const int8_t*, int count)
    vdouble first_f16(const float16*, int count)
    vfloat floats_f16(const float16*)
    vfloat first_floats_f16(const float16*, int count)
    double value_f16(const float16*)

    vfloat join_as_floats(vdouble first, vdouble second)
    void store_as_floats(float*, vdouble)
    vword bits_of "(vword)"(vfloat)
    vfloat from_bits "(vfloat)"(vword)

    vdouble abs_double(vdouble)
    vfloat abs_float(vfloat)
    vdouble sqrt_double(vdouble)
    vfloat sqrt_float(vfloat)
    vdouble max_double(vdouble, vdouble)
    vdouble min_double(vdouble, vdouble)
    vfloat max_float(vfloat, vfloat)
    vfloat min_float(vfloat, vfloat)
    vword max_words(vword, vword)
    vword min_words(vword, vword)
    vword max_bytes(vword, vword)  # of unsigned bytes
    vword min_bytes(vword, vword)
    # a * b + c. Only some instruction sets fuse it, so an exact distance must never use it.
    vfloat madd_float(vfloat a, vfloat b, vfloat c)
    vdouble madd_double(vdouble a, vdouble b, vdouble c)

    # Each group of 2 * half lanes gets that half of a's group, and then that half of b's.
    vdouble lower_halves(vdouble a, vdouble b, int half)
    vdouble upper_halves(vdouble a, vdouble b, int half)
    vword lower_words(vword a, vword b, int half)
    vword upper_words(vword a, vword b, int half)
    double sum_lanes(vdouble)  # adds the upper half to the lower until one lane is left
    double max_lane(vdouble)
    float min_float_lane(vfloat)

    # Comparisons give -1 or 0 in each lane, or one bit for each lane.
    vlong is_less(vdouble, vdouble)
    vlong is_equal(vdouble, vdouble)
    vlong is_less_long "is_less"(vlong, vlong)
    vdouble choose_double(vlong condition, vdouble if_true, vdouble if_false)
    vword count_if_less(vword count, vword a, vword b)  # adds 1 where a < b; both under 2**31
    vword is_at_most(vfloat, vfloat)
    vfloat choose_float(vword condition, vfloat if_true, vfloat if_false)
    uint32_t lanes_at_most(vfloat, vfloat)
    uint32_t wide_lanes_set(vlong condition)
    uint32_t wide_lanes_at_most(vdouble, vdouble)
    # Packs the chosen 32-bit lanes of one vector to the front of `to`, and may write LANES.
    void store_lanes(void* to, const void* source, uint32_t lanes)
    void store_wide_lanes(void* to, const void* source, uint32_t lanes)

    # Each sums the products, bytes or bits within a 32-bit lane, and adds to `total`, wrapping.
    vword dot8(vword total, const vword* rows, const uint32_t* query)
    vword dot16(vword total, vword, vword)
    vword add_bytes(vword total, vword)
    vword add_bits(vword total, vword)
    vword count_nibble_bits(vword)  # in each byte, if COUNTS_NIBBLES

    void prefetch(const void*)
    void prefetch_to_write(void*)  # takes the cache line from any other core
    void prefetch_far(const void*)  # as far as the second-level cache
    int count_bits "__builtin_popcountll"(uint64_t)
    int lowest_bit "__builtin_ctzll"(uint64_t)


cdef inline uint32_t first_lanes(Py_ssize_t count) noexcept nogil:
    return (<uint32_t> 1 << max(0, min(count, LANES))) - 1
