from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, Self, TypeAlias, final

from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

_Array: TypeAlias = NDArray[Any]
_Spread: TypeAlias = Callable[[Callable[[int, int], Any], int, float], list[Any]]

class Geometry(IntEnum):
    NO_GEOMETRY = 0
    L2 = 1
    L1 = 2
    L_INFINITY = 3
    NEGATED_DOT = 4
    DIFFERING_BITS = 5
    DIFFERING_SHARE = 6

@final
class Rows:
    array: _Array
    is_unchecked: bool
    def __new__(cls, array: _Array) -> Self: ...
    def within(self, largest: float, start: int, stop: int) -> bool: ...
    def check_as_read(self, largest: float, refuse: Callable[[], object]) -> None: ...
    def mark_checked(self) -> None: ...

def first_numbers(count: int) -> _Array: ...

@disjoint_base
class Metric:
    geometry: Geometry
    n_columns: int
    n_axes: int
    cost: float
    is_tight: bool
    def __init__(self, n_columns: int, geometry: Geometry = ..., passes: float = ...) -> None: ...

class SquaredEuclidean(Metric): ...
class Euclidean(SquaredEuclidean): ...
class Manhattan(Metric): ...
class Chebyshev(Metric): ...
class InnerProduct(Metric): ...
class Cosine(Metric): ...
class Haversine(Metric): ...
class Hamming(Metric): ...
class Jaccard(Metric): ...
class PackedHamming(Metric): ...

@disjoint_base
class Minkowski(Metric):
    def __init__(
        self, n_columns: int, p: float, weights: ArrayLike, factors: ArrayLike, origin: ArrayLike
    ) -> None: ...

@disjoint_base
class Mahalanobis(Metric):
    def __init__(self, n_columns: int, factor: ArrayLike, origin: ArrayLike) -> None: ...

@disjoint_base
class Correlation(Cosine): ...

@disjoint_base
class Levenshtein(Metric):
    typical_length: float
    def __init__(self, typical_length: float) -> None: ...

@disjoint_base
class Code:
    name: str

def methods_for(metric: Metric) -> list[str]: ...
def fit_code(
    name: str, metric: Metric, data: Rows, rows: _Array, spread: _Spread
) -> Code | None: ...
def build_finder(
    name: str,
    code: Code | None,
    metric: Metric,
    data: Rows,
    rows: _Array,
    spread: _Spread,
    n_queries: float = ...,
) -> Finder: ...
def typical_costs(
    name: str, metric: Metric, data: Rows, n_rows: int, k: float, n_queries: float
) -> dict[str, float]: ...
def verifying_cost(metric: Metric, data: Rows) -> float: ...
def effective_dimensions(metric: Metric, data: Rows, rows: _Array) -> float: ...

@disjoint_base
class Finder:
    name: str
    n_rows: int
    rows: _Array
    batch: int
    divisible: bool
    query_cost: float

@final
class Scan(Finder):
    def __init__(self, metric: Metric, rows: _Array) -> None: ...

@final
class TextScan(Finder):
    def __init__(self, metric: Metric, rows: _Array) -> None: ...

@final
class Blocks(Finder):
    def __init__(
        self,
        keys_of: Callable[[_Array, _Array], _Array],
        rows: _Array,
        pair_cost: float,
        batch: int,
        block: int,
    ) -> None: ...

@final
class Screen(Finder):
    def __init__(
        self, code: Code, data: Rows, rows: _Array, spread: _Spread, may_sift: bool = ...
    ) -> None: ...

@final
class Sieve(Finder):
    def __init__(self, metric: Metric, data: Rows, rows: _Array, keeps_block: bool) -> None: ...

@final
class Tree(Finder):
    def __init__(
        self, metric: Metric, data: Rows, rows: _Array, balls: bool, spread: _Spread
    ) -> None: ...
    def order_of(
        self, metric: Metric, queries: Rows, numbers: _Array, spread: _Spread
    ) -> _Array: ...

@final
class Engine:
    metric: Metric
    data: Rows
    finders: tuple[Finder, ...]
    query_cost: float
    batch_cost: float
    batch: int
    def __init__(self, metric: Metric, data: Rows, finders: Iterable[Finder]) -> None: ...
    def quick(
        self,
        queries: object,
        k: object,
        workers: object,
        largest: float,
        capacity: int | None = ...,
        tolerance: float = ...,
    ) -> tuple[_Array, _Array] | None: ...

def quick_scan(
    build_metric: Callable[[], Metric],
    data: object,
    queries: object,
    k: object,
    workers: object,
    largest: float,
    capacity: int | None,
    tolerance: float,
) -> tuple[_Array, _Array] | None: ...

@final
class Ragged:
    lines: _Array
    counts: _Array
    def move_to(self, offsets: _Array, keys: _Array, rows: _Array) -> None: ...

@final
class Search:
    batch: int
    filtering: float
    n_measured: int
    def __init__(
        self,
        engine: Engine,
        queries: Rows,
        k: int | None,
        *,
        capacity: int | None = ...,
        tolerance: float = ...,
        radii: _Array | None = ...,
        subset: _Array | None = ...,
        skips_own_row: bool = ...,
        mask: _Array | None = ...,
        groups: _Array | None = ...,
        query_groups: _Array | None = ...,
        most_found: int = ...,
        ordered: bool = ...,
        trial: bool = ...,
    ) -> None: ...
    def cancel(self) -> None: ...
    def visit_in(self, order: _Array | None) -> None: ...
    def merge_from(self, parts: Iterable[Ragged]) -> None: ...
    def fill(self, keys: _Array, rows: _Array, start: int, stop: int) -> None: ...
    def take(self, start: int, stop: int) -> tuple[_Array, _Array, _Array]: ...
    def gather(self, start: int, stop: int, part: int = ..., n_parts: int = ...) -> Ragged: ...
