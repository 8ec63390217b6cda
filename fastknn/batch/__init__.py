"""Jobs on files of any size, which continue after a kill and spread over machines.

    jobs         `search_files` and `classify_files`, with their `options`
    runner       runs what is undone, here or on an executor, and hands the parts to `output`
    questions    turns merged findings into rows of output: neighbours, or labels
    sweep, ties  search tile by tile, merging and saving as they go
    work, grid   what a worker knows, and the cut into tiles
    rows         random access to an input, whose `columns` are read from `tables`
    row_names    finds the columns that name or count rows, which are no features
    labels       the classes that labels stand for, whatever their `spelling`
    report       tells the user what was read
    workspace    the folder of finished work

Merging blocks is exact because a distance depends only on its two rows, and ties go by row number.
"""

from fastknn._util.extras import require

require("pyarrow", "batch")

from .jobs import Summary, classify_files, search_files  # noqa: E402
from .options import Options  # noqa: E402

__all__ = ["Options", "Summary", "classify_files", "search_files"]
