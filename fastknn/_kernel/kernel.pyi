from collections.abc import Callable, Iterable
from typing import Protocol, Self, TypeAlias, TypeVar, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

_Array: TypeAlias = NDArray[np.generic]
_Keys: TypeAlias = NDArray[np.float64]
_Ids: TypeAlias = NDArray[np.int64]
_RowIds: TypeAlias = NDArray[np.int32]
_T = TypeVar("_T")

class _ParallelFor(Protocol):
    def __call__(self, task: Callable[[int, int], _T], count: int, cost: float, /) -> list[_T]: ...

@final
class Matrix:
    array: _Array
    is_unchecked: bool
    removed_at: NDArray[np.uint32] | None
    n_removed: int
    def __new__(cls, array: _Array) -> Self: ...
    def mark_removed(self, removed_at: NDArray[np.uint32] | None, n_removed: int) -> None: ...
    def mark_unchecked(self, refuse: Callable[[], object]) -> None: ...

@disjoint_base
class Metric:
    n_columns: int
    n_axes: int
    cost: float
    needs_bytes: bool
    domain: str
    def __init__(self, n_columns: int) -> None: ...
    def first_invalid(self, rows: Matrix, start: int, stop: int) -> int: ...
    def check_all(self, rows: Matrix, parallel_for: _ParallelFor) -> None: ...

class SquaredEuclidean(Metric): ...
class Euclidean(SquaredEuclidean): ...
class Manhattan(Metric): ...
class Chebyshev(Metric): ...
class InnerProduct(Metric): ...
class Cosine(Metric): ...
class Hamming(Metric): ...
class Jaccard(Metric): ...
class PackedHamming(Metric): ...

@disjoint_base
class Correlation(Cosine): ...

@disjoint_base
class Minkowski(Metric):
    def __init__(
        self, n_columns: int, p: float, weights: ArrayLike, factors: ArrayLike, origin: ArrayLike
    ) -> None: ...

@disjoint_base
class Mahalanobis(Metric):
    def __init__(self, n_columns: int, factor: ArrayLike, origin: ArrayLike) -> None: ...

@disjoint_base
class Haversine(Metric):
    def __init__(self, n_columns: int, latitude: int) -> None: ...

class Geo(Haversine): ...

@disjoint_base
class IncompleteMetric(Metric):
    def __init__(
        self, n_columns: int, weights: _Array, largest_cells: _Array, passes: float
    ) -> None: ...

@disjoint_base
class NanEuclidean(IncompleteMetric):
    def __init__(self, n_columns: int, is_squared: bool) -> None: ...

class Gower(IncompleteMetric):
    def __init__(
        self, n_columns: int, weights: _Array, ranges: _Array, is_ranked: _Array
    ) -> None: ...

@disjoint_base
class Levenshtein(Metric):
    def __init__(self, typical_length: float) -> None: ...

@disjoint_base
class TokenMetric(Metric): ...

class SparseMetric(TokenMetric):
    def __init__(self, n_columns: int, typical_length: float) -> None: ...

class SparseSquaredEuclidean(SparseMetric): ...
class SparseEuclidean(SparseSquaredEuclidean): ...
class SparseManhattan(SparseMetric): ...
class SparseChebyshev(SparseMetric): ...
class SparseInnerProduct(SparseMetric): ...
class SparseCosine(SparseMetric): ...
class SparseHamming(SparseMetric): ...
class SparseJaccard(SparseMetric): ...

@disjoint_base
class SparseMinkowski(SparseMetric):
    def __init__(self, n_columns: int, typical_length: float, dense: Minkowski) -> None: ...

class Trigram(TokenMetric):
    def __init__(self, typical_length: float) -> None: ...

def pack_compressed(offsets: _Ids, columns: _RowIds, values: _Keys, rows: _Array) -> bool: ...

@final
class Callback(Metric):
    def __init__(
        self,
        n_columns: int,
        keys_of: Callable[[_Array, _Array], _Keys],
        cost: float,
        shape: tuple[int, int],
    ) -> None: ...

@final
class Cost:
    build: float
    fixed: float
    variable: float
    def __new__(cls, build: float, fixed: float, variable: float) -> Self: ...
    def total(self, n_queries: float) -> float: ...

@final
class Problem:
    metric: Metric
    data: Matrix
    row_ids: _RowIds
    n_queries: float
    k: int
    parallel_for: _ParallelFor
    allows_one_block: bool
    def __new__(
        cls,
        metric: Metric,
        data: Matrix,
        row_ids: _RowIds,
        n_queries: float,
        k: int,
        parallel_for: _ParallelFor,
    ) -> Self: ...

@disjoint_base
class Method:
    name: str
    algorithms: tuple[str, ...]
    may_be_blind: bool
    is_sublinear: bool
    joins_copies: bool
    slows_with_k: bool
    def __new__(cls, name: str, *args: object) -> Self: ...
    def supports(self, metric: Metric) -> bool: ...
    def estimate(self, problem: Problem, n_rows: int, k: float) -> Cost: ...
    def build(self, problem: Problem, row_ids: _RowIds) -> Searcher: ...
    def deserves_trial(self, problem: Problem, typical: Cost, best: float) -> bool: ...
    def observed_cost(
        self, problem: Problem, n_rows: int, k: int, n_measured: float, filter_cost: float
    ) -> float: ...

METHODS: tuple[Method, ...]

