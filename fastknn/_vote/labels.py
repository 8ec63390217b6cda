"""Class labels of any kind, read and numbered only as far as a vote needs them.

Numbering 100,000 strings takes a good part of a search's time, and most rows never vote.
"""

from __future__ import annotations

import sys
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.factorize import example_rows, number
from .._kernel import tally as kernel

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._data.factorize import Codes
    from .._data.table import Ints

# Below this many rows, converting a whole series is quicker than asking it for some rows.
SHORT_SERIES = 4096
FEWEST_TO_SPARE = 512  # labels, below which it is quicker to convert them all than to pick some


def with_doubt(labels: NDArray[Any], doubt: NDArray[np.bool_], mark: Any = None) -> NDArray[Any]:
    """Return the labels with `mark` where there is doubt, as objects unless their kinds agree."""
    kinds = {labels.dtype.kind, np.asarray(mark).dtype.kind}
    if kinds in ({"i"}, {"f"}, {"U"}, {"b"}):
        return np.where(doubt, np.array([mark]), labels)
    if labels.dtype.kind in "mM":  # `astype` would turn nanoseconds into integers
        labels = np.fromiter(labels, object, len(labels))
    marked = labels.astype(object)
    marked[doubt] = mark
    return marked


class Classes:
    """The code of each training row's label."""

    def __init__(self, codes: Codes) -> None:
        self.codes = codes

    def encode(self, rows: Ints) -> Codes:
        """Return codes for the rows. They are comparable within one call only."""
        return self.codes.take(rows)

    def for_table(self, rows: Ints) -> Codes:
        """Return the codes of all training rows, or else those of the table's cells."""
        return self.codes


class Labels(Classes):
    """The `cl` of `knn`: an array, a sequence, or a pandas or polars series."""

    def __init__(
        self, cl: Any, n_rows: int, n_voters: int = 0, names: tuple[str, str] = ("cl", "train")
    ) -> None:
        self._name = names[0]
        self._scalar_type: type | None = None
        self._values = self._read(cl)
        if len(self._values) != n_rows:
            raise ValueError(
                f"{names[0]} has {len(self._values)} labels, but {names[1]} has {n_rows} rows"
            )
        self._codes: Codes | None = None
        if 2 * n_voters + FEWEST_TO_SPARE >= n_rows:
            self._codes = _number_labels(self._values)

    @property
    def codes(self) -> Codes:  # type: ignore[override]
        if self._codes is None:
            self._codes = _number_labels(self._values)
        return self._codes

    def encode(self, rows: Ints) -> Codes:
        return _number_labels(self._values[rows]) if self._codes is None else self._codes.take(rows)

    def for_table(self, rows: Ints) -> Codes:
        if self._codes is not None:
            return self._codes
        # An unused slot holds -1, which polars would refuse.
        return self.encode(np.maximum(rows.ravel(), 0)).reshape(rows.shape)

    def take(self, rows: Ints) -> NDArray[Any]:
        """Return the labels of the rows."""
        if self._scalar_type is None:
            return np.asarray(self._values[rows])
        if self._codes is None or len(rows) < FEWEST_TO_SPARE:
            return self._narrow(self._values[rows])
        codes = number(self._codes.take(rows))
        return self._narrow(self._values[rows[example_rows(codes)]]).take(codes)

    def _narrow(self, labels: NDArray[np.object_]) -> NDArray[Any]:
        values = labels.tolist()
        narrow = np.array(values, dtype=None if values else self._scalar_type)
        # NumPy rounds a mix of negative and huge integers to floats, and drops trailing NULs.
        return narrow if narrow.tolist() == values else labels

    def _read(self, cl: Any) -> Any:
        if type(cl) is np.ndarray and cl.ndim == 1 and cl.dtype.kind in "biuSU":
            return cl  # none can be missing
        if isinstance(cl, (list, tuple, range)):
            # As objects, or NumPy would turn [1, "1"] into one label and NaN into "nan".
            values, kind = kernel.object_array(cl if type(cl) is list else list(cl))
            if kind not in (str, int):
                self._inspect(values)
            if kind is not None and issubclass(kind, (str, bytes, int, float, np.generic)):
                self._scalar_type = None if issubclass(kind, Enum) else kind
            return values
        if _is_text_series(cl):
            is_pandas = hasattr(cl, "isna")
            self._refuse_missing(np.asarray(cl.isna() if is_pandas else cl.is_null()))
            return getattr(cl, "array", cl)  # indexed by position, whatever pandas' index says
        values = np.asarray(cl)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(
                f"{self._name} must hold one label for each row, but has shape {values.shape}"
            )
        if isinstance(cl, np.ndarray) and hasattr(cl, "mask"):
            self._refuse_missing(np.ma.getmaskarray(cl))
        if values.dtype.kind in "OT":
            self._inspect(values.astype(object, copy=False))
        elif values.dtype.kind in "fcmM":
            self._refuse_missing(values != values)
        return values

    def _inspect(self, labels: NDArray[np.object_]) -> None:
        try:
            missing = kernel.first_missing(labels)
        except TypeError as error:
            raise TypeError(
                f"{self._name} must hold one hashable label for each row: {error}"
            ) from None
        if missing >= 0:
            raise self._missing_label(missing)

    def _refuse_missing(self, missing: NDArray[np.bool_]) -> None:
        if missing.any():
            raise self._missing_label(int(missing.argmax()))

    def _missing_label(self, row: int) -> ValueError:
        return ValueError(f"{self._name} has a missing label in row {row}")


def _number_labels(labels: Any) -> Codes:
    """Like `number`, but let a series do the work, as it need not make Python strings."""
    if type(labels) is np.ndarray:
        return number(labels)
    if hasattr(labels, "factorize"):
        return np.asarray(labels.factorize()[0], np.int32)
    if hasattr(labels, "to_physical"):
        labels = labels.cast(sys.modules["polars"].Categorical).to_physical()
    return number(np.asarray(labels))


def _is_text_series(cl: Any) -> bool:
    """Is this a long series whose conversion to NumPy would make a Python string for each row?"""
    if not hasattr(cl, "isna") and not hasattr(cl, "is_null"):
        return False
    kind = str(getattr(cl, "dtype", "")).lower()
    return kind.startswith(("str", "large_str", "categor", "enum")) and len(cl) > SHORT_SERIES
