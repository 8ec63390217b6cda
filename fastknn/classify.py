"""Classification as in R's package `class`: `knn`, `knn1` and `knn_cv`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._data.arguments import check_integer
from ._data.table import Array, Floats
from ._metrics.definition import MetricLike
from ._search.dataset import Dataset, Settings
from ._search.query_batch import Options, QueryBatch
from ._vote.driver import vote
from ._vote.labels import TrainingLabels, with_doubt
from ._vote.rule import RandomState, Rule, make_seed, warn_if_short


class Prediction(NamedTuple):
    """The winning labels, and each winner's share of the votes."""

    labels: Array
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
    metric: MetricLike = None,
    algorithm: str = "auto",
    similarity: bool = False,
    random_state: RandomState = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    same_group: bool = False,
    exclude: Any = None,
    workers: int | None = None,
    progress: bool = False,
    device: str | None = None,
    **metric_params: Any,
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
        metric, and the other keywords: As in `search`.

    Returns:
        An array of labels, or with `prob` the named tuple `(labels, prob)`. When `l > 0` the labels
        have dtype object, and doubt is None. So they do if some query, under a metric that allows
        gaps, shares no column with any row: it is doubt, and its `prob` is NaN.
    """
    _refuse_none(test)
    options = Options(mask, groups, query_groups, workers, progress, same_group, exclude)
    settings = Settings(metric, metric_params, algorithm, similarity, device)
    batch = _batch(train, test, settings, options)
    prediction = _classify(batch, cl, random_state, k, l, use_all)
    return prediction if prob else prediction.labels


def knn1(
    train: Any,
    test: Any,
    cl: Any,
    *,
    metric: MetricLike = None,
    algorithm: str = "auto",
    similarity: bool = False,
    random_state: RandomState = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    same_group: bool = False,
    exclude: Any = None,
    workers: int | None = None,
    progress: bool = False,
    device: str | None = None,
    **metric_params: Any,
) -> Array:
    """Give each row of `test` the label of its nearest row of `train`.

    All rows within 0.01% of the nearest squared distance vote. The arguments are those of `knn`.
    """
    _refuse_none(test)
    options = Options(mask, groups, query_groups, workers, progress, same_group, exclude)
    settings = Settings(metric, metric_params, algorithm, similarity, device)
    batch = _batch(train, test, settings, options)
    return _classify(batch, cl, random_state, knn1=True).labels


def knn_cv(
    train: Any,
    cl: Any,
    k: int = 1,
    l: int = 0,
    prob: bool = False,
    use_all: bool = True,
    *,
    metric: MetricLike = None,
    algorithm: str = "auto",
    similarity: bool = False,
    random_state: RandomState = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    same_group: bool = False,
    exclude: Any = None,
    workers: int | None = None,
    progress: bool = False,
    device: str | None = None,
    **metric_params: Any,
) -> Any:
    """Classify each row of `train` by the others: leave-one-out cross-validation.

    A row's duplicates vote. With `groups`, one value for each row, its whole group is left out.
    The other arguments and the result are those of `knn`.
    """
    options = Options(mask, groups, None, workers, progress, same_group, exclude)
    settings = Settings(metric, metric_params, algorithm, similarity, device)
    batch = _batch(train, None, settings, options)
    prediction = _classify(batch, cl, random_state, k, l, use_all)
    return prediction if prob else prediction.labels


def _refuse_none(test: Any) -> None:
    if test is None:
        raise TypeError("test is None; to classify train by leave-one-out, call knn_cv")


def _batch(train: Any, test: Any, settings: Settings, options: Options) -> QueryBatch:
    dataset = Dataset(train, settings, ("train", "test"), options.workers, defers_check=True)
    return QueryBatch(dataset, test, options)


def _classify(
    batch: QueryBatch,
    cl: Any,
    random_state: RandomState,
    k: int = 1,
    l: int = 0,
    use_all: bool = True,
    knn1: bool = False,
) -> Prediction:
    k, l = check_integer(k, "k"), check_integer(l, "l", minimum=0)
    labels, seed = TrainingLabels(cl, batch.n_rows, batch.n_queries * k), make_seed(random_state)
    if batch.n_queries and not batch.selector.has_eligible(k):
        warn_if_short(k, batch.n_eligible, stacklevel=3)
    k = min(k, batch.n_rows)
    metric = batch.dataset.definition
    rule = Rule(k, metric.tie_power, seed, l, use_all, knn1=knn1, allows_gaps=metric.allows_gaps)
    outcome = vote(batch, rule, labels.codes_of)
    if l or (rule.allows_gaps and outcome.doubt.any()):
        winners = labels.take(np.maximum(outcome.row_ids, 0))
        return Prediction(with_doubt(winners, outcome.doubt), outcome.prob)
    return Prediction(labels.take(outcome.row_ids), outcome.prob)
