"""Class labels of any kind, read and factorized only as far as a vote needs them."""

import sys
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.factorize import Codes, example_rows, factorize
from .._data.table import Array, Ints, is_masked_array
from .._data.tensors import from_tensor
from .._kernel.tally import first_missing, object_array

SHORT_SERIES = 4096  # Up to this length, converting a whole series is quicker than picking from it.
FEW_LABELS = 512  # Below this many, converting them all is quicker than picking the distinct ones.


def with_doubt(labels: Array, doubt: NDArray[np.bool_], mark: Any = None) -> Array:
    """Return the labels with `mark` where there is doubt, as objects unless their kinds agree."""
    kinds = {labels.dtype.kind, np.asarray(mark).dtype.kind}
    if kinds in ({"i"}, {"f"}, {"U"}, {"b"}):
        return np.where(doubt, np.array([mark]), labels)
    if labels.dtype.kind in "mM":  # `astype` would turn nanoseconds into integers.
        labels = np.fromiter(labels, object, len(labels))
    marked = labels.astype(object)
    marked[doubt] = mark
    return marked


class TrainingLabels:
    """One checked label for each training row, from an array, a sequence or a series.

    A missing label is refused, and labels come back as the user gave them. Factorizing 100,000
    strings takes a good part of a search's time, and most rows never vote. So only the voters'
    labels are factorized, unless `n_voters`, or the number asked for so far, is half of the rows.
    """

    def __init__(
        self, cl: Any, n_rows: int, n_voters: int = 0, names: tuple[str, str] = ("cl", "train")
    ) -> None:
        self._name = names[0]
        self._scalar_type: type | None = None
        self._values = self._read(from_tensor(cl))
        if len(self._values) != n_rows:
            raise ValueError(
                f"{names[0]} has {len(self._values)} labels, but {names[1]} has {n_rows} rows"
            )
        self._n_asked = 0
        self._codes = _factorize(self._values) if 2 * n_voters >= n_rows else None

    def codes_of(self, row_ids: Ints) -> Codes:
        """Return codes for the labels of some rows. They agree only within one call."""
        self._n_asked += len(row_ids)
        if self._codes is None and 2 * self._n_asked >= len(self._values):
            self._codes = _factorize(self._values)
        codes = self._codes
        return _factorize(self._values[row_ids]) if codes is None else codes.take(row_ids)

    def take(self, row_ids: Ints) -> Array:
        """Return the labels of some rows."""
        if self._scalar_type is None:
            return np.asarray(self._values[row_ids])
        if self._codes is None or len(row_ids) < FEW_LABELS:
            return self._narrow(self._values[row_ids])
        codes = factorize(self._codes.take(row_ids))
        return self._narrow(self._values[row_ids[example_rows(codes)]]).take(codes)

    def _narrow(self, labels: NDArray[np.object_]) -> Array:
        """Give labels that came as a list of scalars their own dtype, if it holds them."""
        values = labels.tolist()
        narrow = np.array(values, dtype=None if values else self._scalar_type)
        # NumPy rounds a mix of negative and huge integers to floats, and drops trailing NULs.
        return narrow if narrow.tolist() == values else labels

    def _read(self, cl: Any) -> Any:
        if isinstance(cl, (list, tuple, range)):
            # They stay objects, or NumPy would turn [1, "1"] into one label and NaN into "nan".
            values, kind = object_array(cl if type(cl) is list else list(cl))
            if kind not in (str, int):
                self._inspect(values)
            if kind is not None and issubclass(kind, (str, bytes, int, float, np.generic)):
                self._scalar_type = None if issubclass(kind, Enum) else kind
            return values
        if _is_text_series(cl):
            is_pandas = hasattr(cl, "isna")
            self._refuse_missing(np.asarray(cl.isna() if is_pandas else cl.is_null()))
            return getattr(cl, "array", cl)  # This goes by position, whatever pandas' index says.
        values = np.asarray(cl)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(
                f"{self._name} must hold one label for each row, but has shape {values.shape}"
            )
        if is_masked_array(cl):
            self._refuse_missing(np.ma.getmaskarray(cl))
        if values.dtype.kind in "OT":
            self._inspect(values.astype(object, copy=False))
        elif values.dtype.kind in "fcmM":
            self._refuse_missing(values != values)
        return values

    def _inspect(self, labels: NDArray[np.object_]) -> None:
        try:
            missing = first_missing(labels)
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


def _factorize(labels: Any) -> Codes:
    """Let a series factorize itself, because it need not make a Python string for each row."""
    if hasattr(labels, "factorize"):
        return np.asarray(labels.factorize()[0], np.int32)
    if hasattr(labels, "to_physical"):
        labels = labels.cast(sys.modules["polars"].Categorical).to_physical()
    return factorize(np.asarray(labels))


def _is_text_series(cl: Any) -> bool:
    """Is this a long series whose conversion to NumPy would make a Python string for each row?"""
    if not hasattr(cl, "isna") and not hasattr(cl, "is_null"):
        return False
    kind = str(getattr(cl, "dtype", "")).lower()
    return kind.startswith(("str", "large_str", "categor", "enum")) and len(cl) > SHORT_SERIES
