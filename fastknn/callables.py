"""Proximities that the kernel does not compute: SciPy's, RapidFuzz's, and Python callables."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from .inputs import Array, refuse_masked
from .metrics import METRICS

# SciPy defines these on booleans, but computes with whatever numbers it is given.
_BOOLEAN_METRICS = (
    "dice",
    "kulczynski1",
    "kulsinski",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
    "yule",
)


class Pairwise(NamedTuple):
    values: Callable[[Array, Array], Array]  # the matrix for some queries and some rows
    pair_cost: float  # in rough nanoseconds
    block: tuple[int, int]  # queries and rows in one call
    holds_gil: bool = False
    similarity: bool | None = None  # where the function itself says


@cache
def scipy_keywords(name: str) -> tuple[str, ...]:
    """The parameters of one of SciPy's metrics. A name that it lacks is an error."""
    unknown = (
        f"unknown metric {name!r}; the compiled ones are {', '.join(METRICS)}. "
        "A callable works too, as do the other names of scipy.spatial.distance.cdist"
    )
    if not find_spec("scipy"):
        raise ValueError(f"{unknown} once SciPy is installed")
    row = np.ones((1, 2))
    measure = partial(import_module("scipy.spatial.distance").cdist, row, row, name)
    try:
        measure()
    except ValueError:
        raise ValueError(unknown) from None
    known = []
    for keyword, value in (("p", 2), ("w", row[0])):
        with suppress(TypeError):
            measure(**{keyword: value})
            known.append(keyword)
    return tuple(known)


def from_scipy(name: str, params: dict[str, Any], n_columns: int) -> Pairwise:
    cdist = import_module("scipy.spatial.distance").cdist
    dtype = bool if name in _BOOLEAN_METRICS else float
    for keyword, value in params.items():
        refuse_masked(value, keyword)

    def values(queries: Array, rows: Array) -> Array:
        return np.asarray(cdist(queries.astype(dtype), rows.astype(dtype), name, **params))

    if params:  # a bad value fails here, not in the first query
        values(np.ones((1, n_columns)), np.ones((1, n_columns)))
    n_rows = max(1, min(2048, 2**19 // n_columns))
    return Pairwise(values, 5 + n_columns, (min(64, n_rows), n_rows), similarity=False)


def is_scorer(function: Any) -> bool:
    """Whether this is one of RapidFuzz's own scorers, with at most some keywords bound.

    `functools.wraps` copies a scorer's attributes to a function that may compute anything.
    """
    if type(function) is partial and not function.args:
        return is_scorer(function.func)
    return getattr(function, "_RF_OriginalScorer", None) is function


def from_callable(function: Callable[..., Any], params: dict[str, Any]) -> Pairwise:
    if is_scorer(function):
        return _from_rapidfuzz(function, params)

    def values(queries: Array, rows: Array) -> Array:
        if rows.ndim == 2:  # or differences of uint8 would wrap, and float32 would round
            queries, rows = queries.astype(float), rows.astype(float)
        queries.flags.writeable = rows.flags.writeable = False
        each_row = list(rows)
        found = [function(query, row, **params) for query in queries for row in each_row]
        array = np.asarray(found)
        if array.dtype.kind in "biuf" and array.size == len(found):
            return array.astype(float)
        for value in found:
            if np.size(value) != 1 or np.iscomplexobj(value) or not hasattr(value, "__float__"):
                raise TypeError(f"metric must return one real number, not {value!r:.60}")
        return array.astype(float)

    return Pairwise(values, 1000, (8, 256), holds_gil=True)


def _from_rapidfuzz(scorer: Any, params: dict[str, Any]) -> Pairwise:
    if isinstance(scorer, partial):
        return _from_rapidfuzz(scorer.func, scorer.keywords | params)
    cdist = import_module("rapidfuzz.process").cdist
    params = dict(params)
    own = {
        key: params.pop(key) for key in ("processor", "score_cutoff", "score_hint") if key in params
    }
    described = scorer._RF_ScorerPy  # RapidFuzz 4 holds the flags, and 3 a function for them
    flags = described.get("scorer_flags") or described["get_scorer_flags"](**params)

    def values(queries: Array, rows: Array) -> Array:
        return np.asarray(
            cdist(
                queries.tolist(),
                rows.tolist(),
                scorer=scorer,
                scorer_kwargs=params,
                dtype=np.float64,
                **own,
            )
        )

    return Pairwise(
        values, 20, (64, 1024), similarity=flags["optimal_score"] > flags["worst_score"]
    )
