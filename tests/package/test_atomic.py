"""A file that replaces another is never more readable than that one."""

import errno
import os
import struct
import sys

import numpy as np
import pytest

import fastknn
from fastknn._util.atomic import atomic_write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes and groups")


@pytest.fixture
def path(tmp_path):
    previous = os.umask(0o022)
    (path := tmp_path / "index.fastknn").touch()
    path.chmod(0o640)
    yield path
    os.umask(previous)


@pytest.fixture
def other_group(path):
    groups = {*os.getgroups(), *([4242] if os.geteuid() == 0 else [])} - {path.stat().st_gid}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(path, -1, min(groups))
    return min(groups)


def access(path):
    return path.stat().st_gid, path.stat().st_mode & 0o777


def test_a_saved_index_keeps_its_group(path, other_group):
    fastknn.Index(np.eye(3)).save(path)
    assert access(path) == (other_group, 0o640)


@pytest.mark.parametrize(("before", "after"), [(0o640, 0o600), (0o604, 0o600), (0o664, 0o644)])
def test_another_group_gets_only_what_everyone_had(path, other_group, before, after, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", refuse)
    path.chmod(before)
    fastknn.Index(np.eye(3)).save(path)
    assert access(path)[1] == after


def test_the_draft_is_private_from_its_first_moment(path, monkeypatch):
    modes, create = [], os.open

    def spy(*arguments, **options):
        modes.append(os.fstat(descriptor := create(*arguments, **options)).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", spy)
    with atomic_write(path), atomic_write(path.with_name("new")):
        assert modes == [0o600, 0o644]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's access control lists")
def test_an_access_control_list_is_kept(path):
    # The owner and user 4242 may read, and the group may not, though the mode shows 0640.
    entries = [(0x01, 6, -1), (0x02, 4, 4242), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    rules = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", rules)
    except OSError as error:
        pytest.skip(errno.errorcode[error.errno])
    fastknn.Index(np.eye(3)).save(path)
    assert os.getxattr(path, "system.posix_acl_access") == rules
