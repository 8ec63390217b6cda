from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Ints: TypeAlias = NDArray[np.int64]
_Codes: TypeAlias = NDArray[np.int32]
_Entries: TypeAlias = NDArray[np.void]

ENTRY: np.dtype[np.void]

@final
class Outcome:
    row_ids: _Ints
    codes: _Ints
    prob: _Floats
    doubt: NDArray[np.bool_]
    lacks_weight: bool
    def __new__(
        cls,
        n_queries: int,
        first_query: int,
        class_weights: _Floats | None,
        k: int,
        seed: int,
        least: int,
        use_all: bool,
        random_ties: bool,
    ) -> Self: ...
    def elect(self, entries: _Entries, offsets: _Ints, query_ids: _Ints) -> None: ...

def cut(
    keys: _Floats, row_ids: _Ints, k: int, above: float, rounding: float, below: float
) -> tuple[tuple[_Floats, _Ints, _Ints], _Floats, _Floats, NDArray[np.bool_]]: ...
def count(
    keys: _Floats,
    row_ids: _Ints,
    offsets: _Ints,
    codes: _Codes,
    floor: _Floats | None,
    weights: _Floats | None,
) -> tuple[_Entries, _Ints]: ...
def merge(
    left: _Entries, left_offsets: _Ints, right: _Entries, right_offsets: _Ints, n_codes: int
) -> tuple[_Entries, _Ints]: ...
def concatenate(entries: _Entries, starts: _Ints, offsets: _Ints) -> _Entries: ...
def write_weights(entries: _Entries, offsets: _Ints, query_ids: _Ints, totals: _Floats) -> None: ...
def withdraw(
    entries: _Entries,
    starts: _Ints,
    searches: _Ints,
    own_groups: _Codes,
    keys: _Floats,
    row_ids: _Ints,
    offsets: _Ints,
    codes: _Codes,
    floor: _Floats,
    groups: _Codes,
) -> None: ...
def running_winners(codes: _Codes, weights: _Floats | None) -> _Codes: ...
def factorize_bytes(items: NDArray[np.uint8]) -> _Codes: ...
def factorize_objects(items: NDArray[np.object_]) -> _Codes: ...
def rank_integers(values: NDArray[np.integer[Any] | np.bool_]) -> _Codes | None: ...
def object_array(items: list[Any]) -> tuple[NDArray[np.object_], type | None]: ...
def first_missing(items: NDArray[np.object_]) -> int: ...
