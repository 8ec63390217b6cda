"""Who votes, and how their votes are counted. Nothing here searches.

With d the squared distances and d(j) the j-th smallest, a query's voters are the rows with

    d <= min(d(k) * (1 + 1e-4), d(2k - 1) * (1 + 1e-9))

as in R's package `class`. A vote takes three steps, each on many queries at once: `Rule.cut` finds
the voters among the nearest rows, `count` adds up their votes, and `Outcome.elect` picks winners.

Random draws are hashes of the seed, the query's id and each label's lowest voting row. So they do
not depend on threads, on blocks, or on which code a label has.
"""

import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._data.arguments import check_integer
from .._data.factorize import Codes
from .._data.table import Floats, Ints
from .._kernel import tally as loops

RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"

TIE_TOLERANCE = 1e-4  # This is R's own, and applies to squared distances.
ROUNDING_TOLERANCE = 1e-9  # This joins the ties that rounding split.
SPARE_SLOTS = 6  # Room for a few more ties than 2k spares most queries a second search.


class Voters(NamedTuple):
    """The rows that vote for query i are at `offsets[i]:offsets[i + 1]`.

    If they are to be weighed, they come nearest first.
    """

    keys: Floats
    row_ids: Ints
    offsets: Ints

    @classmethod
    def from_table(cls, keys: Floats, row_ids: Ints) -> Self:
        """Let every neighbour in a search's result vote."""
        offsets = np.arange(0, row_ids.size + 1, row_ids.shape[1], dtype=np.int64)
        return cls(np.asarray(keys, float).ravel(), np.asarray(row_ids, np.int64).ravel(), offsets)

    def without_infinite(self) -> "Voters":
        is_finite = self.keys < np.inf
        if is_finite.all():
            return self
        offsets = np.concatenate(([0], np.cumsum(is_finite)))[self.offsets]
        return Voters(self.keys[is_finite], self.row_ids[is_finite], offsets)


CodesOf = Callable[[Ints], Codes]
Weigh = Callable[[Voters], Floats]


class Overflow(NamedTuple):
    """Queries with more voters than a search had slots for.

    Their voters are the rows with keys up to `radius`, and those from `floor` on tie with the k-th.
    """

    query_ids: Ints
    floor: Floats
    radius: Floats

    def take(self, part: slice | Ints) -> "Overflow":
        return Overflow(self.query_ids[part], self.floor[part], self.radius[part])


class Tally(NamedTuple):
    """The votes for each label of each query, whose entries are at `offsets[i]:offsets[i + 1]`.

    An entry holds a label's `code`, `votes`, `weight` and lowest voting `row_id`. So a tally does
    not grow with the number of voters, and tallies of different rows merge in any order.
    """

    entries: NDArray[np.void]
    offsets: Ints

    def merge(self, other: "Tally") -> "Tally":
        """Add the votes that other rows cast for the same queries, under the same codes."""
        if len(self.offsets) != len(other.offsets):
            raise ValueError("tallies must have the same number of queries")
        highest = max(tally.entries["code"].max(initial=0) for tally in (self, other))
        return Tally(*loops.merge(*self, *other, highest + 1))

    def take(self, positions: Ints) -> "Tally":
        """Copy out the queries at these positions, which may repeat."""
        starts, stops = self.offsets[:-1][positions], self.offsets[1:][positions]
        offsets = np.concatenate(([0], np.cumsum(stops - starts)))
        return Tally(loops.concatenate(self.entries, starts, offsets), offsets)

    def write_weights(self, totals: Floats, query_ids: Ints) -> None:
        """Put the weights in a table that has a row for each query and a column for each code."""
        loops.write_weights(*self, query_ids, totals)


class Rule(NamedTuple):
    """The settings of a vote, which fix its outcome once the neighbours and labels are known.

    The tolerances apply to keys raised to `tie_power`. If that is 0, only equal keys tie. If it is
    None, ties are ignored as in scikit-learn, and every neighbour that is given votes.
    """

    k: int
    tie_power: int | None
    seed: int
    least: int = 0  # This is R's `l`.
    use_all: bool = True
    random_ties: bool = True  # Otherwise the lowest code wins a tied vote.
    knn1: bool = False  # R's `knn1` has no d(2k - 1) term, so its tolerance counts at k=1.
    allows_gaps: bool = False  # A row at infinity shares no column with the query, and has no vote.

    @property
    def capacity(self) -> int:
        """How many of the nearest rows `cut` needs."""
        return 2 * self.k + SPARE_SLOTS

    @property
    def tolerance(self) -> float:
        """How far beyond the k-th key a voter may lie, as a fraction of that key."""
        has_tolerance = self.k > 1 or self.knn1
        return _on_keys(TIE_TOLERANCE if has_tolerance else ROUNDING_TOLERANCE, self.tie_power)

    def cut(
        self, query_ids: Ints, keys: Floats, row_ids: Ints
    ) -> tuple[Voters, Floats | None, Overflow | None]:
        """Return the voters, the key from which they tie, and the queries that overflow, if any.

        An overflowing query gets no voters.
        """
        if self.tie_power is None:
            everyone = Voters.from_table(keys, row_ids)
            return everyone.without_infinite() if self.allows_gaps else everyone, None, None
        if self.allows_gaps:
            row_ids = np.where(keys < np.inf, row_ids, -1)
        if keys.shape != row_ids.shape or keys.shape[1] < 2 * self.k:
            raise ValueError(f"keys and row ids need one shape, with {2 * self.k} columns or more")
        rounding = 1 + _on_keys(ROUNDING_TOLERANCE, self.tie_power)
        below = 1 + _on_keys(-TIE_TOLERANCE, self.tie_power)
        voters, floor, radius, full = loops.cut(
            keys, row_ids, self.k, 1 + self.tolerance, rounding, below
        )
        overflow = Overflow(query_ids[full], floor[full], radius[full]) if full.any() else None
        return Voters(*voters), floor, overflow


@cache
def _on_keys(tolerance: float, tie_power: int | None) -> float:
    """Turn a tolerance on a power of the keys into one on the keys themselves."""
    if not tie_power:
        return 0.0
    # It is widened by a few ulps, so that a square root cannot untie squares of 10,000 and 10,001.
    slack = 2**-50 if tolerance > 0 else -(2**-50)
    return float((1 + tolerance) ** (1 / tie_power) - 1 + slack)


def count(voters: Voters, codes: Codes, floor: Floats | None, weigh: Weigh | None) -> Tally:
    """Count the votes, given each voter's code. Without `floor`, no voter counts as tied."""
    weights = weigh(voters) if weigh else None
    if len(codes) != len(voters.keys) or (weights is not None and len(weights) != len(codes)):
        raise ValueError("there must be one code and one weight for each voter")
    return Tally(*loops.count(*voters, codes, floor, weights))


def make_seed(random_state: RandomState) -> int:
    """Return the 64-bit seed of a vote. A generator is drawn from once."""
    if random_state is None:
        return int.from_bytes(os.urandom(8))
    if hasattr(random_state, "bytes"):
        return int.from_bytes(random_state.bytes(8))
    seed = check_integer(random_state, "random_state", minimum=0)
    return seed if seed < 2**64 else make_seed(np.random.default_rng(seed))


def warn_if_short(k: int, available: int, stacklevel: int) -> None:
    """Warn if some query has fewer than k eligible rows, and refuse if it has none."""
    if available == 0:
        raise ValueError("some query has no training row that may vote")
    if k > available:
        message = f"k={k} exceeds the {available} rows available, so all of them vote"
        warnings.warn(message, stacklevel=stacklevel + 1)
