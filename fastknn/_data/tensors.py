"""PyTorch's tensors, and floats that NumPy lacks, as input. We import neither's library."""

import sys
from typing import Any, cast

import numpy as np

from .table import Array

_FROM_A_PACKAGE = 2  # the value of `isbuiltin` for a dtype such as those of `ml_dtypes`


def with_native_floats(array: Array) -> Array:
    """The array itself, or as float32 if it holds bfloat16 or some other package's small floats."""
    if array.dtype.char == "g" and array.itemsize == 8:  # long double, on Windows and Apple's CPUs
        return array.view(f"{array.dtype.byteorder}f8")
    is_foreign = array.dtype.isbuiltin == _FROM_A_PACKAGE and np.can_cast(array.dtype, np.float32)
    return array.astype(np.float32) if is_foreign else array


def from_tensor(values: Any) -> Any:
    """A tensor, or each of a list of them, in NumPy's form, or an array with native floats.

    Anything else is returned as it is. NumPy itself refuses a tensor that is on a card, that
    requires a gradient, or whose floats are of a kind that it lacks. float32 holds all of those.
    """
    if isinstance(values, np.ndarray | np.generic):
        return with_native_floats(cast(Array, values))
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor_type is None:
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], tensor_type):
        return list(map(from_tensor, values))
    if not isinstance(values, tensor_type):
        return values
    tensor, torch = values.detach().cpu(), sys.modules["torch"]
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    return tensor.numpy(force=True)[()]  # A tensor of no dimensions becomes a scalar.
