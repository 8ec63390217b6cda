"""Pictures of a search and of a choice of k. They need the extra `plot`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ._data.arguments import check_integer
from ._data.table import Array, Floats, Names, is_sparse
from ._search.dataset import Dataset, Settings
from ._search.query_batch import Options, QueryBatch
from ._util.extras import require
from ._vote.labels import TrainingLabels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LEGEND_LABELS = 10  # Matplotlib's colour cycle tells this many apart.
MAX_RANK_MARKS = 30
BLOCK_CELLS = 2**20  # This many are converted to float64 at a time.


def plot_neighbors(
    data: Any, query: Any, k: int, *, labels: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the rows, one query, its k nearest rows by rank, and the circle through the k-th.

    Data with more than two columns is drawn on its two leading principal axes. The neighbours
    are still those of the full Euclidean distance, so there is no circle. `labels`, one for each
    row, sets the colours. Returns the axes.
    """
    patches = require("matplotlib.patches", "plot")
    k = check_integer(k, "k")
    if query is None:
        raise TypeError("query must be one row of numbers, not None")
    if is_sparse(data) or is_sparse(query):
        raise TypeError("sparse rows cannot be drawn; make them dense with toarray()")
    dataset = Dataset(data, Settings("euclidean"), ("data", "query"))
    batch, table = QueryBatch(dataset, query, Options()), dataset.table
    if batch.n_queries != 1:
        raise ValueError(f"query must be one row, not {batch.n_queries}")
    if k > len(dataset):
        raise ValueError(f"k={k} exceeds the {len(dataset)} rows of data")
    if labels is not None:
        labels = TrainingLabels(labels, len(dataset), names=("labels", "data"))
    (distances,), (nearest,) = batch.nearest(k)
    points, centre, axis_names = _flatten(table.array, batch.queries[0], table.columns)

    own_figure, ax = ax is None, _axes(ax)
    _draw_rows(ax, points, labels)
    spokes = np.stack(np.broadcast_arrays(centre, points[nearest], np.nan), axis=1).reshape(-1, 2)
    ax.plot(*spokes.T, color="0.35", linewidth=0.7, zorder=2)
    x, y = points[nearest].T
    ax.scatter(x, y, s=90, c="none", edgecolors="black", label=f"{k} nearest", zorder=3)
    x, y = centre
    ax.scatter(x, y, s=170, c="crimson", marker="*", edgecolors="white", label="query", zorder=4)
    _mark_ranks(ax, points[nearest[:MAX_RANK_MARKS]], centre)
    if table.array.shape[1] <= 2:
        ax.add_patch(
            patches.Circle(centre, distances[-1], fill=False, color="0.35", linestyle="--")
        )
    ax.set(xlabel=axis_names[0], ylabel=axis_names[1])
    ax.set_aspect("equal", adjustable="datalim")
    if own_figure:  # Its layout makes room beside the axes.
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    else:
        ax.legend(loc="upper right")
    return ax


def plot_k_scores(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the score against k of a fitted `KNeighborsClassifierCV` or `KNeighborsRegressorCV`.

    The band is one standard deviation over the folds. Returns the axes.
    """
    ticker = require("matplotlib.ticker", "plot")
    if not hasattr(estimator, "n_neighbors_") or not hasattr(estimator, "cv_results_"):
        raise TypeError(
            "estimator must be a fitted KNeighborsClassifierCV or KNeighborsRegressorCV"
        )
    results = estimator.cv_results_
    order = np.argsort(results["param_n_neighbors"])
    ks, means, spread = (
        results[key][order] for key in ("param_n_neighbors", "mean_test_score", "std_test_score")
    )
    ax = _axes(ax)
    (line,) = ax.plot(ks, means, marker=".", label="mean score")
    if spread.any():
        band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
        ax.fill_between(ks, means - spread, means + spread, label="± 1 s.d. over folds", **band)
    best = estimator.n_neighbors_
    ax.scatter(best, estimator.best_score_, s=70, c="crimson", label=f"best: k = {best}", zorder=3)
    default = "accuracy" if hasattr(estimator, "classes_") else "R²"
    scoring = estimator.scoring or default
    ax.set(xlabel="k", ylabel=scoring if isinstance(scoring, str) else "score")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
    return ax


def _flatten(rows: Array, query: Array, columns: Names) -> tuple[Floats, Floats, list[str]]:
    """Return the rows and the query in two dimensions, and the names of those."""
    width = rows.shape[1]
    if width <= 2:
        names = [_literal(name) for name in columns or [f"column {i}" for i in range(width)]]
        plane = np.eye(width, 2)
        return rows @ plane, query @ plane, [*names, ""]
    mean = rows.mean(axis=0, dtype=np.float64)
    blocks = np.array_split(rows, min(len(rows), rows.size // BLOCK_CELLS + 1))
    if len(rows) < width:
        _, lengths, directions = np.linalg.svd(rows - mean, full_matrices=False)
        variances, axes = lengths**2, directions.T
    else:
        variances, axes = np.linalg.eigh(sum((part := b - mean).T @ part for b in blocks))
        variances, axes = variances[::-1].clip(0), axes[:, ::-1]
    plane, shares = np.zeros((width, 2)), np.zeros(2)  # A single row has only one axis.
    plane[:, : len(variances)] = axes[:, :2]
    shares[: len(variances)] = variances[:2] / (variances.sum() or 1)
    plane *= np.sign(plane[np.abs(plane).argmax(axis=0), [0, 1]])  # LAPACK's signs are arbitrary.
    names = [f"principal axis {i + 1} ({share:.0%} of variance)" for i, share in enumerate(shares)]
    return np.concatenate([(b - mean) @ plane for b in blocks]), (query - mean) @ plane, names


def _draw_rows(ax: Axes, points: Floats, labels: TrainingLabels | None) -> None:
    style: dict[str, Any] = {"s": 22 if len(points) < 2000 else 4, "alpha": 0.75, "linewidths": 0}
    if labels is None:
        ax.scatter(*points.T, color="0.6", **style)
        return
    codes = labels.codes_of(np.arange(len(points)))
    _, firsts = np.unique(codes, return_index=True)
    if len(firsts) > MAX_LEGEND_LABELS:
        ax.scatter(points[:, 0], points[:, 1], c=codes % 20, cmap="tab20", **style)
        return
    for code, name in enumerate(labels.take(firsts)):
        ax.scatter(*points[codes == code].T, label=_literal(name), **style)


def _mark_ranks(ax: Axes, points: Floats, centre: Floats) -> None:
    """Write each rank beside its point, away from the query. Rows at one spot share a mark."""
    ranks: dict[tuple[float, float], list[str]] = {}
    for rank, (x, y) in enumerate(points.tolist(), start=1):
        ranks.setdefault((x, y), []).append(str(rank))
    for (x, y), texts in ranks.items():
        angle = np.arctan2(y - centre[1], x - centre[0])
        offset = (12 * np.cos(angle), 12 * np.sin(angle))
        placing: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
        ax.annotate(",".join(texts), (x, y), offset, fontsize=9, zorder=5, **placing)


def _literal(name: object) -> str:
    """Stop matplotlib from reading `$` as a formula, and a leading `_` as "leave me out"."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
