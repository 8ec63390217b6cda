"""The ways to search some rows, and what each typically costs, in rough nanoseconds."""

import math
from functools import partial
from typing import Any, NamedTuple

from .inputs import Array
from .space import Space
from .threads import spread

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")


class Costs(NamedTuple):
    build: float
    sure: float  # of a query, whatever the data
    varying: float  # of a query, in walking a tree or verifying a filter's survivors

    @property
    def query(self) -> float:
        return self.sure + self.varying

    def total(self, n_queries: float) -> float:
        return self.build + n_queries * (self.sure + self.varying)


class Site:
    """The rows that a finder is wanted for: `rows` are their numbers in `data`, rising."""

    def __init__(self, space: Space, data: Any, rows: Array, workers: int | None) -> None:
        self.space, self.kernel, self.metric = space, space.kernel, space.metric
        self.data, self.rows, self._workers = data, rows, workers
        self.finders: dict[str, Any] = {}  # those built so far on all the rows
        self._codes: dict[str, Any] = {}  # each is fitted once, for its trials and its build

    def finder(self, name: str) -> Any:
        if name not in self.finders:
            self.finders[name] = self.finder_for(name, self.rows)
        return self.finders[name]

    def finder_for(self, name: str, rows: Array) -> Any:
        kernel, in_threads = self.kernel, partial(spread, workers=self._workers)
        if pairwise := self.space.pairwise:
            return kernel.Blocks(self.space.keys, rows, pairwise.pair_cost, *pairwise.block)
        if name.endswith("_tree"):
            self.space.check(self._workers)
        if name not in self._codes:
            self._codes[name] = kernel.fit_code(name, self.metric, self.data, self.rows, in_threads)
        return kernel.build_finder(
            name, self._codes[name], self.metric, self.data, rows, in_threads
        )

    def typical_costs(self, name: str, n_rows: int, k: int, n_queries: float = math.inf) -> Costs:
        if pairwise := self.space.pairwise:
            return Costs(0, n_rows * pairwise.pair_cost, 0)
        return Costs(
            **self.kernel.typical_costs(name, self.metric, self.data, n_rows, k, n_queries)
        )


def candidates(space: Space, algorithm: str) -> list[str]:
    """The methods that may serve the space's metric; none if the algorithm cannot."""
    names: list[str] = space.kernel.methods_for(space.metric)
    if algorithm.endswith("_tree"):
        return [algorithm] if "kd_tree" in names else []
    return names if algorithm == "auto" else [name for name in names if name != "kd_tree"]


def check_algorithm(space: Space, algorithm: Any) -> None:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if algorithm != "auto" and not candidates(space, algorithm):
        raise ValueError(
            f"algorithm {algorithm!r} cannot serve metric {space.given!r}; use 'auto' or 'brute'"
        )
