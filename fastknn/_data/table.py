"""A user's rows once converted, their column names, and errors that point at a cell."""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from .sparse_rows import SparseRows

Array = NDArray[Any]
DType = np.dtype[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Names = list[Hashable] | None

MOST_ROWS = 2**31 - 1
KERNEL_DTYPES = tuple(map(np.dtype, (np.uint8, np.int8, np.float16, np.float32, np.float64)))

GAP_HINT = "for rows with gaps, use metric 'nan_euclidean' or 'gower'"


class Column(NamedTuple):
    """How the values in one column of a mixed table became numbers."""

    kind: str  # of the values, as `cells.py` names it
    codes: dict[str | float, int] | None = None  # of its categories, from 0 in this order
    is_ordered: bool = False  # so that a code is a rank
    origin: int = 0  # from which its dates count, in microseconds since 1970
    ticks: int = 1  # how many of their units make a microsecond


class Table(NamedTuple):
    """Rows as the kernel reads them: 2-D of a kernel dtype, 1-D objects, or SparseRows."""

    array: Array
    columns: Names = None
    is_bare_row: bool = False  # given as one row, not as a table of one
    dtype: DType = np.dtype(object)  # in which the rows were given
    schema: list[Column] | None = None  # if some column does not hold plain numbers

    @property
    def n_columns(self) -> int:
        if isinstance(self.array, SparseRows):
            return self.array.n_columns
        return int(self.array.shape[1]) if self.array.ndim == 2 else 1

    @property
    def is_numeric(self) -> bool:
        return self.array.ndim == 2 or isinstance(self.array, SparseRows)

    def cell(self, index: int | np.intp) -> Any:
        """The value at a position in the flattened table."""
        if isinstance(self.array, SparseRows):
            return self.array.cell(*divmod(int(index), self.n_columns))
        return self.array.flat[index]

    def label(self, column: int) -> str:
        """A column as an error names it."""
        return repr(self.columns[column]) if self.columns else str(column)

    def typical_length(self) -> float:
        """The mean `len` of a sample of the rows."""
        sample = self.array[:: len(self.array) // 256 + 1]
        return sum(map(len, sample)) / max(len(sample), 1)


class RowError(ValueError):
    """A bad cell, in parts, so that a caller who passed one block of a file can say where."""

    def __init__(self, name: str, row: int, column: int, problem: str, column_label: str) -> None:
        super().__init__(name, row, column, problem, column_label)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        name, row, _, problem, column_label = self.args
        return f"{name} at row {row}, column {column_label} has {problem}"


def kernel_dtype(*dtypes: DType) -> DType:
    """The narrowest of the kernel's dtypes that holds all of these, or else the widest."""
    holding = (dtype for dtype in KERNEL_DTYPES if all(np.can_cast(each, dtype) for each in dtypes))
    return next(holding, KERNEL_DTYPES[-1])


def check_row_count(count: int, name: str) -> None:
    if count > MOST_ROWS:
        raise ValueError(f"{name} has {count:,} rows; the limit is {MOST_ROWS:,}")


def refuse_cell(
    table: Table, index: int | np.intp, name: str, reason: str, error: type[Exception] | None = None
) -> NoReturn:
    """Raise an error about a cell, given by its position in the flattened table."""
    (row, column), value = divmod(int(index), table.n_columns), table.cell(index)
    value = value.item() if isinstance(value, np.generic) else value
    refusal = RowError(name, row, column, f"{value!r:.60}: {reason}", table.label(column))
    raise error(str(refusal)) if error else refusal


def is_sparse(values: object) -> bool:
    """Whether this is one of SciPy's sparse matrices or arrays. It does not import SciPy."""
    sparse = type(values) is not np.ndarray and sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(values))


def is_masked_array(values: object) -> bool:
    return isinstance(values, np.ndarray) and hasattr(values, "mask")  # numpy.ma is slow to import


def refuse_masked(values: Any, name: str) -> None:
    """NumPy's conversions drop a mask, and so bring back the values that it hid."""
    if is_masked_array(values) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise ValueError(f"{name} is masked at row {row}; fill or drop its masked entries")


def column_names(values: Any) -> Names:
    if not hasattr(values, "columns"):
        return None
    return list(getattr(values, "column_names", values.columns))  # Arrow's columns are its data


def row_labels(series: Any) -> Names:
    """The names of the columns, from a pandas series that stands for one row."""
    labels = list(series.index)
    is_named = any(isinstance(label, str) for label in labels)
    return labels if is_named or set(labels) == set(range(len(labels))) else None


def align_columns(array: Array, given: Names, wanted: Names, name: str) -> tuple[Array, Names]:
    """Put the columns in the data's order, if both sides have names."""
    if not (given and wanted) or given == wanted:
        return array, given
    unnamed = list(range(len(given)))  # as pandas numbers them
    if unnamed in (given, wanted) and set(given) != set(wanted):
        return array, given
    return array[:, _column_order(given, wanted, name)], wanted


def _column_order(given: list[Hashable], wanted: list[Hashable], name: str) -> list[int]:
    positions = {column: position for position, column in enumerate(given)}
    if len(positions) < len(given) or len(set(wanted)) < len(wanted):
        raise ValueError(f"the columns of {name} cannot be matched by name, as some names repeat")
    if positions.keys() != set(wanted):
        missing = [column for column in wanted if column not in positions]
        extra = sorted(positions.keys() - set(wanted), key=str)
        raise ValueError(
            f"the columns of {name} do not match the data's: missing {missing}, unexpected {extra}"
        )
    return [positions[column] for column in wanted]
