/* AVX-512 F, BW, DQ, VL and VNNI, with or without VPOPCNTDQ: 24 of the 32 registers hold the tile. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define TILE_QUERIES 6
#define TILE_VECTORS 4
#define WORD_NS 0.135

#define FIRST(n) ((__mmask8)((1u << (n)) - 1))
#define BYTES_TO_DOUBLES(v) _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(v))
#define load_f32(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
#define load_u8(p) BYTES_TO_DOUBLES(_mm_loadu_si64(p))
#define first_f64(p, n) _mm512_maskz_loadu_pd(FIRST(n), p)
#define first_f32(p, n) _mm512_cvtps_pd(_mm256_maskz_loadu_ps(FIRST(n), p))
#define first_u8(p, n) BYTES_TO_DOUBLES(_mm_maskz_loadu_epi8(FIRST(n), p))
#define first_floats(p, n) _mm512_maskz_loadu_ps((1u << (n)) - 1, p)
#define join_as_floats(a, b) _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1)

#define max_double _mm512_max_pd
#define min_double _mm512_min_pd
#define max_float _mm512_max_ps
#define min_float _mm512_min_ps
#define min_float_lane _mm512_reduce_min_ps
#define max_words(a, b) ((vword)_mm512_max_epu32((__m512i)(a), (__m512i)(b)))
#define min_words(a, b) ((vword)_mm512_min_epu32((__m512i)(a), (__m512i)(b)))
#define max_bytes(a, b) ((vword)_mm512_max_epu8((__m512i)(a), (__m512i)(b)))
#define min_bytes(a, b) ((vword)_mm512_min_epu8((__m512i)(a), (__m512i)(b)))
#define sqrt_double _mm512_sqrt_pd
#define sqrt_float _mm512_sqrt_ps
#define madd_float _mm512_fmadd_ps
#define madd_double _mm512_fmadd_pd

/* Spelled out, because _mm512_reduce_add_pd promises no order. */
static inline double halving_sum(__m512d v) {
    __m256d four = _mm512_castpd512_pd256(v) + _mm512_extractf64x4_pd(v, 1);
    __m128d two = _mm256_castpd256_pd128(four) + _mm256_extractf128_pd(four, 1);
    return two[0] + two[1];
}
#define sum_lanes halving_sum
#define lower_halves(a, b, half) ((half) == 4 ? _mm512_shuffle_f64x2(a, b, 0x44) \
    : (half) == 2 ? _mm512_mask_permutex_pd(a, 0xcc, b, 0x44) : _mm512_unpacklo_pd(a, b))
#define upper_halves(a, b, half) ((half) == 4 ? _mm512_shuffle_f64x2(a, b, 0xee) \
    : (half) == 2 ? _mm512_mask_permutex_pd(b, 0x33, a, 0xee) : _mm512_unpackhi_pd(a, b))
#define even_words(a, b) ((vword)_mm512_mask_moveldup_ps((__m512)(a), 0xaaaa, (__m512)(b)))
#define odd_words(a, b) ((vword)_mm512_mask_movehdup_ps((__m512)(b), 0x5555, (__m512)(a)))
#define max_lane _mm512_reduce_max_pd

#define wide_lanes_set(v) _mm512_movepi64_mask((__m512i)(v))
#define wide_lanes_at_most(a, b) _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ)
#define count_if_less(count, a, b) ((vword)_mm512_mask_sub_epi32((__m512i)(count), \
    _mm512_cmplt_epi32_mask((__m512i)(a), (__m512i)(b)), (__m512i)(count), _mm512_set1_epi32(-1)))
#define lanes_at_most(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ)
/* Compressing straight to memory is microcoded on Zen 4. */
#define store_lanes(to, from, lanes) \
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi32(lanes, _mm512_loadu_si512(from)))
#define store_wide_lanes(to, from, lanes) \
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi64(lanes, _mm512_loadu_si512(from)))

#define VNNI(instruction) instruction
#include "vnni.h"

#ifndef LEVEL_avx512_nopopcnt
#define add_bits(sum, v) ((sum) + (vword)_mm512_popcnt_epi32((__m512i)(v)))
#else
#define count_nibble_bits(v) ((vword)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(NIBBLE_BITS), (__m512i)(v)))
#endif

/* Every CPU of this level has it, though the flags do not say so. */
#define prefetch_to_write(address) __asm__ volatile("prefetchw (%0)" : : "r"(address))
