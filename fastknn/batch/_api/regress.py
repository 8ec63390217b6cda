"""The verb `regress`: for each query, the mean target of its nearest rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._metrics.definition import Definition
from .._columns import Selection
from .._passes import Job, NearestPass
from .._rows import row_ids
from .._tasks import Answer, Verb
from .driver import PathLike, prediction_schema, require_neighbors, run_job
from .options import JobOptions


class Fit(NamedTuple):
    """Counts of queries, and how near the values came to the true ones. NaN is no score."""

    queries: int
    known: int  # have both a value and a true one
    doubtful: int  # have no neighbour, and so no value
    r2: float
    rmse: float


def regress_files(
    train: PathLike,
    test: PathLike | None = None,
    output: PathLike | None = None,
    *,
    target: str,
    **options: Any,
) -> Fit | None:
    """Write the mean target of each test row's k nearest, as `query, value`.

    The values are those of `KNeighborsRegressor` on float64 targets. The rest is as in
    `search_files`.
    """
    shared = JobOptions(**options)

    def make_verb(job: Job, columns: Selection, metric: Definition) -> Verb:
        require_neighbors(job, k := shared.k_or_one)
        k = min(k, job.reference.count)
        nearest = NearestPass(job, job.grid(k), k, capacity=k, tolerance=0.0)
        schema = prediction_schema(job, value=pa.float64())
        return Verb(schema, [nearest], partial(_answer, nearest))

    totals = run_job((train, test, output), shared, make_verb, shared.reading(target=str(target)))
    return None if totals is None else _score(totals)


def _answer(nearest: NearestPass, block: int, _: int) -> Answer:
    job, queries, found = nearest.job, row_ids(nearest.grid.queries[block]), nearest.result(block)
    targets, is_used = np.zeros(found["keys"].shape), found["keys"] < np.inf
    targets[is_used] = job.reference.tags("target", found["row_ids"][is_used])
    has_value = is_used.any(axis=1)
    values = targets.sum(axis=1) / np.maximum(is_used.sum(axis=1), 1)
    columns = [job.queries.tags("id", queries), pa.array(values, mask=~has_value)]

    truth = np.full(len(queries), np.nan)
    if "target" in job.queries.tag_types:
        truth[:] = job.queries.tags("target", queries)
    is_known = has_value & ~np.isnan(truth)
    truth, errors = truth[is_known], (truth - values)[is_known]
    # Counting from one of the values makes the spread of a constant exactly 0.
    mean = truth[0] + (truth - truth[0]).mean() if len(truth) else 0.0
    spread, squared_error = np.square(truth - mean).sum(), np.square(errors).sum()
    totals = len(queries), np.count_nonzero(~has_value), len(truth), mean, spread, squared_error
    return Answer([[*columns, *job.queries.kept(queries)]], np.array(totals).tolist())


def _score(totals: list[list[float]]) -> Fit:
    """Pool the blocks' totals. The spread is that within the blocks, and that of their means."""
    queries, doubtful, known, means, spreads, squared_errors = np.reshape(totals, (-1, 6)).T
    r2 = rmse = np.nan
    if known.any():
        offsets = means - means[known.argmax()]
        spread = spreads.sum() + known @ np.square(offsets - np.average(offsets, weights=known))
        r2 = 1 - squared_errors.sum() / spread if spread else np.nan
        rmse = np.sqrt(squared_errors.sum() / known.sum())
    return Fit(int(queries.sum()), int(known.sum()), int(doubtful.sum()), float(r2), float(rmse))
