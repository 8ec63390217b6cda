/* The dot products of VNNI, on vectors of either width. VNNI() names an instruction's encoding. */
#define DOT8_WORDS 1
#define DOT8_LARGEST 127
#define DOT8_ROW_OFFSET 128 /* vpdpbusd multiplies unsigned by signed bytes */

/* With the intrinsics, GCC 12 copies each sum to a spare register and back. */
#define ACCUMULATE(instruction, sum, a, b) ({ \
    vword total = (sum); \
    __asm__(VNNI(instruction) " %2, %1, %0" : "+v"(total) : "v"((vword)(a)), "v"((vword)(b))); \
    total; })
#define dot8(sum, rows, query) ACCUMULATE("vpdpbusd", sum, *(rows), splat_word(*(query)))
#define dot16(sum, a, b) ACCUMULATE("vpdpwssd", sum, a, b)
#define add_bytes(sum, v) ACCUMULATE("vpdpbusd", sum, v, splat_word(0x01010101))
