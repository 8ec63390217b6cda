"""The verb `search`: each query's nearest rows, or those within a radius."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._data.arguments import check_radius
from ..._metrics.definition import Definition
from ..._search.plan_maker import TYPICAL_K
from .._columns import Selection
from .._output import Columns
from .._passes import Job, NearestPass
from .._radius import Pairs, RadiusPass
from .._tasks import Answer, Verb
from .driver import PathLike, require_neighbors, run_job
from .options import JobOptions
from .summary import Summary, add_up


def search_files(
    reference: PathLike,
    queries: PathLike | None = None,
    output: PathLike | None = None,
    *,
    radius: float | None = None,
    **options: Any,
) -> Summary | None:
    """Write each query's k nearest reference rows as `query, rank, neighbor, distance`.

    The rows are those of `fastknn.search` or, with a `radius`, of `Index.query_radius`. Without
    `queries`, each reference row is searched among the others. Without `output`, CSV goes to
    standard output. `options` are the fields of `Options`. A shard returns None.
    """
    shared = JobOptions(**options)
    if radius is not None:
        radius = float(check_radius(radius, 1)[0])

    def make_verb(job: Job, columns: Selection, metric: Definition) -> Verb:
        types = {"rank": pa.int64(), "neighbor": job.reference.id_type, "distance": pa.float64()}
        kept = job.reference.kept_types("neighbor") | job.queries.kept_types("query")
        schema = pa.schema({"query": job.queries.id_type, **types, **kept})
        threshold = _threshold(radius, metric)
        if radius is None:
            require_neighbors(job, shared.k_or_one)
        elif shared.k is None or shared.k >= job.n_eligible:
            within = RadiusPass(job, job.grid(None), TYPICAL_K, threshold)
            return Verb(schema, [within], partial(_answer_within, within, metric.is_similarity))
        k = min(shared.k_or_one, job.reference.count)
        nearest = NearestPass(job, job.grid(k), k, capacity=k, tolerance=0.0)
        return Verb(schema, [nearest], partial(_answer, nearest, threshold, metric.is_similarity))

    files = reference, queries, output
    choices = () if radius is None else (radius, shared.k is None)
    return add_up(run_job(files, shared, make_verb, shared.reading(), choices))


def _threshold(radius: float | None, metric: Definition) -> float:
    """Return the largest key that is wanted. For a similarity, the radius is the least value."""
    if radius is None:
        return np.inf
    if radius < 0 and metric.is_compiled and not metric.is_similarity:
        raise ValueError(f"radius must not be negative, but is {radius}")
    return -radius if metric.is_similarity else radius


def _answer(
    nearest: NearestPass, threshold: float, is_similarity: bool, block: int, _: int
) -> Answer:
    found, queries = nearest.result(block), nearest.grid.queries[block]
    wanted = (found["row_ids"] >= 0) & (found["keys"] <= threshold)
    positions, ranks = np.nonzero(wanted)
    pairs = Pairs(
        positions + queries.start, ranks + 1, found["row_ids"][wanted], found["keys"][wanted]
    )
    return Answer([_columns(nearest.job, is_similarity, pairs)], Summary(len(queries), 0, 0, 0))


def _answer_within(within: RadiusPass, is_similarity: bool, block: int, _: int) -> Answer:
    lines = map(partial(_columns, within.job, is_similarity), within.pairs(block))
    return Answer(lines, Summary(len(within.grid.queries[block]), 0, 0, 0))


def _columns(job: Job, is_similarity: bool, pairs: Pairs) -> Columns:
    return [
        job.queries.repeated_tags("id", pairs.query_ids),
        pairs.ranks,
        job.reference.repeated_tags("id", pairs.row_ids),
        0.0 - pairs.keys if is_similarity else pairs.keys,
        *job.reference.kept(pairs.row_ids),
        *job.queries.kept(pairs.query_ids),
    ]
