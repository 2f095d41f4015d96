"""`evaluate`."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Factor, Inputs, make_factors
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.errors import InputError, InputWarning, listing
from unbraid.estimators import Disentangler
from unbraid.estimators.network import Array
from unbraid.estimators.supervision import known_about
from unbraid.evaluation.result import Evaluation, FactorEvaluation
from unbraid.metrics import (
    Comparisons,
    Separation,
    comparisons,
    nearest,
    retrieval,
    roc,
    separation,
)

_PROBE_FOLDS = 3


def evaluate(model: Disentangler, X: Inputs, y: Any = None, *, pairs: Any = None) -> Evaluation:
    """Measure a fitted model on labelled images, ideally of subjects that it never saw.

    ``y`` and ``pairs`` are as for ``fit``. A factor with no labels, whose pairs hold both matches
    and non-matches, is verified on exactly those pairs. Probes are cross-validated over the
    subjects in ``X``.
    """
    if not isinstance(model, Disentangler):
        raise InputError(f"evaluate takes a Disentangler; got {type(model).__name__}.")
    array = model.as_array(X)
    codes = model.encode(array)
    columns, tables = known_about(X, y, pairs, len(array), model.subject_)
    factors = make_factors(columns, tables, len(array))
    subject = factors.get(model.subject_)
    compared = _comparisons(factors, tables, subject)
    if model.calibration_ and not compared.keys() & codes.keys():
        raise InputError(
            f"The model's factors are {listing(model.calibration_)}, "
            f"but this data has labels or pairs for {listing(compared)}."
        )

    own = {
        name: _evaluate_factor(model, factors[name], compared[name], codes[name], array)
        for name in compared
        if name in codes
    }
    cells = separation(codes, factors, compared, model.subject_, _folds(subject, len(array)))
    n_subjects = subject.n_values if subject else 0
    seen = _count_seen(model, subject) if subject else 0
    return Evaluation(model.subject_, seen, own, Separation(cells, len(array), n_subjects))


def _comparisons(
    factors: dict[str, Factor], tables: dict[str, Rows], subject: Factor | None
) -> dict[str, Comparisons]:
    usable = {}
    for name, factor in factors.items():
        first, second, flags = tables.get(name, np.empty((0, 3), dtype=np.int64)).T
        compared = Comparisons(first, second, flags == 1)
        if factor.classes or not compared.usable:
            compared = comparisons(factor, subject)
        if compared.usable:
            usable[name] = compared
    if not usable:
        raise InputError(
            "Evaluation needs labels or pairs by which some images match and others differ."
        )
    if skipped := [name for name in factors if name not in usable]:
        message = f"Cannot measure {listing(skipped)}: no two images match, or none differ."
        warnings.warn(message, InputWarning, stacklevel=3)
    return usable


def _evaluate_factor(
    model: Disentangler, factor: Factor, compared: Comparisons, codes: Array, array: NDArray[Any]
) -> FactorEvaluation:
    scores, match = compared.cosines(codes), compared.match
    threshold = false_accepts = true_accepts = None
    if calibration := model.calibration_.get(factor.name):
        threshold = calibration.threshold
        false_accepts, true_accepts = (
            float((scores[m] > threshold).mean()) for m in (~match, match)
        )
    return FactorEvaluation(
        verification=roc(scores, match),
        pixel_baseline=roc(compared.cosines(array), match),
        retrieval=retrieval(codes, factor),
        threshold=threshold,
        false_accepts=false_accepts,
        true_accepts=true_accepts,
        accuracy=_accuracy(model, factor, codes),
        n_pairs=len(scores),
        sampled=compared.sampled,
    )


def _accuracy(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    # Compared as text: a label is a number in an array file, and text in a table.
    known = {str(label): i for i, label in enumerate(model.classes_.get(factor.name, []))}
    positions = [known.get(str(label), UNKNOWN) for label in factor.classes]
    truth = np.array([*positions, UNKNOWN])[factor.labels]
    if not (scored := truth != UNKNOWN).any():
        return None
    return float((nearest(codes[scored], model.prototypes_[factor.name]) == truth[scored]).mean())


def _count_seen(model: Disentangler, subject: Factor) -> int:
    known = set(map(str, model.classes_.get(subject.name, [])))
    trained = known - set(map(str, model.held_out_subjects_))
    return sum(str(label) in trained for label in subject.classes)


def _folds(subject: Factor | None, n_rows: int) -> list[tuple[Rows, Rows]]:
    """Splits for the probes that keep each subject on one side, where subjects are known."""
    fold = np.random.default_rng(0).permutation(n_rows) % _PROBE_FOLDS
    if subject is not None and subject.n_values > 1:
        fold = np.where(subject.sets == UNKNOWN, fold, subject.sets % _PROBE_FOLDS)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(_PROBE_FOLDS)]
