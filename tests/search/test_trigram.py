"""The trigram distance, through every door."""

import pickle

import harness
import numpy as np
import oracle
import pandas as pd
import pytest

import fastknn
from fastknn import neighbors

WORDS = [
    *("Acme", "ltd", "Ltd.", "&", "Co_op", "O'Neil", "12", "12½", "a", "aaaa", "😀", "\0"),
    *("ÉCOLE", "école", "İzmir", "ΟΔΟΣ", "οδος", "東京都"),
]


def names(rng, n):
    """Common words beside rare ones. Some names have no word at all."""
    rare = ["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(500)]
    words = [*WORDS * 10, *rare]
    return [" ".join(words[at] for at in rng.integers(len(words), size=i % 5)) for i in range(n)]


def test_several_blocks_of_names(rng, level):
    harness.check_every_method(rng, names(rng, 9000), 10, [1, 10, 200], "trigram")


def test_known_values():
    index = fastknn.Index(["?!", "two words", "WORD", "", "word " * 10_000], "trigram")
    distances, rows = index.query(["word", "?!"], 5)
    assert rows.tolist() == [[2, 4, 1, 0, 3], [0, 1, 2, 3, 4]]
    assert distances.tolist() == [[0, 0, 1 - 4 / 11, 1, 1], [1] * 5]


def test_an_index_is_grown_saved_and_pickled(rng, tmp_path):
    rows = names(rng, 300)
    index = fastknn.Index(pd.DataFrame({"name": rows[:200]}), "trigram")
    index.add(rows[200:])
    index.save(tmp_path / "index")
    table = oracle.eligible(oracle.keys(rows, rows, "trigram"), self_search=True)
    for each in index, fastknn.load(tmp_path / "index"), pickle.loads(pickle.dumps(index)):
        oracle.check_nearest(each.query(None, 4), table, 4)


def test_classifiers_match_names():
    train, labels = ["Acme Widgets Ltd", "Bolt & Nut Co", "Zenith Foods"] * 2, [0, 1, 2] * 2
    test = ["nut and bolt", "widgets acme"]
    assert fastknn.knn(train, test, labels, metric="trigram").tolist() == [1, 0]
    assert fastknn.knearest("zenit", train, 2, "trigram") == [2, 5]
    for model in (
        neighbors.KNeighborsClassifier(1, metric="trigram"),
        neighbors.KNeighborsClassifierCV([1], metric="trigram", cv=2),
    ):
        assert model.fit(train, labels).predict(test).tolist() == [1, 0]


def test_numbers_are_refused():
    with pytest.raises(TypeError, match="must hold strings"):
        fastknn.Index(np.eye(2), "trigram")
