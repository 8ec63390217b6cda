"""A file of any format that is text, plain or gzipped."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa


@contextmanager
def open_text(path: Path, encoding: str, lines_to_skip: int = 0) -> Iterator[TextIO]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    try:
        with io.TextIOWrapper(pa.input_stream(path, compression), codec, newline="") as file:
            for _ in range(lines_to_skip):
                file.readline()
            yield file
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text; name its encoding with --encoding"
        ) from None
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
