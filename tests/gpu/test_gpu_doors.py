"""`device` and tensors in the knn functions, the estimators, batch jobs and the command."""

import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold

import fastknn
from fastknn import batch, cli, neighbors
from fastknn._gpu.card import Card
from fastknn._gpu.filter import Filter, Pipeline
from fastknn._search import offload
from fastknn.batch import _grid, _passes

ESTIMATORS = {
    "KNeighborsClassifier": ({}, "predict_proba"),
    "KNeighborsRegressor": ({}, "predict"),
    "KNeighborsClassifierCV": ({"n_neighbors": [1, 2]}, "predict"),
    "KNeighborsRegressorCV": ({"n_neighbors": [1, 2]}, "predict"),
    "RadiusNeighborsClassifier": ({"radius": 3.0}, "predict_proba"),
    "RadiusNeighborsRegressor": ({"radius": 3.0}, "predict"),
    "NearestNeighbors": ({}, "kneighbors_graph"),
    "KNeighborsTransformer": ({}, "transform"),
    "RadiusNeighborsTransformer": ({"radius": 3.0}, "transform"),
    "LocalOutlierFactor": ({"n_neighbors": 2, "novelty": True}, "predict"),
}
# These values are exact in bfloat16.
ROWS = np.random.default_rng(5).integers(-8, 9, (10, 3)) / 8
X, QUERIES, Y = ROWS[:8], ROWS[8:], np.arange(8) % 2


def calls_of(monkeypatch, owner):
    """A list that grows each time that the class makes an instance."""
    calls, init = [], owner.__init__
    monkeypatch.setattr(owner, "__init__", lambda *args: calls.append(1) or init(*args))
    return calls


@pytest.fixture
def searches(monkeypatch):
    return calls_of(monkeypatch, Pipeline)


@pytest.fixture
def uploads(monkeypatch):
    return calls_of(monkeypatch, Filter)


def remove_card(monkeypatch):
    def refuse(self, name):
        raise RuntimeError("needs a GPU")

    monkeypatch.setattr(Card, "__init__", refuse)


def assert_same(found, expected):
    if hasattr(found, "toarray"):
        found, expected = found.toarray(), expected.toarray()
    assert not isinstance(found, torch.Tensor)
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    "call",
    [
        partial(fastknn.knn, X, QUERIES, Y, 3, prob=True, random_state=0),
        partial(fastknn.knn1, X, QUERIES, Y, random_state=0),
        partial(fastknn.knn_cv, X, Y, 2, prob=True, random_state=0),
        partial(neighbors.kneighbors_graph, X, 2, mode="distance"),
        partial(neighbors.radius_neighbors_graph, X, 1.0, mode="distance"),
    ],
    ids=lambda call: call.func.__name__,
)
def test_functions_search_on_the_card(searches, call):
    expected = call()
    assert not searches
    assert_same(call(device="cuda"), expected)
    assert searches


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_follow_their_device(monkeypatch, searches, name):
    (params, method), kind = ESTIMATORS[name], getattr(neighbors, name)
    model = clone(kind(**params, device="cuda"))
    assert model.get_params()["device"] == "cuda" and "device='cuda'" in repr(model)
    assert "device" in inspect.signature(kind).parameters and "device" not in repr(kind())
    expected = getattr(model.set_params(device=None).fit(X, Y), method)(QUERIES)
    assert not searches
    assert_same(getattr(model.set_params(device="cuda"), method)(QUERIES), expected)
    assert searches

    saved = pickle.dumps(model)
    remove_card(monkeypatch)
    opened = pickle.loads(saved)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        getattr(opened, method)(QUERIES)
    assert_same(getattr(opened.set_params(device=None), method)(QUERIES), expected)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="device must be"):
        kind(**params, device="gpu").fit(X, Y)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_without_a_device_is_on_the_cpu(name):
    params, method = ESTIMATORS[name]
    model = getattr(neighbors, name)(**params).fit(X, Y)
    expected = getattr(model, method)(QUERIES)
    del model.device
    opened = pickle.loads(pickle.dumps(model))
    assert clone(opened).device is None
    assert_same(getattr(opened, method)(QUERIES), expected)


