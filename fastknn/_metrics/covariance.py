"""V and VI, estimated from the rows. Their bits do not depend on how the rows are cut in blocks."""

from collections.abc import Iterable, Iterator

import numpy as np

from .._data.table import Array
from . import algebra
from .definition import Blocks, Params

ROWS_PER_SUM = 4096


def estimate_variances(blocks: Blocks) -> Params:
    variances = _covariance(blocks, whole=False)
    if not variances.all():
        raise ValueError(f"V is zero for column {np.argmin(variances)}, which is constant")
    return {"V": variances}


def estimate_inverse_covariance(blocks: Blocks) -> Params:
    return {"VI": invert_covariance(_covariance(blocks, whole=True))}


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


@np.errstate(all="ignore")
def _covariance(blocks: Blocks, whole: bool) -> Array:
    """The sample covariance matrix, or just its diagonal."""
    # Counting from the first row leaves a constant column exactly zero.
    first = next(_even_blocks(blocks()))[0]
    count, total, squares = 0, np.zeros(()), np.zeros(())
    for block in _even_blocks(blocks()):
        count, total = count + len(block), total + (block - first).sum(axis=0)
    for block in _even_blocks(blocks()):
        centred = block - first - total / count
        squares = squares + (algebra.gram(centred) if whole else (centred * centred).sum(axis=0))
    if count < 2 or not np.isfinite(squares).all():
        cause = "fewer than 2 rows" if count < 2 else "values whose variance overflows float64"
        raise ValueError(f"{'VI' if whole else 'V'} cannot be estimated from {cause}")
    return squares / (count - 1)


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
