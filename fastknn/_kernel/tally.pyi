from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..vote import Rule

_Floats: TypeAlias = NDArray[np.float64]
_Ints: TypeAlias = NDArray[np.int64]
_Codes: TypeAlias = NDArray[np.int32]
_Bools: TypeAlias = NDArray[np.bool_]
_Entries: TypeAlias = NDArray[np.void]
_Factors: TypeAlias = tuple[float, float, float]
_Outcome: TypeAlias = tuple[_Ints, _Ints, _Floats, _Bools]

ENTRY: np.dtype[np.void]

def cut(
    keys: _Floats, rows: _Ints, k: int, factors: _Factors
) -> tuple[tuple[_Floats, _Ints, _Ints], _Floats, _Floats, _Bools]: ...
def count(
    keys: _Floats,
    rows: _Ints,
    offsets: _Ints,
    codes: _Codes,
    floor: _Floats | None,
    weights: _Floats | None,
) -> tuple[_Entries, _Ints]: ...
def merge(
    left: _Entries, left_offsets: _Ints, right: _Entries, right_offsets: _Ints, n_codes: int
) -> tuple[_Entries, _Ints]: ...
def concatenate(entries: _Entries, starts: _Ints, offsets: _Ints) -> _Entries: ...
def withdraw(
    entries: _Entries,
    starts: _Ints,
    polls: _Ints,
    own_groups: _Codes,
    keys: _Floats,
    rows: _Ints,
    offsets: _Ints,
    codes: _Codes,
    floor: _Floats,
    groups: _Codes,
) -> None: ...
def trim(entries: _Entries, offsets: _Ints, queries: _Ints, k: int, seed: int) -> None: ...
def elect(entries: _Entries, offsets: _Ints, queries: _Ints, rule: Rule) -> _Outcome: ...
def decide(
    keys: _Floats,
    rows: _Ints,
    codes: NDArray[np.signedinteger[Any]],
    weights: _Floats | None,
    queries: _Ints | None,
    rule: Rule,
    factors: _Factors | None,
) -> tuple[_Outcome, int]: ...
def running_winners(codes: _Codes, weights: _Floats | None, width: int) -> _Codes: ...
def number_bytes(items: NDArray[np.uint8]) -> _Codes: ...
def rank_integers(values: NDArray[Any]) -> tuple[NDArray[Any], _Codes] | None: ...
def number_objects(items: NDArray[np.object_]) -> _Codes: ...
def object_array(items: list[Any]) -> tuple[NDArray[np.object_], type | None]: ...
def first_missing(items: NDArray[np.object_]) -> int: ...
