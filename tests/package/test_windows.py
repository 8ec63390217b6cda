"""Windows cannot replace or delete an open file, and has access control lists in place of modes."""

import ctypes
import sys
import tempfile
import threading

import numpy as np
import pytest

import fastknn
from fastknn._util.atomic import write_once
from fastknn._util.memory import total_memory

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

DACL = 4


@pytest.fixture
def path(tmp_path):
    fastknn.Index(np.eye(3)).save(path := tmp_path / "index.fastknn")
    return path


def access_rules(path):
    api, rules, text = ctypes.windll.advapi32, ctypes.create_string_buffer(4096), ctypes.c_wchar_p()
    assert api.GetFileSecurityW(str(path), DACL, rules, len(rules), ctypes.byref(ctypes.c_ulong()))
    to_text = api.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert to_text(rules, 1, DACL, ctypes.byref(text), None)
    return text.value


def set_access_rules(path, text):
    api, rules = ctypes.windll.advapi32, ctypes.c_void_p()
    from_text = api.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert from_text(text, 1, ctypes.byref(rules), None)
    assert api.SetFileSecurityW(str(path), DACL, rules)


def test_a_saved_index_keeps_its_access_control_list(path):
    ordinary = access_rules(path)
    set_access_rules(path, "D:P(A;;FA;;;AU)")  # only users who have logged on
    private = access_rules(path)
    fastknn.Index(np.eye(4)).save(path)
    assert access_rules(path) == private != ordinary


def test_a_new_output_has_the_access_of_its_folder_and_not_of_the_private_work(tmp_path):
    batch = pytest.importorskip("fastknn.batch")
    set_access_rules(tmp_path, "D:P(A;OICI;FA;;;AU)")
    np.save(tmp_path / "a.npy", np.eye(3))
    batch.search_files(tmp_path / "a.npy", output=tmp_path / "out.csv")
    assert access_rules(tmp_path / "out.csv") == access_rules(tmp_path / "a.npy")


def test_saving_over_a_mapped_index_names_the_cause_and_harms_nothing(path):
    mapped = fastknn.load(path, mmap=True)
    with pytest.raises(PermissionError, match=r"memory-mapped.*index\.fastknn"):
        fastknn.Index(np.eye(4)).save(path)
    assert (len(mapped), list(path.parent.iterdir())) == (3, [path])
    del mapped
    fastknn.Index(np.eye(4)).save(path)
    assert len(fastknn.load(path)) == 4


def test_saving_waits_for_a_brief_reader(path):
    threading.Timer(0.05, path.open("rb").close).start()
    fastknn.Index(np.eye(4)).save(path)
    assert len(fastknn.load(path)) == 4


def test_a_shard_accepts_the_piece_that_another_is_reading(path):
    content = path.read_bytes()
    with path.open("rb"), write_once(path) as file:
        file.write(content)
    assert list(path.parent.iterdir()) == [path]


def test_a_job_that_fails_amid_its_output_leaves_no_temporary_files(tmp_path, monkeypatch):
    batch = pytest.importorskip("fastknn.batch")

    def fail_after_the_header(text):
        if not bytes(text).startswith(b"query"):
            raise BrokenPipeError

    monkeypatch.setattr("fastknn.batch._output._write_to_stdout", fail_after_the_header)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    np.save(tmp_path / "a.npy", np.eye(3))
    with pytest.raises(BrokenPipeError):
        batch.search_files(tmp_path / "a.npy")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.npy"]


def test_the_memory_is_the_machines():
    assert total_memory() == pytest.importorskip("psutil").virtual_memory().total
