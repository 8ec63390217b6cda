/* NEON on aarch64, with or without the dot-product extension: 16 of the 32 registers hold the tile. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TILE_QUERIES 4
#define TILE_VECTORS 4
#define WORD_NS 0.3
#define DOT8_WORDS 1
#define DOT8_LARGEST 127
#define DOT8_ROW_OFFSET 0

#define load_f32(p) ((vdouble)vcvt_f64_f32(vld1_f32(p)))

#define max_double(a, b) ((vdouble)vmaxq_f64((float64x2_t)(a), (float64x2_t)(b)))
#define min_double(a, b) ((vdouble)vminq_f64((float64x2_t)(a), (float64x2_t)(b)))
#define max_float(a, b) ((vfloat)vmaxq_f32((float32x4_t)(a), (float32x4_t)(b)))
#define min_float(a, b) ((vfloat)vminq_f32((float32x4_t)(a), (float32x4_t)(b)))
#define max_bytes(a, b) ((vword)vmaxq_u8((uint8x16_t)(a), (uint8x16_t)(b)))
#define min_bytes(a, b) ((vword)vminq_u8((uint8x16_t)(a), (uint8x16_t)(b)))
#define madd_float(a, b, c) ((vfloat)vfmaq_f32((float32x4_t)(c), (float32x4_t)(a), (float32x4_t)(b)))
#define madd_double(a, b, c) ((vdouble)vfmaq_f64((float64x2_t)(c), (float64x2_t)(a), (float64x2_t)(b)))

#define lanes_at_most(a, b) vaddvq_u32((uint32x4_t)(((a) <= (b)) & (vsigned){1, 2, 4, 8}))

static inline int32x4_t short_pairs(int16x8_t a, int16x8_t b) {
    return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}
#define dot16(sum, a, b) ((sum) + (vword)short_pairs((int16x8_t)(a), (int16x8_t)(b)))

#ifdef LEVEL_neon_dotprod
#define byte_quads vdotq_s32
#define add_bytes(sum, v) ((vword)vdotq_u32((uint32x4_t)(sum), (uint8x16_t)(v), vdupq_n_u8(1)))
#else
/* Two products add up inside int16: 2 * 127^2 < 2^15. */
static inline int32x4_t byte_quads(int32x4_t sum, int8x16_t a, int8x16_t b) {
    return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}
#define add_bytes(sum, v) ((vword)vpadalq_u16((uint32x4_t)(sum), vpaddlq_u8((uint8x16_t)(v))))
#endif
#define dot8(sum, rows, query) \
    ((vword)byte_quads((int32x4_t)(sum), (int8x16_t)*(rows), (int8x16_t)splat_word(*(query))))
#define add_bits(sum, v) add_bytes(sum, vcntq_u8((uint8x16_t)(v)))
