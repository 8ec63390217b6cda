"""Compiles the kernel once for each instruction set of the target architecture."""

import os
import platform
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

ISA = Path("fastknn/_kernel/isa")
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [f"-mavx512{name}" for name in ("f", "bw", "dq", "vl", "vnni", "vpopcntdq")]
# Module name and flags; isa/cpu.h checks for the same features.
LEVELS = {
    "x86_64": {"avx512": AVX2 + AVX512, "avx2": AVX2},
    "aarch64": {"neon_dotprod": ["-march=armv8.2-a+dotprod"], "neon": []},
}
FLAGS = [
    "-O3",
    "-g0",
    "-ffp-contract=off",  # a fused multiply-add would change the bits of a distance
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "cpow": True,
    "auto_pickle": False,
}


def extension(source: Path, flags: list[str]) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(ISA), numpy.get_include()],
        depends=[str(header) for header in ISA.glob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION")],
        extra_compile_args=FLAGS + flags,
    )


def level(name: str, flags: list[str]) -> Extension:
    # Inline functions take their loop bounds and steps as constants, so they must be inlined.
    always_inline = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
    unroll = "--param=max-completely-peeled-insns=1000"  # or GCC spills the tile
    return extension(ISA / f"{name}.pyx", [f"-DLEVEL_{name}", always_inline, unroll, *flags])


def architecture() -> str:
    """The target CPU, by the name that Linux gives it."""
    name = sysconfig.get_platform().rpartition("-")[2]
    if name == "universal2":
        # A level's flags suit only one of macOS's two architectures, so build for this CPU alone.
        name = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
        name = name.removeprefix("-arch ")
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


levels = {**LEVELS.get(architecture(), {}), "portable": []}
plain = [ISA / "cpu.pyx", *(path for path in Path("fastknn").rglob("*.pyx") if path.parent != ISA)]
extensions = [level(*item) for item in levels.items()] + [extension(path, []) for path in plain]

setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
