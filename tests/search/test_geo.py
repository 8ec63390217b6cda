"""`metric="geo"`: degrees in, kilometres out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import Index, search

QUARTER = 6371.0088 * np.pi / 2


@pytest.mark.parametrize(
    ("here", "there", "kilometres"),
    [
        ([0, 0], [90, 77], QUARTER),
        ([0, -45], [0, 45], QUARTER),
        ([30, 10], [-30, -170], 2 * QUARTER),
        ([0, 179.5], [0, -179.5], QUARTER / 90),
        ([12, 180], [12, -180], 0),
        ([-40, 350], [-40, -10], 0),
    ],
)
def test_known_distances(here, there, kilometres):
    assert_allclose(search([there], here, metric="geo").distances, [kilometres], 1e-8)


def test_a_latitude_beyond_the_pole_suggests_swapped_columns():
    tokyo = [139.7, 35.7]
    with pytest.raises(ValueError, match=r"data at row 1, column 0 has 139\.7.*swapped"):
        Index([[0, 0], tokyo], "geo")
    with pytest.raises(ValueError, match=r"queries at row 0.*swapped"):
        Index([[0, 0]], "geo").query(np.array(tokyo))


def test_each_side_names_its_own_columns(rng):
    pd, neighbors = pytest.importorskip("pandas"), pytest.importorskip("fastknn.neighbors")
    places = rng.uniform(-1, 1, (300, 2)) * [90, 180]
    expected = search(places, places[:20], 3, "geo")
    data = pd.DataFrame({"lng": places[:, 1], "LAT": places[:, 0]})
    queries = pd.DataFrame(places[:20], columns=["Latitude", "Longitude"])
    assert_array_equal(search(data, queries, 3, "geo"), expected)
    model = pickle.loads(pickle.dumps(neighbors.NearestNeighbors(metric="geo").fit(data)))
    assert_array_equal(model.kneighbors(data[:20], 3), expected)
    assert_array_equal(model.kneighbors(queries, 3), expected)
