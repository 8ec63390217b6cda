"""The one table of compiled metrics. A new metric is a class in the kernel and an entry here."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .._data.mixed import read_incomplete, read_mixed
from .._data.objects import read_numbers, read_strings
from .._data.table import Array, Table
from .._kernel import kernel
from . import algebra
from .covariance import estimate_inverse_covariance, estimate_variances
from .definition import Definition
from .gower import build_gower, measure_ranges


def _origin(data: Table) -> Array:
    """A point amid the rows. It affects only the filters' precision."""
    if not len(data.array):
        return np.zeros(data.n_columns)
    sample = np.sort(data.array[:: len(data.array) // 16 + 1], axis=0)
    return np.asarray(sample[len(sample) // 2])


def _minkowski(data: Table, p: float = 2, w: Array | None = None) -> kernel.Metric:
    plain: dict[float, type[kernel.Metric]] = {
        1: kernel.Manhattan,
        2: kernel.Euclidean,
        np.inf: kernel.Chebyshev,
    }
    n_columns = data.n_columns
    if w is None and p in plain:
        return plain[p](n_columns)
    if w is None:
        return kernel.Minkowski(n_columns, p, ones := np.ones(n_columns), ones, _origin(data))
    with np.errstate(over="ignore"):
        factors = np.where(w > 0, w ** (1 / p), 0)
    if np.isinf(factors).any() or (factors[w > 0] < 1e-300).any():
        raise ValueError("w ** (1 / p) is beyond the range of float64; bring w nearer to 1")
    return kernel.Minkowski(n_columns, p, w, factors, _origin(data))


def _seuclidean(data: Table, V: Array) -> kernel.Metric:
    with np.errstate(over="ignore"):
        return kernel.Minkowski(data.n_columns, 2, 1 / V, 1 / np.sqrt(V), _origin(data))


def _mahalanobis(data: Table, VI: Array) -> kernel.Metric:
    scaled, scales = algebra.unit_diagonal((VI + VI.T) / 2)
    values = np.linalg.eigvalsh(scaled)
    if not values[0] >= -1e-9 * values[-1] or values[-1] <= 0:
        raise ValueError("VI must be positive semi-definite, as an inverse covariance is")
    return kernel.Mahalanobis(data.n_columns, algebra.cholesky(scaled) * scales, _origin(data))


def _latitude_column(data: Table) -> int:
    if data.n_columns != 2:
        raise ValueError(f"this metric needs latitude and longitude, not {data.n_columns} columns")
    return (coordinate_positions(data.columns or ()) or (0, 1))[0]


def coordinate_positions(names: Sequence[object]) -> tuple[int, int] | None:
    """Where the latitude and the longitude are among these columns, if their names say so."""
    words = [str(name).strip().lower() for name in names]
    latitudes = [at for at, word in enumerate(words) if word in ("lat", "latitude")]
    longitudes = [
        at for at, word in enumerate(words) if word in ("lon", "lng", "long", "longitude")
    ]
    return (latitudes[0], longitudes[0]) if len(latitudes) == len(longitudes) == 1 else None


_read_places = partial(read_numbers, positions=coordinate_positions)

METRICS = {
    "euclidean": Definition(lambda data: kernel.Euclidean(data.n_columns), ("l2",)),
    "sqeuclidean": Definition(lambda data: kernel.SquaredEuclidean(data.n_columns), tie_power=1),
    "cosine": Definition(lambda data: kernel.Cosine(data.n_columns)),
    "correlation": Definition(lambda data: kernel.Correlation(data.n_columns)),
    "inner_product": Definition(
        lambda data: kernel.InnerProduct(data.n_columns), tie_power=0, is_similarity=True
    ),
    "manhattan": Definition(lambda data: kernel.Manhattan(data.n_columns), ("l1", "cityblock")),
    "chebyshev": Definition(lambda data: kernel.Chebyshev(data.n_columns), ("infinity",)),
    "minkowski": Definition(_minkowski, ("p",), ("p", "w")),
    # SciPy's short names must lead here too, as SciPy would estimate V and VI from each block.
    "seuclidean": Definition(_seuclidean, ("s", "se"), ("V",), estimate_variances),
    "mahalanobis": Definition(_mahalanobis, ("mah", "mahal"), ("VI",), estimate_inverse_covariance),
    "haversine": Definition(
        lambda data: kernel.Haversine(2, _latitude_column(data)), convert=_read_places
    ),
    "geo": Definition(lambda data: kernel.Geo(2, _latitude_column(data)), convert=_read_places),
    "hamming": Definition(lambda data: kernel.Hamming(data.n_columns)),
    "jaccard": Definition(lambda data: kernel.Jaccard(data.n_columns)),
    "hamming_packed": Definition(lambda data: kernel.PackedHamming(data.n_columns)),
    "nan_euclidean": Definition(
        lambda data, squared=False: kernel.NanEuclidean(data.n_columns, bool(squared)),
        params=("squared",),
        convert=read_incomplete,
        allows_gaps=True,
    ),
    "gower": Definition(
        build_gower,
        params=("w", "ranges"),
        convert=read_mixed,
        allows_gaps=True,
        defaults=measure_ranges,
    ),
    "levenshtein": Definition(
        lambda data: kernel.Levenshtein(data.typical_length()), convert=read_strings
    ),
    "trigram": Definition(lambda data: kernel.Trigram(data.typical_length()), convert=read_strings),
}
PLACE_METRICS = ("haversine", "geo")  # Their rows are a latitude and a longitude.
STRING_METRICS = tuple(name for name, each in METRICS.items() if each.convert is read_strings)
_FULL_NAMES = {alias: name for name, each in METRICS.items() for alias in each.aliases}


def full_name(name: str) -> str:
    """A metric's key in METRICS, if it has one."""
    return _FULL_NAMES.get(name.lower(), name.lower())
