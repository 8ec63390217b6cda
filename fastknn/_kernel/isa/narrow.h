/* Loads of int8 and float16 cells, for every level. Each conversion is exact. */

typedef struct { uint16_t bits; } float16; /* a struct, so that nothing takes it for an integer */
typedef uint16_t vfloat16 __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));

#if defined(LEVEL_avx512)
#define SIGNED_TO_DOUBLES(v) _mm512_cvtepi64_pd(_mm512_cvtepi8_epi64(v))
#define load_i8(p) SIGNED_TO_DOUBLES(_mm_loadl_epi64((const __m128i *)(p)))
#define first_i8(p, n) SIGNED_TO_DOUBLES(_mm_maskz_loadu_epi8((1u << (n)) - 1, p))
#define first_float16s(p, n) ((vfloat16)_mm256_maskz_loadu_epi16((1u << (n)) - 1, p))
#define widen_float16s(v) _mm512_cvtph_ps((__m256i)(v))
#define load_f16(p) _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(p))))
#define first_f16(p, n) _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_maskz_loadu_epi16((1u << (n)) - 1, p)))

#elif defined(LEVEL_avx2)
#define load_i8(p) _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(FOUR_BYTES(p)))
/* A masked load takes whole pairs, so the last cell is read apart. */
PRIMITIVE vfloat16 first_float16s(const float16 *p, int n) {
    __m128i pairs = _mm_maskload_epi32((const int *)p, FIRST(n / 2));
    vfloat16 is_last = (vfloat16)((vfloat16){1, 2, 3, 4, 5, 6, 7, 8} == (uint16_t)n);
    return (vfloat16)pairs | (is_last & p[n - 1].bits);
}
#define widen_float16s(v) _mm256_cvtph_ps((__m128i)(v))
#define load_f16(p) _mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadl_epi64((const __m128i *)(p))))
#define first_f16(p, n) _mm256_cvtps_pd(_mm_cvtph_ps((__m128i)first_float16s(p, n)))

#elif defined(LEVEL_neon)
PRIMITIVE vfloat16 first_float16s(const float16 *p, int n) {
    return (vfloat16){p[0].bits, n > 1 ? p[1].bits : 0, n > 2 ? p[2].bits : 0, 0};
}
#define widen_float16s(v) ((vfloat)vcvt_f32_f16(vreinterpret_f16_u16((uint16x4_t)(v))))
#define first_f16(p, n) ((vdouble)vcvt_f64_f32(vget_low_f32((float32x4_t)first_floats_f16(p, n))))
#define load_f16(p) first_f16(p, WIDE_LANES)
#endif

#ifdef widen_float16s
#define floats_f16(p) widen_float16s(*(const vfloat16 *)(p))
#define first_floats_f16(p, n) widen_float16s(first_float16s(p, n))
#else
/* With no instruction for it, a table is faster than arithmetic, and compiles to less code. */
static float FLOAT16_VALUES[1 << 16];
__attribute__((constructor)) static void fill_float16_values(void) {
    for (int bits = 0; bits < 1 << 15; bits++) {
        int exponent = bits >> 10, fraction = bits & 1023;
        float value = exponent == 31 ? (fraction ? __builtin_nanf("") : __builtin_inff())
            : exponent ? 0x1p-25f * (1024 + fraction) * (1 << exponent) : 0x1p-24f * fraction;
        FLOAT16_VALUES[bits] = value;
        FLOAT16_VALUES[bits | 1 << 15] = -value;
    }
}
PRIMITIVE vdouble first_f16(const float16 *p, int n) {
    BY_LANE(vdouble, WIDE_LANES, i < n ? FLOAT16_VALUES[p[i].bits] : 0);
}
PRIMITIVE vfloat first_floats_f16(const float16 *p, int n) {
    BY_LANE(vfloat, LANES, i < n ? FLOAT16_VALUES[p[i].bits] : 0);
}
PRIMITIVE vdouble load_f16(const float16 *p) { BY_LANE(vdouble, WIDE_LANES, FLOAT16_VALUES[p[i].bits]); }
PRIMITIVE vfloat floats_f16(const float16 *p) { BY_LANE(vfloat, LANES, FLOAT16_VALUES[p[i].bits]); }
#endif
#define value_f16(p) first_f16(p, 1)[0]

#ifndef load_i8
PRIMITIVE vdouble load_i8(const int8_t *p) { BY_LANE(vdouble, WIDE_LANES, p[i]); }
#endif
#ifndef first_i8
PRIMITIVE vdouble first_i8(const int8_t *p, int n) { BY_LANE(vdouble, WIDE_LANES, i < n ? p[i] : 0); }
#endif
