"""Jobs on files of any size, which continue after a kill and spread over machines.

    _api/         a file for each verb, and the driver and the options that they share
    _tasks        runs what is undone, here or on an executor, and hands the parts to `_output`
    _passes       searches the tiles of the `_grid`, merging as it goes; `_ties` is a second pass
    _radius       a pass that leaves its pairs on the disk, and merges them from there
    _checkpoint   the folder of finished work, which is valid while `_watch` sees the same inputs
    _labels       the classes that labels stand for
    _staging      checks and converts an input, with `_mixed` for the features under `gower`
    _rows         random access to what is staged
    _columns      chooses the features, ids, labels and other tags, leaving out `_row_names`
    _readers/     a `Reader` for each input format

Merging blocks is exact because a distance depends only on its two rows, and ties go by row id.
"""

from .._util.extras import require as _require

_require("pyarrow", "batch")

from ._api.classify import classify_files  # noqa: E402
from ._api.options import JobOptions as Options  # noqa: E402
from ._api.regress import Fit, regress_files  # noqa: E402
from ._api.search import search_files  # noqa: E402
from ._api.summary import Summary  # noqa: E402

__all__ = ["Fit", "Options", "Summary", "classify_files", "regress_files", "search_files"]
