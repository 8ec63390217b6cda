"""Saved indexes: they come back the same, or are refused."""

import json
import os
import pickle
import struct
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastknn

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(40, 3))
WORDS = ["", "naïve", "a\0b", '"\\\n', "\U0001f600", "\ud83d\ude00", "x" * 300]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.fastknn"


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (ROWS, {}),
        (ROWS.astype(np.float32)[::-1], {"metric": "inner_product"}),
        (RNG.integers(0, 256, (40, 5), np.uint8), {"metric": "hamming_packed"}),
        (ROWS, {"metric": "minkowski", "p": np.inf, "w": [1, 2, 3], "algorithm": "kd_tree"}),
        (ROWS, {"metric": "mahalanobis"}),
        (ROWS, {"metric": "canberra", "w": np.array([1.0, 2, 3])}),
        (pd.DataFrame(ROWS, columns=["x", "ü", 7]), {}),
        (WORDS, {}),
    ],
)
def test_round_trip(path, data, options):
    index = fastknn.Index(data, **options)
    index.save(path)
    loaded = fastknn.load(path)
    assert loaded.data.dtype == index.data.dtype
    np.testing.assert_equal(loaded.data, index.data)
    np.testing.assert_equal(loaded.settings, index.settings)
    np.testing.assert_equal(tuple(loaded.query(data, 3)), tuple(index.query(data, 3)))


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("n_rows", [3, 17_000])  # the larger table of floats is stored as bytes
def test_the_given_dtype_survives_saving_and_pickling(path, dtype, n_rows):
    data = RNG.integers(0, 2, (n_rows, 64)).astype(dtype)
    index = fastknn.Index(data, "hamming")
    index.save(path)
    for each in (index, fastknn.load(path), pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(each.data, data, strict=True)
        assert np.shares_memory(each.data, each.data)
        assert f"x 64 {data.dtype}," in repr(each)


def test_a_loaded_index_outlives_the_contents_of_its_file(path):
    fastknn.Index(ROWS).save(path)
    loaded = fastknn.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_equal(loaded.data, ROWS)


def test_mapped_rows_survive_a_save_over_their_file(path):
    fastknn.Index(ROWS).save(path)
    loaded = fastknn.load(path, mmap=True)
    owner = loaded.data
    while not isinstance(owner, np.memmap):
        owner = owner.base
    assert owner.mode == "r"
    with nullcontext() if os.name == "posix" else pytest.raises(PermissionError):
        fastknn.Index(ROWS[:2] + 1).save(path)
    loaded.add(ROWS[0] + 100)
    np.testing.assert_equal(loaded.data[:-1], ROWS)


def test_version_1_file_still_opens():
    index = fastknn.load(Path(__file__).parents[1] / "data" / "version-1.fastknn")
    assert index.data.tolist() == [[0, 0], [1, 2], [5, 5]]
    distances, rows = index.query(pd.DataFrame({"y": [2], "x": [0]}), 3)
    assert (distances.tolist(), rows.tolist()) == ([[1, 4, 11]], [[1, 0, 2]])


@pytest.mark.parametrize(
    ("data", "metric", "message"),
    [
        (ROWS, lambda a, b: 0.0, "callable"),
        ([{1}, {2}], lambda a, b: len(a ^ b), "callable"),
        (pd.DataFrame([[1, 2]], columns=[("a", 1), ("a", 2)]), None, "column names"),
    ],
)
def test_refuses_to_save_code_or_objects(path, data, metric, message):
    with pytest.raises(TypeError, match=message):
        fastknn.Index(data, metric).save(path)
    assert not list(path.parent.iterdir())


def test_failed_save_keeps_the_old_file(path, monkeypatch):
    fastknn.Index(ROWS).save(path)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=path.name):
        fastknn.Index(ROWS[:2]).save(path)
    assert len(fastknn.load(path)) == len(ROWS)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_saving_keeps_permissions_and_links(path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    fastknn.Index(ROWS).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(fastknn.load(path)) == len(ROWS)


@pytest.mark.parametrize("data", [ROWS[:8], WORDS[:5]])
def test_every_cut_and_every_changed_byte_is_refused(path, data):
    fastknn.Index(data).save(path)
    good = path.read_bytes()
    damaged = [good[:size] for size in range(len(good))] + [good + b"\0"]
    for at, flip in enumerate(RNG.integers(1, 256, len(good))):
        damaged.append(good[:at] + bytes([good[at] ^ flip]) + good[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"damaged|cut short|not a saved"):
            fastknn.load(path)


def forge(path, header, version=1, rows=bytes(16)):
    """Write a file from the documented layout, with a checksum that matches."""
    text = json.dumps(header).encode()
    body = b"\x89fastknn" + struct.pack("<QQ", version, len(text)) + text
    body += bytes(-len(body) % 64) + rows
    path.write_bytes(body + struct.pack("<I", zlib.crc32(body)))


ARRAY = {"name": "rows", "dtype": "<f8", "shape": [2, 1]}
HEADER = {
    "metric": "euclidean",
    "algorithm": "auto",
    "similarity": False,
    "columns": None,
    "arrays": [ARRAY],
}


def test_documented_layout_opens_unless_newer(path):
    forge(path, HEADER, rows=struct.pack("<2d", 3, 4))
    assert fastknn.load(path).data.tolist() == [[3], [4]]
    forge(path, HEADER, version=3)
    with pytest.raises(ValueError, match="newer fastknn"):
        fastknn.load(path)


def test_saved_coordinates_open_in_any_order_and_range(path):
    header = HEADER | {"metric": "haversine", "columns": ["lon", "lat"]}
    forge(path, header | {"arrays": [ARRAY | {"shape": [1, 2]}]}, rows=struct.pack("<2d", 9, 1))
    index = fastknn.load(path)
    assert (index.data.tolist(), index.settings["columns"]) == ([[9, 1]], ["lon", "lat"])
    assert index.query([9 - 2 * np.pi, 0.75]).distances == pytest.approx([0.25])


@pytest.mark.parametrize(
    "change",
    [{"dtype": "|O"}, {"shape": [2**40, 2**40]}, {"shape": [-2, -1]}, {"shape": [1]}, {"name": 1}],
)
def test_a_header_that_lies_is_refused(path, change):
    forge(path, HEADER | {"arrays": [ARRAY | change]})
    with pytest.raises(ValueError, match="damaged"):
        fastknn.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_saving_never_replaces_a_pipe_or_a_device(path):
    os.mkfifo(path)
    with pytest.raises(FileExistsError, match="not a file"):
        fastknn.Index([[1.0]]).save(path)
    assert path.is_fifo()


@pytest.mark.parametrize(("metric", "cell"), [("inner_product", 1e200), ("hamming_packed", 0.5)])
def test_saved_rows_are_checked_against_their_metric(metric, cell):
    state = fastknn.Index([[1, 2]], metric).__getstate__() | {"data": np.array([[1, cell]])}
    with pytest.raises(ValueError, match="row 0, column 1"):
        fastknn.Index.__new__(fastknn.Index).__setstate__(state)
