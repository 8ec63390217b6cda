import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from fastknn import plot_k_scores, plot_neighbors
from fastknn.demo import load_iris
from fastknn.neighbors import KNeighborsClassifierCV


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), dpi=20)  # some faults show only when drawing


def drawn(ax, label):
    (points,) = (c.get_offsets() for c in ax.collections if c.get_label() == label)
    return np.asarray(points)


def test_two_columns_get_ranks_and_a_circle(ax):
    data = np.random.default_rng(0).normal(size=(60, 2))
    distances = np.hypot(*(data - [0.2, 0.1]).T)
    nearest = np.argsort(distances)[:4]
    assert plot_neighbors(data, [0.2, 0.1], 4, ax=ax) is ax
    assert np.array_equal(drawn(ax, "4 nearest"), data[nearest])
    assert [(t.get_text(), *t.xy) for t in ax.texts] == [
        (str(rank), *data[row]) for rank, row in enumerate(nearest, 1)
    ]
    (circle,) = ax.patches
    assert (*circle.center, circle.radius) == pytest.approx((0.2, 0.1, distances[nearest[-1]]))


@pytest.mark.parametrize("shape", [(80, 5), (6, 40)])
def test_more_columns_are_projected_without_a_circle(ax, shape):
    data = np.random.default_rng(0).normal(size=shape) + 100
    nearest = np.argsort(np.linalg.norm(data - data[3], axis=1))[:3]
    plot_neighbors(data, data[3], 3, ax=ax)
    assert np.allclose(drawn(ax, "3 nearest"), PCA(2).fit_transform(data)[nearest])
    assert np.allclose(drawn(ax, "query"), drawn(ax, "3 nearest")[0])
    assert not ax.patches


@pytest.mark.parametrize("data", [[1.0, 2.0, 4.0], np.ones((1, 3)), np.ones((5, 3))])
def test_degenerate_data(ax, data):
    plot_neighbors(data, data[0], 1, ax=ax)
    assert np.isfinite(drawn(ax, "query")).all()


def test_names_stay_text_and_columns_match_by_name(ax):
    data = pd.DataFrame({"$ in $^": [0, 1, 5], "y": [0, 2, 5]})
    plot_neighbors(data, data.iloc[[1], ::-1], 2, labels=["_a", "$^$", "_a"], ax=ax)
    assert drawn(ax, "query").tolist() == [[1, 2]]
    assert len(ax.get_legend().texts) == 4
    assert ax.get_ylabel() == "y"


@pytest.mark.parametrize(
    ("query", "k", "labels", "message"),
    [(np.eye(2), 1, None, "one row"), ([0, 0], 3, None, "k=3"), ([0, 0], 1, [0], "labels has 1")],
)
def test_bad_input(query, k, labels, message):
    with pytest.raises(ValueError, match=message):
        plot_neighbors(np.eye(2), query, k, labels=labels)


def test_scores_are_drawn_in_order_of_k(ax):
    model = KNeighborsClassifierCV([9, 1, 5], cv=3)
    with pytest.raises(TypeError, match="fitted"):
        plot_k_scores(model)
    plot_k_scores(model.fit(*load_iris()), ax=ax)
    means = model.cv_results_["mean_test_score"]
    assert ax.lines[0].get_xydata().tolist() == [[1, means[1]], [5, means[2]], [9, means[0]]]
    best = drawn(ax, f"best: k = {model.n_neighbors_}")
    assert best.tolist() == [[model.n_neighbors_, means.max()]]
