/* Storing chosen lanes under AVX2. For each choice, a table has the numbers of its words, four bits
 * each. pdep and pext could make them, but are microcoded on Zen 1 and 2. */
#define PUSH(chosen, item, bits, rest) ((chosen) * (item) | (rest) << (chosen) * (bits))
#define WORD(lanes, i, rest) PUSH((lanes) >> i & 1u, i, 4, rest)
#define PAIR(lanes, i, rest) PUSH((lanes) >> i & 1u, 0x10 + 0x22 * i, 8, rest)
#define WORDS(m) WORD(m, 0, WORD(m, 1, WORD(m, 2, WORD(m, 3, WORD(m, 4, WORD(m, 5, WORD(m, 6, WORD(m, 7, 0))))))))
#define PAIRS(m) PAIR(m, 0, PAIR(m, 1, PAIR(m, 2, PAIR(m, 3, 0))))
#define EACH_4(f, m) f(m), f(m + 1), f(m + 2), f(m + 3)
#define EACH_16(f, m) EACH_4(f, m), EACH_4(f, m + 4), EACH_4(f, m + 8), EACH_4(f, m + 12)
#define EACH_64(f, m) EACH_16(f, m), EACH_16(f, m + 16), EACH_16(f, m + 32), EACH_16(f, m + 48)
static const uint32_t CHOSEN_WORDS[256] = {EACH_64(WORDS, 0), EACH_64(WORDS, 64), EACH_64(WORDS, 128), EACH_64(WORDS, 192)};
static const uint32_t CHOSEN_PAIRS[16] = {EACH_16(PAIRS, 0)};
#define STORE_CHOSEN(to, from, numbers) (*(vword *)(to) = (vword)_mm256_permutevar8x32_epi32( \
    (__m256i)*(const vword *)(from), (__m256i)(splat_word(numbers) >> (vword){0, 4, 8, 12, 16, 20, 24, 28})))
#define store_lanes(to, from, lanes) STORE_CHOSEN(to, from, CHOSEN_WORDS[(lanes) & 255])
#define store_wide_lanes(to, from, lanes) STORE_CHOSEN(to, from, CHOSEN_PAIRS[(lanes) & 15])
