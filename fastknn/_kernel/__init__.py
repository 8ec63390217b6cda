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
import sys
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
    # It takes the names of the level that is in use.
    kernel = sys.modules[f"{__name__}.kernel"] = ModuleType(f"{__name__}.kernel")

__all__ = ["available_levels", "current_level", "kernel", "use_level"]

_LEVELS = [level for level in cpu.builds() if find_spec(f"{__name__}.isa.{level}")]


def available_levels() -> list[str]:
    """Those that were compiled and that this CPU runs, fastest first."""
    return list(_LEVELS)


def current_level() -> str:
    return kernel.__spec__.name.rpartition(".")[2]


def _load(level: str) -> None:
    if level not in _LEVELS:
        raise ValueError(
            f"FASTKNN_SIMD level {level!r} is not one that was built and that this CPU runs: "
            + ", ".join(_LEVELS)
        )
    vars(kernel).update(vars(import_module(f"{__name__}.isa.{level}")), __name__=kernel.__name__)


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
