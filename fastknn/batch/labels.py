"""The classes of a training file, and the class that a true label means.

Labels are one class if `spelling.plain` writes them alike. That text is the class's key.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastknn._util.atomic import atomic_write
from fastknn.batch import compute as pc

from .rows import Rows
from .spelling import NUMBER, as_text, matches, plain
from .work import numbers

_GAP = r"na|#?n/a|<na>|nan|null|\?"
_SCHEMA = pa.schema(dict.fromkeys(["label", "key", "loose_key"], pa.large_string()))
_BYTES_PER_LABEL = 32  # beside its text, while it is gathered and hashed


@dataclass(frozen=True)
class Training(Rows):
    """Rows whose labels vote by class."""

    source: Rows

    @classmethod
    def of(cls, rows: Rows) -> "Training":
        return cls(**{field.name: getattr(rows, field.name) for field in fields(Rows)}, source=rows)

    def values(self, rows: range) -> np.ndarray:
        return self.source.values(rows)

    def tags(self, tag: str, rows: np.ndarray) -> pa.Array:
        return self.source.tags(tag, rows)

    def label_codes(self, rows: np.ndarray) -> np.ndarray:
        labels = self.tags("label", rows).dictionary_encode()
        codes = plain(labels.dictionary).dictionary_encode().indices
        return np.asarray(codes.take(labels.indices).to_numpy())


@dataclass(frozen=True)
class Classes:
    """A file of the distinct training labels, in order of appearance.

    It is read in batches, since every row may have a label of its own.
    """

    path: Path
    are_plain: bool  # every label is its own key
    are_numbers: bool  # or bools, but for marks of a gap

    @classmethod
    def gather(cls, training: Rows, path: Path, piece_size: int) -> "Classes":
        if not path.exists():
            with atomic_write(path) as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
                for labels in distinct_labels(training, piece_size):
                    keys = plain(labels)
                    writer.write_batch(pa.record_batch([labels, keys, _loosened(keys)], _SCHEMA))
        are_plain = all(batch["label"].equals(batch["key"]) for batch in _batches(path))
        return cls(path, are_plain, _are_numbers(path))

    def first_gap(self) -> str | None:
        """Return a training label such as `NA`, if it stands among numbers or bools."""
        for batch in _batches(self.path) if self.are_numbers else ():
            if len(gaps := batch["label"].filter(matches(batch["label"], _GAP))):
                return str(gaps[0].as_py())
        return None

    def as_first_written(self, labels: pa.Array) -> pa.Array:
        """Spell training labels as the first row of their class does."""
        if self.are_plain:
            return labels
        return self._find(_keys(labels), "key", "label")

    def without_gaps(self, truth: pa.Array) -> pa.Array:
        """Return true labels as text, with nulls for `NA` and its like if no class is a word."""
        gaps = matches(truth := as_text(truth), _GAP)
        return pc.if_else(gaps, None, truth) if gaps.true_count and self.are_numbers else truth

    def count_right(self, labels: pa.Array, truth: pa.Array) -> int:
        """Count the labels that are the class meant by their true label."""
        keys, true_keys = _keys(labels), _keys(truth)
        same = pc.equal(keys, true_keys)
        # Only a near miss needs the classes, which may be millions.
        near = pc.and_not(pc.equal(_loosened(keys), _loosened(true_keys)), same)
        meant = self.meant_by(true_keys.filter(near))
        return int(same.true_count + pc.equal(keys.filter(near), meant).true_count)

    def meant_by(self, truth: pa.Array) -> pa.Array:
        """Return the key of each true label's class, or null if training lacks it."""
        if not len(truth):
            return truth
        keys = _keys(truth)
        found = self._find(keys, "key", "key")
        if found.null_count:
            loose_keys = _loosened(keys)
            first = self._find(loose_keys, "loose_key", "key")
            found = pc.coalesce(found, pc.if_else(self._has_rival(loose_keys, first), None, first))
        return found

    def _find(self, values: pa.Array, column: str, wanted: str) -> pa.Array:
        """Return the `wanted` cell of the first class that has each value in `column`."""
        found = pa.nulls(len(values), pa.large_string())
        for batch in _batches(self.path):
            found = pc.coalesce(found, batch[wanted].take(pc.index_in(values, batch[column])))
            if found.null_count == values.null_count:
                break
        return found

    def _has_rival(self, loose_keys: pa.Array, keys: pa.Array) -> pa.Array:
        """Tell which loose keys also fit a class other than the one in `keys`."""
        rivalled = pa.repeat(False, len(keys))
        for batch in _batches(self.path):
            rivals = batch["loose_key"].filter(pc.invert(pc.is_in(batch["key"], keys)))
            rivalled = pc.or_(rivalled, pc.is_in(loose_keys, rivals))
        return rivalled


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)


def _are_numbers(path: Path) -> bool:
    has_numbers = False
    for batch in _batches(path):
        numeric = matches(batch["key"], f"{NUMBER}|true|false")
        if matches(batch["key"].filter(pc.invert(numeric)), _GAP).false_count:
            return False
        has_numbers |= numeric.true_count > 0
    return has_numbers


def distinct_labels(rows: Rows, piece_size: int) -> Iterator[pa.Array]:
    """Yield a file's labels in order of appearance. If they are many, some may come again."""
    seen = nothing = pa.nulls(0, pa.large_string())
    for _, labels in _label_blocks(rows, piece_size):
        seen = pa.concat_arrays([seen, as_text(labels.unique().drop_null())]).unique()
        if len(seen) >= len(labels):
            yield seen
            seen = nothing
    yield seen


def first_row_with(label: str, rows: Rows, piece_size: int) -> int:
    places = ((start, labels.index(label)) for start, labels in _label_blocks(rows, piece_size))
    return next(start + int(place.as_py()) for start, place in places if place.as_py() >= 0)


def _label_blocks(rows: Rows, piece_size: int) -> Iterator[tuple[int, pa.Array]]:
    step = 1 + piece_size // (rows.tag_size + _BYTES_PER_LABEL)
    for start in range(0, rows.count, step):
        yield start, rows.tags("label", numbers(range(rows.count)[start : start + step]))


def _keys(labels: pa.Array) -> pa.Array:
    encoded = labels.dictionary_encode()  # so that each distinct label is parsed once
    return plain(encoded.dictionary).take(encoded.indices)


def _loosened(keys: pa.Array) -> pa.Array:
    """Drop what two files often disagree on: letter case, and whether bools are 0 and 1."""
    keys = pc.utf8_lower(keys)
    return pc.if_else(pc.equal(keys, "true"), "1", pc.if_else(pc.equal(keys, "false"), "0", keys))
