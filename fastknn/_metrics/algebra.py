"""The linear algebra of `mahalanobis`, with the same bits on any machine and thread count.

BLAS and LAPACK add in an order that follows the CPU and the threads. Here BLAS gets only sums that
are exact in any order, and the rest is elementwise arithmetic in a fixed order.
"""

import numpy as np

from .._data.table import Array

# A product of two slices has 42 bits, so float64 holds a sum of 1,024 of them exactly.
SLICE_BITS = 21
ROWS_PER_PRODUCT = 1024
SMALLEST_PIVOT = 2.0**-51  # beside a diagonal of 1, anything less is rounding


def gram(matrix: Array) -> Array:
    """`matrix.T @ matrix`."""
    total = np.zeros((matrix.shape[1], matrix.shape[1]))
    for start in range(0, len(matrix), ROWS_PER_PRODUCT):
        rows = matrix[start : start + ROWS_PER_PRODUCT]
        scales = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=0))[1])
        high, middle, low = _slices(rows / scales)
        mixed = high.T @ middle + high.T @ low  # the products left out are below 2**-63
        total += (mixed + mixed.T + middle.T @ middle + high.T @ high) * scales * scales[:, None]
    return total


def _slices(rest: Array) -> list[Array]:
    """Cut values within 1 into their first, second and third SLICE_BITS bits. Overwrites them."""
    slices = []
    for n_bits in (SLICE_BITS, 2 * SLICE_BITS, 3 * SLICE_BITS):
        shift = 1.5 * 2.0 ** (52 - n_bits)  # adding it rounds to a multiple of 2**-n_bits
        part = rest + shift
        part -= shift
        rest -= part
        slices.append(part)
    return slices


def unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """The matrix scaled to a diagonal of 1, so that units don't matter, and the scales."""
    scales = np.sqrt(np.abs(np.diag(matrix)))
    scales[scales == 0] = 1
    return matrix / scales / scales[:, None], scales


def inverse(matrix: Array) -> Array:
    """The inverse of a positive definite matrix with a diagonal of 1."""
    size = len(matrix)
    return gram(cholesky(np.hstack([matrix, np.eye(size)]))[:, size:])


def cholesky(matrix: Array) -> Array:
    """F such that `F.T @ F` is this positive semi-definite matrix, which has a diagonal of 1.

    The largest pivot goes first, so the rows of F beyond the rank are zero. Any columns to the
    right of the square come out multiplied by the inverse of `F.T`.
    """
    size = len(matrix)
    factor, pivots = np.zeros(matrix.shape), np.diag(matrix).copy()
    for step in range(size):
        column, above = np.argmax(pivots), factor[:step]
        row = matrix[column] - (above[:, column, None] * above).sum(axis=0)
        row[:size][pivots == -np.inf] = 0
        # No cell of a semi-definite matrix exceeds its largest pivot, unless both are rounding.
        if row[column] < max(SMALLEST_PIVOT, np.abs(row[:size]).max() / 2):
            break
        factor[step] = row / np.sqrt(row[column])
        pivots -= factor[step, :size] ** 2
        pivots[column] = -np.inf
    return factor
