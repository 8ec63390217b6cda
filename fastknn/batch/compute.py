"""`pyarrow.compute`, imported on first use: that takes longer than a small job on .npy files."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # as tools ask of every module
        raise AttributeError(name)
    return getattr(import_module("pyarrow.compute"), name)
