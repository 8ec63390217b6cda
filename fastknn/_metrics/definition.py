"""What the library must know of a metric, beside the kernel's class for it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .._data.objects import read_numbers
from .._data.table import Array, Table
from .._kernel import kernel

MetricLike = str | Callable[..., Any] | None
Params = Mapping[str, Any]
Blocks = Callable[[], Iterable[Array]]  # each call reads the rows again, a block at a time


class Definition(NamedTuple):
    build: Callable[..., kernel.Metric]  # from the rows' Table, and the parameters as keywords
    aliases: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    estimate: Callable[[Blocks], Params] | None = None  # the parameters, if none are given
    # From the user's rows, their name for errors, and the table that they must match, if any.
    convert: Callable[[Any, str, Table | None], Table] = read_numbers
    tie_power: int = 2  # a vote's tolerances apply to the distance raised to this; 0 for none
    is_similarity: bool = False
    is_compiled: bool = True
    holds_gil: bool = False
    allows_gaps: bool = False  # then a pair with no column in common is at infinity
    defaults: Callable[[Table], Params] | None = None  # from the rows, for parameters not given
