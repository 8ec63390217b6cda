"""A metric bound to its parameters and to the kind of rows that it compares."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from . import callables, inputs, objects
from ._kernel import current_kernel
from .inputs import Array, Table
from .metrics import ALIASES, LARGEST_VALUE, METRICS, check_keywords, check_params
from .storage import own
from .threads import spread

MetricLike = str | Callable[..., Any] | None

FEWEST_BYTES_TO_DEFER = 2**17  # checking less in a pass of its own costs next to nothing


class Space:
    """Built from the data, which it leaves checked in `table` and, for the kernel, `data`."""

    def __init__(
        self,
        data: Any,
        metric: MetricLike,
        similarity: bool,
        params: dict[str, Any],
        copy: bool = False,
        names: tuple[str, str] = ("data", "queries"),
        workers: int | None = None,
        defers_check: bool = False,
        is_saved: bool = False,
    ) -> None:
        self.kernel: Any = current_kernel()
        # Any other callable gets a frame's rows whole, however few their cells.
        self._unwraps_column = not callable(metric) or callables.is_scorer(metric)
        given, is_default = data, metric is None
        data = objects.sole_column(data) if self._unwraps_column else data
        self.given = metric = _checked_metric(metric, data, params)
        self.definition = METRICS.get(metric) if isinstance(metric, str) else None
        self.strings = metric == "levenshtein" or (callable(metric) and objects.holds_strings(data))
        self.numbers = not self.strings and (isinstance(metric, str) or objects.holds_numbers(data))
        self.largest = self.definition.largest if self.definition else LARGEST_VALUE
        self._data_name, self._query_name = data_name, _ = names

        self.table = self._convert(data, data_name, None, is_saved)
        if not len(self.table.array):
            raise ValueError(f"{data_name} is empty: it has no rows")
        if is_default and self.strings and objects.spells_vectors(self.table.array):
            raise ValueError(
                f"{data_name} holds vectors written as text, such as {self.table.array[0]!r:.40}; "
                "parse them into numbers, or pass metric='levenshtein' to compare their spelling"
            )
        if copy:
            self.table = self.table._replace(array=own(self.table.array, given, workers))
        self.data = self.kernel.Rows(self.table.array)
        if self.numbers:
            self.data.check_as_read(
                self.largest, partial(_refuse, self.table, data_name, self.largest)
            )
        is_large = self.table.array.nbytes >= FEWEST_BYTES_TO_DEFER
        if not (defers_check and is_large and self.definition and not self.definition.params):
            self.check(workers)

        is_similarity = self._bind(metric, params, similarity)
        if similarity and not is_similarity:
            raise ValueError(f"similarity=True does not fit {metric!r}, which is a distance")
        self.sign = -1 if is_similarity else 1

    def _bind(
        self, metric: str | Callable[..., Any], params: dict[str, Any], similarity: bool
    ) -> bool:
        """Make the kernel's metric, and return whether larger values are nearer."""
        array = self.table.array
        self.pairwise: callables.Pairwise | None = None
        if isinstance(metric, str) and self.definition:
            self.params = check_params(metric, params, self.table)
            self.metric = self.definition.build(self.kernel, array, **self.params)
            self.tie_power = self.definition.tie_power
            return self.definition.similarity
        self.params = params
        self.metric = self.kernel.Metric(array.shape[1] if self.numbers else 1)
        if isinstance(metric, str):
            self.pairwise, self.tie_power = callables.from_scipy(metric, params, array.shape[1]), 2
        else:
            self.pairwise, self.tie_power = callables.from_callable(metric, params), 0
        return similarity if self.pairwise.similarity is None else self.pairwise.similarity

    def rows(self, values: Any, workers: int | None, name: str = "") -> tuple[Any, Table]:
        """Queries or new rows, checked: as the kernel's Rows, and as a table."""
        name = name or self._query_name
        values = objects.sole_column(values) if self._unwraps_column else values
        table = self._convert(values, name, self.table)
        rows = self.kernel.Rows(table.array)
        if not self._is_in_range(rows, workers):
            _refuse(table, name, self.largest)
        return rows, table

    def check(self, workers: int | None) -> None:
        """Finish checking the data, which was left to the finders that read every row."""
        if self.data.is_unchecked:
            if not self._is_in_range(self.data, workers):
                _refuse(self.table, self._data_name, self.largest)
            self.data.mark_checked()

    def keys(self, queries: Array, rows: Array) -> Array:
        """For a metric that is not compiled: its values, negated if larger is nearer."""
        assert self.pairwise
        values = self.pairwise.values(queries, rows)
        return -values if self.sign < 0 else values

    def _convert(self, values: Any, name: str, like: Table | None, is_saved: bool = False) -> Table:
        if not self.numbers:
            return objects.object_rows(values, name, like, self.strings)
        definition = self.definition
        table = inputs.number_rows(values, name, like, definition.positions if definition else None)
        if definition and definition.accept:
            table = Table(definition.accept(table, name), *table[1:])
        if definition and definition.check_units and not is_saved:
            definition.check_units(table, name)
        return table

    def _is_in_range(self, rows: Any, workers: int | None) -> bool:
        array = rows.array
        row_cost = 0.03 * array.strides[0] * (array.dtype.kind == "f")
        return all(spread(partial(rows.within, self.largest), len(array), row_cost, workers))


def _refuse(table: Table, name: str, largest: float) -> NoReturn:
    if not (finite := np.isfinite(table.array)).all():
        inputs.refuse_cell(table, ~finite, name, "NaN and infinity have no distance")
    reason = f"this metric would overflow beyond {largest:g}; scale the data down"
    inputs.refuse_cell(table, np.abs(table.array) > largest, name, reason)


def _checked_metric(
    metric: MetricLike, data: Any, params: dict[str, Any]
) -> str | Callable[..., Any]:
    """A callable or a full name. It is checked before the rows, as it decides what they may be."""
    if callable(metric):
        return metric
    if metric is None:
        metric = "levenshtein" if objects.holds_strings(data) else "euclidean"
    if not isinstance(metric, str):
        raise TypeError(f"metric must be a name or a callable, not {metric!r:.60}")
    name = ALIASES.get(metric.lower(), metric.lower())
    known = METRICS[name].params if name in METRICS else callables.scipy_keywords(name)
    check_keywords(name, params, known)
    return name
