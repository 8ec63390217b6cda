/* Every primitive that the level's own header left undefined, in plain C. */
#define PRIMITIVE static inline __attribute__((always_inline))
#define BY_LANE(type, lanes, value) \
    type out; \
    for (int i = 0; i < (lanes); i++) out[i] = (value); \
    return out

PRIMITIVE vword lane_numbers(void) { BY_LANE(vword, LANES, i); }
#define count_from(first) (lane_numbers() + (uint32_t)(first))

PRIMITIVE vdouble load_f64(const double *p) { return *(const vdouble *)p; }
#ifndef load_f32
PRIMITIVE vdouble load_f32(const float *p) { BY_LANE(vdouble, WIDE_LANES, p[i]); }
#endif
#ifndef load_u8
PRIMITIVE vdouble load_u8(const uint8_t *p) { BY_LANE(vdouble, WIDE_LANES, p[i]); }
#endif
#ifndef first_f64
PRIMITIVE vdouble first_f64(const double *p, int n) { BY_LANE(vdouble, WIDE_LANES, i < n ? p[i] : 0); }
PRIMITIVE vdouble first_f32(const float *p, int n) { BY_LANE(vdouble, WIDE_LANES, i < n ? p[i] : 0); }
#endif
#ifndef first_floats
PRIMITIVE vfloat first_floats(const float *p, int n) { BY_LANE(vfloat, LANES, i < n ? p[i] : 0); }
PRIMITIVE vfloat join_as_floats(vdouble a, vdouble b) { return (vfloat){a[0], a[1], b[0], b[1]}; }
#endif
#ifndef first_u8
PRIMITIVE vdouble first_u8(const uint8_t *p, int n) { BY_LANE(vdouble, WIDE_LANES, i < n ? p[i] : 0); }
#endif

#ifndef max_double
PRIMITIVE vdouble max_double(vdouble a, vdouble b) { return choose_double(is_less(b, a), a, b); }
PRIMITIVE vdouble min_double(vdouble a, vdouble b) { return choose_double(is_less(a, b), a, b); }
PRIMITIVE vfloat max_float(vfloat a, vfloat b) { return choose_float(is_at_most(a, b), b, a); }
PRIMITIVE vfloat min_float(vfloat a, vfloat b) { return choose_float(is_at_most(a, b), a, b); }
PRIMITIVE vbyte larger_bytes(vbyte a, vbyte b) { BY_LANE(vbyte, VECTOR_BYTES, a[i] > b[i] ? a[i] : b[i]); }
#define max_bytes(a, b) ((vword)larger_bytes((vbyte)(a), (vbyte)(b)))
#define min_bytes(a, b) (~max_bytes(~(a), ~(b)))
#define madd_float(a, b, c) ((a) * (b) + (c))
#define madd_double(a, b, c) ((a) * (b) + (c))
#endif

#ifndef count_if_less
#define count_if_less(count, a, b) ((count) - (vword)((vsigned)(a) < (vsigned)(b)))
#endif

#ifndef max_words
PRIMITIVE vword max_words(vword a, vword b) { BY_LANE(vword, LANES, a[i] > b[i] ? a[i] : b[i]); }
PRIMITIVE vword min_words(vword a, vword b) { BY_LANE(vword, LANES, a[i] < b[i] ? a[i] : b[i]); }
#endif

#ifndef sum_lanes
#define sum_lanes(v) ((v)[0] + (v)[1])
#define max_lane(v) ((v)[0] > (v)[1] ? (v)[0] : (v)[1])
#endif

#ifndef lower_halves
#define lower_halves(a, b, half) ((vdouble){(a)[0], (b)[0]})
#define upper_halves(a, b, half) ((vdouble){(a)[1], (b)[1]})
#define even_words(a, b) ((vword){(a)[0], (b)[0], (a)[2], (b)[2]})
#define odd_words(a, b) ((vword){(a)[1], (b)[1], (a)[3], (b)[3]})
#endif

#ifndef sqrt_double
PRIMITIVE vdouble sqrt_double(vdouble v) { BY_LANE(vdouble, WIDE_LANES, __builtin_sqrt(v[i])); }
PRIMITIVE vfloat sqrt_float(vfloat v) { BY_LANE(vfloat, LANES, __builtin_sqrtf(v[i])); }
#endif

#ifndef wide_lanes_at_most
PRIMITIVE uint32_t wide_lanes_set(vlong v) { return (v[0] & 1) | (v[1] & 2); }
PRIMITIVE void store_wide_lanes(void *to, const void *from, uint32_t lanes) {
    vlong v = *(const vlong *)from;
    *(vlong *)to = (vlong){lanes & 1 ? v[0] : v[1], v[1]};
}
#define wide_lanes_at_most(a, b) (((a)[0] <= (b)[0]) | ((a)[1] <= (b)[1]) << 1)
#endif

#ifndef min_float_lane
PRIMITIVE float min_float_lane(vfloat v) {
    float least = v[0];
    for (int i = 1; i < LANES; i++) least = v[i] < least ? v[i] : least;
    return least;
}
#endif

#ifndef lanes_at_most
PRIMITIVE uint32_t lanes_at_most(vfloat a, vfloat b) {
    vsigned bits = (a <= b) & (vsigned){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
}
#endif

#ifndef store_lanes
PRIMITIVE void store_lanes(void *to, const void *from, uint32_t lanes) {
    typedef uint32_t word __attribute__((may_alias));
    vword v = *(const vword *)from;
    for (int i = 0, n = 0; i < LANES; n += lanes >> i++ & 1) ((word *)to)[n] = v[i];
}
#endif

#ifndef dot16
#ifdef __SSE2__ /* part of every x86-64 CPU */
#include <emmintrin.h>
#define dot16(sum, a, b) ((sum) + (vword)_mm_madd_epi16((__m128i)(a), (__m128i)(b)))
#else
PRIMITIVE vword dot16(vword sum, vword a, vword b) {
    vshort x = (vshort)a, y = (vshort)b;
    BY_LANE(vword, LANES, sum[i] + (uint32_t)(x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1]));
}
#endif
#endif

#ifndef dot8
#define DOT8_WORDS 1
#define DOT8_LARGEST 127
#define DOT8_ROW_OFFSET 0
#define EVEN_BYTES(v) ((vword)((vshort)((v) << 8 & 0xff00ff00) >> 8))
#define ODD_BYTES(v) ((vword)((vshort)(v) >> 8))
PRIMITIVE vword dot8(vword sum, const vword *rows, const uint32_t *query) {
    vword word = splat_word(*query);
    return dot16(dot16(sum, EVEN_BYTES(*rows), EVEN_BYTES(word)), ODD_BYTES(*rows), ODD_BYTES(word));
}
#endif

#ifndef add_bytes
PRIMITIVE vword add_bytes(vword sum, vword v) {
    return dot16(sum, (v & 0x00ff00ff) + (v >> 8 & 0x00ff00ff), splat_word(0x00010001));
}
#endif

#ifdef count_nibble_bits
#define COUNTS_NIBBLES 1
#define add_bits(sum, v) \
    add_bytes(sum, count_nibble_bits((v) & 0x0f0f0f0f) + count_nibble_bits((v) >> 4 & 0x0f0f0f0f))
#else
#define COUNTS_NIBBLES 0
#define count_nibble_bits(v) (v)
#endif

#ifndef add_bits
PRIMITIVE vword add_bits(vword sum, vword v) {
    v -= v >> 1 & 0x55555555;
    v = (v & 0x33333333) + (v >> 2 & 0x33333333);
    return add_bytes(sum, (v + (v >> 4)) & 0x0f0f0f0f);
}
#endif
