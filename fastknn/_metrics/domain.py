"""The validator: it checks that rows lie in the domain that the kernel's Metric defines."""

from functools import partial
from typing import NoReturn

import numpy as np

from .._data.table import GAP_HINT, Table, refuse_cell
from .._kernel import kernel
from .._util.threads import parallel_for

FEWEST_BYTES_TO_DEFER = 2**17  # checking less in a pass of its own costs next to nothing


def validate(
    metric: kernel.Metric, table: Table, name: str, workers: int | None, may_defer: bool = False
) -> tuple[Table, kernel.Matrix]:
    """The table in a dtype that the metric reads, and its matrix.

    With `may_defer`, a large matrix is left for the searchers to check as they read it.
    """
    matrix = kernel.Matrix(table.array)
    matrix.mark_unchecked(partial(_refuse, metric, table, name))
    if metric.needs_bytes or not may_defer or table.array.nbytes < FEWEST_BYTES_TO_DEFER:
        metric.check_all(matrix, partial(parallel_for, workers=workers))
    if metric.needs_bytes:
        table = table._replace(array=table.array.astype(np.uint8, copy=False))
        matrix = kernel.Matrix(table.array)
    return table, matrix


def _refuse(metric: kernel.Metric, table: Table, name: str) -> NoReturn:
    index = metric.first_invalid(kernel.Matrix(table.array), 0, len(table.array))
    if np.isnan(value := table.cell(index)):
        refuse_cell(table, index, name, f"NaN has no distance; {GAP_HINT}")
    refuse_cell(
        table, index, name, "infinity has no distance" if np.isinf(value) else metric.domain
    )
