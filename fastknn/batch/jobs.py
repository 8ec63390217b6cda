"""The two batch jobs, from file names to an output file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import fastknn
from fastknn._data.arguments import check_integer, check_workers
from fastknn._metrics.definition import Definition
from fastknn._metrics.registry import METRICS
from fastknn._search.dataset import Dataset, Settings
from fastknn._vote.rule import Rule, make_seed, warn_if_short

from .columns import Selection, select
from .grid import piece_size, plan_grid, split_reference
from .labels import Classes, Training, first_row_with
from .options import Options
from .output import Output
from .progress import progress_bar
from .questions import Labels, Neighbors, Question
from .report import report_reading, report_unknown_labels
from .row_names import refuse_counters
from .rows import Rows, load_rows
from .runner import Runner
from .work import Work, file_places
from .workspace import Workspace, fingerprint, open_workspace

PathLike = str | os.PathLike[str]


class Summary(NamedTuple):
    """Counts of queries: all, those with a true label, those given it, and those in doubt."""

    queries: int
    known: int
    correct: int
    doubtful: int


class _Ballot(NamedTuple):
    """What a classification adds to the options of a search."""

    label: str
    least: int
    use_all: bool
    seed: int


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
    return _run(reference, queries, output, Options(**options), None)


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
    ballot = _Ballot(str(label), least, not exactly_k, seed)
    return _run(train, test, output, Options(**options), ballot)


def _run(
    reference: PathLike,
    queries: PathLike | None,
    destination: PathLike | None,
    options: Options,
    ballot: _Ballot | None,
) -> Summary | None:
    inputs = [Path(path) for path in (reference, queries) if path is not None]
    if "://" in str(destination):
        raise ValueError(f"the output {destination} is a URL; name a local file")
    path = None if destination is None else Path(destination)
    output = Output(path, options.overwrite, options.verbatim)
    if path is None and options.shard is not None:
        raise ValueError("a shard needs an output file (-o), beside which it leaves its parts")
    reading = options.reading(ballot.label if ballot else None)
    selections = select(inputs, reading, coordinates=options.metric_name == "haversine")
    output.check(inputs)
    versions = (fastknn.__version__, pa.__version__)  # Arrow decides where pieces end
    settings = (versions, options.identity, reading, ballot, output.verbatim)
    job = fingerprint(inputs, settings)

    with open_workspace(path, job, alone=options.shard is None) as workspace:
        question = _pose(workspace, selections, options, ballot)
        runner = Runner(question, output, options.executor, options.progress)
        runner.run(*(options.shard or (0, 1)))
        if options.shard is not None:
            return None
        output.check(inputs)  # it may have appeared meanwhile
        output.write(question.schema, runner.parts(), workspace.folder)
        summary = Summary(question.work.queries.count, *runner.score())
        workspace.remove(with_leftovers=True)
    return summary


def _pose(
    workspace: Workspace, selections: list[Selection], options: Options, ballot: _Ballot | None
) -> Question:
    """Load the inputs, plan the job, and say what was read."""
    metric, k, memory = options.metric_name, options.k, options.memory_bytes
    if options.metric_params or metric not in METRICS:  # refuse a slip before hours of reading
        _probe(selections[0], metric, options.metric_params)
    loaded = _load(workspace, selections, options)
    reference, queries, leave_self_out = loaded[0], loaded[-1], len(loaded) == 1
    available = reference.count - leave_self_out
    if ballot:
        warn_if_short(k, available, stacklevel=4)
    elif k > available:
        raise ValueError(f"k={k} exceeds the {available} rows available in {reference.path}")

    params = dict(options.metric_params) or _estimated_params(workspace, reference, metric, memory)
    probe = _probe(selections[0], metric, params)
    workers = check_workers(options.workers)

    def work(rows: Rows, capacity: int) -> Work:
        grid = plan_grid(rows, queries, metric, capacity, memory)
        return Work(workspace, rows, queries, leave_self_out, grid, metric, params, workers)

    question: Question
    if ballot is None:
        question = Neighbors(work(reference, k), k, -1 if probe.is_similarity else 1)
    else:
        k = min(k, reference.count)
        rule = Rule(k, probe.tie_power, ballot.seed, min(ballot.least, k + 1), ballot.use_all)
        classes = _classes(workspace, selections[0], loaded, piece_size(memory))
        question = Labels(work(Training.of(reference), rule.capacity), rule, classes)
    for selection, rows in zip(selections, loaded, strict=True):
        report_reading(selection, rows)
    return question


def _load(workspace: Workspace, selections: list[Selection], options: Options) -> list[Rows]:
    size, loaded = piece_size(options.memory_bytes), []
    for role, selection in zip(("reference", "queries"), selections, strict=False):
        with progress_bar(options.progress, f"read {role}", "rows") as advance:
            loaded.append(rows := load_rows(selection, workspace.folder / role, size, advance))
        if role == "reference" and not rows.count:
            raise ValueError(f"{rows.path} has no rows")
        if role == "reference" and options.columns is None:
            refuse_counters(selection.table, selection.features, rows, size)
    return loaded


def _classes(workspace: Workspace, train: Selection, loaded: list[Rows], size: int) -> Classes:
    """Gather the training file's classes, and check both files' labels against them."""
    classes = Classes.gather(loaded[0], workspace.folder / "classes.arrows", size)
    if gap := classes.first_gap():
        place = train.table.place(first_row_with(gap, loaded[0], size))
        name = train.table.names[train.tags["label"]]
        raise ValueError(f"{place}, column {name!r}: the label is missing ({gap!r})")
    for test in loaded[1:]:
        if "label" in test.tag_types:
            report_unknown_labels(classes, loaded[0], test, size)
    return classes


def _probe(reference: Selection, metric: str, params: Mapping[str, Any]) -> Definition:
    """Check the metric and its parameters on one row, and return its definition."""
    row = [""] if reference.strings else np.zeros((1, reference.width))
    return Dataset(row, Settings(metric, params)).definition


def _estimated_params(workspace: Workspace, rows: Rows, metric: str, memory: int) -> dict[str, Any]:
    """Return the variances that some metrics take from the whole reference."""
    if workspace.has("params"):
        return workspace.load("params")

    def checked(block: range) -> np.ndarray:
        with file_places(rows, block):
            return Dataset(rows.values(block), Settings()).table.array

    if metric not in METRICS or not (estimate := METRICS[metric].estimate):
        return {}
    params = dict(estimate(lambda: map(checked, split_reference(rows, memory))))
    workspace.save("params", params)
    return params
