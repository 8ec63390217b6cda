"""What a job asks about each query: its neighbours, or its label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastknn import vote
from fastknn.labels import Classes
from fastknn.polling import crowd_tallies

from .sweep import NearestSweep, Sweep
from .work import ReferenceBlock, Work, numbers
from .workspace import Arrays


class Score(NamedTuple):
    """Counts of queries: with a true label, given that label, and given none."""

    known: int = 0
    correct: int = 0
    doubtful: int = 0


class Answer(NamedTuple):
    columns: list[pa.Array]
    score: Score


@dataclass(frozen=True)
class Question(ABC):
    work: Work

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def sweeps(self) -> list[Sweep]:
        """The passes over the reference that an answer may need, in order."""

    @abstractmethod
    def answer(self, query_block: int, sweeps_done: int) -> Answer | None:
        """Return a block's rows of output, or None if it needs the next sweep."""


@dataclass(frozen=True)
class Neighbors(Question):
    k: int
    sign: int  # -1 if the keys are negated similarities

    @property
    def schema(self) -> pa.Schema:
        query, neighbor = self.work.queries.id_type, self.work.reference.id_type
        return pa.schema(
            {"query": query, "rank": pa.int64(), "neighbor": neighbor, "distance": pa.float64()}
        )

    @property
    def sweeps(self) -> list[Sweep]:
        return [NearestSweep(self.work, self.k, capacity=self.k, tolerance=0.0)]

    def answer(self, query_block: int, sweeps_done: int) -> Answer:
        work = self.work
        found = self.sweeps[0].result(query_block)
        queries = numbers(work.grid.queries[query_block])
        keys = found["keys"].ravel()
        columns = [
            work.queries.tags("id", queries).take(np.arange(len(queries)).repeat(self.k)),
            pa.array(np.tile(np.arange(1, self.k + 1), len(queries))),
            work.reference.tags("id", found["rows"].ravel()),
            pa.array(keys if self.sign > 0 else 0.0 - keys),
        ]
        return Answer(columns, Score())


@dataclass(frozen=True)
class Labels(Question):
    rule: vote.Rule

    @property
    def schema(self) -> pa.Schema:
        query, label = self.work.queries.id_type, self.work.reference.tag_types["label"]
        return pa.schema({"query": query, "label": label, "prob": pa.float64()})

    @property
    def sweeps(self) -> list[Sweep]:
        work, rule = self.work, self.rule
        return [NearestSweep(work, rule.k, rule.capacity, rule.tolerance), TieSweep(work, rule.k)]

    def answer(self, query_block: int, sweeps_done: int) -> Answer | None:
        work, rule = self.work, self.rule
        if sweeps_done == 1 and work.workspace.has(_crowd(query_block)):
            return None
        nearest, ties = self.sweeps
        found = nearest.result(query_block)
        cut = rule.cut(found["keys"], found["rows"])
        crowded = np.flatnonzero(cut.crowded)
        if len(crowded) and sweeps_done == 1:
            crowd = {"lines": crowded, "floor": cut.floor[crowded], "radius": cut.radius[crowded]}
            work.workspace.save(_crowd(query_block), crowd)
            return None

        queries = numbers(work.grid.queries[query_block])
        tally = vote.count(cut.voters, work.reference.label_codes(cut.voters.rows), cut.floor)
        outcome = rule.elect(tally, queries)
        if len(crowded):
            settled = rule.elect(_tally(ties.result(query_block)), queries[crowded])
            for whole, part in zip(outcome, settled, strict=True):
                whole[crowded] = part
        winners = work.reference.tags("label", outcome.rows)
        labels = winners.take(pa.array(np.arange(len(queries)), mask=outcome.doubt))
        columns = [work.queries.tags("id", queries), labels, pa.array(outcome.prob)]
        return Answer(columns, self._score(labels, queries))

    def _score(self, labels: pa.Array, queries: np.ndarray) -> Score:
        if "label" not in self.work.queries.tag_types:
            return Score(doubtful=labels.null_count)
        truth = self.work.queries.tags("label", queries)
        right = pc.equal(labels.cast(pa.large_string()), truth.cast(pa.large_string()))
        return Score(len(truth) - truth.null_count, right.true_count, labels.null_count)


@dataclass(frozen=True)
class TieSweep(Sweep):
    """Counts the votes for the queries that have more tied voters than `NearestSweep` holds."""

    title = "ties"

    def search(self, block: ReferenceBlock, query_block: int) -> Arrays:
        crowd = self.work.workspace.load(_crowd(query_block))
        job = block.job(self.work.grid.queries[query_block])
        classes = Classes(block.label_codes)
        runs = crowd_tallies(job, crowd["lines"], crowd["floor"], crowd["radius"], classes)
        lines, tallies = zip(*runs, strict=True)
        ends = np.concatenate([[0], *(np.diff(tally.offsets) for tally in tallies)]).cumsum()
        joined = vote.Tally(np.concatenate([tally.entries for tally in tallies]), ends)
        entries, offsets = joined.take(np.concatenate(lines).argsort())
        kept = np.flatnonzero(entries["votes"])  # a query's own row leaves an empty entry
        entries = entries[kept]
        entries["row"] += block.rows.start
        return {"entries": entries, "offsets": kept.searchsorted(offsets)}

    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        # Every block numbers its labels in its own way, so number them afresh, together.
        first, second = _tally(earlier), _tally(later)
        rows = np.concatenate((first.entries["row"], second.entries["row"]))
        codes = self.work.reference.label_codes(rows)
        first.entries["code"], second.entries["code"] = np.split(codes, [len(first.entries)])
        return first.merge(second)._asdict()


def _crowd(query_block: int) -> str:
    return f"crowd-{query_block}"


def _tally(arrays: Arrays) -> vote.Tally:
    return vote.Tally(arrays["entries"], arrays["offsets"])
