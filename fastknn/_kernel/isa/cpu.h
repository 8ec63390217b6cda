/* One check for each feature that setup.py compiles a level with. */
#include <stdint.h>

#if defined(__x86_64__)
/* Read directly, because __builtin_cpu_supports finds nothing in a DLL that zig has linked. */
typedef struct { uint32_t eax, ebx, ecx, edx; } Registers;

static Registers cpuid(uint32_t leaf, uint32_t subleaf) {
    Registers r;
    __asm__("cpuid" : "=a"(r.eax), "=b"(r.ebx), "=c"(r.ecx), "=d"(r.edx) : "a"(leaf), "c"(subleaf));
    return r;
}

/* Which registers the operating system saves. The instruction faults unless OSXSAVE is set. */
static uint32_t saved_state(void) {
    uint32_t low;
    __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
    return low;
}

#define HAS(bits, wanted) (((bits) & (wanted)) == (wanted))
#define BIT(number) (1u << (number))

static int runs_avx2(void) {
    const uint32_t fma = BIT(12), popcnt = BIT(23), osxsave = BIT(27), avx = BIT(28), f16c = BIT(29);
    const uint32_t bmi = BIT(3), avx2 = BIT(5), bmi2 = BIT(8);
    const uint32_t xmm = BIT(1), ymm = BIT(2);
    return cpuid(0, 0).eax >= 7
        && HAS(cpuid(1, 0).ecx, fma | popcnt | osxsave | avx | f16c)
        && HAS(cpuid(7, 0).ebx, bmi | avx2 | bmi2)
        && HAS(saved_state(), xmm | ymm);
}

static int runs_avx2_vnni(void) {
    const uint32_t avx_vnni = BIT(4);
    return runs_avx2() && cpuid(7, 0).eax >= 1 && HAS(cpuid(7, 1).eax, avx_vnni);
}

static int runs_avx512_nopopcnt(void) {
    const uint32_t f = BIT(16), dq = BIT(17), bw = BIT(30), vl = BIT(31);
    const uint32_t vnni = BIT(11);
    const uint32_t masks = BIT(5), zmm_upper_halves = BIT(6), zmm_16_to_31 = BIT(7);
    return runs_avx2()
        && HAS(cpuid(7, 0).ebx, f | dq | bw | vl)
        && HAS(cpuid(7, 0).ecx, vnni)
        && HAS(saved_state(), masks | zmm_upper_halves | zmm_16_to_31);
}

static int runs_avx512(void) {
    const uint32_t vpopcntdq = BIT(14);
    return runs_avx512_nopopcnt() && HAS(cpuid(7, 0).ecx, vpopcntdq);
}
#else
#define runs_avx2() 0
#define runs_avx2_vnni() 0
#define runs_avx512_nopopcnt() 0
#define runs_avx512() 0
#endif

#if defined(__aarch64__)
#define runs_neon() 1
#else
#define runs_neon() 0
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define runs_neon_dotprod() ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
static int runs_neon_dotprod(void) {
    int found = 0;
    size_t size = sizeof found;
    return sysctlbyname("hw.optional.arm.FEAT_DotProd", &found, &size, NULL, 0) == 0 && found;
}
#elif defined(__aarch64__) && defined(_WIN32)
#include <windows.h>
#define runs_neon_dotprod() IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE)
#else
#define runs_neon_dotprod() 0
#endif
