"""Compiles the kernel once for each instruction set of the target architecture."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ISA = Path("fastknn/_kernel/isa")
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt", "-mf16c"]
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
    "-DNPY_NO_DEPRECATED_API=NPY_1_22_API_VERSION",
]
GCC_FLAGS = ["--param=max-completely-peeled-insns=1000"]  # or it spills the tile
ZIG_SPELLINGS = {"-march=armv8.2-a+dotprod": "-mcpu=generic+v8_2a+dotprod"}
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
        extra_compile_args=FLAGS + flags,
    )


def level(name: str, flags: list[str]) -> Extension:
    # Inline functions take their loop bounds and steps as constants, so they must be inlined.
    always_inline = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
    return extension(ISA / f"{name}.pyx", [f"-DLEVEL_{name}", always_inline, *flags])


def architecture() -> str:
    """The target CPU, by the name that Linux gives it."""
    name = sysconfig.get_platform().rpartition("-")[2]
    if name == "universal2":
        # A level's flags suit only one of macOS's two architectures, so build for this CPU alone.
        name = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
        name = name.removeprefix("-arch ")
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


class BuildWithUnixCompiler(build_ext):
    """GCC or clang, whichever `CC` or Python itself names."""

    def build_extensions(self) -> None:
        command = [*self.compiler.compiler, "-dM", "-E", "-xc", os.devnull]
        if b"__clang__" not in subprocess.check_output(command):
            for module in self.extensions:
                module.extra_compile_args += GCC_FLAGS
        super().build_extensions()


class BuildWithZig(build_ext):
    """MSVC has no vector extensions, so Windows uses the clang in the package `ziglang`."""

    def build_extension(self, module: Extension) -> None:
        free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
        python = f"python{sys.version_info.major}{sys.version_info.minor}"
        built = Path(self.build_temp, f"{module.name}.pyd")  # zig leaves other files beside it
        built.parent.mkdir(parents=True, exist_ok=True)
        command = [
            *(sys.executable, "-m", "ziglang", "cc", f"--target={architecture()}-windows-gnu"),
            *("-shared", "-s", "-DMS_WIN64", *module.sources, "-o", str(built)),
            *shlex.split(os.environ.get("CFLAGS", ""), posix=os.name != "nt"),
            *(ZIG_SPELLINGS.get(flag, flag) for flag in module.extra_compile_args),
            *(f"-I{folder}" for folder in module.include_dirs + self.include_dirs),
            f"-L{Path(sys.base_prefix, 'libs')}",
            *(["-DPy_GIL_DISABLED=1", f"-l{python}t"] if free_threaded else [f"-l{python}"]),
        ]
        subprocess.run(command, check=True)
        target = Path(self.get_ext_fullpath(module.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(built, target)


windows = sysconfig.get_platform().startswith("win")
levels = {**LEVELS.get(architecture(), {}), "portable": []}
plain = [ISA / "cpu.pyx", *(path for path in Path("fastknn").rglob("*.pyx") if path.parent != ISA)]
extensions = [level(*item) for item in levels.items()] + [extension(path, []) for path in plain]

setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=DIRECTIVES),
    cmdclass={"build_ext": BuildWithZig if windows else BuildWithUnixCompiler},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
