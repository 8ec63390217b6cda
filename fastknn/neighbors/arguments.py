"""scikit-learn's arguments in the terms of `Index`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..metrics import ALIASES, METRICS

if TYPE_CHECKING:
    from numpy.typing import NDArray

OWN_METRICS = ("levenshtein", "hamming_packed")  # which scikit-learn lacks
_PARAMETERS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}


def index_arguments(
    metric: Any, p: float | None, metric_params: dict[str, Any] | None, algorithm: str
) -> dict[str, Any] | None:
    """Return the keyword arguments of `Index`, or None if only scikit-learn knows this metric."""
    name = ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name not in METRICS:
        return None
    params = {}
    if metric_params:
        params = {key: value for key, value in metric_params.items() if value is not None}
        if not params.keys() <= _PARAMETERS.get(name, set()):
            return None
    if metric == "minkowski":  # scikit-learn does not pass `p` on to the alias "p"
        params.setdefault("p", p)
        if _is_refused_minkowski(params, algorithm):
            return None
    if name == "mahalanobis" and "V" in params:  # the covariance itself
        covariance = params.pop("V")
        params.setdefault("VI", np.linalg.inv(covariance))
    if "VI" in params and _is_indefinite(np.asarray(params["VI"], float)):
        return None  # which gives no distance, but scikit-learn accepts it
    if name in ("hamming", "jaccard"):  # scikit-learn has a ball tree for these, and we have not
        algorithm = "auto"
    return {"metric": name, "algorithm": algorithm, **params}


def _is_refused_minkowski(params: dict[str, Any], algorithm: str) -> bool:
    """Whether scikit-learn raises an error for this combination, which it is then left to do."""
    if params["p"] is None or (algorithm == "kd_tree" and "w" in params):
        return True
    return bool(params["p"] < 1 and algorithm.endswith("_tree"))


def _is_indefinite(matrix: NDArray[np.float64]) -> bool:
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        return False  # the index names these faults
    values = np.linalg.eigvalsh(matrix + matrix.T)
    return bool(values[0] < -1e-9 * values[-1])


def as_strings(X: Any) -> Any:
    """Return a sequence of strings, or a table with one column of them, as a flat sequence."""
    if type(X) is list and X and isinstance(X[0], str):
        return X  # the index checks the rest
    strings = np.asarray(X, dtype=object)
    if strings.ndim == 2 and strings.shape[1] == 1:
        return strings[:, 0]
    if strings.ndim != 1:
        raise ValueError(f"X must be one list or column of strings, but has shape {strings.shape}")
    return strings
