"""Which rows each query may be given."""

from typing import Any

import numpy as np

from .inputs import Array, check_length, is_masked_array
from .labels import example_rows, number


class Filters:
    """A checked mask, and groups numbered alike on both sides."""

    def __init__(
        self,
        n_rows: int,
        n_queries: int,
        skips_own_row: bool,
        mask: Any,
        groups: Any,
        query_groups: Any,
    ) -> None:
        self.skips_own_row = skips_own_row
        self.mask = kept = None if mask is None else _check_mask(mask, n_rows)
        self.n_kept = n_rows if kept is None else int(np.count_nonzero(kept))
        self.n_eligible = max(0, self.n_kept - skips_own_row)  # the fewest for any query
        self.groups: Array | None = None
        self.query_groups: Array | None = None
        if groups is None:
            if query_groups is not None:
                raise ValueError("query_groups needs groups, one for each row of the data")
            return
        if query_groups is None and not skips_own_row:
            raise ValueError("groups needs query_groups, one for each query")
        self.groups, self.query_groups = of_rows, of_queries = _group_codes(
            groups, groups if query_groups is None else query_groups, n_rows, n_queries
        )
        of_kept = of_rows if kept is None else of_rows[kept]
        skipped = np.bincount(of_kept, minlength=of_queries.max(initial=0) + 1)[of_queries]
        if skips_own_row:
            skipped += (of_rows != of_queries) & (True if kept is None else kept)
        self.n_eligible = self.n_kept - int(skipped.max(initial=0))


def _check_mask(mask: Any, n_rows: int) -> Array:
    if is_masked_array(mask) and np.ma.is_masked(mask):
        raise ValueError("mask has masked entries; fill them with True or False")
    array = np.array(mask, order="C")
    if array.dtype != bool:
        raise TypeError(f"mask must hold one bool for each row, not {array.dtype}")
    check_length(array, n_rows, "mask", "row")
    return array


def _group_codes(
    groups: Any, query_groups: Any, n_rows: int, n_queries: int
) -> tuple[Array, Array]:
    sides = [_as_given(groups), np.atleast_1d(_as_given(query_groups))]
    check_length(sides[0], n_rows, "groups", "row")
    check_length(sides[1], n_queries, "query_groups", "query")
    if times := {side.dtype.kind for side in sides} & {"M", "m"}:
        sides = [np.asarray(side, f"{min(times)}8") for side in sides]
    elif sides[0].dtype.kind != sides[1].dtype.kind:
        sides = [side.astype(object) for side in sides]  # mixed numbers would be rounded
    if n_queries and sides[0].dtype == object:
        have_text = [{issubclass(kind, str) for kind in set(map(type, side))} for side in sides]
        if have_text[0].isdisjoint(have_text[1]):
            raise TypeError("groups and query_groups must both be text, or both be numbers")
    codes, missing = _number_values(np.concatenate(sides))
    if missing.any():
        place = int(np.argmax(missing))
        side, row = ("groups", place) if place < n_rows else ("query_groups", place - n_rows)
        raise ValueError(f"{side} has a missing value at row {row}")
    return codes[:n_rows], codes[n_rows:]


def _as_given(values: Any) -> Array:
    """Beside text in a list, NumPy would turn numbers and NaN into text."""
    values = values.to_numpy() if hasattr(values, "to_datetime64") else values  # keeps nanoseconds
    array = np.asarray(values)
    is_cast = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.array(values, object) if is_cast else array


def _number_values(values: Array) -> tuple[Array, Array]:
    """Small int64 that are equal where the values are, and which values are missing."""
    codes = number(values).astype(np.int64)
    if values.dtype.kind != "O":
        return codes, values != values
    examples = values[example_rows(codes)]
    return codes, np.array([key is None or str(key == key) != "True" for key in examples])[codes]
