"""The gate between the direct and the threaded route."""

from typing import Any

from .._data.arguments import check_integer, check_workers
from .._data.results import Neighbors, negate
from .dataset import Dataset
from .query_batch import Options, QueryBatch


def nearest(dataset: Dataset, queries: Any, k: Any, options: Options) -> Neighbors:
    """Each query's k nearest rows.

    A small search with no options takes the direct route, unless a new plan is due. If the kernel
    declines it, the arguments are checked and it takes the threaded route.
    """
    mask, groups, query_groups, workers, progress, same_group, exclude = options
    if workers is not None:
        check_workers(workers)
    found = None
    is_plain = mask is groups is query_groups is exclude is None and same_group is progress is False
    if is_plain and dataset.allows_direct and dataset.n_queries < dataset.most_queries:
        found = dataset.plan.search_directly(queries, k)
    if found:
        dataset.n_queries += found[1].size // k
    else:
        k, batch = check_integer(k, "k"), QueryBatch(dataset, queries, options)
        if not batch.selector.has_eligible(k):
            raise ValueError(
                f"k is {k}, but a query has only {batch.n_eligible} eligible rows; "
                "Index.query_radius(queries, inf, k=k) returns as many as there are"
            )
        keys, row_ids = batch.nearest(k)
        found = (keys[0], row_ids[0]) if batch.is_bare_row else (keys, row_ids)
    if dataset.definition.is_similarity:
        negate(found[0])
    return tuple.__new__(Neighbors, found)  # a third of the cost of calling the class
