"""The file behind `Index.save` and `fastknn.load`. docs/file-format.md gives its layout."""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .._util.atomic import atomic_write
from .table import Array, is_sparse

VERSION = 2
_MAGIC = b"\x89fastknn"
_PREFIX = struct.Struct("<8sQQ")  # magic, version, bytes of JSON
_CHECKSUM = struct.Struct("<I")
_ALIGNMENT = 64
_DTYPES = ("<f8", "<f4", "|u1", "<f2", "|i1", "<i4", "<i8", "|b1")
_REQUIRED = ("metric", "algorithm", "similarity", "columns")  # the settings that every file has
_BYTES_AT_ONCE = 1 << 24  # bounds the copy made of strided rows, and the wait for Ctrl-C
_ROWS, _INDICES, _INDPTR = "rows", "indices", "indptr"
_SETTING = "settings."  # begins the name of an array that is a setting, not a parameter


def write(path: str | os.PathLike[str], data: Any, settings: dict[str, Any]) -> None:
    """Save an index's rows and settings, atomically. A setting is JSON, or an array."""
    header, arrays = _describe(data, settings)
    with atomic_write(Path(path)) as file:
        checksum = 0
        for chunk in _chunks(header, arrays):
            file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
        file.write(_CHECKSUM.pack(checksum))


def read(path: str | os.PathLike[str], mmap: bool) -> tuple[Array, dict[str, Any]]:
    """Return the rows and the settings. With `mmap`, numbers are mapped read-only."""
    with Path(path).open("rb") as file:
        prefix = file.read(_PREFIX.size)
        if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(f"{path} is not a saved fastknn index")
        if len(prefix) < _PREFIX.size:
            raise ValueError(f"{path} is cut short")
        file.seek(0)
        content = np.memmap(file, mode="r") if mmap else np.fromfile(file, np.uint8)
    _, version, header_size = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version} and this fastknn reads up to {VERSION}: "
            "it was saved by a newer fastknn, or is damaged"
        )
    body, trailer = content[: -_CHECKSUM.size], content[-_CHECKSUM.size :]
    checksum = 0
    for start in range(0, len(body), _BYTES_AT_ONCE):
        checksum = zlib.crc32(body[start : start + _BYTES_AT_ONCE].data, checksum)
    if _CHECKSUM.pack(checksum) != trailer.tobytes():
        raise ValueError(f"{path} is damaged or cut short: its checksum does not match")
    try:
        return _parse(body, header_size)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None


def _describe(data: Any, settings: dict[str, Any]) -> tuple[bytes, list[Array]]:
    """An index's JSON header, and the arrays that follow it."""
    if not isinstance(settings["metric"], str):
        raise TypeError(
            "a callable metric, or rows of arbitrary objects, cannot be saved: use pickle"
        )
    if not all(isinstance(name, str | int | float) for name in settings["columns"] or ()):
        raise TypeError("an index can be saved only if its column names are strings or numbers")
    params = {name: value for name, value in settings["params"].items() if value is not None}
    arrays = {name: np.asarray(value, np.float64) for name, value in params.items()}
    header: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, np.ndarray):
            arrays[_SETTING + key] = value
        elif key != "params":
            header[key] = value
    if is_sparse(data):
        header["sparse_columns"] = data.shape[1]
        values = data.data.astype(np.result_type(data.dtype, np.float32), copy=False)
        arrays |= {_ROWS: values, _INDICES: data.indices, _INDPTR: data.indptr}
    elif data.dtype == object:  # under a named metric, these are strings
        header["strings"] = data.tolist()
    else:
        arrays[_ROWS] = data
    header["arrays"] = [
        {"name": name, "dtype": array.dtype.newbyteorder("<").str, "shape": array.shape}
        for name, array in arrays.items()
    ]
    # JSON's \u escapes would fuse two lone surrogates into one letter.
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "surrogatepass"), list(arrays.values())


def _chunks(header: bytes, arrays: list[Array]) -> Iterator[bytes]:
    """Yield the file's bytes up to the checksum."""
    yield _PREFIX.pack(_MAGIC, VERSION, len(header))
    yield header
    position = _PREFIX.size + len(header)
    for array in map(np.atleast_1d, arrays):
        padding = -position % _ALIGNMENT
        yield bytes(padding)
        step = max(1, _BYTES_AT_ONCE // max(1, array[:1].nbytes))
        for start in range(0, len(array), step):
            rows = array[start : start + step]
            yield rows.astype(rows.dtype.newbyteorder("<"), copy=False).tobytes()
        position += padding + array.nbytes


def _parse(body: Array, header_size: int) -> tuple[Array, dict[str, Any]]:
    position = _PREFIX.size + header_size
    header = json.loads(body[_PREFIX.size : position].tobytes().decode("utf-8", "surrogatepass"))
    arrays = {}
    for entry in header.pop("arrays"):
        if entry["dtype"] not in _DTYPES or min(entry["shape"], default=0) < 0:
            raise ValueError(f"unsupported array {entry}")
        start = position + -position % _ALIGNMENT
        position = start + math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
        arrays[entry["name"]] = body[start:position].view(entry["dtype"]).reshape(entry["shape"])
    if position != len(body):
        raise ValueError(f"the header describes {position} bytes, not {len(body)}")
    data = _take_rows(header, arrays)
    settings = {key: header[key] for key in _REQUIRED} | header
    for name in [name for name in arrays if name.startswith(_SETTING)]:
        settings[name.removeprefix(_SETTING)] = np.array(arrays.pop(name))
    dtype = settings.setdefault("dtype", None)
    if dtype is not None and not np.can_cast(dtype, np.float64):
        raise ValueError(f"unsupported dtype {dtype}")
    settings["params"] = {
        name: np.array(value) if value.ndim else value.item() for name, value in arrays.items()
    }
    return data, settings


def _take_rows(header: dict[str, Any], arrays: dict[str, Array]) -> Any:
    if "strings" in header:
        return np.array(header.pop("strings"), dtype=object)
    if "sparse_columns" not in header:
        return arrays.pop(_ROWS)
    values, indices, indptr = map(arrays.pop, (_ROWS, _INDICES, _INDPTR))
    shape = len(indptr) - 1, header.pop("sparse_columns")
    return import_module("scipy.sparse").csr_array((values, indices, indptr), shape)
