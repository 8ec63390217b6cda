"""The metrics that take sparse rows."""

from functools import partial
from typing import Any

import numpy as np

from .._data.sparse import read_sparse
from .._data.sparse_rows import CELL
from .._data.table import Table
from .._kernel import kernel
from .definition import Definition

SPARSE_METRICS = (
    *("euclidean", "sqeuclidean", "cosine", "inner_product", "manhattan"),
    *("chebyshev", "minkowski", "hamming", "jaccard"),
)


def define_sparse(metric: object, dense: Definition) -> Definition:
    """The same metric, for sparse data."""
    if metric not in SPARSE_METRICS:
        name = f"metric {metric!r}" if isinstance(metric, str) else "a callable metric"
        raise ValueError(
            f"{name} cannot take sparse rows; use one of {', '.join(SPARSE_METRICS)}, "
            "or make the rows dense with toarray()"
        )
    return dense._replace(build=partial(_build, dense), convert=read_sparse)


def _build(dense: Definition, data: Table, /, **params: Any) -> kernel.Metric:
    """The twin of the dense metric. That needs all the columns only to hold their weights."""
    twins: dict[type, type[kernel.SparseMetric]] = {
        kernel.Euclidean: kernel.SparseEuclidean,
        kernel.SquaredEuclidean: kernel.SparseSquaredEuclidean,
        kernel.Cosine: kernel.SparseCosine,
        kernel.InnerProduct: kernel.SparseInnerProduct,
        kernel.Manhattan: kernel.SparseManhattan,
        kernel.Chebyshev: kernel.SparseChebyshev,
        kernel.Hamming: kernel.SparseHamming,
        kernel.Jaccard: kernel.SparseJaccard,
    }
    metric = dense.build(Table(np.zeros((1, data.n_columns if "w" in params else 1))), **params)
    n_cells = max(data.typical_length() / CELL.itemsize - 1, 0)
    if isinstance(metric, kernel.Minkowski):
        return kernel.SparseMinkowski(data.n_columns, n_cells, metric)
    return twins[type(metric)](data.n_columns, n_cells)
