"""A metric bound to its parameters and to the kind of rows that it compares."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import callables, inputs
from ._kernel import current_kernel
from .inputs import Array, Table
from .metrics import ALIASES, METRICS, check_params
from .threads import spread

MetricLike = str | Callable[..., Any] | None


class Space:
    """Built from the data, which it leaves checked in `table`."""

    def __init__(
        self, data: Any, metric: MetricLike, similarity: bool, params: dict[str, Any],
        name: str, workers: int | None,
    ) -> None:  # fmt: skip
        self.kernel: Any = current_kernel()
        self.given = metric = _canonical(metric, data)
        self.definition = METRICS.get(metric) if isinstance(metric, str) else None
        self.pairwise: callables.Pairwise | None = None
        self.strings = metric == "levenshtein" or (callable(metric) and inputs.holds_strings(data))
        self.numbers = not self.strings and (isinstance(metric, str) or inputs.holds_numbers(data))
        self.table = self._convert(data, name, None)
        array = self.table.array
        if not len(array):
            raise ValueError(f"{name} is empty: it has no rows")
        if isinstance(metric, str) and self.definition:
            if self.definition.params:  # which may be estimated, from values that must be sound
                self._check_range(self.table, name, np.finfo(float).max, workers)
                self.params = check_params(metric, params, array)
            else:
                self.params = check_params(metric, params, array) if params else {}
            self.metric = self.definition.build(self.kernel, array, **self.params)
            self.tie_power = self.definition.tie_power
            natural = self.definition.similarity
        else:
            self.params = params
            self.metric = self.kernel.Metric(array.shape[1] if self.numbers else 1)
            if isinstance(metric, str):
                self.pairwise = callables.from_scipy(metric, params, array.shape[1])
                self.tie_power, natural = 2, False
            else:
                self.pairwise = callables.from_callable(metric, params)
                self.tie_power = 0
                natural = (
                    similarity if self.pairwise.similarity is None else self.pairwise.similarity
                )
        if similarity and not natural:
            raise ValueError(f"similarity=True does not fit {metric!r}, which is a distance")
        self.sign = -1 if natural else 1
        # Whether the kernel's own look at an array of queries is all the checking that it needs.
        self.takes_plain_arrays = self.numbers and not (self.definition and self.definition.accept)
        self._check_range(self.table, name, self.metric.largest, workers)

    def rows(self, values: Any, name: str, workers: int | None) -> Table:
        """Queries or new rows, checked against the data."""
        table = self._convert(values, name, self.table)
        self._check_range(table, name, self.metric.largest, workers)
        return table

    def count_rows(self, values: Any) -> int:
        """About how many queries these are, without converting them."""
        if isinstance(values, str) or not hasattr(values, "__len__") or hasattr(values, "toarray"):
            return 1
        shape = getattr(values, "shape", None)
        if shape is None:
            is_list = isinstance(values, list | tuple)
            shape = (
                (len(values), 1)
                if is_list and values and hasattr(values[0], "__len__")
                else (len(values),)
            )
        is_row = len(shape) == 1 and self.numbers and self.table.array.shape[1] > 1
        return 1 if is_row or not shape else int(shape[0])

    def keys(self, queries: Array, rows: Array) -> Array:
        """For a metric that is not compiled: its values, negated if larger is nearer."""
        assert self.pairwise
        values = self.pairwise.values(queries, rows)
        return -values if self.sign < 0 else values

    def _convert(self, values: Any, name: str, like: Table | None) -> Table:
        if not self.numbers:
            return inputs.object_rows(values, name, strings=self.strings, may_be_single=bool(like))
        table = inputs.number_rows(values, name, like)
        if self.definition and self.definition.accept:
            return Table(self.definition.accept(table, name), table.columns, table.single)
        return table

    def _check_range(self, table: Table, name: str, largest: float, workers: int | None) -> None:
        array = table.array
        if array.dtype.kind != "f":
            return
        rows = self.kernel.Rows(array)
        row_cost = 0.03 * array.shape[1] * array.itemsize
        if all(spread(lambda *block: rows.within(largest, *block), len(array), row_cost, workers)):
            return
        if not (finite := np.isfinite(array)).all():
            inputs.refuse_cell(table, ~finite, name, "NaN and infinity have no distance")
        reason = f"this metric would overflow beyond {largest:g}; scale the data down"
        inputs.refuse_cell(table, np.abs(array) > largest, name, reason)


def _canonical(metric: MetricLike, data: Any) -> str | Callable[..., Any]:
    if metric is None:
        return "levenshtein" if inputs.holds_strings(data) else "euclidean"
    if isinstance(metric, str):
        return ALIASES.get(metric.lower(), metric.lower())
    if not callable(metric):
        raise TypeError(f"metric must be a name or a callable, not {metric!r:.60}")
    return metric
