"""A drop-in for `sklearn.impute.KNNImputer` that searches with fastknn."""

# ruff: noqa: E402
from ._util.extras import require

require("sklearn", "sklearn")

from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn import impute
from sklearn.utils.validation import FLOAT_DTYPES, check_is_fitted, validate_data

from ._data.table import Array, Floats
from ._search.dataset import Dataset, Settings
from ._search.query_batch import Options, QueryBatch

__all__ = ["KNNImputer"]

# These bound the memory: the cells of the training rows that are searched at once, and the donors
# that are held for the rows being filled, if all their cells were missing.
_SLAB_CELLS = 2**20
_MOST_DONORS = 2**20
# The first search divides its number of rows by the share of cells that are present, or by this.
_LEAST_SHARE = 0.5
_CALLABLE_MEGABYTES = 16  # of distances at once, for a callable metric


class _Donors(NamedTuple):
    """For each gap in one column, the nearest rows that have a value there, nearest first.

    A slot that has no such row is at infinity.
    """

    distances: Floats
    values: Floats

    def merge(self, later: "_Donors") -> "_Donors":
        distances, values = map(np.hstack, zip(self, later, strict=True))
        order = np.argsort(distances, axis=1, kind="stable")[:, : self.values.shape[1]]
        return _Donors(*(np.take_along_axis(each, order, 1) for each in (distances, values)))


class KNNImputer(impute.KNNImputer):
    """`sklearn.impute.KNNImputer` on fastknn's search, in bounded memory.

    Distances are computed in float64, from differences. Among equally near donors, the earliest
    rows are taken. A callable `metric` is left to scikit-learn.
    """

    def transform(self, X: Any) -> Any:
        """Return X with each gap filled from the nearest training rows that have that column."""
        check_is_fitted(self)
        if callable(self.metric):
            with sklearn.config_context(working_memory=_CALLABLE_MEGABYTES):
                return super().transform(X)
        # NaN differs from itself. pandas' NA, which also stands for NaN, gives no bool at all.
        is_nan = self.missing_values != self.missing_values
        marks_by_nan = not isinstance(is_nan, bool | np.bool_) or is_nan
        X = validate_data(
            self,
            X,
            reset=False,
            dtype=FLOAT_DTYPES,
            copy=self.copy,
            force_writeable=True,
            ensure_all_finite="allow-nan" if marks_by_nan else True,
        )

        def gaps_in(rows: Array) -> Any:
            return np.isnan(rows) if marks_by_nan else rows == self.missing_values

        indicator = self._transform_indicator(gaps_in(X)) if self.add_indicator else None
        step = max(1, _MOST_DONORS // (max(X.shape[1], 8) * self.n_neighbors))
        for start in range(0, len(X), step):
            rows = X[start : start + step]
            self._fill(rows, gaps_in(rows))
        if self.keep_empty_features:
            X[:, ~self._valid_mask] = 0
        elif not self._valid_mask.all():
            X = X[:, self._valid_mask]
        return self._concatenate_indicator(X, indicator)

    def _fill(self, rows: Array, is_gap: Array) -> None:
        """Fill some rows in place."""
        is_wanted = is_gap & self._valid_mask
        receivers = np.flatnonzero(is_wanted.any(axis=1))
        if not len(receivers):
            return
        queries, is_wanted = np.where(is_gap, np.nan, rows)[receivers], is_wanted[receivers]
        k, step = min(self.n_neighbors, len(self._fit_X)), max(1, _SLAB_CELLS // rows.shape[1])
        donors: dict[int, _Donors] = {}
        for start in range(0, len(self._fit_X), step):
            # The mask decides, since with copy=False the training rows may be the ones filled.
            part = slice(start, start + step)
            slab = np.where(self._mask_fit_X[part], np.nan, self._fit_X[part])
            for column, found in _find_donors(slab, queries, is_wanted, k).items():
                donors[column] = donors[column].merge(found) if column in donors else found
        for column, found in donors.items():
            rows[receivers[is_wanted[:, column]], column] = self._average(found, column)

    def _average(self, donors: _Donors, column: int) -> Floats:
        """Each gap's weighted mean of its donors or, if they have no weight, the column's mean."""
        is_donor = donors.distances < np.inf
        has_donor = is_donor[:, 0]
        weights = np.zeros(is_donor.shape)
        if has_donor.any():
            width = is_donor.sum(axis=1).max()
            distances = np.where(is_donor, donors.distances, np.nan)[has_donor, :width]
            weights[has_donor, :width] = self._weigh(distances)
        weights[~is_donor | np.isnan(weights)] = 0
        totals = weights.sum(axis=1)
        sums = (weights * np.where(is_donor, donors.values, 0)).sum(axis=1)
        means: Floats = sums / np.where(totals, totals, 1)
        if not totals.all():
            values = self._fit_X[~self._mask_fit_X[:, column], column]
            means[totals == 0] = values.mean(dtype=np.float64)
        return means

    def _weigh(self, distances: Floats) -> Any:
        if callable(self.weights):
            weights = self.weights(distances)
            return 1 if weights is None else weights
        if self.weights != "distance":
            return 1
        # Relative to the nearest, no weight overflows. Donors at distance 0 take all the weight.
        nearest = distances[:, :1]
        return np.divide(nearest, distances, out=np.ones_like(distances), where=distances != 0)


def _find_donors(slab: Array, queries: Array, is_wanted: Array, k: int) -> dict[int, _Donors]:
    """For each column, k donors for the queries that want it.

    One search, for several times k rows, serves nearly every gap of a query. The gaps for which
    too few of those have a value get a second search, among the rows that do.
    """
    dataset = Dataset(slab, Settings("nan_euclidean"), ("the training data", "X"))
    share = max(1 - np.count_nonzero(np.isnan(slab)) / slab.size, _LEAST_SHARE)
    n_nearest = min(round((2 * k + 2) / share), len(slab))
    keys, row_ids = QueryBatch(dataset, queries, Options()).nearest(n_nearest)
    may_have_more = (keys[:, -1] < np.inf) & (keys.shape[1] < len(slab))
    donors = {}
    for column in np.flatnonzero(is_wanted.any(axis=0)).tolist():
        wanting, cells = np.flatnonzero(is_wanted[:, column]), slab[:, column]
        values = cells[row_ids[wanting]]
        none = _Donors(np.full((len(wanting), k), np.inf), np.zeros((len(wanting), k)))
        found = none.merge(_Donors(np.where(np.isnan(values), np.inf, keys[wanting]), values))
        is_short = (found.distances[:, -1] == np.inf) & may_have_more[wanting]
        if is_short.any():
            batch = QueryBatch(dataset, queries[wanting[is_short]], Options(~np.isnan(cells)))
            found.distances[is_short], nearest = batch.nearest(k)
            found.values[is_short] = cells[nearest]
        donors[column] = found
    return donors
