"""The compiled kernel, and the choice of its instruction set.

Start reading at engine.pxi.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from . import cpu

# For each level, the fastest build that was compiled and that this CPU runs. Best level first.
_BUILDS: dict[str, str] = {}
for _build in cpu.builds():
    if find_spec(f"{__name__}.{_build}"):
        _BUILDS.setdefault(_build.partition("_")[0], _build)


def available_levels() -> list[str]:
    return list(_BUILDS)


def _load(level: str) -> ModuleType:
    if level not in _BUILDS:
        raise ValueError(
            f"FASTKNN_SIMD level {level!r} is not one that this CPU runs: {', '.join(_BUILDS)}"
        )
    return import_module(f"{__name__}.{_BUILDS[level]}")


_level = os.environ.get("FASTKNN_SIMD", "").strip().lower() or available_levels()[0]
_module = _load(_level)


def current_level() -> str:
    return _level


def current_kernel() -> ModuleType:
    return _module


@contextmanager
def use_level(level: str) -> Iterator[None]:
    """Indexes built inside the block use this level. For tests: it affects every thread."""
    global _level, _module
    before = _level, _module
    _level, _module = level, _load(level)
    try:
        yield
    finally:
        _level, _module = before
