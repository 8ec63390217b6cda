"""Checks of the arguments that are not rows."""

import operator
from typing import Any

import numpy as np

from .table import Array, Floats, refuse_masked
from .tensors import from_tensor


def check_integer(value: Any, name: str, minimum: int = 1) -> int:
    if type(value) is int and value >= minimum:
        return value
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def check_workers(workers: Any) -> int | None:
    """A number of threads, or None for all, which may also be asked for as -1."""
    if workers is None or (count := check_integer(workers, "workers", minimum=-1)) == -1:
        return None
    if not count:
        raise ValueError("workers must be at least 1, or -1 for every CPU, not 0")
    return count


def check_radius(radius: Any, n_queries: int) -> Floats:
    refuse_masked(radius, "radius")
    array = np.asarray(from_tensor(radius))
    if array.dtype.kind not in "iuf":
        raise TypeError(f"radius must be a number, or one for each query, not {radius!r:.60}")
    if array.ndim:
        check_length(array, n_queries, "radius", "query")
    if np.isnan(array).any():
        raise ValueError("radius is NaN")
    return np.full(n_queries, array, np.float64)


def check_length(array: Array, count: int, name: str, each: str) -> None:
    if array.shape != (count,):
        raise ValueError(
            f"{name} must have one value for each {each}, {count} in all, not shape {array.shape}"
        )