@disjoint_base
class Searcher:
    method: Method
    query_cost: float
    batch_cost: float
    batch: int
    is_divisible: bool
    n_rows: int
    rows: _RowIds
    def restricted(self) -> Searcher: ...
    def query_order(
        self, metric: Metric, queries: Matrix, query_ids: _Ids | None, parallel_for: _ParallelFor
    ) -> _RowIds | None: ...

@final
class CopiesSearcher(Searcher):
    distinct: Searcher
    def __init__(
        self, distinct: Searcher, rows: _RowIds, originals: _RowIds, copies: _RowIds, starts: _Ids
    ) -> None: ...

class _Filter(Protocol):
    @property
    def is_resident(self) -> bool: ...
    def candidates(self, searcher: CudaSearcher, request: Request, position: int) -> object: ...

@final
class CudaSearcher(Searcher):
    filter: _Filter
    fallback: Searcher
    n_axes: int
    is_product: bool
    distortion: float
    def __init__(self, problem: Problem, row_ids: _RowIds) -> None: ...
    def find_zeros(self, matrix: Matrix, ids: _Ids, start: int, stop: int) -> NDArray[np.bool_]: ...
    def write_points(
        self, matrix: Matrix, ids: _Ids, points: _Array, notes: _Array, start: int, stop: int
    ) -> None: ...
    def cutoffs_for(self, keys: _Keys) -> NDArray[np.float32]: ...

@final
class CandidateGraph(Searcher):
    fallback: tuple[Searcher, ...]
    def __init__(
        self, sampler: Searcher, fallback: Iterable[Searcher], n_rows: int, room: int
    ) -> None: ...
    def speculate_from_sample(self, request: Request, start: int, stop: int) -> None: ...
    def speculate(self, request: Request, share_seen: float, start: int, stop: int) -> None: ...

@final
class Projection:
    relative_error: float
    def __init__(
        self, axes: _Array, depth: int, typical_leftover: float, parallel_for: _ParallelFor
    ) -> None: ...

@final
class PairStage:
    row_cost: float
    def __init__(
        self,
        graph: CandidateGraph,
        problem: Problem,
        shuffled: _RowIds,
        first_round: int,
        stop_round: int,
    ) -> None: ...
    def sweep(self, request: Request, start: int, stop: int) -> None: ...

def pairing_costs(planned: Searcher, problem: Problem) -> tuple[float, float] | None: ...

@final
class GroupedSearcher(Searcher):
    def __init__(
        self,
        rows: _RowIds,
        starts: _Ids,
        searchers: list[tuple[Searcher, ...] | None],
        query_groups: _Ids,
    ) -> None: ...

def sort_by_group(
    groups: _Ids, mask: NDArray[np.bool_] | None, n_groups: int
) -> tuple[_RowIds, _Ids]: ...

@final
class Exclusions:
    offsets: _Ids
    row_ids: _Ids
    def __init__(self, offsets: _Ids, row_ids: _Ids) -> None: ...

@final
class Plan:
    metric: Metric
    data: Matrix
    searchers: tuple[Searcher, ...]
    query_cost: float
    batch_cost: float
    batch: int
    def __init__(self, metric: Metric, data: Matrix, searchers: Iterable[Searcher]) -> None: ...
    def search_directly(self, queries: object, k: object) -> tuple[_Keys, _Ids] | None: ...

@final
class RaggedOutput:
    positions: _Ids
    counts: _Ids
    def move_to(self, offsets: _Ids, keys: _Keys, rows: _Ids) -> None: ...

class Cancelled(Exception): ...
class Overrun(Exception): ...

@disjoint_base
class Request:
    data: Matrix
    queries: Matrix
    k: int
    capacity: int
    widening: float
    arrays: tuple[_Keys | None, _Ids | None, NDArray[np.bool_] | None, _Ids | None, _Ids | None]
    shared: dict[Searcher, object]
    scatters_queries: bool
    skips_own_row: bool
    is_restricted: bool
    is_counting: bool
    is_cancelled: bool
    filter_cost: float
    n_measured: int
    def cancel(self) -> None: ...

@final
class Search(Request):
    batch: int
    def __init__(
        self,
        plan: Plan,
        queries: Matrix,
        k: int | None,
        *,
        capacity: int | None = ...,
        tolerance: float = ...,
        radii: _Keys | None = ...,
        query_ids: _Ids | None = ...,
        skips_own_row: bool = ...,
        mask: NDArray[np.bool_] | None = ...,
        groups: _Ids | None = ...,
        query_groups: _Ids | None = ...,
        most_found: int = ...,
        ordered: bool = ...,
        is_trial: bool = ...,
        same_group: bool = ...,
        exclusions: Exclusions | None = ...,
        is_counting: bool = ...,
    ) -> None: ...
    def watch(self, spare: float, on_overrun: Callable[[], object] | None) -> None: ...
    def restart(self, plan: Plan) -> None: ...
    def cost_of(self, turns: _Ids, most: float) -> float: ...
    def visit_in(self, order: _RowIds) -> None: ...
    def merge_from(self, parts: Iterable[RaggedOutput]) -> None: ...
    def fill(self, keys: _Keys, rows: _Ids, start: int, stop: int) -> None: ...
    def count(self, counts: _Ids, start: int, stop: int) -> None: ...
    def take(self, start: int, stop: int) -> tuple[_Ids, _Keys, _Ids]: ...
    def gather(
        self, start: int, stop: int, part: int = ..., n_parts: int = ...
    ) -> RaggedOutput: ...
