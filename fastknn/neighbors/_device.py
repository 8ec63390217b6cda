"""Adding the parameter `device` to a constructor that is scikit-learn's."""

from inspect import Parameter, signature
from typing import Any

from ._compat import Estimator


def with_device(kind: type[Estimator]) -> type[Estimator]:
    """Give a class its parent's parameters and `device`.

    scikit-learn reads an estimator's parameters from the signature of `__init__`, so that must list
    them all. Copying the parent's keeps the list right for each release.
    """
    inherited = kind.__init__

    def __init__(self: Any, *args: Any, device: str | None = None, **keywords: Any) -> None:
        inherited(self, *args, **keywords)
        self.device = device

    device = Parameter("device", Parameter.KEYWORD_ONLY, default=None)
    known = signature(inherited)
    vars(__init__)["__signature__"] = known.replace(parameters=[*known.parameters.values(), device])
    kind.__init__ = __init__
    return kind
