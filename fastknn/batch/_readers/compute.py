"""`pyarrow.compute`, imported on first use: that takes longer than a small job on .npy files."""

from collections.abc import Callable
from importlib import import_module

import pyarrow as pa


def __getattr__(name: str) -> Callable[..., pa.Array]:
    if name.startswith("_"):  # Tools ask every module for such names.
        raise AttributeError(name)
    return getattr(import_module("pyarrow.compute"), name)  # type: ignore[no-any-return]
