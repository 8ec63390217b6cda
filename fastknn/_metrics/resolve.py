"""From what a user passes as `metric` to its definition."""

from collections.abc import Callable
from typing import Any

from .._data import objects
from .._data.table import Table, is_sparse
from . import callbacks
from .definition import Definition, MetricLike, Params
from .parameters import check_keywords
from .registry import METRICS, full_name
from .sparse import define_sparse


def resolve(
    metric: MetricLike, params: Params, similarity: bool, data: Any
) -> tuple[str | Callable[..., Any], Definition]:
    """The callable or the full name, and its definition. Only the kind of the data is looked at."""
    if callable(metric):
        definition = callbacks.define_callable(metric, params, similarity, data)
    elif metric is None and objects.holds_strings(objects.sole_column(data)):
        metric, definition = "levenshtein", METRICS["levenshtein"]._replace(convert=_words)
    elif metric is None or isinstance(metric, str):
        metric = "euclidean" if metric is None else full_name(metric)
        definition = METRICS.get(metric) or callbacks.define_scipy(metric)
    else:
        raise TypeError(f"metric must be a name or a callable, not {metric!r:.60}")
    if isinstance(metric, str):
        check_keywords(metric, params, definition.params)
    if is_sparse(data):
        definition = define_sparse(metric, definition)
    if similarity and not definition.is_similarity:
        raise ValueError(f"similarity=True does not fit {metric!r}, which is a distance")
    return metric, definition


def _words(values: Any, name: str, like: Table | None) -> Table:
    """Strings for which no metric was named. Edit distance would be a wrong guess for vectors."""
    table = objects.read_strings(values, name, like)
    if like is None and objects.spells_vectors(table.array):
        raise ValueError(
            f"{name} holds vectors written as text, such as {table.array[0]!r:.40}; "
            "parse them into numbers, or pass metric='levenshtein' to compare their spelling"
        )
    return table
