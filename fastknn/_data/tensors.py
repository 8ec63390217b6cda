"""PyTorch's tensors as input. Whoever passes one has imported PyTorch, so we never do."""

import sys
from typing import Any


def from_tensor(values: Any) -> Any:
    """A tensor, or each of a list of them, in NumPy's form. Anything else is returned as it is.

    NumPy itself refuses a tensor that is on a card, that requires a gradient, or whose floats are
    of a kind that it lacks. float32 holds every value of those kinds.
    """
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
