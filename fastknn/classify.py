"""Classification as in R's package `class`: `knn`, `knn1` and `knn_cv`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .index import lazy_index
from .inputs import check_integer
from .labels import Labels, with_doubt
from .polling import poll
from .vote import Rule, make_seed, warn_if_short

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from .job import Job
    from .vote import Floats, Ints, RandomState, Tally

_NAMES = ("train", "test")


class Prediction(NamedTuple):
    """The winning labels, and each winner's share of the votes."""

    labels: NDArray[Any]
    prob: Floats


def knn(
    train: Any,
    test: Any,
    cl: Any,
    k: int = 1,
    l: int = 0,
    prob: bool = False,
    use_all: bool = True,
    *,
    metric: str | Callable[[Any, Any], float] | None = None,
    random_state: RandomState = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    workers: int | None = None,
    progress: bool = False,
    **index_options: Any,
) -> Any:
    """Give each row of `test` the majority label among its k nearest rows of `train`.

    Args:
        train, test: Rows of numbers, strings, or any objects that a callable metric takes.
        cl: One label for each row of `train`.
        k: The number of neighbours. Rows tied with the k-th vote too.
        l: The least vote for a definite answer: more than `k - l` dissenting votes mean doubt.
        prob: Also return the winner's share of the votes.
        use_all: If False, a random choice among the rows tied with the k-th makes exactly k voters.
        random_state: A seed or a generator, for that choice and for tied votes.
        metric, mask, groups, query_groups, workers, progress, **index_options: As in `search`. The
            options are `algorithm`, `similarity` and the metric's parameters.

    Returns:
        An array of labels, or with `prob` the named tuple `(labels, prob)`. When `l > 0` the labels
        have dtype object, and doubt is None.
    """
    _refuse_none(test)
    k = check_integer(k, "k")
    index = lazy_index(train, metric, workers=workers, names=_NAMES, **index_options)
    job = index.job(
        test,
        mask=mask,
        groups=groups,
        query_groups=query_groups,
        workers=workers,
        progress=progress,
    )
    prediction = _classify(job, cl, k, l, use_all, random_state)
    return prediction if prob else prediction.labels


def knn1(
    train: Any,
    test: Any,
    cl: Any,
    *,
    metric: str | Callable[[Any, Any], float] | None = None,
    random_state: RandomState = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    workers: int | None = None,
    progress: bool = False,
    **index_options: Any,
) -> NDArray[Any]:
    """Give each row of `test` the label of its nearest row of `train`.

    All rows within 0.01% of the nearest squared distance vote. The arguments are those of `knn`.
    """
    _refuse_none(test)
    index = lazy_index(train, metric, workers=workers, names=_NAMES, **index_options)
    job = index.job(
        test,
        mask=mask,
        groups=groups,
        query_groups=query_groups,
        workers=workers,
        progress=progress,
    )
    return _classify(job, cl, 1, 0, True, random_state, knn1=True).labels


def knn_cv(
    train: Any,
    cl: Any,
    k: int = 1,
    l: int = 0,
    prob: bool = False,
    use_all: bool = True,
    *,
    metric: str | Callable[[Any, Any], float] | None = None,
    random_state: RandomState = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    workers: int | None = None,
    progress: bool = False,
    **index_options: Any,
) -> Any:
    """Classify each row of `train` by the others: leave-one-out cross-validation.

    A row's duplicates vote. With `groups`, one value for each row, its whole group is left out.
    The other arguments and the result are those of `knn`.
    """
    k = check_integer(k, "k")
    index = lazy_index(train, metric, workers=workers, names=_NAMES, **index_options)
    job = index.job(None, mask=mask, groups=groups, workers=workers, progress=progress)
    prediction = _classify(job, cl, k, l, use_all, random_state)
    return prediction if prob else prediction.labels


def _refuse_none(test: Any) -> None:
    if test is None:
        raise TypeError("test is None; to classify train by leave-one-out, call knn_cv")


def _classify(
    job: Job, cl: Any, k: int, l: int, use_all: bool, random_state: RandomState, knn1: bool = False
) -> Prediction:
    labels, n_queries = Labels(cl, len(job.index)), job.n_queries
    least, seed = check_integer(l, "l", minimum=0), make_seed(random_state)
    if n_queries:
        warn_if_short(k, job.n_eligible, stacklevel=3)
    k = min(k, len(job.index))
    rule = Rule(k, job.tie_power, seed, min(least, k + 1), use_all, knn1=knn1)
    rows, prob = np.empty(n_queries, np.int64), np.empty(n_queries)
    doubt = np.empty(n_queries, bool)

    def record(queries: Ints, tally: Tally) -> None:
        rows[queries], _, prob[queries], doubt[queries] = rule.elect(tally, queries)

    poll(job, rule, labels, record)
    winners = labels.take(rows)
    return Prediction(with_doubt(winners, doubt) if least else winners, prob)
