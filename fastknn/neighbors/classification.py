"""The classifiers. Both count their votes with `fastknn.vote`."""

from __future__ import annotations

import warnings
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import neighbors
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from .._vote.driver import count_cut, elect_table, poll, poll_table
from .._vote.labels import Classes, with_doubt
from .._vote.rule import Rule, Tally, Voters, count, make_seed, running_winners
from ._compat import Interval, StrOptions, with_constraints
from .engine import KEngine, RadiusEngine, Searched
from .weights import k_weigher, radius_weigher

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from .._data.table import Floats, Ints
    from .._search.query_batch import QueryBatch
    from .._vote.driver import Found, Record
    from .._vote.rule import Cut, RandomState

    Counter = Callable[[Classes, Record], None]

# scikit-learn's wording, which callers match.
ZERO_WEIGHTS = (
    "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
    "case if you are using a user-defined function."
)


@with_constraints(
    class_weight=[dict, list, StrOptions({"balanced"}), None],
    use_all=["boolean", None],
    tie_break=[StrOptions({"first", "random"})],
    min_votes=[Interval(Integral, 0, None, closed="left")],
    random_state=["random_state", np.random.Generator],
)
class KNeighborsClassifier(KEngine, neighbors.KNeighborsClassifier):
    """`sklearn.neighbors.KNeighborsClassifier` on fastknn's search, with more ways to vote.

    Args:
        class_weight: A factor on each class's votes. With several outputs, "balanced" or a list of
            dicts.
        use_all: None: the k rows of `kneighbors` vote. True: so do all rows tied with the k-th.
            False: a random choice among those ties makes exactly k voters.
        tie_break: Which class wins a tied vote.
        min_votes: If above 0, more than `n_neighbors - min_votes` dissenting rows mean doubt.
        doubt_label: What `predict` returns for doubt.
        random_state: Gives `fit` the seed of the random choices. The same int draws as it does in
            `knn`.

    The other parameters are scikit-learn's, except that `n_jobs=None` uses all threads.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        use_all: bool | None = None,
        tie_break: str = "first",
        min_votes: int = 0,
        doubt_label: Any = None,
        random_state: RandomState = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            weights=weights,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            metric=metric,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight
        self.use_all = use_all
        self.tie_break = tie_break
        self.min_votes = min_votes
        self.doubt_label = doubt_label
        self.random_state = random_state

    def _learn(self, X: Any, y: Any) -> None:
        if self.doubt_label is not None and np.ndim(self.doubt_label):
            raise ValueError(f"doubt_label must be one value, not {self.doubt_label!r}")
        super()._learn(X, y)
        self.class_weight_ = None if self.class_weight is None else self._weigh_classes()
        draws = self.tie_break == "random" or (self.use_all is not None and not self.use_all)
        self.seed_ = make_seed(self.random_state) if draws or self.random_state is not None else 0

    def _weigh_classes(self) -> Any:
        outputs, given = _outputs(self), self.class_weight
        if not isinstance(given, list):
            given = [given] * (len(outputs) if given == "balanced" else 1)
        if len(given) != len(outputs):
            raise ValueError(f"class_weight must have one dict for each of {len(outputs)} outputs")
        weights = [
            compute_class_weight(weight, classes=classes, y=classes[codes])
            for weight, (classes, codes) in zip(given, outputs, strict=True)
        ]
        if not all(np.isfinite(weight).all() and (weight >= 0).all() for weight in weights):
            raise ValueError("class_weight must hold finite numbers of 0 or more")
        return weights if self.outputs_2d_ else weights[0]

    def predict(self, X: Any) -> Any:
        """Return each row's winning class. With `X=None`, leave each training row out in turn."""
        if isinstance(X, Searched) and X.winners is not None:
            return self.classes_.take(X.winners[self.n_neighbors - 1])
        if self._votes_simply():
            found, rule = self.kneighbors(X), self._rule(None)
            outcome = elect_table(found, self._weigh(*found), self._workers(), rule, self._targets)
            return self.classes_.take(outcome.codes)
        n_queries, rule, counter = self._prepare_vote(X)
        columns = []
        for output, (classes, codes) in enumerate(_outputs(self)):
            winners, doubt = self._elect(n_queries, rule, counter, output, codes)
            labels = classes.take(winners)
            columns.append(with_doubt(labels, doubt, self.doubt_label) if rule.least else labels)
        return np.stack(columns, axis=1) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the weighted votes, whether or not there is doubt."""
        n_queries, rule, counter = self._prepare_vote(X)
        tables = [
            self._share_out(np.zeros((n_queries, len(classes))), rule, counter, output, codes)
            for output, (classes, codes) in enumerate(_outputs(self))
        ]
        return tables if self.outputs_2d_ else tables[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`. A `doubt_label` that is no class counts as wrong."""
        if not self.min_votes:
            return float(super().score(X, y, sample_weight))
        predicted = self.predict(X)
        check_consistent_length(y, predicted, sample_weight)
        return accuracy(np.asarray(y), predicted, sample_weight)

    def _elect(
        self, n_queries: int, rule: Rule, counter: Counter, output: int, codes: Ints
    ) -> tuple[Ints, NDArray[np.bool_]]:
        winners, doubt = np.empty(n_queries, np.intp), np.empty(n_queries, bool)

        def record(queries: Ints, tally: Tally) -> None:
            self._finish(rule, queries, tally, output)
            _, winners[queries], _, doubt[queries] = rule.elect(tally, queries)

        counter(Classes(codes), record)
        return winners, doubt

    def _share_out(
        self, table: Floats, rule: Rule, counter: Counter, output: int, codes: Ints
    ) -> Floats:
        def record(queries: Ints, tally: Tally) -> None:
            self._finish(rule, queries, tally, output)
            _spread(table, queries, tally)

        counter(Classes(codes), record)
        table /= table.sum(axis=1, keepdims=True)
        return table

    def _finish(self, rule: Rule, queries: Ints, tally: Tally, output: int) -> None:
        """Trim the tally and apply the class weights, in place."""
        rule.trim(tally, queries)
        if self.class_weight_ is None and not callable(self.weights):
            return
        weights = tally.entries["weight"]
        if self.class_weight_ is not None:
            factors = self.class_weight_[output] if self.outputs_2d_ else self.class_weight_
            weights *= factors[tally.entries["code"]]
        if len(queries) and not np.logical_or.reduceat(weights != 0, tally.offsets[:-1]).all():
            if callable(self.weights):
                raise ValueError(ZERO_WEIGHTS)
            raise ValueError("class_weight gives no weight to any neighbour of some row")

    def _rule(self, job: QueryBatch | None) -> Rule:
        if job is not None:
            power = job.dataset.definition.tie_power
        else:
            power = 0 if callable(self.metric) else 1 if self.metric == "sqeuclidean" else 2
        use_all, at_random = self.use_all is None or bool(self.use_all), self.tie_break == "random"
        least = min(self.min_votes, self.n_neighbors + 1)
        return Rule(self.n_neighbors, power, self.seed_, least, use_all, at_random)

    def _prepare_vote(self, X: Any) -> tuple[int, Rule, Counter]:
        """Return the number of queries, the rule, and what counts the votes for one output."""
        if self.use_all is None:
            distances, indices = self.kneighbors(X)
            weights = self._weigh(distances, indices)
            return (
                len(indices),
                self._rule(None),
                partial(poll_table, indices, weights, self._workers()),
            )

        weigh = k_weigher(self.weights)
        found: Found | None = None
        if isinstance(X, Searched) and X.job is not None:
            rule, found = self._rule(X.job), (X.distances, X.indices)
            return len(X.indices), rule, partial(poll, X.job, rule, weigh=weigh, found=found)

        X = X.X if isinstance(X, Searched) else X
        if (job := self._k_job(X, self.n_neighbors)) is not None:
            rule = self._rule(job)
            if callable(self.weights):  # it may look across queries, so threads must not cut them
                found = job.nearest(rule.k, capacity=rule.capacity, tolerance=rule.tolerance)
            return job.n_queries, rule, partial(poll, job, rule, weigh=weigh, found=found)

        cut = self._cut_by_parent(X)

        def count_all(classes: Classes, record: Record) -> None:
            record(np.arange(len(cut.floor)), count_cut(cut, classes, weigh))

        return len(cut.floor), self._rule(None), count_all

    def _cut_by_parent(self, X: Any) -> Cut:
        """Ask the parent for more and more neighbours, until it has shown every tie."""
        check_is_fitted(self)
        rule, available = self._rule(None), self.n_samples_fit_ - (X is None)
        width = rule.capacity
        while True:
            distances, indices = self.kneighbors(X, max(rule.k, min(width, available)))
            unused = ((0, 0), (0, width - indices.shape[1]))
            cut = rule.cut(
                np.pad(distances.astype(np.float64), unused, constant_values=np.inf),
                np.pad(indices.astype(np.int64), unused, constant_values=-1),
            )
            if not cut.crowded.any():
                return cut
            width = min(4 * width, available + 1)

    def _search(self, X: Any) -> Searched:
        if self.use_all is not None and (job := self._k_job(X, self.n_neighbors)) is not None:
            rule = self._rule(job)
            found = job.nearest(rule.k, capacity=rule.capacity, tolerance=rule.tolerance)
            return Searched(X, *found, job)
        searched = super()._search(X)
        if not self._votes_simply():
            return searched
        weights = self._weigh(searched.distances, searched.indices)
        return searched._replace(winners=running_winners(self._targets[searched.indices], weights))

    def _weigh(self, distances: Floats, indices: Ints) -> Floats | None:
        weigh = k_weigher(self.weights)
        return weigh(Voters.from_table(distances, indices)) if weigh else None

    def _votes_simply(self) -> bool:
        if self.use_all is not None or self.tie_break != "first" or self.min_votes:
            return False
        is_unweighted = getattr(self, "class_weight_", True) is None  # and fitted
        return is_unweighted and not (self.outputs_2d_ or callable(self.weights))


