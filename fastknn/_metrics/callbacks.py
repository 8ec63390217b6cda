"""Proximities that the kernel does not compute: SciPy's, RapidFuzz's, and Python callables."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._data import objects
from .._data.numbers import number_rows
from .._data.table import Array, Floats, Table, refuse_masked
from .._data.tensors import from_tensor
from .._kernel import kernel
from .definition import Definition, Params
from .registry import METRICS

# Rough nanoseconds for a pair, and the queries and rows of one call.
_PYTHON_COST, _PYTHON_BLOCK = 1000, (8, 256)
_RAPIDFUZZ_COST, _RAPIDFUZZ_BLOCK = 20, (64, 1024)
_SCIPY_COST, _SCIPY_BLOCK = 5, (64, 2048)  # each column adds one to this cost
_SCIPY_CELLS = 2**19  # wide rows come in smaller blocks, of at most so many cells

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
# Between two rows of zeros SciPy gives 0 / 0 for these. They are copies, so they are at 0.
_RATIOS = ("braycurtis", "dice", "sokalsneath")


@cache
def define_scipy(name: str) -> Definition:
    """SciPy itself is asked whether it has this metric, and which parameters that takes."""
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
    return Definition(partial(_build_scipy, name), params=tuple(known), is_compiled=False)


def _build_scipy(name: str, data: Table, /, **params: Any) -> kernel.Metric:
    cdist, n_columns = import_module("scipy.spatial.distance").cdist, data.n_columns
    dtype = bool if name in _BOOLEAN_METRICS else float
    for keyword, value in params.items():
        refuse_masked(value, keyword)
        params[keyword] = from_tensor(value)

    def values(queries: Array, rows: Array) -> Array:
        found: Floats = cdist(queries.astype(dtype), rows.astype(dtype), name, **params)
        if name in _RATIOS:
            found[np.ix_(~queries.any(axis=1), ~rows.any(axis=1))] = 0
        return found

    if params:  # a bad value fails here, not in the first query
        values(np.ones((1, n_columns)), np.ones((1, n_columns)))
    n_queries, n_rows = (max(1, min(size, _SCIPY_CELLS // n_columns)) for size in _SCIPY_BLOCK)
    return kernel.Callback(n_columns, values, _SCIPY_COST + n_columns, (n_queries, n_rows))


def define_callable(
    function: Callable[..., Any], params: Params, similarity: bool, data: Any
) -> Definition:
    """A RapidFuzz scorer runs in RapidFuzz's batch code, and itself says if it is a similarity."""
    if is_scorer := _is_scorer(function):
        data = objects.sole_column(data)  # any other callable gets a frame's rows whole
        values, similarity = _rapidfuzz_values(function, params)
    else:
        values = partial(_call_on_pairs, function, params)
    has_numbers, has_strings = objects.holds_numbers(data), objects.holds_strings(data)
    cost, block = (
        (_RAPIDFUZZ_COST, _RAPIDFUZZ_BLOCK) if is_scorer else (_PYTHON_COST, _PYTHON_BLOCK)
    )

    def convert(rows: Any, name: str, like: Table | None) -> Table:
        rows = objects.sole_column(rows) if is_scorer else rows
        if has_numbers:
            return number_rows(rows, name, like)
        return objects.object_rows(rows, name, like, has_strings)

    def keys(queries: Array, rows: Array) -> Floats:
        return -values(queries, rows) if similarity else values(queries, rows)

    return Definition(
        lambda rows, /, **_: kernel.Callback(rows.n_columns, keys, cost, block),
        convert=convert,
        tie_power=0,
        is_similarity=bool(similarity),
        is_compiled=False,
        holds_gil=not is_scorer,
    )


def _is_scorer(function: object) -> bool:
    """Whether this is one of RapidFuzz's own scorers, with at most some keywords bound.

    `functools.wraps` copies a scorer's attributes to a function that may compute anything.
    """
    if type(function) is partial and not function.args:
        return _is_scorer(function.func)
    return getattr(function, "_RF_OriginalScorer", None) is function


def _call_on_pairs(
    function: Callable[..., Any], params: Params, queries: Array, rows: Array
) -> Floats:
    if rows.ndim == 2:  # or differences of uint8 would wrap, and float32 would round
        queries, rows = queries.astype(float), rows.astype(float)
    queries.flags.writeable = rows.flags.writeable = False
    each_row = list(rows)
    found = [function(query, row, **params) for query in queries for row in each_row]
    array = np.asarray(found)
    if array.dtype.kind not in "biuf" or array.size != len(found):
        for value in found:
            if np.size(value) != 1 or np.iscomplexobj(value) or not hasattr(value, "__float__"):
                raise TypeError(f"metric must return one real number, not {value!r:.60}")
    return array.astype(float)


def _rapidfuzz_values(scorer: Any, params: Params) -> tuple[Callable[[Array, Array], Floats], bool]:
    """A function for the scores of all pairs, and whether larger ones are nearer."""
    if isinstance(scorer, partial):
        return _rapidfuzz_values(scorer.func, {**scorer.keywords, **params})
    rest = dict(params)
    own = {key: rest.pop(key) for key in ("processor", "score_cutoff", "score_hint") if key in rest}
    cdist = import_module("rapidfuzz.process").cdist
    score = partial(cdist, scorer=scorer, scorer_kwargs=rest, dtype=np.float64, **own)
    described = scorer._RF_ScorerPy  # RapidFuzz 4 holds the flags, and 3 a function for them
    flags = described.get("scorer_flags") or described["get_scorer_flags"](**rest)
    is_similarity = flags["optimal_score"] > flags["worst_score"]
    return lambda queries, rows: score(queries.tolist(), rows.tolist()), is_similarity
