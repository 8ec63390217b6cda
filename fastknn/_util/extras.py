"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of fastknn's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}; "
            f'in the fastknn checkout, run: pip install ".[{extra}]"'
        ) from error
