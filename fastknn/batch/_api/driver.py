"""What every verb does on the way from file names to an output file."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..._config import __version__
from ..._data.arguments import check_workers
from ..._data.table import Table
from ..._metrics.definition import Definition, Params
from ..._metrics.gower import measure_ranges
from ..._metrics.registry import METRICS, PLACE_METRICS
from ..._search.dataset import Dataset, Settings
from ..._search.offload import check_device
from ..._util.progress import progress_bar
from .._checkpoint import Arrays, Checkpoint, open_checkpoint
from .._columns import Selection, select
from .._grid import piece_size, split_reference
from .._mixed import ranks_schema
from .._output import Destination
from .._passes import Job
from .._readers.base import Reading
from .._row_names import refuse_counters
from .._rows import Rows
from .._staging import stage
from .._tasks import Runner, Verb
from .._watch import Fingerprint
from .options import JobOptions

PathLike = str | os.PathLike[str]


def run_job(
    files: tuple[PathLike, PathLike | None, PathLike | None],
    options: JobOptions,
    make_verb: Callable[[Job, Selection, Definition], Verb],
    reading: Reading,
    choices: tuple[object, ...] = (),
) -> list[list[float]] | None:
    """Read the reference and the queries, run a verb on them, and write the output.

    `make_verb` gets the job, the reference's columns and the metric. `choices` are the verb's own
    options, which a run must share with the run that it continues. The result is the totals of each
    block's `Answer`, or None from a shard.
    """
    inputs = [Path(path) for path in files[:2] if path is not None]
    if "://" in str(files[2]):
        raise ValueError(f"the output {files[2]} is a URL; name a local file")
    path = None if files[2] is None else Path(files[2])
    output = Destination(path, options.overwrite, options.verbatim)
    if path is None and options.shard is not None:
        raise ValueError("a shard needs an output file (-o), beside which it leaves its parts")
    if options.query_id is not None and files[1] is None:
        raise ValueError("--query-id names a column of the second file; with one file, use --id")
    selections = select(inputs, reading, coordinates=options.metric_name in PLACE_METRICS)
    output.check(inputs)
    # Arrow's version counts because it decides where pieces end.
    settings = __version__, pa.__version__, options.identity, reading, choices, output.verbatim
    bars = bool(options.progress and sys.stderr and sys.stderr.isatty())

    with open_checkpoint(path, Fingerprint(inputs, settings), not options.shard) as checkpoint:
        job = _load(checkpoint, selections, options, bars)
        verb = make_verb(job, selections[0], _check_metric(selections[0], job.settings))
        for selection, rows in zip(selections, (job.reference, job.queries), strict=False):
            selection.report(rows.count)
        runner = Runner(job, verb, output, options.executor, bars)
        runner.run(*(options.shard or (0, 1)))
        checkpoint.check_inputs()
        if options.shard is not None:
            return None
        output.check(inputs)  # The output may have appeared meanwhile.
        totals = runner.join()
        checkpoint.remove(with_leftovers=True)
    return totals


def _load(
    checkpoint: Checkpoint, selections: list[Selection], options: JobOptions, bars: bool
) -> Job:
    metric, params, memory = options.metric_name, options.params, options.memory_bytes
    # A bad metric, or a card that this machine needs and lacks, is refused before hours of reading.
    if params or metric not in METRICS or selections[0].reader.is_sparse:
        _check_metric(selections[0], Settings(metric, params))
    if (device := check_device(options.device)) and options.executor is None:
        Dataset([[0]], Settings(device=device))
    size = piece_size(memory)

    def load(role: str, selection: Selection) -> Rows:
        with progress_bar(None, bars, "rows", f"read {role}") as advance:
            return stage(selection, checkpoint.folder / role, size, advance)

    reference = load("reference", selections[0])
    if not reference.count:
        raise ValueError(f"{reference.path} has no rows")
    if options.columns is None:
        blocks = reference.blocks(size, 8 * reference.width, overlap=1)
        values = map(reference.values, blocks)
        refuse_counters(selections[0].reader, selections[0].features, reference.count, values)
    queries = load("queries", selections[1]) if selections[1:] else reference
    if metric == "gower" and params.get("ranges") is None:
        params = {**params, **_measure_ranges(reference, size)}
    settings = Settings(metric, params or _estimate_params(checkpoint, reference, metric, memory))
    return Job(
        checkpoint,
        reference,
        queries,
        skips_own_row=queries is reference,
        settings=settings,
        memory=memory,
        workers=check_workers(options.workers),
        device=device,
        schema=ranks_schema(selections[0].scales),
    )


def _check_metric(reference: Selection, settings: Settings) -> Definition:
    """Try the metric and its parameters on one row, and return its definition."""
    if reference.reader.is_sparse:
        row = import_module("scipy.sparse").csr_array((1, reference.width))
    else:
        row = [""] if reference.strings else np.zeros((1, reference.width))
    return Dataset(row, settings).definition


def _estimate_params(checkpoint: Checkpoint, rows: Rows, metric: str, memory: int) -> Arrays:
    """Return the variances that some metrics take from the whole reference."""
    if metric not in METRICS or not (estimate := METRICS[metric].estimate):
        return {}

    def checked(block: range) -> np.ndarray:
        with rows.locating_errors(block):
            return Dataset(rows.values(block), Settings()).table.array

    if not checkpoint.has("params"):
        checkpoint.save("params", estimate(lambda: map(checked, split_reference(rows, memory))))
    return checkpoint.load("params")


def _measure_ranges(rows: Rows, size: int) -> Params:
    """Return the ranges of the whole reference's columns. Categories are staged as constants."""
    extremes = np.full((2, rows.width), np.nan)
    for block in rows.blocks(size, 8 * rows.width):
        values = np.vstack((extremes, rows.values(block)))
        extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    return measure_ranges(Table(extremes))


def require_neighbors(job: Job, k: int) -> None:
    if k > job.n_eligible and not job.has_groups:
        raise ValueError(
            f"k={k} exceeds the {job.n_eligible} rows available in {job.reference.path}"
        )


def prediction_schema(job: Job, **types: pa.DataType) -> pa.Schema:
    """Return the columns of a verb that writes one line for each query, and names no neighbour."""
    kept = job.queries.kept_types("query")
    if lost := job.reference.kept_types("query").keys() - kept:
        name = min(lost).removeprefix("query_")
        raise ValueError(f"{job.queries.path} has no column {name!r}; only its columns can be kept")
    return pa.schema({"query": job.queries.id_type, **types, **kept})
