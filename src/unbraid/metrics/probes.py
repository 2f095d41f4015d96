"""Classifiers that read labels from a code: a linear discriminant, and a small MLP."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier
from threadpoolctl import ThreadpoolController

from unbraid.data.factors import UNKNOWN, Mask, Rows
from unbraid.io.blocks import Array, take

Labels: TypeAlias = Mapping[str, Rows]  # by factor: each row's class, or UNKNOWN

MAX_FITTING_ROWS = 2000
_SHRINKAGE = 1e-3  # of the covariance, and more where rows are few
_JITTER = 0.03  # of a unit's standard deviation
_HIDDEN, _BATCH, _RATE = 128, 128, 1e-2
_PASSES, _MIN_STEPS, _MAX_STEPS = 25, 60, 300
_threads = cache(ThreadpoolController)  # Finding the libraries takes as long as a small fit.


@dataclass(frozen=True)
class Probes:
    """Both classifiers, for any number of factors. The MLP has one hidden layer for them all.

    Each output stands for one class: ``factors`` says of which factor, and ``classes`` which.
    """

    mean: Array
    scale: Array
    linear: Array  # (units + 1, outputs), with the bias last, as in the next two
    hidden: Array
    output: Array
    factors: Rows  # places in the labels that it was fitted to
    classes: Rows

    @classmethod
    def fit(cls, codes: NDArray[Any], labels: Labels, rows: Rows) -> Self | None:
        """None if no factor has two classes among these rows."""
        table = np.stack([each[rows] for each in labels.values()], axis=1)
        kept = np.flatnonzero((table != UNKNOWN).any(1))
        kept = np.random.default_rng(0).permutation(kept)[:MAX_FITTING_ROWS]
        present = [np.setdiff1d(column, UNKNOWN) for column in table[kept].T]
        present = [each if len(each) > 1 else each[:0] for each in present]
        if not len(classes := np.concatenate(present)):
            return None
        factors = np.repeat(np.arange(len(present)), [*map(len, present)])
        targets = table[kept][:, factors] == classes
        units = take(codes, rows[kept]).astype(np.float32)
        mean, spread = units.mean(0), units.std(0)
        scale = np.where(spread > 1e-6 * np.abs(units).max(), spread, np.inf).astype(np.float32)
        inputs = (units - mean) / scale
        with _threads().limit(limits=1):  # Products this small run far slower on several threads.
            linear = [_discriminant(inputs, targets[:, factors == f]) for f in np.unique(factors)]
            hidden, output = _mlp(inputs, targets)
        return cls(mean, scale, np.hstack(linear), hidden, output, factors, classes)

    def guesses(self, codes: NDArray[Any]) -> dict[int, Rows]:
        """By each factor's place, (2, N): the classes that the two classifiers read."""
        inputs = _with_ones((codes - self.mean) / self.scale)
        hidden = _with_ones(np.maximum(inputs @ self.hidden, 0))
        scores = np.stack([inputs @ self.linear, hidden @ self.output])
        own = {int(place): self.factors == place for place in np.unique(self.factors)}
        return {place: self.classes[at][scores[..., at].argmax(2)] for place, at in own.items()}


def _with_ones(inputs: NDArray[Any]) -> Array:
    return np.hstack([inputs, np.ones((len(inputs), 1))], dtype=np.float32)


def _discriminant(inputs: Array, targets: Mask) -> Array:
    rows, classes = targets.nonzero()
    # The LDA needs two rows of a class and some spread within it, which a clean code may lack.
    jitter = np.random.default_rng(0).normal(0, _JITTER, inputs[rows].shape).astype(np.float32)
    lda = LinearDiscriminantAnalysis("lsqr", min(_SHRINKAGE + inputs.shape[1] / len(rows) / 10, 1))
    lda.fit(np.vstack([inputs[rows] + jitter, inputs[rows] - jitter]), np.tile(classes, 2))
    weights = np.vstack([lda.coef_.T, lda.intercept_], dtype=np.float32)
    return np.hstack([-weights, weights]) if targets.shape[1] == 2 else weights


def _mlp(inputs: Array, targets: Mask) -> list[Array]:
    """Each known label is an example, and one softmax spans the classes of all the factors."""
    steps = int(np.clip(_PASSES * len(inputs) / _BATCH, _MIN_STEPS, _MAX_STEPS))
    rows, outputs = np.random.default_rng(0).choice(np.argwhere(targets), steps * _BATCH).T
    mlp = MLPClassifier(
        (_HIDDEN,), batch_size=_BATCH, learning_rate_init=_RATE, shuffle=False, random_state=0
    )
    # One pass, which never warns of convergence. With a spare class, two have an output each.
    mlp.partial_fit(inputs[rows], outputs, classes=range(targets.shape[1] + 1))
    if not mlp.loss_curve_:
        raise KeyboardInterrupt  # scikit-learn has caught it.
    hidden, output = map(np.vstack, zip(mlp.coefs_, mlp.intercepts_, strict=True))
    return [hidden, output[:, :-1]]
