"""Searches that need no Index, and build only what their queries repay."""

from typing import Any

from ._kernel import current_kernel
from .index import one_job_index
from .inputs import Array, check_integer
from .metrics import METRICS, Definition
from .results import Neighbors, negate
from .space import MetricLike

_PLAIN_METRICS = {
    name: definition
    for name, definition in METRICS.items()
    if not definition.params and name != "levenshtein"
}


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
    is_plain = algorithm == "auto" and mask is groups is query_groups is None and not similarity
    definition = is_plain and plain_definition(metric, metric_params)
    if definition and (found := quick_scan(definition, data, queries, k, workers)):
        if definition.similarity:
            negate(found[0])
        return tuple.__new__(Neighbors, found)
    names = "data", "queries"
    index = one_job_index(data, metric, names, workers, algorithm, similarity, **metric_params)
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
    is_plain = algorithm == "auto" and mask is None and vec is not None and not similarity
    if is_plain and (definition := plain_definition(metric, metric_params)):
        found = quick_scan(definition, data, vec, k, workers)
        if found and found[1].size == k:
            return found[1].ravel().tolist()
    k = check_integer(k, "k")
    names = "data", "vec"
    index = one_job_index(data, metric, names, workers, algorithm, similarity, **metric_params)
    found = index.quick(vec, k, workers) if mask is None and vec is not None else None
    if found and found[1].size == k:
        return found[1].ravel().tolist()
    is_numbers = index.stored.ndim == 2 and vec is not None
    job = index.job(vec if is_numbers else [vec], mask=mask, workers=workers)
    if job.n_queries != 1:
        raise ValueError(f"vec must be one row, not {job.n_queries}; `search` takes many")
    k = min(k, job.n_eligible)
    return job.nearest(k)[1][0].tolist() if k else []


def plain_definition(metric: MetricLike, options: dict[str, Any]) -> Definition | None:
    """The metric that numbers would get, if it is compiled and there is nothing to set."""
    if options and (len(options) > 1 or options.get("algorithm") != "auto"):
        return None
    if metric is None:
        return METRICS["euclidean"]
    return _PLAIN_METRICS.get(metric) if isinstance(metric, str) else None


def quick_scan(
    definition: Definition,
    data: Any,
    queries: Any,
    k: Any,
    workers: Any,
    capacity: int | None = None,
    tolerance: float = 0.0,
) -> tuple[Array, Array] | None:
    """Like `Index.quick` with no index. None leaves the job, and any error, to the general way."""
    kernel = current_kernel()
    found: tuple[Array, Array] | None = kernel.quick_scan(
        lambda: definition.build(kernel, data),
        data,
        queries,
        k,
        workers,
        definition.largest,
        capacity,
        tolerance,
    )
    return found
