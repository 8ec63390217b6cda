"""The one vote, shared by `knn`, the estimators and batch jobs. It does no searching.

With d the squared distances and d(j) the j-th smallest, a query's voters are the rows with

    d <= min(d(k) * (1 + 1e-4), d(2k - 1) * (1 + 1e-9))

as in R's package `class`. A vote takes three steps, each on many queries (lines) at once:

    cut = rule.cut(*job.nearest(rule.k, capacity=rule.capacity, tolerance=rule.tolerance))
    tally = count(cut.voters, codes[cut.voters.rows], cut.floor)
    outcome = rule.elect(tally, query_numbers)

`rule.decide` takes all three in one pass, for callers who need no tally.

The lines marked in `cut.crowded` have more voters than `nearest` could hold. Theirs come from
`job.within(cut.radius[crowded])`, which may visit the reference a block at a time: tallies have
one entry for each label, not for each voter, and `merge` in any order.

Random draws are hashes of the seed, the query's number and each label's lowest voting row. They
do not depend on threads, blocks or the numbering of labels.
"""

from __future__ import annotations

import os
import warnings
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from .._data.arguments import check_integer
from .._kernel import tally as kernel

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._data.factorize import Codes
    from .._data.table import Floats, Ints

    RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None

TIE_TOLERANCE = 1e-4  # R's own, on squared distances
ROUNDING_TOLERANCE = 1e-9  # joins the ties that rounding split
SPARE_SLOTS = 6  # room for a few more ties than 2k, which spares most second searches


class Voters(NamedTuple):
    """Line i's voters are at `offsets[i]:offsets[i + 1]`. If weighed, they come nearest first."""

    keys: Floats
    rows: Ints
    offsets: Ints

    @classmethod
    def from_table(cls, keys: Floats, rows: Ints) -> Voters:
        """Let every cell of a search result vote."""
        offsets = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int64)
        return cls(np.asarray(keys, float).ravel(), np.asarray(rows, np.int64).ravel(), offsets)


class Cut(NamedTuple):
    """Who votes: the rows with keys up to `radius`. Those from `floor` on tie with the k-th."""

    voters: Voters  # none for a crowded line
    floor: Floats
    radius: Floats
    crowded: NDArray[np.bool_]


class Tally(NamedTuple):
    """Each line's labels, with their lowest voting `row`, `code`, `votes` and `weight`."""

    entries: NDArray[np.void]
    offsets: Ints

    def merge(self, other: Tally) -> Tally:
        """Add the votes that other rows cast for the same lines, under the same codes."""
        if len(self.offsets) != len(other.offsets):
            raise ValueError("tallies must have the same number of lines")
        highest = max(tally.entries["code"].max(initial=0) for tally in (self, other))
        return Tally(*kernel.merge(*self, *other, highest + 1))

    def take(self, lines: Ints) -> Tally:
        """Copy out the given lines, which may repeat."""
        starts, stops = self.offsets[:-1][lines], self.offsets[1:][lines]
        offsets = np.concatenate(([0], np.cumsum(stops - starts)))
        return Tally(kernel.concatenate(self.entries, starts, offsets), offsets)


class Outcome(NamedTuple):
    """Each line's winner. A line without voters has row and code -1."""

    rows: Ints  # a reference row that bears the winning label
    codes: Ints
    prob: Floats
    doubt: NDArray[np.bool_]

    @classmethod
    def blank(cls, n_lines: int) -> Outcome:
        rows, codes = np.empty(n_lines, np.int64), np.empty(n_lines, np.int64)
        return cls(rows, codes, np.empty(n_lines), np.empty(n_lines, bool))

    def put(self, lines: Ints | slice, part: Outcome) -> None:
        self.rows[lines], self.codes[lines], self.prob[lines], self.doubt[lines] = part


