"""Votes under the metrics that allow gaps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn import knn, knn1, knn_cv
from fastknn._vote import ties

NAN = np.nan
TRAIN = [[NAN, 0, NAN]] * 30 + [[1, NAN, NAN], [5, NAN, NAN]]
LABELS = np.array([0] * 30 + [1, 1])


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
@pytest.mark.parametrize("use_all", [True, False])
def test_a_row_with_no_shared_column_has_no_vote(metric, use_all):
    found = knn(TRAIN, [[2, NAN, NAN]], LABELS, 9, prob=True, use_all=use_all, metric=metric)
    assert_array_equal(found.labels, np.array([1]), strict=True)
    assert found.prob == 1


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
def test_a_query_with_no_voter_is_doubt(metric):
    test = [[NAN, NAN, 7], [2, NAN, NAN], [NAN] * 3]
    labels, prob = knn(TRAIN, test, LABELS, 3, prob=True, metric=metric)
    assert labels.tolist() == knn1(TRAIN, test, LABELS, metric=metric).tolist() == [None, 1, None]
    assert_array_equal(prob, [NAN, 1, NAN])
    assert knn_cv(TRAIN[:31], LABELS[:31], 3, metric=metric).tolist() == [0] * 30 + [None]


@pytest.mark.parametrize("most_voters", [ties.MAX_VOTERS, 16])
def test_large_ties_among_categories_all_vote(monkeypatch, most_voters):
    monkeypatch.setattr(ties, "MAX_VOTERS", most_voters)
    train = [["red", None]] * 41 + [["blue", "round"]] * 41
    labels = ["a"] * 11 + ["b"] * 30 + ["c"] * 41
    found = knn_cv(train, labels, 2, prob=True, metric="gower")
    assert found.labels.tolist() == ["b"] * 41 + ["c"] * 41
    assert_array_equal(found.prob, [30 / 40] * 11 + [29 / 40] * 30 + [1] * 41)
