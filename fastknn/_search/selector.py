"""Which rows each query may be given."""

from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from .._data.arguments import check_length
from .._data.factorize import example_rows, factorize
from .._data.table import Array, refuse_masked
from .._data.tensors import from_tensor


class RowSelector:
    """Says which rows are eligible for each query: those that the mask keeps, outside the query's
    own group, and other than the query itself. Groups are factorized alike on both sides.
    """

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
    refuse_masked(mask, "mask")
    array = np.array(from_tensor(mask), order="C")
    if array.dtype != bool:
        raise TypeError(f"mask must hold one bool for each row, not {array.dtype}")
    check_length(array, n_rows, "mask", "row")
    return array


def _group_codes(
    groups: Any, query_groups: Any, n_rows: int, n_queries: int
) -> tuple[Array, Array]:
    sides = [_as_given(groups, "groups"), np.atleast_1d(_as_given(query_groups, "query_groups"))]
    check_length(sides[0], n_rows, "groups", "row")
    check_length(sides[1], n_queries, "query_groups", "query")
    if not n_queries:
        sides[1] = sides[0][:0]
    elif sides[0].dtype != sides[1].dtype or sides[0].dtype == object:
        sides = _comparable(*sides)
    codes, missing = _factorize_groups(np.concatenate(sides))
    if missing.any():
        place = int(np.argmax(missing))
        side, row = ("groups", place) if place < n_rows else ("query_groups", place - n_rows)
        raise ValueError(f"{side} has a missing value at row {row}")
    return codes[:n_rows], codes[n_rows:]


def _as_given(values: Any, name: str) -> Array:
    """In a list, NumPy would make text of numbers beside text, and round integers beside floats."""
    refuse_masked(values, name)
    array = np.asarray(values := from_tensor(values))
    is_cast = array.dtype.kind in "USf" and isinstance(values, list | tuple)
    return np.array(values, object) if is_cast else array


def _comparable(groups: Array, query_groups: Array) -> list[Array]:
    """Both sides in a form in which values are equal if they mean the same."""
    sides = [groups, query_groups]
    if groups.dtype.kind == query_groups.dtype.kind and groups.dtype.kind not in "OmM":
        return sides
    kinds = [_kinds(side) for side in sides]
    if kinds[0].isdisjoint(kinds[1]):
        ours, theirs = (" or ".join(sorted(each)) for each in kinds)
        raise TypeError(
            f"groups holds {ours} and query_groups holds {theirs}, which never match; "
            "they must both be text, both be numbers, or both be dates"
        )
    if not (kinds[0] | kinds[1]) & {"dates", "durations"}:
        return [side.astype(object, copy=False) for side in sides]  # mixed numbers would be rounded
    for at, side in enumerate(sides):
        codes = factorize(side)
        sides[at] = np.fromiter(map(_plain_time, side[example_rows(codes)]), object)[codes]
    return sides


def _kinds(values: Array) -> set[str]:
    """The kinds of these values, going by one value of each type."""
    is_mixed = values.dtype == object
    examples = (
        dict(zip(map(type, values), values, strict=True)).values() if is_mixed else values[:1]
    )
    return set(map(_kind, examples))


def _kind(value: Any) -> str:
    if isinstance(value, date | np.datetime64):
        return "dates with a time zone" if getattr(value, "tzinfo", None) else "dates"
    if isinstance(value, timedelta | np.timedelta64):
        return "durations"
    return "text" if isinstance(value, str) else "numbers or other values"


def _plain_time(value: Any) -> Any:
    """A date or duration as a `datetime` or `timedelta`, unless it needs NumPy's nanoseconds."""
    if _kind(value) == "dates" and not isinstance(value, datetime | np.datetime64):
        return datetime(value.year, value.month, value.day)
    if _kind(value) in ("dates", "durations") and hasattr(value, "to_numpy"):  # pandas' own
        value = value.to_numpy()
    if isinstance(value, np.datetime64 | np.timedelta64):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        return coarse.item() if coarse == value else value
    return value


def _factorize_groups(values: Array) -> tuple[Array, Array]:
    """Small int64 that are equal where the values are, and which values are missing."""
    codes = factorize(values)
    if values.dtype.kind != "O":
        return codes.astype(np.int64), values != values
    examples = values[example_rows(codes)]
    is_missing = np.array([key is None or str(key == key) != "True" for key in examples])
    return codes.astype(np.int64), is_missing[codes]
