"""scikit-learn's arguments in the terms of `Index`."""

from functools import partial

import numpy as np

from .._data.table import Floats
from .._data.tensors import from_tensor
from .._metrics.covariance import invert_covariance
from .._metrics.definition import MetricLike, Params
from .._metrics.registry import METRICS, STRING_METRICS, full_name
from .._search.dataset import Settings

# scikit-learn lacks these metrics.
OWN_METRICS = (*STRING_METRICS, "hamming_packed", "jensenshannon", "geo", "gower")
# The index takes these `metric_params`. With any other, the search is left to scikit-learn.
_PARAMETERS = {
    "minkowski": {"p", "w"},
    "seuclidean": {"V"},
    "mahalanobis": {"V", "VI"},
    "gower": {"w", "ranges"},
    "nan_euclidean": {"squared", "missing_values", "copy"},
}
_ALIASES = {"sokalmichener": "rogerstanimoto"}  # SciPy 1.17 knows it only by the second name.


def index_arguments(
    metric: MetricLike, p: float | None, metric_params: Params | None, algorithm: str
) -> Settings | None:
    """Return the settings of the index, or None if only scikit-learn knows this metric."""
    params = dict(metric_params or {})
    if metric == "pyfunc":
        metric = params.pop("func", None)
    if callable(metric):  # Its keywords are bound here, as they may clash with the index's own.
        return Settings(partial(metric, **params) if params else metric)
    if not isinstance(metric, str) or metric == "precomputed":
        return None

    name = full_name(_ALIASES.get(metric, metric))
    params = {key: from_tensor(value) for key, value in params.items() if value is not None}
    if not params.keys() <= _PARAMETERS.get(name, set()):
        return None
    if name == "nan_euclidean":  # The estimator applies `missing_values`, and we change no input.
        params = {key: params[key] for key in params.keys() & {"squared"}}
    if metric == "minkowski":  # scikit-learn does not pass `p` on to the alias "p".
        params.setdefault("p", p)
        if _is_refused_minkowski(params, algorithm):
            return None
    if name == "mahalanobis" and "V" in params:  # V is the covariance itself.
        covariance = params.pop("V")
        if "VI" not in params:
            params["VI"] = invert_covariance(np.asarray(covariance, float))
    if "VI" in params and _is_indefinite(np.asarray(params["VI"], float)):
        return None  # Such a matrix gives no distance, but scikit-learn accepts it.
    if name not in METRICS or name in ("hamming", "jaccard"):  # We have no trees for these.
        algorithm = "auto"
    return Settings(name, params, algorithm)


def _is_refused_minkowski(params: Params, algorithm: str) -> bool:
    """Whether scikit-learn raises an error for this combination, which it is then left to do."""
    if params["p"] is None or (algorithm == "kd_tree" and "w" in params):
        return True
    return bool(params["p"] < 1 and algorithm.endswith("_tree"))


def _is_indefinite(matrix: Floats) -> bool:
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        return False  # The index reports these faults.
    values = np.linalg.eigvalsh(matrix + matrix.T)
    return bool(values[0] < -1e-9 * values[-1])
