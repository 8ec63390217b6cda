"""Which rows each query may be given."""

from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from .._data.arguments import check_length
from .._data.factorize import example_rows, factorize
from .._data.row_ids import read_row_id_lists
from .._data.table import Array, refuse_masked
from .._data.tensors import from_tensor
from .._kernel import kernel
from .removal import is_present


class RowSelector:
    """Says which rows are eligible for each query.

    They are not removed, and the mask keeps them. They are outside the query's own group or, with
    `same_group`, inside it. They are neither excluded for the query, nor the query itself. Groups
    are factorized alike on both sides.
    """

    def __init__(
        self,
        data: kernel.Matrix,
        n_queries: int,
        skips_own_row: bool,
        mask: Any,
        groups: Any,
        query_groups: Any,
        same_group: Any,
        exclude: Any,
    ) -> None:
        self._data, self._n_queries, self.skips_own_row = data, n_queries, skips_own_row
        n_rows = len(data.array)
        self.mask: Array | None = None
        self.n_kept = n_rows - data.n_removed
        if mask is not None:
            self.mask = _check_mask(mask, n_rows)
            if data.n_removed:
                self.mask &= is_present(data)
            self.n_kept = int(np.count_nonzero(self.mask))

        if not isinstance(same_group, bool | np.bool_):
            raise TypeError(f"same_group must be True or False, not {same_group!r:.60}")
        self.same_group = bool(same_group)
        self.groups: Array | None = None
        self.query_groups: Array | None = None
        if groups is not None:
            if query_groups is None and not skips_own_row:
                raise ValueError("groups needs query_groups, one for each query")
            self.groups, self.query_groups = _group_codes(
                groups, groups if query_groups is None else query_groups, n_rows, n_queries
            )
        elif query_groups is not None or same_group:
            name = "same_group" if same_group else "query_groups"
            raise ValueError(f"{name} needs groups, one for each row of the data")

        self.exclusions: kernel.Exclusions | None = None
        if exclude is not None:
            lists = read_row_id_lists(exclude, "exclude", n_queries, n_rows)
            self.exclusions = kernel.Exclusions(*lists)

        # How many rows each query has if none is excluded, or one number for them all.
        self._counts = self._count_eligible()

    @property
    def is_plain(self) -> bool:
        """Whether a mask, the query's own group and its own row are all that is skipped."""
        has_removed_queries = self.skips_own_row and self._data.n_removed
        return not (self.same_group or self.exclusions or has_removed_queries)

    @property
    def kept(self) -> Array | None:
        """A mask that leaves out the removed rows too, or None if all rows are kept."""
        return is_present(self._data) if self.mask is None and self._data.n_removed else self.mask

    @property
    def n_eligible(self) -> int:
        """The fewest rows that any query has."""
        if not self.exclusions:
            return self._fewest(self._counts)
        n_rows, lengths = len(self._data.array), np.diff(self.exclusions.offsets)
        pairs = np.repeat(np.arange(self._n_queries) * n_rows, lengths) + self.exclusions.row_ids
        queries, rows = np.divmod(np.unique(pairs), n_rows)
        is_lost = self._allows(queries, rows) & ~(self.skips_own_row & (queries == rows))
        return self._fewest(self._counts - np.bincount(queries[is_lost], minlength=len(lengths)))

    def has_eligible(self, count: int) -> bool:
        """Whether every query has so many rows. The lengths of the exclusions usually show it."""
        lengths = np.diff(self.exclusions.offsets) if self.exclusions else 0
        return count <= self._fewest(self._counts - lengths) or count <= self.n_eligible

    def _fewest(self, counts: Array | int) -> int:
        return max(0, counts if isinstance(counts, int) else int(counts.min(initial=self.n_kept)))

    def _count_eligible(self) -> Array | int:
        counts: Array | int = self.n_kept
        if self.groups is not None and self.query_groups is not None:
            of_kept = self.groups if (kept := self.kept) is None else self.groups[kept]
            sizes = np.bincount(of_kept, minlength=self.query_groups.max(initial=0) + 1)
            counts = (sizes if self.same_group else self.n_kept - sizes)[self.query_groups]
        elif self.n_kept == len(self._data.array):
            return self.n_kept - self.skips_own_row
        if not self.skips_own_row:
            return counts
        ids = np.arange(self._n_queries)
        return np.where(is_present(self._data), counts - self._allows(ids, ids), 0)

    def _allows(self, queries: Array, rows: Array) -> Array:
        """Which of these pairs are left by removals, the mask and the groups."""
        allowed = is_present(self._data, rows) if self.mask is None else self.mask[rows]
        if self.groups is not None and self.query_groups is not None:
            allowed &= (self.groups[rows] == self.query_groups[queries]) == self.same_group
        return allowed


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
    elif not n_rows:
        sides[0] = sides[1][:0]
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
