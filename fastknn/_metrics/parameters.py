"""Checking a metric's parameters."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._data.numbers import EXACT_INTEGERS
from .._data.table import Floats, Table, align_columns, column_names, refuse_masked, row_labels
from .._data.tensors import from_tensor
from .._kernel import kernel
from .definition import Definition, Params
from .domain import validate

SMALLEST_P = 0.001  # the p-th root magnifies rounding 1 / p times
_HINTS = {
    "weights": (
        ". To weight columns, pass w with metric 'minkowski'; "
        "to weight votes, use fastknn.neighbors.KNeighborsClassifier"
    ),
    "n_jobs": ". A search takes its number of threads as workers",
}


def check_keywords(metric: str, params: Iterable[str], known: Sequence[str]) -> None:
    """Refuse the keywords that a function took for the metric's, and that it does not know."""
    for name in params:
        if name not in known:
            takes = f"takes only {', '.join(known)}" if known else "takes no parameters"
            raise TypeError(
                f"unexpected keyword argument {name!r}: this function has no such option, "
                f"and metric {metric!r} {takes}{_HINTS.get(name, '')}"
            )


def check_params(definition: Definition, params: Params, data: Table, data_name: str) -> Params:
    """A compiled metric's parameters as floats and arrays of our own, with V or VI filled in."""
    if not (definition.is_compiled and definition.params):
        return params
    given: Params = {name: value for name, value in params.items() if value is not None}
    is_empty, estimated = not len(data.array), definition.params[-1]
    if is_empty and (definition.estimate or definition.defaults) and estimated not in given:
        raise ValueError(f"{data_name} has no rows to estimate {estimated} from; pass {estimated}")
    if definition.estimate and not given:
        validate(kernel.Metric(data.array.shape[1]), data, data_name, None)  # to name a bad cell
        given = definition.estimate(lambda: [data.array])
    if definition.defaults and not is_empty:
        given = {**definition.defaults(data), **given}
    return {name: _check_param(name, value, data) for name, value in given.items()}


def _check_param(name: str, value: Any, data: Table) -> float | Floats:
    if name == "p" and type(value) in (int, float) and SMALLEST_P <= value < EXACT_INTEGERS:
        return float(value)
    refuse_masked(value, name)
    array, n_columns = np.array(from_tensor(value)), data.n_columns
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numeric, not {value!r:.60}")
    shape = {"p": (), "squared": (), "VI": (n_columns, n_columns)}.get(name, (n_columns,))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if hasattr(value, "iloc"):  # labelled by column, as from DataFrame.var or cov
        array = align_columns(np.atleast_2d(array.T), row_labels(value), data.columns, name)[0].T
        array = align_columns(array, column_names(value), data.columns, name)[0].reshape(shape)
    array = array.astype(np.float64)
    if name == "p":
        if not array >= SMALLEST_P:
            raise ValueError(f"p must be at least {SMALLEST_P}, not {value}")
        return float(array)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    if name in ("w", "ranges") and (array < 0).any():
        raise ValueError(f"{name} is negative for column {np.argmax(array < 0)}")
    if name == "V" and (array <= 0).any():
        raise ValueError(f"V must be positive, but is zero or less for column {np.argmin(array)}")
    array.flags.writeable = False
    return array