def test_cross_validation_runs_on_the_card(searches):
    grid = {"device": [None, torch.device("cuda")]}
    tuned = GridSearchCV(neighbors.KNeighborsRegressor(2), grid, cv=2, refit=False).fit(X, Y)
    assert len(searches) == 2
    assert_array_equal(*tuned.cv_results_["mean_test_score"])
    neighbors.KNeighborsClassifierCV([1, 2], cv=2, device="cuda").fit(X, Y)
    assert len(searches) == 4


class OnCard(torch.Tensor):
    """Like a tensor on a card, it is of no use to NumPy until `cpu` is called."""

    def __array__(self, *args, **keywords):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    numpy = __array__

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def on_card(values):
    tensor = torch.tensor(np.asarray(values))
    if tensor.is_floating_point():
        tensor = tensor.bfloat16().requires_grad_()
    return tensor.as_subclass(OnCard)


def grown(t):
    index = fastknn.Index(t(X))
    index.add(t(QUERIES))
    return index.query(t(QUERIES[0]), 3)


def largest_gap(a, b):
    return abs(a - b).max()


MASK, WEIGHTS = np.arange(8) > 1, [1.0, 0.5, 2.0]
TENSOR_CALLS = [
    grown,
    lambda t: fastknn.search(t(X), t(QUERIES), 2, mask=t(MASK)),
    lambda t: fastknn.search(t(X), t(QUERIES), 2, groups=t(Y), query_groups=t([0, 1])),
    lambda t: fastknn.search(list(t(X)), list(t(QUERIES)), 2),
    lambda t: fastknn.search(t(X[:, 0]), t(QUERIES[:, 0]), 2),
    lambda t: fastknn.search(t(X), None, 2, "minkowski", p=t(3.0), w=t(WEIGHTS)),
    lambda t: fastknn.search(t(X), None, 2, "mahalanobis", VI=t(np.diag(WEIGHTS))),
    lambda t: fastknn.search(t(X), None, 2, "yule", w=t(WEIGHTS)),
    lambda t: fastknn.search(t(X), t(QUERIES), 2, largest_gap),
    lambda t: fastknn.search(t(X[:, None]), t(QUERIES[:, None]), 2, largest_gap),
    lambda t: fastknn.Index(t(X)).query_radius(t(QUERIES), t([1.0, 2.0])).distances,
    lambda t: fastknn.knearest(t(QUERIES[0]), t(X), 3),
    lambda t: fastknn.knn(t(X), t(QUERIES), t(Y), 3),
    lambda t: fastknn.knn_cv(t(X), list(t(Y)), 3, prob=True, random_state=0),
    lambda t: neighbors.kneighbors_graph(t(X), 2, metric_params={"w": t(WEIGHTS)}),
    lambda t: neighbors.NearestNeighbors().fit(X).radius_neighbors_graph(t(QUERIES), t([1.0, 2.0])),
    lambda t: (
        neighbors.NearestNeighbors(metric="precomputed")
        .fit(t(abs(X[:3])))
        .kneighbors(t(abs(QUERIES)), 2)
    ),
    lambda t: neighbors.LocalOutlierFactor(n_neighbors=2).fit_predict(t(X)),
    lambda t: (
        neighbors.KNeighborsRegressorCV([1], cv=GroupKFold(2)).fit(t(X), t(Y), t(MASK)).best_score_
    ),
]


@pytest.mark.parametrize("call", TENSOR_CALLS)
def test_tensors_give_what_arrays_give(call):
    assert_same(call(on_card), call(np.asarray))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_take_tensors(name):
    params, method = ESTIMATORS[name]

    def results(t):
        model = getattr(neighbors, name)(**params).fit(t(X), t(Y))
        score = model.score(t(X), t(Y), t(Y + 0.5)) if hasattr(model, "score") else None
        return getattr(model, method)(t(QUERIES)), score

    for found, expected in zip(results(on_card), results(np.asarray), strict=True):
        assert_same(found, expected)


