"""scikit-learn's arguments in the terms of `Index`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._metrics.covariance import invert_covariance
from .._metrics.registry import METRICS, full_name
from .._search.dataset import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray

OWN_METRICS = ("levenshtein", "hamming_packed", "jensenshannon")  # which scikit-learn lacks
_PARENT_METRICS = ("precomputed", "nan_euclidean")  # which the index lacks
_PARAMETERS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}
_ALIASES = {"sokalmichener": "rogerstanimoto"}  # its only name from SciPy 1.17 on


def index_arguments(
    metric: Any, p: float | None, metric_params: dict[str, Any] | None, algorithm: str
) -> Settings | None:
    """Return the settings of the index, or None if only scikit-learn knows this metric."""
    params = dict(metric_params or {})
    if metric == "pyfunc":
        metric = params.pop("func", None)
    if callable(metric):  # bound here, as its keywords may have the names of the index's own
        return Settings(partial(metric, **params) if params else metric)
    if not isinstance(metric, str) or metric in _PARENT_METRICS:
        return None

    name = full_name(_ALIASES.get(metric, metric))
    params = {key: value for key, value in params.items() if value is not None}
    if not params.keys() <= _PARAMETERS.get(name, set()):
        return None
    if metric == "minkowski":  # scikit-learn does not pass `p` on to the alias "p"
        params.setdefault("p", p)
        if _is_refused_minkowski(params, algorithm):
            return None
    if name == "mahalanobis" and "V" in params:  # the covariance itself
        covariance = params.pop("V")
        if "VI" not in params:
            params["VI"] = invert_covariance(np.asarray(covariance, float))
    if "VI" in params and _is_indefinite(np.asarray(params["VI"], float)):
        return None  # which gives no distance, but scikit-learn accepts it
    if name not in METRICS or name in ("hamming", "jaccard"):  # only scikit-learn has their trees
        algorithm = "auto"
    return Settings(name, params, algorithm)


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
