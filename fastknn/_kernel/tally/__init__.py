"""The compiled loops that factorize values and count votes. They need no instruction set."""

from .tally import *  # noqa: F403
