"""Classification as in R's package `class`: `knn`, `knn1` and `knn_cv`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .index import one_job_index
from .inputs import check_integer
from .labels import Labels, with_doubt
from .one_call import plain_definition, quick_scan
from .polling import elect, elect_found
from .vote import Rule, make_seed, voter_bounds, warn_if_short

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from .job import Job
    from .polling import Found
    from .space import MetricLike
    from .vote import Floats, RandomState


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
    search = _Search(
        train, test, metric, mask, groups, query_groups, workers, progress, index_options
    )
    return _classify(search, cl, random_state, k, l, prob, use_all)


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
    search = _Search(
        train, test, metric, mask, groups, query_groups, workers, progress, index_options
    )
    return _classify(search, cl, random_state, knn1=True)  # type: ignore[no-any-return]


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
    search = _Search(train, None, metric, mask, groups, None, workers, progress, index_options)
    return _classify(search, cl, random_state, k, l, prob, use_all)


def _refuse_none(test: Any) -> None:
    if test is None:
        raise TypeError("test is None; to classify train by leave-one-out, call knn_cv")


class _Search(NamedTuple):
    """The arguments that say which rows are the neighbours."""

    train: Any
    test: Any
    metric: MetricLike
    mask: Any
    groups: Any
    query_groups: Any
    workers: int | None
    progress: bool
    index_options: dict[str, Any]

    def quick(self, k: int, knn1: bool) -> tuple[Found, int] | None:
        """The voters and the metric's tie power, if the search is small and plain."""
        is_plain = self.mask is self.groups is self.query_groups is None and not self.progress
        if not (is_plain and (definition := plain_definition(self.metric, self.index_options))):
            return None
        n_slots, tolerance = voter_bounds(k, definition.tie_power, knn1)
        found = quick_scan(definition, self.train, self.test, k, self.workers, n_slots, tolerance)
        return found and (found, definition.tie_power)

    def job(self) -> Job:
        names = "train", "test"
        index = one_job_index(self.train, self.metric, names, self.workers, **self.index_options)
        return index.job(
            self.test,
            mask=self.mask,
            groups=self.groups,
            query_groups=self.query_groups,
            workers=self.workers,
            progress=self.progress,
        )


def _classify(
    search: _Search,
    cl: Any,
    random_state: RandomState,
    k: int = 1,
    l: int = 0,
    prob: bool = False,
    use_all: bool = True,
    knn1: bool = False,
) -> Any:
    def prepare(n_rows: int, n_queries: int, tie_power: int) -> tuple[Rule, Labels]:
        labels, n_voters = Labels(cl, n_rows, n_queries * k), min(k, n_rows)
        least = min(check_integer(l, "l", minimum=0), n_voters + 1)
        return Rule(n_voters, tie_power, make_seed(random_state), least, use_all, knn1=knn1), labels

    k = check_integer(k, "k")
    if quick := search.quick(k, knn1):
        found, tie_power = quick
        rule, labels = prepare(len(search.train), len(found[1]), tie_power)
        outcome = elect_found(found, search.job, rule, labels)
    else:
        job = search.job()
        rule, labels = prepare(len(job.index), job.n_queries, job.tie_power)
        if job.n_queries:
            warn_if_short(k, job.n_eligible, stacklevel=3)
        outcome = elect(job, rule, labels)
    winners = labels.take(outcome.rows)
    winners = with_doubt(winners, outcome.doubt) if rule.least else winners
    return Prediction(winners, outcome.prob) if prob else winners
