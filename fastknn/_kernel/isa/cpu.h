/* One check for each feature that setup.py compiles a level with. */
#if defined(__x86_64__)
/* The builtin also asks XGETBV whether the operating system saves the registers. */
#define HAS __builtin_cpu_supports
#define runs_avx2() (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))
#define runs_avx512() (runs_avx2() && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") \
                       && HAS("avx512vl") && HAS("avx512vnni") && HAS("avx512vpopcntdq"))
#else
#define runs_avx2() 0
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
#else
#define runs_neon_dotprod() 0
#endif
