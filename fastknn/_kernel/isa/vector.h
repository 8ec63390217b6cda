/* Vector types and primitives; simd.pxi says what each one means.
 *
 * The header of a level gives its sizes and the primitives it has instructions for, as macros.
 * portable.h then supplies the rest in plain C. Needs the vector extensions of GCC or clang. */
#include <stdint.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \
    || __FINITE_MATH_ONLY__
#error "fastknn needs IEEE arithmetic to be exact: take -ffast-math, -Ofast and their parts out of CFLAGS"
#endif

/* A variant, such as avx2_vnni, has both LEVEL_avx2 and LEVEL_avx2_vnni. */
#if defined(LEVEL_avx512)
#include "avx512.h"
#elif defined(LEVEL_avx2)
#include "avx2.h"
#elif defined(LEVEL_neon)
#include "neon.h"
#else
#define VECTOR_BYTES 16
#define TILE_QUERIES 3
#define TILE_VECTORS 2
#define WORD_NS 0.3
#endif

#define LANES (VECTOR_BYTES / 4)
#define WIDE_LANES (VECTOR_BYTES / 8)
#define FLOAT32_QUERIES 4
#define PADDING 8
#define PARTS (PADDING / WIDE_LANES)

_Static_assert(TILE_QUERIES <= 8 && TILE_QUERIES <= LANES, "list_hits takes a tile as a byte and a vector");
_Static_assert(TILE_VECTORS == 2 || TILE_VECTORS == 4, "sum_each folds two or four vectors");

/* Any address may be read as a vector. */
#define VECTOR __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias))
typedef double vdouble VECTOR;
typedef float vfloat VECTOR;
typedef int64_t vlong VECTOR;
typedef uint32_t vword VECTOR;
typedef int32_t vsigned VECTOR;
typedef int16_t vshort VECTOR;
typedef uint8_t vbyte VECTOR;
typedef float aligned_vfloat __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef float vhalf __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));

#define lower_words(a, b, half) \
    ((half) == 1 ? even_words(a, b) : (vword)lower_halves((vdouble)(a), (vdouble)(b), (half) / 2))
#define upper_words(a, b, half) \
    ((half) == 1 ? odd_words(a, b) : (vword)upper_halves((vdouble)(a), (vdouble)(b), (half) / 2))
#define store_as_floats(to, v) (*(vhalf *)(to) = __builtin_convertvector(v, vhalf))
#define splat_double(x) ((double)(x) - (vdouble){0})
#define splat_float(x) ((float)(x) - (vfloat){0})
#define splat_long(x) ((int64_t)(x) - (vlong){0})
#define splat_word(x) ((uint32_t)(x) - (vword){0})
#define to_float(v) __builtin_convertvector((vsigned)(v), vfloat)
#define abs_double(v) ((vdouble)((vlong)(v) & INT64_MAX))
#define abs_float(v) ((vfloat)((vsigned)(v) & INT32_MAX))
#define is_less(a, b) ((vlong)((a) < (b)))
#define is_equal(a, b) ((vlong)((a) == (b)))
#define choose_double(mask, a, b) ((vdouble)(((mask) & (vlong)(a)) | (~(mask) & (vlong)(b))))
#define is_at_most(a, b) ((vword)((a) <= (b)))
#define choose_float(mask, a, b) ((vfloat)(((mask) & (vword)(a)) | (~(mask) & (vword)(b))))
#define NIBBLE_BITS _mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4) /* for x86 */
#define prefetch(address) __builtin_prefetch(address)
#ifndef prefetch_to_write
#define prefetch_to_write(address) __builtin_prefetch(address, 1)
#endif
#define prefetch_far(address) __builtin_prefetch(address, 0, 2)

#include "portable.h"
#include "narrow.h"
