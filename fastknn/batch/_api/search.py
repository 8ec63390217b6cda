"""The verb `search`: each query's nearest rows."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._metrics.definition import Definition
from .._columns import Selection
from .._passes import Job, NearestPass
from .._staging import row_ids
from .._tasks import Answer, Summary, Verb
from .driver import PathLike, run_job
from .options import JobOptions


def search_files(
    reference: PathLike,
    queries: PathLike | None = None,
    output: PathLike | None = None,
    **options: Any,
) -> Summary | None:
    """Write each query's k nearest reference rows as `query, rank, neighbor, distance`.

    The rows are those of `fastknn.search`. Without `queries`, each reference row is searched
    among the others. Without `output`, CSV goes to standard output. `options` are the fields of
    `Options`. A shard returns None.
    """
    shared = JobOptions(**options)

    def make_verb(job: Job, columns: Selection, metric: Definition) -> Verb:
        if (k := shared.k) > (n := job.n_eligible):
            raise ValueError(f"k={k} exceeds the {n} rows available in {job.reference.path}")
        nearest = NearestPass(job, job.grid(k), k, capacity=k, tolerance=0.0)
        types = {"rank": pa.int64(), "neighbor": job.reference.id_type, "distance": pa.float64()}
        schema = pa.schema({"query": job.queries.id_type, **types})
        return Verb(schema, [nearest], partial(_answer, nearest, metric.is_similarity))

    return run_job((reference, queries, output), shared, make_verb)


def _answer(nearest: NearestPass, is_similarity: bool, query_block: int, _: int) -> Answer:
    job, found = nearest.job, nearest.result(query_block)
    queries, keys = row_ids(nearest.grid.queries[query_block]), found["keys"].ravel()
    positions = np.arange(len(queries)).repeat(nearest.k)
    has_ids = "id" in job.queries.tag_types
    columns = [
        job.queries.tags("id", queries).take(positions) if has_ids else queries[positions],
        np.tile(np.arange(1, nearest.k + 1), len(queries)),
        job.reference.tags("id", found["row_ids"].ravel()),
        0.0 - keys if is_similarity else keys,
    ]
    return columns, Summary(len(queries), 0, 0, 0)
