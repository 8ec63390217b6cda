"""What this installation runs on."""

import numpy as np

from ._kernel import available_levels, current_level
from ._util.threads import default_workers

__version__ = "0.2.0"


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    print(f"fastknn {__version__}, NumPy {np.__version__}")
    print(f"instruction set: {current_level()} (this CPU runs {', '.join(available_levels())})")
    print(f"threads: {default_workers()}")
