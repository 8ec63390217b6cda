"""The package as installed: its stubs, its version and what importing it loads."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from harness import run_python

import fastknn


def test_the_version_is_the_installed_one():
    assert fastknn.__version__ == version("fastknn")


def test_searching_and_classifying_load_no_library_but_numpy():
    loaded = run_python("""
        import sys
        fastknn.knn([[0], [1]], [[0]], ["a", "b"])
        fastknn.search(["a", "b"])
        print(*{name.partition(".")[0] for name in sys.modules})
    """)
    extras = {"scipy", "sklearn", "pandas", "polars", "pyarrow", "matplotlib", "tqdm", "rapidfuzz"}
    assert not extras.intersection(loaded.split())


def test_stubs_match_the_extensions():
    pytest.importorskip("mypy")
    package = Path(fastknn.__file__).parent
    modules = [f"fastknn._kernel.{stub.stem}" for stub in package.glob("_kernel/*.pyi")]
    assert modules
    settings = Path(__file__).parents[1] / "pyproject.toml"
    command = [sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", settings, *modules]
    done = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
