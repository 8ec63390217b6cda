"""Folders of Parquet files: which files make the table, and the columns in their folders' names."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def files_of(path: Path) -> list[Path]:
    """List a table's files in reading order, in which part-2 comes before part-10."""
    if not path.is_dir():
        return [path]
    files = []
    for entry in sorted(path.iterdir(), key=_natural_order):
        # Checksums, _SUCCESS and _metadata hold no rows, but a partition such as _day=1 does.
        if not entry.name.startswith((".", "_")) or (entry.name[0] == "_" and "=" in entry.name):
            files += files_of(entry)
    return files


def refuse_logged_tables(folder: Path, files: list[Path]) -> None:
    """Refuse a folder in which only a log tells current files from those of deleted rows."""
    root = folder.resolve()
    while "=" in root.name:  # the user has named one partition
        root = root.parent
    inner = {parent for file in files for parent in file.relative_to(folder).parents}
    for place in [root, *(folder / parent for parent in inner)]:
        for log, kind in _TABLE_LOGS.items():
            if (place / log).is_dir():
                raise ValueError(
                    f"{place} is a {kind} table (it has a {log}), whose files also hold deleted "
                    "rows; export its current rows as Parquet"
                )


def partitions_of(folder: Path, files: list[Path]) -> list[dict[str, str | None]]:
    """Return each file's values of the columns that are kept in folder names, as in `kind=a/`."""
    places = [PurePosixPath(*file.relative_to(folder).parts) for file in files]
    pairs = [part for place in places for part in place.parts[:-1] if "=" in part]
    if not pairs:
        return [{} for _ in files]
    import pyarrow.dataset as ds  # which is slow to import

    # Left to find the types, Arrow would take 007 for 7.
    names = dict.fromkeys(unquote(pair.partition("=")[0]) for pair in pairs)
    hive = ds.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    return [names | ds.get_partition_keys(hive.parse(f"/{place}")) for place in places]


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    runs = re.split(r"([0-9]+)", path.name)
    return [int(run) if position % 2 else run for position, run in enumerate(runs)], path.name
