"""Compiles the kernel once for each instruction set of the target architecture.

FASTKNN_LEVELS="avx2 portable" builds only those levels.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ISA = Path("fastknn/_kernel/isa")
KERNEL = ISA / "level.pyx"
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt", "-mf16c"]
AVX512 = [f"-mavx512{name}" for name in ("f", "bw", "dq", "vl", "vnni")]
# Each level's flags; isa/cpu.h checks for the same features.
LEVELS = {
    "x86_64": {
        "avx512": [*AVX2, *AVX512, "-mavx512vpopcntdq"],
        "avx512_nopopcnt": AVX2 + AVX512,
        "avx2_vnni": [*AVX2, "-mavxvnni"],
        "avx2": AVX2,
    },
    "aarch64": {"neon_dotprod": ["-march=armv8.2-a+dotprod"], "neon": []},
}
FLAGS = [
    "-O3",
    "-g0",
    "-ffp-contract=off",  # a fused multiply-add would change the bits of a distance
    "-fno-lto",  # conda's Python asks for it, and each file would be compiled twice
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
    "freethreading_compatible": True,
}


def module_name(source: Path) -> str:
    return ".".join(source.with_suffix("").parts)


def extension(name: str, source: Path, flags: Sequence[str] = (), **options) -> Extension:
    return Extension(
        name,
        [str(source)],
        include_dirs=[str(ISA), numpy.get_include()],
        depends=[str(header) for header in ISA.glob("*.h")],
        extra_compile_args=[*FLAGS, *flags],
        **options,
    )


def level(name: str, flags: list[str], kernel: Path) -> Extension:
    """The kernel's C file, compiled under a level's name."""
    # Our inline functions take their loop bounds and steps as constants, so they must be inlined.
    # Cython marks them as it does its own helpers, which are better left alone.
    ours = rb"\bCYTHON_INLINE(?= [^(\n]*\b__pyx_f)"
    code = re.sub(ours, b"inline __attribute__((always_inline))", kernel.read_bytes())
    source = kernel.with_stem(name)
    source.write_bytes(b'#include "glue.h"\n' + code)
    shutil.copystat(kernel, source)  # so that an unchanged kernel is not compiled again
    family = name.partition("_")[0]
    return extension(
        module_name(ISA / name),
        source,
        [f"-DLEVEL_{family}", f"-DLEVEL_{name}", f"-DPyInit_kernel=PyInit_{name}", *flags],
        optional=name == "avx2_vnni",  # it needs GCC 11 and binutils 2.36, or clang 12
    )


def narrow_universal2() -> None:
    """A level's flags suit only one of macOS's two architectures, so build for this CPU alone."""
    system, _, name = sysconfig.get_platform().rpartition("-")
    if name == "universal2" and "ARCHFLAGS" not in os.environ:
        cpu = platform.machine()
        wheel_tag = "macosx-11.0-arm64" if cpu == "arm64" else f"{system}-{cpu}"
        os.environ.update(ARCHFLAGS=f"-arch {cpu}", _PYTHON_HOST_PLATFORM=wheel_tag)


def architecture() -> str:
    """The target CPU, by the name that Linux gives it."""
    name = sysconfig.get_platform().rpartition("-")[2]
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


class BuildWithUnixCompiler(build_ext):
    """GCC or clang, whichever `CC` or Python itself names."""

    def build_extensions(self) -> None:
        version = subprocess.check_output([*self.compiler.compiler, "--version"])
        if b"Free Software Foundation" in version:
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


narrow_universal2()
windows = sysconfig.get_platform().startswith("win")
levels = {**LEVELS.get(architecture(), {}), "portable": []}
plain = [path for path in Path("fastknn").rglob("*.pyx") if path != KERNEL]
sources = {"fastknn._kernel.kernel": KERNEL} | {module_name(path): path for path in plain}
kernel, *others = cythonize(
    [extension(*item) for item in sources.items()],
    build_dir="build/cython",
    compiler_directives=DIRECTIVES,
)
chosen = os.environ.get("FASTKNN_LEVELS", "").split() or levels

setup(
    # The long compilations go first, so that the cores finish together.
    ext_modules=[*(level(name, levels[name], Path(*kernel.sources)) for name in chosen), *others],
    cmdclass={"build_ext": BuildWithZig if windows else BuildWithUnixCompiler},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
