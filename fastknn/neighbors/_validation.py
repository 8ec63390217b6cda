"""What kind of input an estimator was given, and what `validate_data` must not lose from it."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import BallTree, KDTree

from .._data.mixed import read_incomplete
from .._data.numbers import number_rows
from .._data.table import Array
from .._metrics.sparse import SPARSE_METRICS

# For `validate_data`. The index converts sparse rows and looks for NaN and infinity itself.
AS_GIVEN = {"accept_sparse": True, "ensure_all_finite": False}


def can_index(X: Any, metric: object) -> bool:
    if type(X) is np.ndarray:
        return True
    # pandas offers this accessor only if every column is sparse. A column may have its name.
    if sparse.issparse(X) or hasattr(getattr(X, "sparse", None), "to_coo"):
        return metric in SPARSE_METRICS
    return not isinstance(X, BallTree | KDTree)


def is_plain(values: Any, ndim: int, kinds: str) -> bool:
    """Whether this may skip `validate_data`, which takes longer than a small search or fit."""
    is_array = type(values) is np.ndarray
    return is_array and values.ndim == ndim and values.dtype.kind in kinds and values.size > 0


def faithful(X: Any, rows: Array) -> Array:
    """Return the rows converted from X, unless that dropped a mask or rounded huge integers."""
    if type(rows) is not np.ndarray and sparse.issparse(rows):
        return rows
    huge = rows is not X and rows.dtype == np.float64 and max(rows.max(), -rows.min()) >= 2**53
    return number_rows(X, "X").array if huge or isinstance(X, np.ma.MaskedArray) else rows


def with_nan(X: Any, rows: Array, missing_values: Any) -> Any:
    """Like `faithful` for rows with gaps, which `missing_values` may mark in place of NaN."""
    if sparse.issparse(rows):
        raise TypeError("metric 'nan_euclidean' cannot take sparse rows; pass X.toarray()")
    is_converted = rows is not X and rows.dtype == np.float64
    if isinstance(X, np.ma.MaskedArray) or (is_converted and (np.abs(rows) >= 2**53).any()):
        rows = read_incomplete(X, "X", None).array
    if not isinstance(missing_values, Real) or np.isnan(float(missing_values)):
        return rows
    return np.where(rows == missing_values, np.nan, rows)


def as_strings(X: Any) -> Any:
    """Return a sequence of strings, or a table with one column of them, as a flat sequence."""
    if type(X) is list and X and isinstance(X[0], str):
        return X  # The index checks the rest.
    strings = np.asarray(X, dtype=object)
    if strings.ndim == 2 and strings.shape[1] == 1:
        return strings[:, 0]
    if strings.ndim != 1:
        raise ValueError(f"X must be one list or column of strings, but has shape {strings.shape}")
    return strings
