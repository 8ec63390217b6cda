"""The verb `classify`: each query's label, by a vote of its nearest rows."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._data.arguments import check_integer
from ..._metrics.definition import Definition
from ..._vote.driver import Found, vote
from ..._vote.rule import Rule, make_seed, warn_if_short
from .._columns import Selection
from .._grid import piece_size
from .._labels import Classes, refuse_measurements
from .._passes import Job, NearestPass
from .._rows import row_ids
from .._tasks import Answer, Verb
from .._ties import TiePass
from .driver import PathLike, prediction_schema, run_job
from .options import JobOptions
from .summary import Summary, add_up


def classify_files(
    train: PathLike,
    test: PathLike | None = None,
    output: PathLike | None = None,
    *,
    label: str,
    min_votes: int = 0,
    exactly_k: bool = False,
    seed: int = 0,
    **options: Any,
) -> Summary | None:
    """Write each test row's label, by a vote of its nearest, as `query, label, prob`.

    The rows are those of `fastknn.knn` with `l=min_votes`, `use_all=not exactly_k` and
    `random_state=seed`, or without `test` those of `knn_cv`. The rest is as in `search_files`.
    """
    least = check_integer(min_votes, "min_votes", minimum=0)
    seed = make_seed(check_integer(seed, "seed", minimum=0))
    shared = JobOptions(**options)

    def make_verb(job: Job, columns: Selection, metric: Definition) -> Verb:
        refuse_measurements(job.reference, str(label))
        warn_if_short(shared.k_or_one, job.n_eligible, stacklevel=4)
        k = min(shared.k_or_one, job.reference.count)
        rule = Rule(k, metric.tie_power, seed, least, not exactly_k, allows_gaps=metric.allows_gaps)
        classes = Classes(job.reference, job.checkpoint.folder, piece_size(job.memory))
        classes.refuse_gaps(columns)
        if not job.skips_own_row and "label" in job.queries.tag_types:
            classes.warn_of_unknown(job.queries)
        nearest = NearestPass(job, job.grid(rule.capacity), k, rule.capacity, rule.tolerance)
        ties = TiePass(job, nearest.grid, k)
        schema = prediction_schema(job, label=job.reference.tag_types["label"], prob=pa.float64())
        return Verb(schema, [nearest, ties], partial(_answer, nearest, ties, rule, classes))

    reading, choices = shared.reading(label=str(label)), (least, exactly_k, seed)
    return add_up(run_job((train, test, output), shared, make_verb, reading, choices))


def _answer(
    nearest: NearestPass, ties: TiePass, rule: Rule, classes: Classes, block: int, passes_done: int
) -> Answer | None:
    """Vote on a block of queries. If some have ties that overflow, wait for the `ties` pass."""
    if passes_done == 1 and ties.has_overflow(block):
        return None
    job, queries, found = nearest.job, row_ids(nearest.grid.queries[block]), nearest.result(block)
    positions, voters = np.arange(len(queries)), (found["keys"], found["row_ids"])
    if passes_done == 1 and (overflow := rule.cut(positions, *voters)[2]):
        ties.save_overflow(block, overflow)
        return None

    neighbors = Found(*voters, 1, lambda *_: ties.tallies(block), queries[0], is_one_block=True)
    outcome = vote(neighbors, rule, job.reference.label_codes)
    has_no_voter = outcome.row_ids < 0
    winners = job.reference.tags("label", np.maximum(outcome.row_ids, 0))
    labels = classes.as_first_written(winners).take(
        pa.array(positions, mask=outcome.doubt | has_no_voter)
    )
    prob = pa.array(outcome.prob, mask=has_no_voter)
    known = right = 0
    if "label" in job.queries.tag_types:
        known, right = classes.score(labels, job.queries.tags("label", queries))
    columns = [job.queries.tags("id", queries), labels, prob, *job.queries.kept(queries)]
    return Answer([columns], Summary(len(queries), known, right, labels.null_count))
