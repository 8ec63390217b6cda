"""The steps of the vote, as a batch job uses them: one block of the reference at a time."""

from functools import reduce

import numpy as np
import pytest

from fastknn import Index, knn
from fastknn._data.factorize import number
from fastknn._kernel.tally import rank_integers
from fastknn._vote.rule import Rule, Tally, Voters, count


@pytest.mark.parametrize("use_all", [True, False])
@pytest.mark.parametrize("starts", [[0], [0, 1, 100], [250, 120, 0]])
def test_merged_blocks_elect_as_one_search_does(use_all, starts):
    rng = np.random.default_rng(0)
    train, test, cl = rng.integers(0, 3, (300, 3)), rng.integers(0, 4, (90, 3)), np.arange(300) % 6
    rule = Rule(k=9, tie_power=2, seed=7, use_all=use_all)
    job = Index(train).job(test)
    cut = rule.cut(*job.nearest(rule.k, capacity=rule.capacity, tolerance=rule.tolerance))

    def count_block(start):
        stop = min(s for s in [*starts, len(train)] if s > start)
        found = Index(train[start:stop]).job(test).within(cut.radius)
        voters = Voters(found.distances, found.indices + start, found.offsets)
        return count(voters, 5 - cl[voters.rows], cut.floor)

    outcome = rule.elect(reduce(Tally.merge, map(count_block, starts)), np.arange(len(test)))
    labels, prob = knn(train, test, cl, 9, prob=True, use_all=use_all, random_state=7)
    assert np.array_equal(cl[outcome.rows], labels)
    assert np.array_equal(5 - outcome.codes, labels)
    assert np.array_equal(outcome.prob, prob)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "g", "c16", "S3", "U5", "O", "m8[s]"])
def test_equal_values_and_no_others_share_a_number(dtype):
    values = np.random.default_rng(0).integers(0, 200, 1000).astype(dtype)
    codes = number(values)
    assert np.array_equal(codes[:, None] == codes, values[:, None] == values)
    assert codes.max() + 1 == len(set(values.tolist()))
    assert len(number(values[:0])) == 0


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "u8"])
def test_close_integers_are_ranked_as_numpy_does(rng, dtype):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for pool in ([0, 1], [low, low + 1], [high - 1, high], [low, high], [high]):
        values = np.array(pool, dtype)[rng.integers(len(pool), size=60)][::2]
        distinct, codes = np.unique(values, return_inverse=True)
        if ranked := rank_integers(values):
            assert ranked[0].dtype == distinct.dtype
            assert np.array_equal(ranked[0], distinct)
            assert np.array_equal(ranked[1], codes)
        else:
            assert max(pool) > 255


@pytest.mark.parametrize("use_all", [True, False])
@pytest.mark.parametrize("random_ties", [True, False])
@pytest.mark.parametrize("k", [1, 4, 30])
def test_one_pass_decides_as_the_three_steps_do(rng, use_all, random_ties, k):
    train, test = rng.integers(0, 6, (400, 2)), rng.integers(0, 6, (90, 2))
    codes, queries = rng.choice([0, 1, 2, 500, 90_000], 400), rng.permutation(90)
    rule = Rule(k, 2, 7, k // 2, use_all, random_ties)
    keys, rows = Index(train).job(test).nearest(k, capacity=rule.capacity, tolerance=rule.tolerance)
    cut = rule.cut(keys, rows)
    expected = rule.elect(count(cut.voters, codes[cut.voters.rows], cut.floor), queries)
    for given in (codes, codes[rows]):
        outcome, n_crowded = rule.decide(keys, rows, given, queries)
        assert n_crowded == cut.crowded.sum()
        np.testing.assert_equal(outcome, expected)


def test_misshapen_input_is_refused():
    voters = Voters.from_table(np.zeros((2, 2)), np.arange(4).reshape(2, 2))
    rule, tally = Rule(2, 2, 0), count(voters, np.arange(4))
    with pytest.raises(ValueError, match="one code"):
        count(voters, np.arange(3))
    with pytest.raises(ValueError, match="negative"):
        count(voters, np.arange(4) - 1)
    with pytest.raises(ValueError, match="4 columns"):
        rule.cut(np.zeros((1, 3)), np.zeros((1, 3), np.int64))
    with pytest.raises(ValueError, match="one query number"):
        rule.elect(tally, np.arange(3))
    with pytest.raises(ValueError, match="same number of lines"):
        tally.merge(tally.take(np.array([0])))
