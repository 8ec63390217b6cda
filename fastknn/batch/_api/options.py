"""The options that all verbs share."""

import codecs
import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np

from ..._data.arguments import check_integer, check_workers
from ..._data.tensors import from_tensor
from ..._metrics.definition import Params
from ..._metrics.registry import METRICS, STRING_METRICS, full_name
from ..._search.offload import check_device
from .._readers.base import Reading


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """Public as `Options`. Each is the command's option of that name: see docs/batch.md."""

    k: int | None = None
    metric: str | None = None
    metric_params: Params = field(default_factory=dict)
    id: str | None = None
    query_id: str | None = None
    by: str | None = None
    keep: Sequence[str] = ()
    columns: Sequence[str] | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    overwrite: bool = False
    verbatim: bool = False
    memory: int | str = "4GB"
    workers: int | None = None
    device: str | None = None
    executor: Executor | None = None
    shard: tuple[int, int] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_integer(self.k_or_one, "k")
        check_workers(self.workers)
        check_device(self.device)
        if not isinstance(self.metric, str | None):
            raise TypeError("metric must be a name: a rerun cannot tell if a callable has changed")
        for name, names in (("columns", self.columns), ("keep", self.keep)):
            if isinstance(names, str):
                raise TypeError(f"{name} must be a list of names, not one string")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"there is no text encoding called {self.encoding!r}") from None
        if self.shard is not None:
            number, shards = self.shard
            if check_integer(number, "shard", minimum=0) >= check_integer(shards, "shard count"):
                raise ValueError(f"shard {number}/{shards} is not from 0 to {shards - 1}")

    @property
    def k_or_one(self) -> int:
        return 1 if self.k is None else self.k

    @property
    def metric_name(self) -> str:
        return full_name(self.metric or "euclidean")

    @property
    def params(self) -> Params:
        return {name: from_tensor(value) for name, value in self.metric_params.items()}

    @property
    def memory_bytes(self) -> int:
        if not isinstance(self.memory, str):
            return check_integer(self.memory, "memory")
        size = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", self.memory.strip().lower())
        if size is None:
            raise ValueError(f"memory must be a size such as 500MB or 4GiB, not {self.memory!r}")
        return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))

    @property
    def identity(self) -> tuple[object, ...]:
        """With `reading`, all that a run must share with the run that it continues."""
        params = {name: np.asarray(value).tolist() for name, value in self.params.items()}
        return int(self.k_or_one), self.metric_name, sorted(params.items()), self.memory_bytes

    def reading(self, label: str | None = None, target: str | None = None) -> Reading:
        return Reading(
            id=_name(self.id),
            other_id=_name(self.query_id),
            label=label,
            target=target,
            by=_name(self.by),
            keep=tuple(str(name).strip() for name in self.keep),
            columns=None if self.columns is None else tuple(map(str, self.columns)),
            header=self.header,
            encoding=codecs.lookup(self.encoding).name,
            decimal=self.decimal,
            memory=self.memory_bytes,
            strings=self.metric_name in STRING_METRICS,
            gaps=self.metric_name in METRICS and METRICS[self.metric_name].allows_gaps,
            mixed=self.metric_name == "gower",
        )


def _name(column: object) -> str | None:
    """A column of a file without names may be given as a number."""
    return None if column is None else str(column)
