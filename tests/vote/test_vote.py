"""The steps of the vote, as a batch job uses them: one block of the reference at a time."""

from functools import reduce

import numpy as np
import pytest

from fastknn import knn
from fastknn._data.factorize import factorize
from fastknn._kernel.tally import Outcome, rank_integers
from fastknn._search.dataset import Dataset, Settings
from fastknn._search.query_batch import Options, QueryBatch
from fastknn._vote import driver
from fastknn._vote.driver import Found, vote
from fastknn._vote.rule import Rule, Tally, Voters, count


def batch_of(train, test):
    return QueryBatch(Dataset(train, Settings()), test, Options())


@pytest.mark.parametrize("use_all", [True, False])
@pytest.mark.parametrize("starts", [[0], [0, 1, 100], [250, 120, 0]])
def test_merged_blocks_elect_as_one_search_does(use_all, starts):
    rng = np.random.default_rng(0)
    train, test, cl = rng.integers(0, 3, (300, 3)), rng.integers(0, 4, (90, 3)), np.arange(300) % 6
    rule = Rule(k=9, tie_power=2, seed=7, use_all=use_all)
    kth = np.sort(np.linalg.norm(test[:, None] - train, axis=2))[:, 8]

    def count_block(start):
        stop = min(s for s in [*starts, len(train)] if s > start)
        found = batch_of(train[start:stop], test).within(kth * (1 + 1e-9))
        voters = Voters(found.distances, found.indices + start, found.offsets)
        return count(voters, 5 - cl[voters.row_ids], kth * (1 - 1e-9), None)

    outcome = Outcome(len(test), 0, None, rule.k, rule.seed, 0, use_all, True)
    outcome.elect(*reduce(Tally.merge, map(count_block, starts)), np.arange(len(test)))
    labels, prob = knn(train, test, cl, 9, prob=True, use_all=use_all, random_state=7)
    assert np.array_equal(cl[outcome.row_ids], labels)
    assert np.array_equal(5 - outcome.codes, labels)
    assert np.array_equal(outcome.prob, prob)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "g", "c16", "S3", "U5", "O", "m8[s]"])
def test_equal_values_and_no_others_share_a_code(dtype):
    values = np.random.default_rng(0).integers(0, 200, 1000).astype(dtype)
    codes = factorize(values)
    assert np.array_equal(codes[:, None] == codes, values[:, None] == values)
    assert codes.max() + 1 == len(set(values.tolist()))
    assert len(factorize(values[:0])) == 0


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "u8"])
def test_close_integers_are_ranked_as_numpy_does(rng, dtype):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for pool in ([0, 1], [low, low + 1], [high - 1, high], [low, high], [high]):
        values = np.array(pool, dtype)[rng.integers(len(pool), size=60)][::2]
        if (ranks := rank_integers(values)) is not None:
            assert np.array_equal(ranks, np.unique(values, return_inverse=True)[1])
        else:
            assert max(pool) > 255


@pytest.mark.parametrize("use_all", [True, False])
@pytest.mark.parametrize("random_ties", [True, False])
@pytest.mark.parametrize("k", [1, 4, 30])
def test_found_neighbours_vote_as_streamed_ones_do(monkeypatch, rng, use_all, random_ties, k):
    train, test = rng.integers(0, 6, (400, 2)), rng.integers(0, 6, (90, 2))
    codes, rule = (
        rng.choice([0, 1, 2, 500, 90_000], 400),
        Rule(k, 2, 7, k // 2, use_all, random_ties),
    )
    expected = vote(batch_of(train, test), rule, codes.take)
    monkeypatch.setattr(driver, "BLOCK_SLOTS", 200)
    for first, searched_k in [(0, k), (0, k + 5), (40, k)]:
        found = Found.search(batch_of(train, test[first:]), rule._replace(k=searched_k))
        outcome = vote(found._replace(first_query=first), rule, codes.take)
        for name in ("row_ids", "codes", "prob", "doubt"):
            assert np.array_equal(getattr(outcome, name), getattr(expected, name)[first:])


def test_misshapen_input_is_refused():
    voters = Voters.from_table(np.zeros((2, 2)), np.arange(4).reshape(2, 2))
    tally = count(voters, np.arange(4), None, None)
    with pytest.raises(ValueError, match="one code"):
        count(voters, np.arange(3), None, None)
    with pytest.raises(ValueError, match="negative"):
        count(voters, np.arange(4) - 1, None, None)
    with pytest.raises(ValueError, match="4 columns"):
        Rule(2, 2, 0).cut(np.arange(1), np.zeros((1, 3)), np.zeros((1, 3), np.int64))
    with pytest.raises(ValueError, match="one query id"):
        Outcome(3, 0, None, 2, 0, 0, True, True).elect(*tally, np.arange(3))
    with pytest.raises(ValueError, match="same number of queries"):
        tally.merge(tally.take(np.array([0])))
