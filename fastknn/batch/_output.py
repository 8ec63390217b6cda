"""Results as CSV or Parquet. Each block of queries is formatted apart, and the parts are joined."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._util import system
from .._util.atomic import atomic_write
from ._readers import compute as pc
from ._readers.folders import files_of
from ._readers.spelling import NUMBER, TEXT, matches

_FORMULA = r"^([\t\r\n]|\s*[-+=@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}])"  # with the full-width signs
_HARMLESS = rf"{NUMBER}|[-+]+|[=@]"  # a number, or signs with nothing to act on
_NEEDS_QUOTES = r'[",;\t\r\n]|^$'  # an empty label is not doubt

Columns = Sequence[pa.Array | np.ndarray]  # some lines of output; a column may be a dictionary


@dataclass(frozen=True)
class Destination:
    """Where the output goes. Workers `format` its parts, and one process joins them in `write`."""

    path: Path | None  # None is standard output
    overwrite: bool
    verbatim: bool

    @property
    def is_parquet(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".parquet"

    def check(self, inputs: list[Path]) -> None:
        """Refuse a destination that cannot be written, or not without loss."""
        if (path := self.path) is None:
            if not hasattr(sys.stdout, "buffer"):  # closed, or a notebook's
                raise ValueError("standard output cannot take CSV here; name an output file")
            return
        if path.suffix.lower() not in (".csv", ".parquet"):
            raise ValueError(f"the output {path} must be named .csv or .parquet")
        if not path.resolve().parent.is_dir():
            raise FileNotFoundError(f"the output's folder {path.parent} does not exist")
        for source in inputs:
            if path.resolve().is_relative_to(source.resolve()) or (
                path.exists() and any(map(path.samefile, files_of(source)))
            ):
                raise ValueError(f"the output {path} would overwrite or join the input {source}")
        if path.exists() and not path.is_file():
            raise FileExistsError(f"the output {path} exists and is not a file")
        if path.exists() and not self.overwrite:
            raise FileExistsError(f"{path} exists; pass --overwrite to replace it")

    def format(self, columns: Columns, schema: pa.Schema) -> np.ndarray:
        """Return the bytes of some lines."""
        arrays = [pa.array(each) if isinstance(each, np.ndarray) else each for each in columns]
        if self.is_parquet:
            arrays = [
                a.dictionary_decode() if pa.types.is_dictionary(a.type) else a for a in arrays
            ]
            return np.frombuffer(pa.record_batch(arrays, schema=schema).serialize(), np.uint8)
        fields = list(map(self._field, arrays))
        comma, newline, nothing = pa.array([",", "\n", ""], TEXT)
        join = partial(pc.binary_join_element_wise, null_handling="replace")
        lines = join(*fields[:-1], join(fields[-1], newline, nothing), comma)
        _, offsets, text = lines.buffers()
        return np.frombuffer(text, np.uint8)[: np.frombuffer(offsets, np.int64)[len(lines)]]

    def write(self, schema: pa.Schema, parts: Iterable[np.ndarray], scratch: Path) -> None:
        if self.path is None:
            sys.stdout.flush()
            for text in self._csv(schema, parts):
                _write_to_stdout(text)
            return
        with atomic_write(self.path, scratch) as file:
            if not self.is_parquet:
                file.writelines(self._csv(schema, parts))
                return
            repetitive = [name for name in ("rank", "label", "prob") if name in schema.names]
            with pq.ParquetWriter(file, schema, use_dictionary=repetitive) as writer:
                for part in parts:
                    writer.write_batch(pa.ipc.read_record_batch(pa.py_buffer(part), schema))

    def _csv(self, schema: pa.Schema, parts: Iterable[np.ndarray]) -> Iterator[memoryview]:
        header = ",".join(self._field(pa.array(schema.names, TEXT)).to_pylist())
        yield memoryview(f"{header}\n".encode())
        yield from (part.data for part in parts)

    def _field(self, column: pa.Array) -> pa.Array:
        """Format a CSV column. Arrow's own writer would quote every id and label."""
        if pa.types.is_dictionary(column.type):
            return self._field(column.dictionary).take(column.indices)
        if column.type != TEXT:
            return column.cast(TEXT)
        if not self.verbatim:
            formula = pc.match_substring_regex(column, _FORMULA)
            if pc.any(formula).as_py():
                formula = pc.and_not(formula, matches(column, _HARMLESS))
                column = pc.if_else(formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
        special = pc.match_substring_regex(column, _NEEDS_QUOTES)
        if not pc.any(special).as_py():
            return column
        quote, nothing = pa.array(['"', ""], TEXT)
        doubled = pc.replace_substring(column, '"', '""')
        return pc.if_else(
            special, pc.binary_join_element_wise(quote, doubled, quote, nothing), column
        )


def _write_to_stdout(text: memoryview) -> None:
    with system.piping():
        while text:  # Under `python -u`, a Windows console takes 32 kB at a time.
            text = text[sys.stdout.buffer.write(text) :]
        sys.stdout.buffer.flush()
