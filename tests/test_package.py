"""The package as installed: its stubs, and what importing it loads."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import run_python

import fastknn
from fastknn._kernel import cpu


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
    modules = [f"fastknn._kernel.{name}" for name in ["cpu", "tally", *cpu.builds()]]
    settings = Path(__file__).parents[1] / "pyproject.toml"
    # The stubs leave out the classes that only the kernel itself uses.
    options = ["--ignore-missing-stub", "--mypy-config-file", settings]
    command = [sys.executable, "-m", "mypy.stubtest", *options, *modules]
    done = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