def test_an_index_keeps_a_tensors_values_and_not_its_memory():
    tensor = torch.tensor(X + 2.0**-40)
    index = fastknn.Index(tensor)
    tensor.zero_()
    assert_array_equal(index.data, X + 2.0**-40)


@pytest.fixture
def files(tmp_path):
    """The reference, the queries and the output."""
    np.save(tmp_path / "rows.npy", X)
    np.save(tmp_path / "queries.npy", QUERIES)
    return [tmp_path / name for name in ("rows.npy", "queries.npy", "out.csv")]


def output_on_cpu(files):
    batch.search_files(*files[:2], path := files[2].with_name("cpu.csv"), k=2)
    return path.read_text()


def command(files, *options):
    return ["search", *map(str, files[:2]), "-o", str(files[2]), "-k", "2", "--quiet", *options]


def test_a_job_continues_on_another_device(monkeypatch, files, searches):
    monkeypatch.setattr(_grid, "_CELLS_PER_QUANTIZED_TILE", X.size)  # This makes two tiles.
    assert cli.main(command(files, "--shard", "0/2")) == 0
    assert cli.main(command(files, "--device", "cuda")) == 0
    assert len(searches) == 1
    assert files[2].read_text() == output_on_cpu(files)


def test_classify_on_the_card(tmp_path, searches):
    train, outputs = tmp_path / "train.csv", [tmp_path / "cpu.csv", tmp_path / "cuda.csv"]
    np.savetxt(train, np.column_stack([X, Y]), delimiter=",", header="a,b,c,y", comments="")
    for output in outputs:
        batch.classify_files(train, None, output, label="y", k=3, device=output.stem)
    assert searches and outputs[0].read_text() == outputs[1].read_text()


@pytest.mark.parametrize("has_executor", [False, True])
def test_the_tiles_of_a_block_share_one_upload(monkeypatch, files, searches, uploads, has_executor):
    """Here only both tiles together repay the upload."""
    grid = _grid.Grid(_grid.Split(2, 2), _grid.Split(8, 1), _grid.Split(1, 1), 100, 100)
    monkeypatch.setattr(_passes, "plan_grid", lambda *_: grid)
    monkeypatch.setattr(
        offload.Offload, "_is_faster", lambda _, cost, is_there, cpu, n, workers: is_there or n > 1
    )
    with ThreadPoolExecutor(1) as executor:
        batch.search_files(*files, k=2, device="cuda", executor=executor if has_executor else None)
    assert (len(uploads), len(searches)) == (1, 2)
    assert files[2].read_text() == output_on_cpu(files)


def test_only_the_dask_workers_need_a_card(monkeypatch, files, searches):
    distributed, init = pytest.importorskip("distributed"), Card.__init__

    def only_on_a_worker(self, name):
        assert distributed.worker.thread_state.key
        init(self, name)

    monkeypatch.setattr(Card, "__init__", only_on_a_worker)
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "processes": False,
        "dashboard_address": None,
    }
    with distributed.Client(n_workers=1, threads_per_worker=1, **local) as client:
        batch.search_files(*files, k=2, device="cuda", executor=client)
    assert searches and files[2].read_text() == output_on_cpu(files)


@pytest.mark.parametrize(
    ("device", "missing", "message"),
    [("gpu", "", "device must be"), ("cuda", "triton", ".[gpu]"), ("cuda", "", "needs a GPU")],
)
def test_the_command_refuses_in_one_line(monkeypatch, capsys, files, device, missing, message):
    remove_card(monkeypatch)
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.setattr("fastknn.batch._api.driver.stage", None)  # It must not read first.
    assert cli.main(command(files, "--device", device)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_command_in_its_own_process(files):
    arguments = [sys.executable, "-m", "fastknn", *command(files, "--device", "cuda")]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert files[2].read_text() == output_on_cpu(files)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.bfloat16])
def test_narrow_cells(dtype, no_fallback):
    rows = torch.tensor(ROWS * 8).to(dtype)
    assert_same(
        fastknn.search(rows[:8], rows[8:], 3, device="cuda"), fastknn.search(X * 8, QUERIES * 8, 3)
    )
