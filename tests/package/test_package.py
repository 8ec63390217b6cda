"""The package as installed: its stubs, and what importing it loads."""

import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import run_python

import fastknn
from fastknn._kernel.isa import cpu

ROOT = Path(__file__).parents[2]


def test_searching_and_classifying_load_no_library_but_numpy():
    loaded = run_python("""
        import sys
        fastknn.knn([[0], [1]], [[0]], ["a", "b"])
        fastknn.search(["a", "b"])
        print(*{name.partition(".")[0] for name in sys.modules})
    """)
    extras = {"scipy", "sklearn", "pandas", "polars", "pyarrow", "matplotlib", "tqdm", "rapidfuzz"}
    assert not extras.intersection(loaded.split())


def test_stubs_match_the_extensions(tmp_path):
    pytest.importorskip("mypy")
    package = Path(fastknn.__file__).parent
    built = package.rglob("*" + sysconfig.get_config_var("EXT_SUFFIX"))
    names = [path.relative_to(package.parent).as_posix().partition(".")[0] for path in built]
    modules = [name.replace("/", ".") for name in names if "/isa/" not in name]
    modules += ["fastknn._kernel.isa.cpu", "fastknn._kernel.kernel"]
    (allowed := tmp_path / "allowed").write_text(r".*\.__test__")  # Cython's table of doctests
    options = ["--allowlist", allowed, "--mypy-config-file", ROOT / "pyproject.toml"]
    command = [sys.executable, "-m", "mypy.stubtest", *options, *modules]
    shutil.copytree(package, tmp_path / "fastknn")  # mypy cannot work inside site-packages
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="reads /proc")
def test_the_cpu_check_agrees_with_linux():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    avx2 = {"avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt"}
    avx512 = avx2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"}
    needs = {
        "avx512": avx512 | {"avx512_vpopcntdq"},
        "avx512_nopopcnt": avx512,
        "avx2_vnni": avx2 | {"avx_vnni"},
        "avx2": avx2,
        "portable": set(),
    }
    assert cpu.builds() == [level for level in needs if needs[level] <= listed]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_extension_turns_the_gil_on():
    printed = run_python("""
        import sys
        fastknn.knn([[0], [1]], [[0]], ["a", "b"])
        print(sys._is_gil_enabled())
    """)
    assert printed.split() == ["False"]


def test_a_level_that_was_not_built_is_passed_over(tmp_path):
    faster = [f"{name}.*" for name in cpu.builds() if name != "portable"]
    package = Path(fastknn.__file__).parent
    shutil.copytree(package, tmp_path / "fastknn", ignore=shutil.ignore_patterns(*faster))
    # Without `site`, an editable install cannot supply the missing builds.
    path = [str(tmp_path), *sys.path]
    code = f"import sys; sys.path = {path}; import fastknn; fastknn.show_config()"
    shown = subprocess.check_output([sys.executable, "-Sc", code], env={}, text=True)
    assert "instruction set: portable" in shown


@pytest.mark.skipif(not sysconfig.get_config_var("CC"), reason="this Python names no compiler")
@pytest.mark.parametrize("flags", ["-O3", "-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_a_build_with_inexact_arithmetic_is_refused(flags):
    header = ROOT / "fastknn/_kernel/isa/vector.h"
    compiler = sysconfig.get_config_var("CC").split()
    done = subprocess.run([*compiler, flags, "-E", header], capture_output=True, text=True)
    assert ("needs IEEE arithmetic" in done.stderr) == (flags != "-O3")
