"""The classifiers."""

import warnings
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import neighbors
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from .._data.factorize import Codes
from .._data.table import Array, Floats, Ints
from .._data.tensors import from_tensor
from .._kernel.tally import Outcome, running_winners
from .._metrics.definition import MetricLike, Params
from .._search.query_batch import QueryBatch
from .._vote.driver import Found, vote
from .._vote.labels import with_doubt
from .._vote.rule import RandomState, Rule, Voters, count, make_seed
from ._base import Scored
from ._compat import Interval, StrOptions, with_constraints
from ._device import with_device
from ._searches import KSearch, RadiusSearch, Searched
from ._weights import Weights, k_weigher, radius_weigher

# This is scikit-learn's wording, which callers match.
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
class KNeighborsClassifier(KSearch, neighbors.KNeighborsClassifier):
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
        device: "cuda", or one such as "cuda:1", searches on a GPU. It changes only the time.

    The other parameters are scikit-learn's, except that `n_jobs=None` uses all threads.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: Params | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        use_all: bool | None = None,
        tie_break: str = "first",
        min_votes: int = 0,
        doubt_label: Any = None,
        random_state: RandomState = None,
        device: str | None = None,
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
        self.device = device

    def _learn(self, X: Any, y: Any) -> None:
        if self.doubt_label is not None and np.ndim(self.doubt_label):
            raise ValueError(f"doubt_label must be one value, not {self.doubt_label!r}")
        super()._learn(X, y)
        self.class_weight_ = None if self.class_weight is None else self._weigh_classes()
        draws = self.tie_break == "random" or (self.use_all is not None and not self.use_all)
        self.seed_ = make_seed(self.random_state) if draws or self.random_state is not None else 0

    def _weigh_classes(self) -> Floats | list[Floats]:
        outputs, given = _outputs(self), self.class_weight
        if not isinstance(given, list):
            given = [given] * (len(outputs) if given == "balanced" else 1)
        if len(given) != len(outputs):
            raise ValueError(f"class_weight must have one dict for each of {len(outputs)} outputs")
        weights: list[Floats] = [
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
        found, columns = self._find_voters(X), []
        for output, (classes, codes) in enumerate(_outputs(self)):
            outcome = self._vote(found, output, codes)
            labels = classes.take(outcome.codes)
            if self.min_votes or (self._allows_gaps() and outcome.doubt.any()):
                labels = with_doubt(labels, outcome.doubt, self.doubt_label)
            columns.append(labels)
        return np.stack(columns, axis=1) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the weighted votes, whether or not there is doubt.

        A row that has no voter, as it shares no column with any other, gets 0 for every class.
        """
        found, tables = self._find_voters(X), []
        n_queries = len(found.keys) if isinstance(found, Found) else found.n_queries
        for output, (classes, codes) in enumerate(_outputs(self)):
            tables.append(totals := np.zeros((n_queries, len(classes))))
            self._vote(found, output, codes, totals)
            sums = totals.sum(axis=1, keepdims=True)
            totals /= np.where(sums, sums, 1)
        return tables if self.outputs_2d_ else tables[0]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`. A `doubt_label` that is no class counts as wrong."""
        y, sample_weight = from_tensor(y), from_tensor(sample_weight)
        if not (self.min_votes or self._allows_gaps()):
            return float(super().score(X, y, sample_weight))
        predicted = self.predict(X)
        check_consistent_length(y, predicted, sample_weight)
        return accuracy(np.asarray(y), predicted, sample_weight)

    def _vote(
        self, found: QueryBatch | Found, output: int, codes: Codes, totals: Floats | None = None
    ) -> Outcome:
        factors: Any = self.class_weight_
        if factors is not None and self.outputs_2d_:
            factors = factors[output]
        weigh = k_weigher(self.weights)
        outcome = vote(found, self._rule(), partial(_codes_of, codes), weigh, factors, totals)
        if outcome.lacks_weight and callable(self.weights):
            raise ValueError(ZERO_WEIGHTS)
        if outcome.lacks_weight and factors is not None:
            raise ValueError("class_weight gives no weight to any neighbour of some row")
        return outcome

    def _rule(self) -> Rule:
        if self.use_all is None:
            power = None
        elif self.index_ is not None:
            power = self.index_._dataset.definition.tie_power
        else:  # The parent searches, so there is no definition of the metric to ask.
            power = 0 if callable(self.metric) else 1 if self.metric == "sqeuclidean" else 2
        return Rule(
            k=self.n_neighbors,
            tie_power=power,
            seed=self.seed_,
            least=self.min_votes,
            use_all=self.use_all is None or bool(self.use_all),
            random_ties=self.tie_break == "random",
            allows_gaps=self._allows_gaps(),
        )

    def _find_voters(self, X: Any) -> QueryBatch | Found:
        """Return the neighbours of X, or the batch from which the vote can stream them."""
        is_one_block = callable(self.weights)  # It may look across queries.
        if self.use_all is None:
            keys, row_ids = self.kneighbors(X)
            return Found(keys, row_ids, self._workers(), is_one_block=is_one_block)
        if isinstance(X, Searched):
            found = X.found
        elif (dataset := self._dataset_for_k(X, self.n_neighbors)) is None:
            found = self._find_ties_by_parent(X)
        elif is_one_block:
            found = Found.search(self._batch(dataset, X), self._rule())
        else:
            return self._batch(dataset, X)
        return found._replace(is_one_block=is_one_block)

    def _find_ties_by_parent(self, X: Any) -> Found:
        """Ask the parent for more and more neighbours, until no query's ties overflow."""
        check_is_fitted(self)
        rule, available = self._rule(), self.n_samples_fit_ - (X is None)
        width = rule.capacity
        while True:
            distances, indices = self.kneighbors(X, max(rule.k, min(width, available)))
            unused = ((0, 0), (0, width - indices.shape[1]))
            keys = np.pad(distances.astype(np.float64, "C"), unused, constant_values=np.inf)
            row_ids = np.pad(indices.astype(np.int64, "C"), unused, constant_values=-1)
            if not rule.cut(np.arange(len(keys)), keys, row_ids)[2]:
                return Found(keys, row_ids)
            width = min(4 * width, available + 1)

    def _search(self, X: Any) -> Searched:
        found = self._find_voters(X)
        if isinstance(found, QueryBatch):
            found = Found.search(found, self._rule())
        is_plain = self.use_all is None and self.tie_break == "first" and self.class_weight_ is None
        if self._allows_gaps() and np.isinf(found.keys).any():
            return Searched(found)
        if not is_plain or self.min_votes or self.outputs_2d_ or callable(self.weights):
            return Searched(found)
        weigh = k_weigher(self.weights)
        weights = weigh(Voters.from_table(found.keys, found.row_ids)) if weigh else None
        return Searched(found, running_winners(self._targets.take(found.row_ids), weights))


@with_device
@with_constraints()
class RadiusNeighborsClassifier(RadiusSearch, Scored, neighbors.RadiusNeighborsClassifier):
    """`sklearn.neighbors.RadiusNeighborsClassifier` on fastknn's search."""

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the weighted votes within the radius of each row."""
        dataset = self._dataset_for(X)
        if dataset is None:
            return super().predict_proba(X)
        batch, weigh = self._batch(dataset, X), radius_weigher(self.weights)
        outputs = _outputs(self)
        tables = [np.zeros((batch.n_queries, len(classes))) for classes, _ in outputs]
        is_outlier = np.empty(batch.n_queries, bool)
        for query_ids, voters in self._voter_runs(batch, ordered=weigh is not None):
            is_outlier[query_ids] = np.diff(voters.offsets) == 0
            for table, (_, codes) in zip(tables, outputs, strict=True):
                count(voters, codes[voters.row_ids], None, weigh).write_weights(table, query_ids)
        if is_outlier.any():
            self._label_outliers(tables, is_outlier)
        for table in tables:
            totals = table.sum(axis=1, keepdims=True)
            np.divide(table, totals, out=table, where=totals != 0)
        return tables if self.outputs_2d_ else tables[0]

    def _label_outliers(self, tables: list[Floats], is_outlier: NDArray[np.bool_]) -> None:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(is_outlier)}: "
                "use a larger radius, or set outlier_label"
            )
        outputs = zip(tables, _outputs(self), self.outlier_label_, strict=True)
        for table, (classes, _), label in outputs:
            table[is_outlier] = classes == label
            if not np.any(classes == label):
                warnings.warn(
                    f"Outlier label {label} is not in training classes, "
                    "so rows without neighbours get probability 0 for every class",
                    stacklevel=3,
                )


def accuracy(truth: Array, predicted: Array, sample_weight: ArrayLike | None = None) -> float:
    """Return the share of rows with every output right. Unlike scikit-learn's, it allows None."""
    right = truth.reshape(predicted.shape) == predicted
    if right.ndim == 2:
        right = right.all(axis=1)
    if sample_weight is None:
        return np.count_nonzero(right) / len(right)
    return float(np.average(right, weights=np.asarray(sample_weight)))


def _outputs(
    classifier: KNeighborsClassifier | RadiusNeighborsClassifier,
) -> list[tuple[Array, Codes]]:
    """Return each output's classes, and the code of each training row."""
    if classifier.outputs_2d_:
        return list(zip(classifier.classes_, classifier._targets.T, strict=True))
    return [(classifier.classes_, classifier._targets)]


def _codes_of(codes: Codes, row_ids: Ints) -> Codes:
    try:
        return codes[row_ids]
    except IndexError:  # The user has added rows to `index_`.
        raise IndexError(f"a neighbour is not among the {len(codes)} labelled rows") from None
