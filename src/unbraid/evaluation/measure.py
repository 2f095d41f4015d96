"""`evaluate`."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Factor, Inputs, make_factors
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.errors import InputError, InputWarning, listing
from unbraid.estimators import Disentangler, Matcher
from unbraid.estimators.network import Array
from unbraid.estimators.supervision import known_about
from unbraid.evaluation.result import Evaluation, FactorEvaluation
from unbraid.metrics import (
    Calibration,
    Cell,
    Comparisons,
    Retrieval,
    Separation,
    auroc,
    comparisons,
    nearest,
    ranked_retrieval,
    retrieval,
    roc,
    separation,
)

_PROBE_FOLDS = 3
# Each factor's own figures, and the cells of the table of separation.
_Measures: TypeAlias = tuple[dict[str, FactorEvaluation], dict[str, dict[str, Cell]]]


def evaluate(
    model: Disentangler | Matcher, X: Inputs, y: Any = None, *, pairs: Any = None
) -> Evaluation:
    """Measure a fitted model on labelled images, ideally of subjects that it never saw.

    ``y`` and ``pairs`` are as for ``fit``. A factor with no labels, whose pairs hold both matches
    and non-matches, is verified on exactly those pairs. Probes are cross-validated over the
    subjects in ``X``. A `Matcher` is measured on its own factor, or on the only one given.
    """
    if not isinstance(model, Disentangler | Matcher):
        raise InputError(f"evaluate takes a Disentangler or a Matcher; got {type(model).__name__}.")
    if isinstance(model, Matcher):
        model._require_one_size("evaluate")
    array = model.as_array(X)
    columns, tables = known_about(X, y, pairs, len(array), model._factor(None))
    continuous = model.continuous_ if isinstance(model, Disentangler) else []
    factors = make_factors(columns, tables, len(array), continuous)
    subject = factors.get(model.subject_)
    compared = _comparisons(factors, tables, subject)
    if isinstance(model, Matcher):
        own, cells = _measure_matcher(model, array, factors, compared)
    else:
        own, cells = _measure_disentangler(model, array, factors, compared)
    n_subjects = subject.n_values if subject else 0
    seen = _count_seen(model, subject) if subject else 0
    return Evaluation(model.subject_, seen, own, Separation(cells, len(array), n_subjects))


def _measure_disentangler(
    model: Disentangler,
    array: NDArray[Any],
    factors: dict[str, Factor],
    compared: dict[str, Comparisons],
) -> _Measures:
    codes = model.encode(array)
    if model.calibration_ and not compared.keys() & codes.keys():
        raise _unknown_factors(model, compared)
    own = {
        name: _evaluate_factor(
            pairs,
            pairs.cosines(codes[name]),
            array,
            retrieval(codes[name], factors[name]),
            model.calibration_.get(name),
            _accuracy(model, factors[name], codes[name]),
            _mean_error(model, factors[name], codes[name]),
        )
        for name, pairs in compared.items()
        if name in codes
    }
    folds = _folds(factors.get(model.subject_), len(array))
    return own, separation(codes, factors, compared, model.subject_, folds)


def _measure_matcher(
    model: Matcher,
    array: NDArray[Any],
    factors: dict[str, Factor],
    compared: dict[str, Comparisons],
) -> _Measures:
    name = model.factor_ if len(factors) > 1 else next(iter(factors))
    if name not in compared:
        raise _unknown_factors(model, compared)
    visible = model.network_.x_side.encode(array)

    def table(rows: Rows, columns: Rows) -> Array:
        return model.network_.table(visible[rows], visible[columns])

    scores = {other: pairs.scores(table) for other, pairs in compared.items()}
    found, calibration = (
        ranked_retrieval(table, factors[name]),
        model.calibration_.get(model.factor_),
    )
    cells = {other: Cell(auroc(scores[other], pairs.match)) for other, pairs in compared.items()}
    own = _evaluate_factor(compared[name], scores[name], array, found, calibration)
    return {name: own}, {name: cells}


def _unknown_factors(model: Disentangler | Matcher, compared: Iterable[str]) -> InputError:
    return InputError(
        f"The model's factors are {listing(model.calibration_)}, "
        f"but this data has labels or pairs for {listing(compared)}."
    )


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
    compared: Comparisons,
    scores: Array,
    array: NDArray[Any],
    found: Retrieval,
    calibration: Calibration | None,
    accuracy: float | None = None,
    mean_error: float | None = None,
) -> FactorEvaluation:
    match = compared.match
    threshold = false_accepts = true_accepts = None
    if calibration:
        threshold = calibration.threshold
        false_accepts, true_accepts = (
            float((scores[m] > threshold).mean()) for m in (~match, match)
        )
    return FactorEvaluation(
        verification=roc(scores, match),
        pixel_baseline=roc(compared.cosines(array), match),
        retrieval=found,
        threshold=threshold,
        false_accepts=false_accepts,
        true_accepts=true_accepts,
        accuracy=accuracy,
        n_pairs=len(scores),
        sampled=compared.sampled,
        mean_error=mean_error,
    )


def _accuracy(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    # Compared as text: a label is a number in an array file, and text in a table.
    known = {str(label): i for i, label in enumerate(model.classes_.get(factor.name, []))}
    positions = [known.get(str(label), UNKNOWN) for label in factor.classes]
    truth = np.array([*positions, UNKNOWN])[factor.labels]
    if factor.numbers is not None or not (scored := truth != UNKNOWN).any():
        return None
    return float((nearest(codes[scored], model.prototypes_[factor.name]) == truth[scored]).mean())


def _mean_error(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    if factor.numbers is None:
        return None
    return float(np.nanmean(np.abs(factor.numbers - np.array(model._predict(factor.name, codes)))))


def _count_seen(model: Disentangler | Matcher, subject: Factor) -> int:
    known = set(map(str, model.classes_.get(subject.name, [])))
    trained = known - set(map(str, model.held_out_subjects_))
    return sum(str(label) in trained for label in subject.classes)


def _folds(subject: Factor | None, n_rows: int) -> list[tuple[Rows, Rows]]:
    """Splits for the probes that keep each subject on one side, where subjects are known."""
    fold = np.random.default_rng(0).permutation(n_rows) % _PROBE_FOLDS
    if subject is not None and subject.n_values > 1:
        fold = np.where(subject.sets == UNKNOWN, fold, subject.sets % _PROBE_FOLDS)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(_PROBE_FOLDS)]
