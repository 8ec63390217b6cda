"""What a job asks about each query: its neighbours, or its label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastknn._vote.driver import Found, vote
from fastknn._vote.rule import Rule

from .labels import Classes
from .sweep import NearestSweep, Sweep
from .ties import TieSweep
from .work import Work, numbers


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
        lines = np.arange(len(queries)).repeat(self.k)
        has_ids = "id" in work.queries.tag_types
        columns = [
            work.queries.tags("id", queries).take(lines) if has_ids else pa.array(queries[lines]),
            pa.array(np.tile(np.arange(1, self.k + 1), len(queries))),
            work.reference.tags("id", found["rows"].ravel()),
            pa.array(keys if self.sign > 0 else 0.0 - keys),
        ]
        return Answer(columns, Score())


@dataclass(frozen=True)
class Labels(Question):
    rule: Rule
    classes: Classes

    @property
    def schema(self) -> pa.Schema:
        query, label = self.work.queries.id_type, self.work.reference.tag_types["label"]
        return pa.schema({"query": query, "label": label, "prob": pa.float64()})

    @property
    def sweeps(self) -> list[Sweep]:
        rule = self.rule
        return [NearestSweep(self.work, rule.k, rule.capacity, rule.tolerance), self._ties]

    @property
    def _ties(self) -> TieSweep:
        return TieSweep(self.work, self.rule.k)

    def answer(self, query_block: int, sweeps_done: int) -> Answer | None:
        work, rule, ties = self.work, self.rule, self._ties
        if sweeps_done == 1 and ties.has_overflow(query_block):
            return None
        queries, nearest = (
            numbers(work.grid.queries[query_block]),
            self.sweeps[0].result(query_block),
        )
        keys, row_ids = nearest["keys"], nearest["rows"]
        if sweeps_done == 1 and (overflow := rule.cut(np.arange(len(keys)), keys, row_ids)[2]):
            ties.save_overflow(query_block, overflow)
            return None

        first = work.grid.queries[query_block].start
        found = Found(
            keys, row_ids, 1, lambda *_: ties.tallies(query_block), first, is_one_block=True
        )
        outcome = vote(found, rule, work.reference.label_codes)
        winners = self.classes.as_first_written(work.reference.tags("label", outcome.row_ids))
        labels = winners.take(pa.array(np.arange(len(queries)), mask=outcome.doubt))
        columns = [work.queries.tags("id", queries), labels, pa.array(outcome.prob)]
        return Answer(columns, self._score(labels, queries))

    def _score(self, labels: pa.Array, queries: np.ndarray) -> Score:
        if "label" not in self.work.queries.tag_types:
            return Score(doubtful=labels.null_count)
        truth = self.classes.without_gaps(self.work.queries.tags("label", queries))
        right = self.classes.count_right(labels, truth)
        return Score(len(truth) - truth.null_count, right, labels.null_count)