class Rule(NamedTuple):
    """The settings of a vote."""

    k: int
    tie_power: int  # the power of a key that tolerances apply to; 0 if only equal keys tie
    seed: int
    least: int = 0  # R's `l`
    use_all: bool = True
    random_ties: bool = True  # otherwise the lowest code wins a tied vote
    knn1: bool = False  # R's `knn1` has no d(2k - 1) term, so its tolerance counts at k=1

    @property
    def capacity(self) -> int:
        """How many of the nearest rows `cut` needs."""
        return voter_bounds(self.k, self.tie_power, self.knn1)[0]

    @property
    def tolerance(self) -> float:
        """How far beyond the k-th key a voter may lie, as a fraction of that key."""
        return voter_bounds(self.k, self.tie_power, self.knn1)[1]

    def cut(self, keys: Floats, rows: Ints) -> Cut:
        """Find the voters among the sorted nearest rows, whose unused slots hold row -1."""
        voters, floor, radius, crowded = kernel.cut(
            np.ascontiguousarray(keys),
            np.ascontiguousarray(rows),
            self.k,
            self._factors(keys, rows),
        )
        return Cut(Voters(*voters), floor, radius, crowded)

    def trim(self, tally: Tally, queries: Ints) -> None:
        """Unless all ties vote, keep a uniform sample of them that makes k voters, in place."""
        if len(queries) != len(tally.offsets) - 1:
            raise ValueError("there must be one query number for each line")
        if not self.use_all:
            kernel.trim(*tally, queries, self.k, self.seed)

    def elect(self, tally: Tally, queries: Ints) -> Outcome:
        """Trim and decide a finished tally. `queries` holds the lines' numbers in the whole job."""
        self.trim(tally, queries)
        return Outcome(*kernel.elect(*tally, queries, self))

    def decide(
        self, keys: Floats, rows: Ints, codes: Codes, queries: Ints | None = None
    ) -> tuple[Outcome, int]:
        """Return the outcome of a search, and how many lines are crowded and so have no winner.

        `codes` has a value for each reference row, or else for each cell of `rows`.
        """
        factors = self._factors(keys, rows)
        outcome, n_crowded = kernel.decide(keys, rows, codes, None, queries, self, factors)
        return tuple.__new__(Outcome, outcome), n_crowded

    def decide_table(
        self, keys: Floats, rows: Ints, codes: Codes, weights: Floats | None, queries: Ints | None
    ) -> Outcome:
        """Like `decide`, when each query's voters are exactly its line of `rows`."""
        if codes.dtype != np.int32:  # as scikit-learn leaves them: convert just those that vote
            codes = codes.take(rows)
        outcome, _ = kernel.decide(keys, rows, codes, weights, queries, self, None)
        return tuple.__new__(Outcome, outcome)

    def _factors(self, keys: Floats, rows: Ints) -> tuple[float, float, float]:
        if keys.shape != rows.shape or keys.shape[1] < 2 * self.k:
            raise ValueError(f"keys and rows must have one shape and {2 * self.k} columns or more")
        above, rounding, below = _tolerances(self.tie_power, self.k == 1 and not self.knn1)
        return 1 + above, 1 + rounding, 1 + below


def voter_bounds(k: int, tie_power: int, knn1: bool) -> tuple[int, float]:
    """A rule's `capacity` and `tolerance`, for a search that is made before its seed is drawn."""
    return 2 * k + SPARE_SLOTS, _tolerances(tie_power, k == 1 and not knn1)[0]


@cache
def _tolerances(tie_power: int, exact: bool) -> tuple[float, float, float]:
    """As fractions of a key: above the k-th, above the (2k - 1)-th, and below the k-th."""

    def on_keys(tolerance: float) -> float:
        if tie_power == 0:
            return 0.0
        # A few ulps outward, so that a square root cannot untie squares of 10,000 and 10,001.
        slack = 2**-50 if tolerance > 0 else -(2**-50)
        return float((1 + tolerance) ** (1 / tie_power) - 1 + slack)

    rounding = on_keys(ROUNDING_TOLERANCE)
    return rounding if exact else on_keys(TIE_TOLERANCE), rounding, on_keys(-TIE_TOLERANCE)


def count(
    voters: Voters, codes: Codes, floor: Floats | None = None, weights: Floats | None = None
) -> Tally:
    """Count the votes by label.

    `codes` (small, not negative) and `weights` have one value for each voter. Without `floor`
    no voter counts as tied, so the lines must not need trimming.
    """
    if len(codes) != len(voters.rows) or (weights is not None and len(weights) != len(codes)):
        raise ValueError("there must be one code and one weight for each voter")
    return Tally(*kernel.count(*voters, np.ascontiguousarray(codes, np.int32), floor, weights))


def running_winners(codes: Codes, weights: Floats | None) -> Codes:
    """Return the winning codes at every k, as row k - 1, of the simplest vote.

    In that vote the first k columns of `codes` are the voters, and a tie goes to the lowest code.
    This takes one pass over them, where a count for each k would take k passes.
    """
    return kernel.running_winners(np.asarray(codes, np.int32).ravel(), weights, codes.shape[1])


def make_seed(random_state: RandomState) -> int:
    """Return the 64-bit seed of a vote. A generator is drawn from once."""
    if random_state is None:
        return int.from_bytes(os.urandom(8))
    if hasattr(random_state, "bytes"):
        return int.from_bytes(random_state.bytes(8))
    seed = check_integer(random_state, "random_state", minimum=0)
    return seed if seed < 2**64 else make_seed(np.random.default_rng(seed))


def warn_if_short(k: int, available: int, stacklevel: int = 2) -> None:
    """Warn when some query has fewer than k rows to ask, and refuse when it has none."""
    if available == 0:
        raise ValueError("some query has no training row that may vote")
    if k > available:
        message = f"k={k} exceeds the {available} rows available, so all of them vote"
        warnings.warn(message, stacklevel=stacklevel + 1)
