/* Print the 8-bit multiply-adds a second that one core can do with AVX-512 VNNI. */
#include <immintrin.h>
#include <stdio.h>
#include <time.h>

enum { CHAINS = 16, STEPS = 100000000, LANES = 64 };

int main(void) {
    __m512i sums[CHAINS] = {0}, ones = _mm512_set1_epi8(1);
    clock_t start = clock();
    for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 16
        for (int i = 0; i < CHAINS; i++)
            __asm__ volatile("vpdpbusd %1, %1, %0" : "+v"(sums[i]) : "v"(ones));
    printf("%g\n", 1.0 * STEPS * CHAINS * LANES * CLOCKS_PER_SEC / (clock() - start));
}
