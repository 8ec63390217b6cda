"""Searches that need no Index, and build only what their queries repay."""

from typing import Any

from ._kernel import current_kernel
from .index import lazy_index
from .inputs import Array, check_integer
from .metrics import METRICS
from .results import Neighbors, negate
from .space import MetricLike


def search(
    data: Any,
    queries: Any = None,
    k: int = 1,
    metric: MetricLike = None,
    *,
    algorithm: str = "auto",
    similarity: bool = False,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    workers: int | None = None,
    progress: bool = False,
    **metric_params: Any,
) -> Neighbors:
    """`Index(data, metric).query(queries, k)`, planned for the least time in all."""
    is_plain = algorithm == "auto" and not (similarity or metric_params)
    if is_plain and mask is groups is query_groups is None:
        found = _quick_scan(data, queries, k, metric, workers)
        if found:
            return Neighbors(*found)
    index = lazy_index(
        data, metric, algorithm=algorithm, similarity=similarity, workers=workers, **metric_params
    )
    return index.query(
        queries,
        k,
        mask=mask,
        groups=groups,
        query_groups=query_groups,
        workers=workers,
        progress=progress,
    )


def knearest(
    vec: Any,
    data: Any,
    k: int,
    metric: MetricLike = None,
    *,
    algorithm: str = "auto",
    similarity: bool = False,
    mask: Any = None,
    workers: int | None = None,
    **metric_params: Any,
) -> list[int]:
    """The numbers of the k rows of `data` nearest to `vec`, or of all rows if there are fewer."""
    if algorithm == "auto" and mask is None and not (similarity or metric_params):
        found = _quick_scan(data, vec, k, metric, workers)
        if found and found[1].ndim == 1:
            return found[1].tolist()  # type: ignore[no-any-return]
    k = check_integer(k, "k")
    index = lazy_index(
        data,
        metric,
        algorithm=algorithm,
        similarity=similarity,
        workers=workers,
        names=("data", "vec"),
        **metric_params,
    )
    is_numbers = index.data.ndim == 2 and vec is not None
    job = index.job(vec if is_numbers else [vec], mask=mask, workers=workers)
    if job.n_queries != 1:
        raise ValueError(f"vec must be one row, not {job.n_queries}; `search` takes many")
    k = min(k, job.n_eligible)
    return job.nearest(k)[1][0].tolist() if k else []


def _quick_scan(
    data: Any, queries: Any, k: Any, metric: MetricLike, workers: Any
) -> tuple[Array, Array] | None:
    """Answer a tiny job on arrays that need no conversion. None leaves it to the general way."""
    name = "euclidean" if metric is None else metric
    definition = METRICS.get(name) if isinstance(name, str) else None
    if not definition or definition.params or definition.accept or name == "levenshtein":
        return None
    kernel = current_kernel()
    found: tuple[Array, Array] | None = kernel.quick_scan(
        lambda: definition.build(kernel, data), data, queries, k, workers, definition.largest
    )
    if found and definition.similarity:
        negate(found[0])
    return found
