"""Which levels of the kernel this CPU can run."""

cdef extern from "cpu.h":
    bint runs_avx512()
    bint runs_avx512_nopopcnt()
    bint runs_avx2_vnni()
    bint runs_avx2()
    bint runs_neon_dotprod()
    bint runs_neon()


def builds():
    """Module names, fastest first."""
    runs = {
        "avx512": runs_avx512(),
        "avx512_nopopcnt": runs_avx512_nopopcnt(),
        "avx2_vnni": runs_avx2_vnni(),
        "avx2": runs_avx2(),
        "neon_dotprod": runs_neon_dotprod(),
        "neon": runs_neon(),
        "portable": True,
    }
    return [name for name in runs if runs[name]]
