"""The search kernel: Cython, written once and compiled for each instruction set.

A search is *filter and refine*. A `Metric` is the one definition of a distance. It also embeds
rows in a geometry where a lower bound on that distance is cheap. A `Method` builds a `Searcher`,
which uses such a bound to rule rows out. The rows that are left, the candidates, are measured
exactly, lowest bound first, into the query's `Collector`, whose threshold then tightens the filter.

Only exact distances ever reach a collector. A searcher may speculate on a tighter threshold, but
exact distances must then confirm it, or the query is searched again. So a filter needs just one
property to be right: it never overestimates. That is why the method, the instruction set and the
threads change the time and never the answer.

kernel.pxi lists the folders, lowest layer first. They make one translation unit, so that the
collector and the metrics are inlined into each method's loops. docs/architecture.md follows a
query through them, and docs/proofs.md proves each bound.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from .isa import cpu

if TYPE_CHECKING:
    from . import kernel
else:
    kernel = ModuleType("kernel")  # takes the names of the build that is in use

__all__ = ["available_levels", "current_level", "kernel", "use_level"]

# For each level, the fastest build that was compiled and that this CPU runs. Best level first.
_BUILDS: dict[str, str] = {}
for _build in cpu.builds():
    if find_spec(_module := f"{__name__}.isa.{_build}"):
        _BUILDS.setdefault(_build.partition("_")[0], _module)


def available_levels() -> list[str]:
    return list(_BUILDS)


def current_level() -> str:
    return kernel.__name__.rpartition(".")[2].partition("_")[0]


def _load(level: str) -> None:
    if level not in _BUILDS:
        raise ValueError(
            f"FASTKNN_SIMD level {level!r} is not one that this CPU runs: {', '.join(_BUILDS)}"
        )
    vars(kernel).update(vars(import_module(_BUILDS[level])))


@contextmanager
def use_level(level: str) -> Iterator[None]:
    """For tests. It affects every thread, and an index works only on the level that built it."""
    before = current_level()
    _load(level)
    try:
        yield
    finally:
        _load(before)


_load(os.environ.get("FASTKNN_SIMD", "").strip().lower() or available_levels()[0])
