/* AVX2, FMA, F16C, BMI2 and POPCNT, with or without AVX-VNNI. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TILE_VECTORS 2

#define FIRST(n) _mm_cmpgt_epi32(_mm_set1_epi32(n), _mm_setr_epi32(0, 1, 2, 3))
#define load_f32(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
/* GCC 10 lacks _mm_loadu_si32, and 11.1 and 11.2 load it into the wrong lane (GCC bug 99754). */
#define FOUR_BYTES(p) ({ int32_t four; __builtin_memcpy(&four, p, 4); _mm_cvtsi32_si128(four); })
#define load_u8(p) _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(FOUR_BYTES(p)))
#define first_f64(p, n) _mm256_maskload_pd(p, _mm256_cvtepi32_epi64(FIRST(n)))
#define first_f32(p, n) _mm256_cvtps_pd(_mm_maskload_ps(p, FIRST(n)))
#define first_floats(p, n) _mm256_maskload_ps(p, (__m256i)((vsigned){0, 1, 2, 3, 4, 5, 6, 7} < (int)(n)))
#define join_as_floats(a, b) _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a))

#define max_double _mm256_max_pd
#define min_double _mm256_min_pd
#define max_float _mm256_max_ps
#define min_float _mm256_min_ps
#define max_words(a, b) ((vword)_mm256_max_epu32((__m256i)(a), (__m256i)(b)))
#define min_words(a, b) ((vword)_mm256_min_epu32((__m256i)(a), (__m256i)(b)))
#define max_bytes(a, b) ((vword)_mm256_max_epu8((__m256i)(a), (__m256i)(b)))
#define min_bytes(a, b) ((vword)_mm256_min_epu8((__m256i)(a), (__m256i)(b)))
#define sqrt_double _mm256_sqrt_pd
#define sqrt_float _mm256_sqrt_ps
#define madd_float _mm256_fmadd_ps
#define madd_double _mm256_fmadd_pd

#define HALVES(op, v) op(_mm256_castpd256_pd128(v), _mm256_extractf128_pd(v, 1))
#define sum_lanes(v) ({ __m128d two = HALVES(_mm_add_pd, v); two[0] + two[1]; })
#define lower_halves(a, b, half) ((half) == 2 ? _mm256_permute2f128_pd(a, b, 0x20) : _mm256_unpacklo_pd(a, b))
#define upper_halves(a, b, half) ((half) == 2 ? _mm256_permute2f128_pd(a, b, 0x31) : _mm256_unpackhi_pd(a, b))
#define even_words(a, b) ((vword)_mm256_blend_ps((__m256)(a), _mm256_moveldup_ps((__m256)(b)), 0xaa))
#define odd_words(a, b) ((vword)_mm256_blend_ps(_mm256_movehdup_ps((__m256)(a)), (__m256)(b), 0xaa))
#define max_lane(v) ({ __m128d two = HALVES(_mm_max_pd, v); two[0] > two[1] ? two[0] : two[1]; })

#define wide_lanes_set(v) _mm256_movemask_pd((__m256d)(v))
#define wide_lanes_at_most(a, b) _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LE_OQ))
#define lanes_at_most(a, b) _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ))
#include "avx2_store.h"

#define count_nibble_bits(v) \
    ((vword)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(NIBBLE_BITS), (__m256i)(v)))

#ifdef LEVEL_avx2_vnni
#define TILE_QUERIES 6 /* 12 of the 16 registers, to cover the instruction's latency */
#define WORD_NS 0.12
#define VNNI(instruction) "%{vex%} " instruction /* or it is assembled as AVX-512's */
#include "vnni.h"
#else
#define TILE_QUERIES 4
#define WORD_NS 0.17
/* With 7-bit codes, two results of vpmaddubsw add up inside int16: 4 * 127 * 63 < 2^15. */
#define DOT8_WORDS 2
#define DOT8_LARGEST 63
#define DOT8_ROW_OFFSET 64
#define BYTE_PAIRS(a, word) ((vshort)_mm256_maddubs_epi16((__m256i)(a), _mm256_set1_epi32(word)))
#define dot16(sum, a, b) ((sum) + (vword)_mm256_madd_epi16((__m256i)(a), (__m256i)(b)))
#define add_shorts(sum, v) dot16(sum, v, _mm256_set1_epi16(1))
#define dot8(sum, rows, query) \
    add_shorts(sum, BYTE_PAIRS((rows)[0], (query)[0]) + BYTE_PAIRS((rows)[TILE_VECTORS], (query)[1]))
#define add_bytes(sum, v) add_shorts(sum, BYTE_PAIRS(v, 0x01010101))
#endif
