"""The table of compiled metrics, with their parameters and the values that they accept."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import algebra
from .inputs import (
    Array,
    Positions,
    Table,
    align_columns,
    column_names,
    refuse_cell,
    refuse_masked,
    row_labels,
)

LARGEST_VALUE = 8e307  # so that every difference is finite
SMALLEST_P = 0.001  # the p-th root magnifies rounding 1 / p times
ROWS_PER_SUM = 4096


def _origin(data: Array) -> Array:
    """A point amid the rows. It affects only the filters' precision."""
    sample = np.sort(data[:: len(data) // 16 + 1], axis=0)
    return np.asarray(sample[len(sample) // 2])


def _minkowski(kernel: Any, data: Array, p: float = 2, w: Array | None = None) -> Any:
    plain = {1: kernel.Manhattan, 2: kernel.Euclidean, np.inf: kernel.Chebyshev}
    n_columns = data.shape[1]
    if w is None and p in plain:
        return plain[p](n_columns)
    if w is None:
        return kernel.Minkowski(n_columns, p, ones := np.ones(n_columns), ones, _origin(data))
    with np.errstate(over="ignore"):
        factors = np.where(w > 0, w ** (1 / p), 0)
    if np.isinf(factors).any() or (factors[w > 0] < 1e-300).any():
        raise ValueError("w ** (1 / p) is beyond the range of float64; bring w nearer to 1")
    return kernel.Minkowski(n_columns, p, w, factors, _origin(data))


def _seuclidean(kernel: Any, data: Array, V: Array) -> Any:
    with np.errstate(over="ignore"):
        return kernel.Minkowski(data.shape[1], 2, 1 / V, 1 / np.sqrt(V), _origin(data))


def _mahalanobis(kernel: Any, data: Array, VI: Array) -> Any:
    scaled, scales = algebra.unit_diagonal((VI + VI.T) / 2)
    values = np.linalg.eigvalsh(scaled)
    if not values[0] >= -1e-9 * values[-1] or values[-1] <= 0:
        raise ValueError("VI must be positive semi-definite, as an inverse covariance is")
    return kernel.Mahalanobis(data.shape[1], algebra.cholesky(scaled) * scales, _origin(data))


def _levenshtein(kernel: Any, data: Array) -> Any:
    sample = data[:: len(data) // 256 + 1]
    return kernel.Levenshtein(sum(map(len, sample)) / len(sample))


def coordinate_positions(names: Sequence[object]) -> tuple[int, int] | None:
    """Where the latitude and the longitude are among these columns, if their names say so."""
    words = [str(name).strip().lower() for name in names]
    latitudes = [at for at, word in enumerate(words) if word in ("lat", "latitude")]
    longitudes = [
        at for at, word in enumerate(words) if word in ("lon", "lng", "long", "longitude")
    ]
    return (latitudes[0], longitudes[0]) if len(latitudes) == len(longitudes) == 1 else None


def _coordinates(table: Table, name: str) -> Array:
    array = table.array
    if array.shape[1] != 2:
        raise ValueError(f"haversine needs latitude and longitude, not {array.shape[1]} columns")
    return array


def _check_radians(table: Table, name: str) -> None:
    limits = np.array([np.pi / 2, 2 * np.pi], np.float32)  # rounded up, as float32 data has them
    if (beyond := np.abs(table.array) > limits).any():
        reason = (
            "in radians a latitude is within pi/2, and a longitude within 2 pi; "
            "convert degrees with numpy.radians"
        )
        refuse_cell(table, beyond, name, reason)


def _packed_bits(table: Table, name: str) -> Array:
    array = table.array
    if array.dtype != np.uint8:
        bad = (array < 0) | (array > 255) | (array != np.round(array))
        if bad.any():
            refuse_cell(table, bad, name, "hamming_packed needs bytes, as from numpy.packbits")
    return array.astype(np.uint8, copy=False)


class Definition(NamedTuple):
    build: Callable[..., Any]  # the kernel's Metric, from the kernel, the data and the parameters
    params: tuple[str, ...] = ()
    tie_power: int = 2  # the vote's tolerances apply to the distance raised to this
    similarity: bool = False
    largest: float = LARGEST_VALUE  # magnitude of a cell
    accept: Callable[[Table, str], Array] | None = None  # checks and converts the rows
    check_units: Callable[[Table, str], None] | None = None  # of new rows, not of a saved index
    positions: Positions | None = None  # for a metric that knows its columns by name


def _plain(class_name: str) -> Callable[..., Any]:
    return lambda kernel, data: getattr(kernel, class_name)(data.shape[1])


METRICS = {
    "euclidean": Definition(_plain("Euclidean")),
    "sqeuclidean": Definition(_plain("SquaredEuclidean"), tie_power=1),
    "cosine": Definition(_plain("Cosine")),
    "correlation": Definition(_plain("Correlation")),
    "inner_product": Definition(
        _plain("InnerProduct"), tie_power=0, similarity=True, largest=1e150
    ),
    "manhattan": Definition(_plain("Manhattan")),
    "chebyshev": Definition(_plain("Chebyshev")),
    "minkowski": Definition(_minkowski, ("p", "w")),
    "seuclidean": Definition(_seuclidean, ("V",)),
    "mahalanobis": Definition(_mahalanobis, ("VI",)),
    "haversine": Definition(
        _plain("Haversine"),
        accept=_coordinates,
        check_units=_check_radians,
        positions=coordinate_positions,
    ),
    "hamming": Definition(_plain("Hamming")),
    "jaccard": Definition(_plain("Jaccard")),
    "hamming_packed": Definition(_plain("PackedHamming"), accept=_packed_bits),
    "levenshtein": Definition(_levenshtein),
}
ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    # SciPy's short names. Its own code would estimate V and VI from each block of rows.
    **dict.fromkeys(["s", "se"], "seuclidean"),
    **dict.fromkeys(["mah", "mahal"], "mahalanobis"),
}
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


def check_params(metric: str, params: dict[str, Any], data: Table) -> dict[str, Any]:
    """A compiled metric's parameters as floats and arrays of our own, with V or VI filled in."""
    if not METRICS[metric].params:
        return {}
    given = {name: value for name, value in params.items() if value is not None}
    given = given or estimate_params(metric, lambda: [data.array])
    return {name: _check_param(name, value, data) for name, value in given.items()}


def _check_param(name: str, value: Any, data: Table) -> Any:
    if name == "p" and type(value) in (int, float) and SMALLEST_P <= value < 2**53:
        return float(value)
    refuse_masked(value, name)
    array, n_columns = np.array(value), data.array.shape[1]
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numeric, not {value!r:.60}")
    shape = {"p": (), "VI": (n_columns, n_columns)}.get(name, (n_columns,))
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
    if name == "w" and (array < 0).any():
        raise ValueError(f"w is negative for column {np.argmax(array < 0)}")
    if name == "V" and (array <= 0).any():
        raise ValueError(f"V must be positive, but is zero or less for column {np.argmin(array)}")
    array.flags.writeable = False
    return array


def estimate_params(metric: str, blocks: Callable[[], Iterable[Array]]) -> dict[str, Array]:
    """V or VI, if the metric has one, from the data. The bits don't depend on how it is cut."""
    if metric not in ("seuclidean", "mahalanobis"):
        return {}
    with np.errstate(all="ignore"):
        count, covariance = _covariance(blocks, whole=metric == "mahalanobis")
    if count < 2 or not np.isfinite(covariance).all():
        cause = "fewer than 2 rows" if count < 2 else "values whose variance overflows float64"
        raise ValueError(f"{METRICS[metric].params[0]} cannot be estimated from {cause}")
    if metric == "seuclidean":
        if not covariance.all():
            raise ValueError(f"V is zero for column {np.argmin(covariance)}, which is constant")
        return {"V": covariance}
    return {"VI": invert_covariance(covariance)}


def invert_covariance(covariance: Array) -> Array:
    """VI from a covariance matrix, whether that was given or estimated."""
    if covariance.shape != covariance.shape[:1] * 2 or not np.isfinite(covariance).all():
        raise ValueError("the covariance must be a square matrix of finite numbers")
    scaled, scales = algebra.unit_diagonal(covariance / 2 + covariance.T / 2)
    values = np.linalg.eigvalsh(scaled)
    if values[0] <= values[-1] * len(values) * 2.0**-50:
        raise ValueError(
            "the covariance is singular, so there is no VI: a column is constant or depends on "
            "the others, or there are too few rows"
        )
    return algebra.inverse(scaled) / scales / scales[:, None]


def _covariance(blocks: Callable[[], Iterable[Array]], whole: bool) -> tuple[int, Array]:
    """The number of rows, and the sample covariance matrix or just its diagonal."""
    # Counting from the first row leaves a constant column exactly zero.
    first = next(_even_blocks(blocks()))[0]
    count, total, squares = 0, np.zeros(()), np.zeros(())
    for block in _even_blocks(blocks()):
        count, total = count + len(block), total + (block - first).sum(axis=0)
    for block in _even_blocks(blocks()):
        centred = block - first - total / count
        squares = squares + (algebra.gram(centred) if whole else (centred * centred).sum(axis=0))
    return count, squares / (count - 1)


def _even_blocks(blocks: Iterable[Array]) -> Iterator[Array]:
    """The same rows as float64, ROWS_PER_SUM at a time."""
    held: list[Array] = []
    for block in blocks:
        while len(block):
            room = ROWS_PER_SUM - sum(map(len, held))
            held.append(np.array(block[:room], np.float64, order="C"))
            block = block[room:]
            if len(held[-1]) == room:
                yield np.concatenate(held)
                held = []
    if held:
        yield np.concatenate(held)
