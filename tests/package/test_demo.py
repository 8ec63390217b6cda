import re

import numpy as np
import pytest
from sklearn.datasets import load_iris

import fastknn
from fastknn import demo


@pytest.fixture(autouse=True)
def small_search(monkeypatch):
    monkeypatch.setattr(demo, "N_ROWS", 2000)
    monkeypatch.setattr(demo, "N_QUERIES", 50)


def test_the_flowers_are_fishers():
    (flowers, species), theirs = demo.load_iris(), load_iris()
    assert np.array_equal(flowers, theirs.data)
    assert np.array_equal(species, theirs.target_names[theirs.target])


def test_the_demo_classifies_checks_and_names_the_level(capsys):
    demo.run()
    printed = capsys.readouterr().out
    assert int(re.search(r"(\d+) of 75 right", printed)[1]) >= 68
    assert "agree with plain NumPy" in printed
    assert fastknn._kernel.current_level() in printed


def test_the_demo_notices_a_wrong_answer(monkeypatch):
    query = fastknn.Index.query
    monkeypatch.setattr(fastknn.Index, "query", lambda index, rows, k: query(index, rows[::-1], k))
    with pytest.raises(RuntimeError, match="disagrees"):
        demo.time_search()


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_the_demo_notices_a_build_that_misreads_one_type_of_cell(monkeypatch, dtype):
    search = fastknn.search

    def misreading(data, queries, k):
        return search(data * (data.dtype != dtype), queries, k)

    monkeypatch.setattr(fastknn, "search", misreading)
    with pytest.raises(RuntimeError, match=f"{dtype} rows disagrees"):
        demo.time_search()
