"""`NeighborsClassifier`: nearest neighbours under a learned measure of likeness."""

import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from unbraid.catalogue.candidates import Owners
from unbraid.catalogue.indexes import index_of
from unbraid.catalogue.open_set import OpenSet, trained_rows
from unbraid.data import Inputs
from unbraid.errors import InputError, check_count
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.matcher import Matcher
from unbraid.io.blocks import Array, short_digests


class NeighborsClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Labels an image by a vote of the ``n_neighbors`` training images most like it.

    Parameters
    ----------
    model
        A `Matcher` or `Disentangler`. A fitted one is used as it is, in clones too. An unfitted
        one is copied and fitted to the training data; None stands for a default `Matcher`.
    n_neighbors
        The number of votes. A tie goes to the class whose neighbours are nearer.
    factor, exhaustive
        As for `Gallery` and its `search`.
    false_match_rate, outlier_label
        If a rate is given, `predict` gives ``outlier_label`` to what seems to be of no known class,
        and lets through about this share of such images, as `Gallery.identify` does.
    random_state
        The seed for an unfitted model that has none.
    """

    def __init__(
        self,
        model: Disentangler | Matcher | None = None,
        n_neighbors: int = 5,
        *,
        factor: str | None = None,
        exhaustive: bool = False,
        false_match_rate: float | None = None,
        outlier_label: object = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.n_neighbors = n_neighbors
        self.factor = factor
        self.exhaustive = exhaustive
        self.false_match_rate = false_match_rate
        self.outlier_label = outlier_label
        self.random_state = random_state

    def fit(self, X: Inputs, y: ArrayLike) -> Self:
        """Remember the training images, after fitting the model if it needs that."""
        check_count("n_neighbors", self.n_neighbors)
        try:
            labels = column_or_1d(y, warn=True)
            check_classification_targets(labels)
        except (ValueError, TypeError) as error:
            raise InputError(f"Cannot use y: {error}") from error
        classes, numbers = np.unique(labels, return_inverse=True)
        model = self._fitted_model(X, numbers)
        index = index_of(
            model, factor := model.factor_name(self.factor), X := model.loaded(X, second=True)
        )
        if len(index) != len(labels):
            raise InputError(f"There are {len(index)} images, but {len(labels)} labels.")
        self._rejection = None
        if self.false_match_rate is not None:
            subjects, digests = torch.from_numpy(numbers), short_digests(index.item_format.array(X))
            trained = trained_rows(index, subjects, classes.tolist(), digests)
            open_set = OpenSet.fit(index, Owners.of(subjects), trained)
            self._rejection = open_set, open_set.threshold(self.false_match_rate, factor)
        self._index, self._labels = index, numbers
        self.model_, self.classes_, self.n_features_in_ = model, classes, model.n_features_in_
        return self

    def kneighbors(self, X: Inputs, n_neighbors: int | None = None) -> tuple[Array, NDArray[Any]]:
        """Distances, which are minus the model's similarity, and training rows: both (N, k)."""
        check_is_fitted(self)
        k = check_count("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        scores, rows = self._index.search(
            self._index.encode_queries(X), min(k, len(self._labels)), self.exhaustive
        )
        return -scores.numpy(), rows.numpy()

    def predict_proba(self, X: Inputs) -> NDArray[np.float64]:
        """Each class's share of the votes, (N, classes)."""
        rows = self.kneighbors(X)[1]
        return vote(self._labels[rows], len(self.classes_))

    def predict(self, X: Inputs) -> NDArray[Any]:
        """The class with most votes, or ``outlier_label`` if the image is rejected."""
        votes = self.predict_proba(X)
        winners = np.asarray(self.classes_[votes.argmax(1)])
        if self._rejection is None:
            return winners
        (open_set, threshold), queries = self._rejection, self._index.encode_queries(X)
        found = open_set.candidates(
            self._index, Owners.of(torch.from_numpy(self._labels)), queries, 1
        )
        # Left to itself, NumPy would turn numbers into text to go with a label that is text.
        outlier = np.asarray(self.outlier_label)
        is_alike = {outlier.dtype.kind, winners.dtype.kind} in ({"U"}, {"i"}, {"f"}, {"i", "f"})
        winners = winners if is_alike else winners.astype(object)
        return np.where(found.scores[:, 0].numpy() > threshold, winners, outlier)

    def score(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. With a ``false_match_rate``, rejecting a class that is new is right."""
        truth, found = column_or_1d(y).astype(object), self.predict(X).astype(object)
        if self._rejection is not None:
            truth[~np.isin(truth, self.classes_)] = self.outlier_label
        return float(np.average(found == truth, weights=sample_weight))  # type: ignore[arg-type]

    def set_params(self, **params: Any) -> Self:
        """A setting of a fitted model is one for a new fit, and the user's model stays as it is."""
        model = params.get("model", self.model)
        if hasattr(model, "network_") and any(name.startswith("model__") for name in params):
            params["model"] = clone(model)
        return super().set_params(**params)  # type: ignore[no-any-return]

    def __sklearn_clone__(self) -> Self:
        # Cloning a fitted model would discard what it learned, and then retrain it in silence.
        twin: Self = super().__sklearn_clone__()
        return twin.set_params(model=self.model) if hasattr(self.model, "network_") else twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        return tags

    def _fitted_model(self, X: Inputs, labels: NDArray[np.int64]) -> Disentangler | Matcher:
        model = self.model.estimator if isinstance(self.model, FrozenEstimator) else self.model
        if model is None:
            # Held-out classes go unlearned, which is worth it only to stand in for strangers.
            model = Matcher(validation_fraction=0) if self.false_match_rate is None else Matcher()
        if not isinstance(model, Disentangler | Matcher):
            raise InputError(f"model must be a Matcher or Disentangler; got {model!r}.")
        if hasattr(model, "network_"):
            return copy.copy(model)
        if not labels.any():
            raise InputError("y has one class, and a model can only be fitted to two or more.")
        fresh: Disentangler | Matcher = clone(model)
        if fresh.random_state is None:
            fresh.random_state = self.random_state
        return fresh.fit(X, labels if self.factor is None else {self.factor: labels})


def vote(labels: NDArray[np.int64], n_classes: int) -> NDArray[np.float64]:
    """Shares of the vote from (N, k) neighbours' labels, nearest first.

    Nearer votes weigh a trace more, which settles ties and nothing else.
    """
    k = labels.shape[1]
    weights = 1 + 1e-6 * 0.5 ** np.arange(k)
    shares = np.zeros((len(labels), n_classes))
    np.add.at(shares, (np.arange(len(labels))[:, None], labels), weights / weights.sum())
    return shares
