"""The memory in which an index keeps its rows."""

import numpy as np

from .._util.threads import parallel_for
from .sparse_rows import SparseRows
from .table import Array, DType, kernel_dtype

FEWEST_BYTES_TO_NARROW = 2**22  # less stays in the cache as it is
CELLS_PER_STEP = 2**17  # converted and compared while they are in the cache
FRESH_PAGE_BYTES = 2**24  # a larger copy must fault in new pages
# In rough nanoseconds: of narrowing a cell, and of copying a byte to old and to new pages.
NARROW_COST, COPY_COST, FRESH_COPY_COST = 0.3, 0.06, 0.3


def own(array: Array, given: object, workers: int | None) -> Array:
    """The rows in memory that the caller, who passed `given`, cannot change.

    Pixels and counts often come as floats. Kept as bytes, they are faster to refine.
    """
    is_large = array.nbytes >= FEWEST_BYTES_TO_NARROW
    if is_large and array.dtype.char in "fd" and (narrow := _as_bytes(array, workers)) is not None:
        return narrow
    if array is not given and _is_fresh(array, given):
        return array
    return with_room(array, len(array), array.dtype, workers) if is_large else array.copy()


def _as_bytes(array: Array, workers: int | None) -> Array | None:
    if dtype_for(np.dtype(np.uint8), array[:: len(array) // 16 + 1]) != np.uint8:
        return None
    narrow = np.empty(array.shape, np.uint8)
    step = max(1, CELLS_PER_STEP // array.shape[1])

    def convert(start: int, stop: int) -> bool:
        with np.errstate(invalid="ignore"):
            for first in range(start, stop, step):
                rows = slice(first, min(first + step, stop))
                narrow[rows] = array[rows]
                if not np.array_equal(narrow[rows], array[rows]):
                    return False
        return True

    fits = parallel_for(convert, len(array), NARROW_COST * array.shape[1], workers)
    return narrow if all(fits) else None


def _is_fresh(array: Array, given: object) -> bool:
    """Whether conversion has already made a copy that the caller cannot reach."""
    if isinstance(given, np.ndarray):
        return not np.may_share_memory(array, given)
    return isinstance(given, list | tuple)


def with_room(array: Array, n_rows: int, dtype: DType, workers: int | None = None) -> Array:
    """A copy at the start of an array of `n_rows`."""
    copy = np.empty_like(array, dtype, "C", shape=(n_rows, *array.shape[1:]))
    byte_cost = FRESH_COPY_COST if array.nbytes > FRESH_PAGE_BYTES else COPY_COST
    parallel_for(
        lambda start, stop: np.copyto(copy[start:stop], array[start:stop]),
        len(array),
        byte_cost * array[:1].nbytes,
        workers,
    )
    return copy


def dtype_for(held: DType, new: Array, given: DType | None = None) -> DType:
    """The dtype held so far, unless the new values need a wider one.

    The wider one is one of the kernel's, unless it must hold the dtype in which they were `given`.
    """
    if isinstance(new, SparseRows) and given is not None:
        new = new.cells()["value"]
    with np.errstate(all="ignore"):
        fits = new.dtype == held or np.array_equal(new.astype(held), new, equal_nan=True)
    if fits:
        return held
    return kernel_dtype(held, new.dtype) if given is None else np.result_type(held, given)
