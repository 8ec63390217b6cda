"""The classes of a training file, and the class that a true label means."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from .._util.atomic import write_once
from ._columns import NAMES_SHOWN, Selection, listing
from ._readers import compute as pc
from ._readers.spelling import NO_TEXT, NUMBER, as_text, matches, plain, plain_repeats
from ._rows import Rows, row_ids

log = logging.getLogger(__package__)

_GAP = r"na|#?n/a|<na>|nan|null|\?"
_SCHEMA = pa.schema(dict.fromkeys(["label", "key", "loose_key"], pa.large_string()))
_FRACTION = r"[-+]?(\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|\d+e-\d+)"
_ROWS_JUDGED, _FEWEST_FRACTIONS = 10_000, 10  # a few grades such as 2.5 may well be classes
_BYTES_PER_LABEL = 32  # beside its text, while it is gathered and hashed


class Classes:
    """The distinct training labels, in order of appearance.

    Labels are one class if `spelling.plain` writes them alike, and that text is the class's key.
    A true label means the class with its key, or else the only class with its loose key. The
    labels stay in a file and are read in batches, since every row may have a label of its own.
    """

    def __init__(self, training: Rows, folder: Path, piece_size: int) -> None:
        self._training, self._path, self._size = training, folder / "classes.arrows", piece_size
        if not self._path.exists():
            with write_once(self._path) as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
                for labels in self._distinct_labels(training):
                    keys = plain(labels)
                    writer.write_batch(pa.record_batch([labels, keys, _loosened(keys)], _SCHEMA))
        self._are_plain = all(batch["label"].equals(batch["key"]) for batch in self._batches())
        self._are_numbers = _are_numbers(batch["key"] for batch in self._batches())

    def refuse_gaps(self, columns: Selection) -> None:
        """Refuse a training label such as `NA`, if it stands among numbers or bools."""
        if self._are_numbers and any(matches(b["key"], _GAP).true_count for b in self._batches()):
            for start, labels in self._label_blocks(self._training):
                if (row := matches(labels, _GAP).index(True).as_py()) >= 0:
                    place = columns.reader.place(start + row, columns.tags["label"])
                    raise ValueError(f"{place}: the label is missing ({labels[row].as_py()!r})")

    def warn_of_unknown(self, test: Rows) -> None:
        unknown = NO_TEXT
        for labels in self._distinct_labels(test):
            labels = self._without_gaps(labels).drop_null()
            lacking = labels.filter(self._meant_by(plain(labels)).is_null())
            if len(unknown := pa.concat_arrays([unknown, lacking]).unique()) > NAMES_SHOWN:
                break
        if names := listing(unknown[: NAMES_SHOWN + 1].to_pylist()):
            message = "warning: %s has true labels that %s lacks, which count as errors: %s"
            log.warning(message, test.path, self._training.path, names)

    def as_first_written(self, labels: pa.Array) -> pa.Array:
        """Spell training labels as the first row of their class does."""
        return labels if self._are_plain else self._find(plain_repeats(labels), "key", "label")

    def score(self, labels: pa.Array, truth: pa.Array) -> tuple[int, int]:
        """Count the true labels that are known, and the labels that are the class they mean."""
        keys, true_keys = plain_repeats(labels), plain_repeats(self._without_gaps(truth))
        same = pc.equal(keys, true_keys)
        # Only a near miss needs the classes, which may be millions.
        near = pc.and_not(pc.equal(_loosened(keys), _loosened(true_keys)), same)
        also = pc.equal(keys.filter(near), self._meant_by(true_keys.filter(near)))
        return len(truth) - true_keys.null_count, same.true_count + also.true_count

    def _without_gaps(self, truth: pa.Array) -> pa.Array:
        """Return true labels as text, with nulls for `NA` and its like if no class is a word."""
        gaps = matches(truth := as_text(truth), _GAP)
        return pc.if_else(gaps, None, truth) if gaps.true_count and self._are_numbers else truth

    def _meant_by(self, keys: pa.Array) -> pa.Array:
        """Return the key of the class that each true label's key means, or null if none."""
        if not len(keys) or not (found := self._find(keys, "key", "key")).null_count:
            return keys
        first = self._find(loose_keys := _loosened(keys), "loose_key", "key")
        has_rival = pa.repeat(False, len(keys))
        for batch in self._batches():
            rivals = batch["loose_key"].filter(pc.invert(pc.is_in(batch["key"], first)))
            has_rival = pc.or_(has_rival, pc.is_in(loose_keys, rivals))
        return pc.coalesce(found, pc.if_else(has_rival, None, first))

    def _find(self, values: pa.Array, column: str, wanted: str) -> pa.Array:
        """Return the `wanted` cell of the first class that has each value in `column`."""
        found = pa.nulls(len(values), pa.large_string())
        for batch in self._batches():
            found = pc.coalesce(found, batch[wanted].take(pc.index_in(values, batch[column])))
            if found.null_count == values.null_count:
                break
        return found

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._path)) as file:
            yield from pa.ipc.open_stream(file)

    def _distinct_labels(self, rows: Rows) -> Iterator[pa.Array]:
        """Yield a file's labels in order of appearance. If they are many, some may come again."""
        seen = NO_TEXT
        for _, labels in self._label_blocks(rows):
            seen = pa.concat_arrays([seen, as_text(labels.unique().drop_null())]).unique()
            if len(seen) >= len(labels):
                yield seen
                seen = NO_TEXT
        yield seen

    def _label_blocks(self, rows: Rows) -> Iterator[tuple[int, pa.Array]]:
        for block in rows.blocks(self._size, rows.tag_size + _BYTES_PER_LABEL):
            yield block.start, rows.tags("label", row_ids(block))


def refuse_measurements(training: Rows, name: str) -> None:
    """Refuse labels that are mostly distinct fractions. Nearly every vote would be a tie."""
    labels = training.tags("label", np.arange(min(training.count, _ROWS_JUDGED)))
    fractions = matches(plain(labels.unique()), _FRACTION).true_count
    if fractions >= _FEWEST_FRACTIONS and 2 * fractions > len(labels):
        raise ValueError(
            f"{training.path}, column {name!r} holds mostly distinct fractions, which are no "
            "classes; to predict a number, use regress with --target"
        )


def _are_numbers(batches: Iterator[pa.Array]) -> bool:
    """Tell whether the keys are numbers or bools, apart from any marks of a gap."""
    has_numbers = False
    for keys in batches:
        numeric = matches(keys, f"{NUMBER}|true|false")
        if matches(keys.filter(pc.invert(numeric)), _GAP).false_count:
            return False
        has_numbers |= numeric.true_count > 0
    return has_numbers


def _loosened(keys: pa.Array) -> pa.Array:
    """Drop what two files often disagree on: case, Unicode form, kind of space, and true for 1."""
    encoded = keys.dictionary_encode()
    text = pc.utf8_normalize(pc.utf8_lower(encoded.dictionary), "NFD")
    text = pc.replace_substring_regex(text, r"\p{Zs}", " ")
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    return text.take(encoded.indices)
