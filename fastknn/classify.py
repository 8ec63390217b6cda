"""Classification as in R's package `class`: `knn`, `knn1` and `knn_cv`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .index import lazy_index
from .inputs import check_integer
from .labels import Labels, with_doubt
from .one_call import plain_definition, quick_scan
from .polling import elect, elect_found
from .vote import Rule, make_seed, voter_bounds, warn_if_short

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from .job import Job
    from .space import MetricLike
    from .vote import Floats, RandomState

    # The metric, mask, groups, query_groups, workers, progress and index_options.
    _Search: TypeAlias = tuple[MetricLike, Any, Any, Any, int | None, bool, dict[str, Any]]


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
    search = metric, mask, groups, query_groups, workers, progress, index_options
    return _classify(train, test, cl, search, random_state, k, l, prob, use_all)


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
    search = metric, mask, groups, query_groups, workers, progress, index_options
    return _classify(train, test, cl, search, random_state, knn1=True)  # type: ignore[no-any-return]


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
    search = metric, mask, groups, None, workers, progress, index_options
    return _classify(train, None, cl, search, random_state, k, l, prob, use_all)


def _refuse_none(test: Any) -> None:
    if test is None:
        raise TypeError("test is None; to classify train by leave-one-out, call knn_cv")


def _classify(
    train: Any,
    test: Any,
    cl: Any,
    search: _Search,
    random_state: RandomState,
    k: int = 1,
    l: int = 0,
    prob: bool = False,
    use_all: bool = True,
    knn1: bool = False,
) -> Any:
    metric, mask, groups, query_groups, workers, progress, index_options = search
    k, found = check_integer(k, "k"), None
    is_plain = mask is groups is query_groups is None and not progress
    if is_plain and (definition := plain_definition(metric, index_options)):
        n_slots, tolerance = voter_bounds(k, definition.tie_power, knn1)
        found = quick_scan(definition, train, test, k, workers, n_slots, tolerance)
    if found and definition:
        job, n_rows, n_queries, tie_power = None, len(train), len(found[1]), definition.tie_power
    else:
        job = _job(train, test, search)
        n_rows, n_queries, tie_power = len(job.index), job.n_queries, job.tie_power

    labels = Labels(cl, n_rows, n_queries * k)
    least, seed = check_integer(l, "l", minimum=0), make_seed(random_state)
    if job and n_queries:
        warn_if_short(k, job.n_eligible, stacklevel=3)
    k = min(k, n_rows)
    rule = Rule(k, tie_power, seed, min(least, k + 1), use_all, True, knn1)
    if job:
        outcome = elect(job, rule, labels)
    elif found:
        outcome = elect_found(found, lambda: _job(train, test, search), rule, labels)
    winners = labels.take(outcome.rows)
    winners = with_doubt(winners, outcome.doubt) if least else winners
    return Prediction(winners, outcome.prob) if prob else winners


def _job(train: Any, test: Any, search: _Search) -> Job:
    metric, mask, groups, query_groups, workers, progress, index_options = search
    index = lazy_index(
        train,
        metric,
        is_for_one_job=True,
        workers=workers,
        names=("train", "test"),
        **index_options,
    )
    return index.job(
        test,
        mask=mask,
        groups=groups,
        query_groups=query_groups,
        workers=workers,
        progress=progress,
    )
