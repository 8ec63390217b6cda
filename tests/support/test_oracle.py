"""The oracle agrees with other libraries, and its checks reject wrong answers."""

from types import SimpleNamespace

import awkward
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

KEYS = np.array([[3.0, 1.0, 1.0, np.inf, 2.0, 2.0]])


def flat(distances, indices):
    return SimpleNamespace(
        distances=np.array(distances),
        indices=np.array(indices),
        offsets=np.array([0, len(indices)]),
    )


def test_accepts_the_right_answers():
    oracle.check_nearest((np.array([[1.0, 1.0, 2.0]]), np.array([[1, 2, 4]])), KEYS, 3)
    oracle.check_within(flat([1.0, 1.0, 2.0, 2.0], [1, 2, 4, 5]), KEYS, 2)


@pytest.mark.parametrize(
    ("distances", "indices"),
    [
        pytest.param([1.0, 1.0, 2.0], [2, 1, 4], id="tie in the wrong order"),
        pytest.param([1.0, 1.0, 2.0], [1, 2, 5], id="later row of a tie"),
        pytest.param([1.0, 1.0, 3.0], [1, 2, 0], id="missed row"),
        pytest.param([1.0, 1.0, 2.0], [1, 1, 4], id="repeated row"),
        pytest.param([1.0, 1.0, np.nextafter(2, 3)], [1, 2, 4], id="last bit"),
        pytest.param([1.0, 1.0], [1, 2], id="too few"),
        pytest.param(np.float32([1, 1, 2]), [1, 2, 4], id="dtype"),
    ],
)
def test_rejects_wrong_answers(distances, indices):
    with pytest.raises(AssertionError):
        oracle.check_nearest((np.array([distances]), np.array([indices])), KEYS, 3)
    with pytest.raises(AssertionError):
        oracle.check_within(flat(distances, indices), KEYS, 2, k=3)


def test_rejects_an_ineligible_row_and_a_loose_value():
    with pytest.raises(AssertionError):
        oracle.check_within(flat([1.0, 1, 2, 2, 3, np.inf], [1, 2, 4, 5, 0, 3]), KEYS, np.inf)
    with pytest.raises(AssertionError):
        oracle.check_close(KEYS[:, :3] * (1 + 1e-10), KEYS[:, :3], "minkowski", 4)


@pytest.mark.parametrize("metric", sorted(oracle.FORMULAS.keys() - {"trigram"}))
def test_formulas_agree_with_other_libraries(rng, metric):
    cdist = pytest.importorskip("scipy.spatial.distance").cdist
    kind = "few_values" if metric in ("hamming", "jaccard") else "normal"
    for _ in range(10):
        rows, params = (
            awkward.rows_for(rng, metric, kind, 20, 19),
            awkward.params_for(rng, metric, 19),
        )
        match metric:
            case "levenshtein":
                measure = pytest.importorskip("rapidfuzz.distance.Levenshtein").distance
                theirs = [[measure(a, b) for b in rows] for a in rows]
            case "haversine":
                theirs = pytest.importorskip("sklearn.metrics.pairwise").haversine_distances(rows)
            case "geo":
                angles = pytest.importorskip("sklearn.metrics.pairwise").haversine_distances
                theirs = 6371.0088 * angles(np.radians(rows))
            case "jaccard":  # Since 1.15 SciPy makes the cells bools by itself.
                theirs = cdist(rows != 0, rows != 0, metric)
            case "nan_euclidean":
                theirs = pytest.importorskip("sklearn.metrics").pairwise_distances(
                    rows, metric=metric
                )
            case "gower":  # test_mixed.py holds it against R's values.
                pytest.skip("no Python library has this definition")
            case "inner_product":
                theirs = -rows @ rows.T
            case "hamming_packed":
                bits = np.unpackbits(rows, axis=1)
                theirs = cdist(bits, bits, "cityblock")
            case _:
                theirs = cdist(rows, rows, metric.replace("manhattan", "cityblock"), **params)
        slack = {"haversine": 1e-7, "geo": 1e-3, "nan_euclidean": 1e-7}.get(metric, 1e-13)
        assert_allclose(oracle.keys(rows, rows, metric, **params), theirs, 1e-12, slack)


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [  # as printed by `SELECT a <-> b` in PostgreSQL 15, under the locale C.UTF-8
        ("word", "two words", 0.6363636),
        ("", "", 1),
        ("?!", "?!", 1),
        ("a", "A-a a", 0),
        ("O'Neil & Sons, Ltd.", "oneil_sons ltd", 0.2777778),
        ("oneil_sons ltd", "12 Main St", 0.96),
        ("12 Main St", "main street 12½", 0.375),
        ("ÉCOLE İzmir", "école izmir", 0),
        ("ΟΔΟΣ 東京", "οδοσ 東京都", 0.3),
    ],
)
def test_trigram_agrees_with_postgresql(a, b, distance):
    assert_allclose(oracle.trigram(a, [b]), [distance], 1e-6)


def test_the_sum_has_the_promised_order():
    terms = np.zeros((2, 9))
    terms[0, [0, 1, 5]] = terms[1, [0, 4, 8]] = 1, 2.0**-53, 2.0**-53
    assert_array_equal(oracle.ordered_sum(terms), [1 + 2.0**-52, 1])
