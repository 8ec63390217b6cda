"""The mixins that answer `kneighbors` and `radius_neighbors` from the index."""

import sys
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse

from .._data.factorize import Codes
from .._data.table import Floats, Ints
from .._data.tensors import from_tensor
from .._search.dataset import Dataset
from .._search.gate import nearest
from .._search.query_batch import Options, QueryBatch
from .._vote.driver import Found
from .._vote.rule import Voters
from .._vote.ties import voter_runs, voters_within
from ._arguments import OWN_METRICS
from ._base import Indexed
from ._weights import ragged


class Searched(NamedTuple):
    """Stands for `X` once its neighbours are known, so that every smaller k can reuse them."""

    found: Found
    winners: Codes | None = None  # These are the winning codes at each k, if one pass found them.


class KSearch(Indexed):
    """`kneighbors` on the index."""

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and row numbers of each row's nearest training rows.

        Equal distances come in row order. With `X=None` each training row is a query, and is
        left out of its own answer.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if isinstance(X, Searched):
            distances, indices = X.found.keys[:, :k].copy(), X.found.row_ids[:, :k].copy()
        elif (dataset := self._dataset_for_k(X, k)) is not None:
            options = Options(workers=self._workers())
            distances, indices = nearest(dataset, self._validate_queries(X), int(k), options)
        else:
            return super().kneighbors(from_tensor(X), n_neighbors, return_distance)
        return (distances, indices) if return_distance else indices

    def _dataset_for_k(self, X: Any, k: Any) -> Dataset | None:
        """Like `_dataset_for`, but leave a bad k to the parent, whose messages callers match."""
        if (dataset := self._dataset_for(X)) is None:
            return None
        available = len(dataset) - (X is None)
        if isinstance(k, (int, Integral)) and 0 < int(k) <= available:
            return dataset
        if self.effective_metric_ in OWN_METRICS:
            raise ValueError(f"n_neighbors must be an integer from 1 to {available}, not {k!r}")
        return None

    def _search(self, X: Any) -> Searched:
        """Search once, for predictions at any `n_neighbors` up to the present one."""
        return Searched(Found(*self.kneighbors(X)))


class RadiusSearch(Indexed):
    """`radius_neighbors` and its graph on the index."""

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return the distances and row numbers of the training rows within `radius` of each row.

        They come in row order, or with `sort_results` nearest first. With `X=None` each training
        row is a query, and is left out of its own answer.
        """
        dataset = self._dataset_for(X) if return_distance or not sort_results else None
        if dataset is None:
            X, radius = from_tensor(X), from_tensor(radius)
            return super().radius_neighbors(X, radius, return_distance, sort_results)
        graph = self._distance_graph(self._batch(dataset, X), radius, sort_results)
        indices = ragged(graph.indices.astype(np.intp, copy=False), graph.indptr)
        return (ragged(graph.data, graph.indptr), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of ones, or of distances with zeros kept."""
        dataset = self._dataset_for(X) if mode in ("connectivity", "distance") else None
        if dataset is None:
            X, radius = from_tensor(X), from_tensor(radius)
            return super().radius_neighbors_graph(X, radius, mode, sort_results)
        graph = self._distance_graph(
            self._batch(dataset, X), radius, sort_results and mode == "distance"
        )
        if mode == "connectivity":
            graph.data[:] = 1
        wants_array = sklearn.get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(graph) if wants_array else graph

    def _distance_graph(self, batch: QueryBatch, radius: Any, nearest_first: bool) -> Any:
        radii = _radii(self.radius if radius is None else radius, batch)
        found = batch.within(radii, ordered=nearest_first)
        shape = (batch.n_queries, self.n_samples_fit_)
        graph = sparse.csr_matrix((found.distances, found.indices, found.offsets), shape=shape)
        if not nearest_first:
            graph.sort_indices()
        return graph

    def _voter_runs(self, batch: QueryBatch, ordered: bool = True) -> Iterator[tuple[Ints, Voters]]:
        """Yield the neighbours of some queries at a time, to predict in little memory."""
        ids, radii = np.arange(batch.n_queries), _radii(self.radius, batch)
        if self._allows_gaps():  # A row at infinity never votes.
            radii = np.minimum(radii, sys.float_info.max)
        # A callable may look across queries, so it must be given them all.
        whole = [(slice(None), None)]
        for run, voters in (
            whole if callable(self.weights) else voter_runs(batch, ids, radii, ordered)
        ):
            yield ids[run], voters or voters_within(batch, ids[run], radii[run], ordered=True)


def _radii(radius: Any, batch: QueryBatch) -> Floats:
    radii = np.asarray(from_tensor(radius), dtype=np.float64)
    if radii.shape not in ((), (batch.n_queries,)) or not (radii >= 0).all():
        raise ValueError("radius must be one number of 0 or more, or one such for each row of X")
    return np.full(batch.n_queries, radii)