@with_constraints()
class RadiusNeighborsClassifier(RadiusEngine, neighbors.RadiusNeighborsClassifier):
    """`sklearn.neighbors.RadiusNeighborsClassifier` on fastknn's search."""

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the weighted votes within the radius of each row."""
        job = self._job(X)
        if job is None:
            return super().predict_proba(X)
        weigh, outputs = radius_weigher(self.weights), _outputs(self)
        tables = [np.zeros((job.n_queries, len(classes))) for classes, _ in outputs]
        lonely = np.empty(job.n_queries, bool)
        for queries, voters in self._voter_runs(job, ordered=weigh is not None):
            lonely[queries] = np.diff(voters.offsets) == 0
            weights = weigh(voters) if weigh else None
            for table, (_, codes) in zip(tables, outputs, strict=True):
                _spread(table, queries, count(voters, codes[voters.rows], None, weights))
        if lonely.any():
            self._label_outliers(tables, lonely)
        for table in tables:
            totals = table.sum(axis=1, keepdims=True)
            np.divide(table, totals, out=table, where=totals != 0)
        return tables if self.outputs_2d_ else tables[0]

    def _label_outliers(self, tables: list[Floats], lonely: NDArray[np.bool_]) -> None:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(lonely)}: "
                "use a larger radius, or set outlier_label"
            )
        outputs = zip(tables, _outputs(self), self.outlier_label_, strict=True)
        for table, (classes, _), label in outputs:
            table[lonely] = classes == label
            if not np.any(classes == label):
                warnings.warn(
                    f"Outlier label {label} is not in training classes, "
                    "so rows without neighbours get probability 0 for every class",
                    stacklevel=3,
                )


def accuracy(truth: NDArray[Any], predicted: NDArray[Any], sample_weight: Any = None) -> float:
    """Return the share of rows with every output right. Unlike scikit-learn's, it allows None."""
    right = truth.reshape(predicted.shape) == predicted
    if right.ndim == 2:
        right = right.all(axis=1)
    if sample_weight is None:
        return np.count_nonzero(right) / len(right)
    return float(np.average(right, weights=sample_weight))


def _outputs(classifier: Any) -> list[tuple[NDArray[Any], Ints]]:
    """Return each output's classes, and the class number of each training row."""
    if classifier.outputs_2d_:
        return list(zip(classifier.classes_, classifier._targets.T, strict=True))
    return [(classifier.classes_, classifier._targets)]


def _spread(table: Floats, queries: Ints, tally: Tally) -> None:
    """Write a tally's weights into a table with a row for each query and a column for each code."""
    lines = np.repeat(queries, np.diff(tally.offsets))
    table[lines, tally.entries["code"]] = tally.entries["weight"]
