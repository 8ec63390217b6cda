"""Memory, files and locks on Windows. `posix.py` says what each function promises."""

import ctypes
import errno
import msvcrt
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import Array, byref, c_char, c_int64, c_uint64, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from pathlib import Path
from typing import BinaryIO

assert sys.platform == "win32"  # for mypy

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel32.CreateFileW.restype = HANDLE

# The names are those of Windows' headers.
_FILE_READ_ATTRIBUTES, _GENERIC_WRITE = 0x80, 0x40000000
_FILE_SHARE_READ, _FILE_SHARE_WRITE, _FILE_SHARE_DELETE = 1, 2, 4
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_LOCKFILE_FAIL_IMMEDIATELY, _LOCKFILE_EXCLUSIVE_LOCK = 1, 2
_ERROR_INVALID_FUNCTION, _ERROR_LOCK_VIOLATION, _ERROR_NOT_SUPPORTED = 1, 33, 50
_ERROR_INSUFFICIENT_BUFFER = 122
_DACL_SECURITY_INFORMATION = 4
_FILE_BASIC_INFO = 0

_PAUSES = (0.001, 0.01, 0.1, 0.3, 0.6)  # seconds before each new try to replace a file


class _MemoryStatus(ctypes.Structure):
    _fields_ = (("length", DWORD), ("load", DWORD), ("physical", c_uint64), ("rest", c_uint64 * 6))


class _BasicInfo(ctypes.Structure):
    _fields_ = (("other_times", c_int64 * 3), ("change_time", c_int64), ("attributes", DWORD))


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("is_inherited", BOOL))


def physical_memory() -> int:
    status = _MemoryStatus(sizeof(_MemoryStatus))
    _check(_kernel32.GlobalMemoryStatusEx(byref(status)))
    return int(status.physical)


def stamp(path: Path) -> tuple[int, int, int]:
    """Python's `st_ctime` is the time of creation here."""
    status, info = path.stat(), _BasicInfo()
    with open(_open(path, _FILE_READ_ATTRIBUTES, _OPEN_EXISTING), "rb", buffering=0) as file:
        arguments = _handle(file), _FILE_BASIC_INFO, byref(info), sizeof(info)
        _check(_kernel32.GetFileInformationByHandleEx(*arguments))
    return status.st_size, status.st_mtime_ns, info.change_time


@contextmanager
def open_draft(draft: Path, path: Path) -> Iterator[BinaryIO]:
    """A file inherits its access from the folder where it is made, and keeps it when it moves."""
    beside = path.with_name(draft.name)
    rules = _access_rules(path) if path.exists() else None
    with open(_open(beside, _GENERIC_WRITE, _CREATE_NEW, rules), "wb") as file:
        if beside != draft:
            beside.replace(draft)
        yield file


def replace(draft: Path, path: Path) -> None:
    """Neither file may be open. A virus scanner opens each new one, but only for a moment."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        with suppress(PermissionError):
            draft.replace(path)
            return
    cause = "Windows cannot replace a file that is read-only, open in a program or memory-mapped"
    raise PermissionError(errno.EACCES, cause, str(path))


def lock(file: BinaryIO, alone: bool) -> bool:
    flags = _LOCKFILE_FAIL_IMMEDIATELY | (_LOCKFILE_EXCLUSIVE_LOCK if alone else 0)
    from_start = (c_uint64 * 4)()  # an OVERLAPPED
    if _kernel32.LockFileEx(_handle(file), flags, 0, 1, 0, from_start):
        return True
    return ctypes.get_last_error() != _ERROR_LOCK_VIOLATION  # some file systems have no locks


def delete_lock(file: BinaryIO) -> None:
    file.close()
    with suppress(PermissionError):  # another process has it open
        Path(file.name).unlink()


@contextmanager
def piping() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EINVAL:  # the C library's word for it
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


def _access_rules(path: Path) -> Array[c_char] | None:
    """A descriptor with the file's access control list, if its file system has them."""
    size, rules = DWORD(), ctypes.create_string_buffer(0)
    while not _advapi32.GetFileSecurityW(
        str(path), _DACL_SECURITY_INFORMATION, rules, len(rules), byref(size)
    ):
        if ctypes.get_last_error() in (_ERROR_INVALID_FUNCTION, _ERROR_NOT_SUPPORTED):
            return None
        _check(ctypes.get_last_error() == _ERROR_INSUFFICIENT_BUFFER)
        rules = ctypes.create_string_buffer(size.value)
    return rules


def _open(path: Path, access: int, disposition: int, rules: Array[c_char] | None = None) -> int:
    """Return a file descriptor. Unlike Python's, it leaves the file free to be renamed."""
    sharing = _FILE_SHARE_READ | _FILE_SHARE_WRITE | _FILE_SHARE_DELETE
    security = _SecurityAttributes(sizeof(_SecurityAttributes), ctypes.cast(rules or 0, LPVOID))
    handle = _kernel32.CreateFileW(
        str(path), access, sharing, byref(security), disposition, 0, None
    )
    _check(handle != HANDLE(-1).value)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _handle(file: BinaryIO) -> HANDLE:
    return HANDLE(msvcrt.get_osfhandle(file.fileno()))


def _check(has_succeeded: int) -> None:
    if not has_succeeded:
        raise ctypes.WinError(ctypes.get_last_error())
