"""Memory, files and locks on Linux and macOS."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO
from weakref import WeakSet

assert sys.platform != "win32"  # for mypy

_ACL = "system.posix_acl_access"
_locked: WeakSet[BinaryIO] = WeakSet()


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def stamp(path: Path) -> tuple[int, int, int]:
    """A file's size and times. The change time moves even if the modification time is put back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def open_draft(draft: Path, path: Path) -> Iterator[BinaryIO]:
    """Create a file with the access that `path` has, or that a new file would get there."""
    replacing = path.exists()
    with open(draft, "xb", opener=partial(os.open, mode=0o600 if replacing else 0o666)) as file:
        if replacing:
            _copy_access(path, file.fileno())
        yield file


def replace(draft: Path, path: Path) -> None:
    draft.replace(path)


def lock(file: BinaryIO, alone: bool) -> bool:
    """Take a lock that ends with the file or the process, or return False if one is in the way."""
    _locked.add(file)
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some network file systems have no locks
        return True
    return os.fstat(file.fileno()).st_nlink > 0  # or it was deleted since we opened it


def delete_lock(file: BinaryIO) -> None:
    """Close a locked file, and delete it unless another lock is on it."""
    with file:  # NFS keeps an open file under another name
        if lock(file, alone=True):
            Path(file.name).unlink()


def piping() -> AbstractContextManager[None]:
    """Inside this, a write to a pipe that its reader has closed raises BrokenPipeError."""
    return nullcontext()


def _copy_access(source: Path, draft: int) -> None:
    """Give an open file the owner, group and permissions of `source`, or else keep it private."""
    status = source.stat()
    with suppress(OSError):  # only a member may give a file to a group, and only root to a user
        os.fchown(draft, -1, status.st_gid)
        os.fchown(draft, status.st_uid, -1)
    if os.fstat(draft).st_gid != status.st_gid:
        # The draft's group and the source's get only what everyone had.
        everyone = status.st_mode & status.st_mode >> 3 & 0o007
        os.fchmod(draft, status.st_mode & 0o700 | everyone << 3 | everyone)
        return
    if sys.platform == "linux":  # under an access control list, the group's bits are only a mask
        with suppress(OSError):
            os.removexattr(draft, _ACL)  # one that the folder handed down
        with suppress(OSError):
            os.setxattr(draft, _ACL, os.getxattr(source, _ACL))
    os.fchmod(draft, status.st_mode & 0o777)


def _drop_locks() -> None:
    """An executor's forked workers may outlive a killed job, and must not block its rerun."""
    for file in _locked:
        file.close()


os.register_at_fork(after_in_child=_drop_locks)
