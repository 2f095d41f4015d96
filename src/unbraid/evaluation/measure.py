"""`evaluate`."""

from typing import Any

import numpy as np

from unbraid.data import Factor, Inputs
from unbraid.data.blocks import take
from unbraid.data.factors import UNKNOWN, Mask, Rows
from unbraid.estimators import Disentangler, Matcher
from unbraid.estimators.network import Array
from unbraid.evaluation.exhibits import gather_exhibits
from unbraid.evaluation.result import Evaluation, FactorEvaluation
from unbraid.evaluation.trial import Trial, make_trial
from unbraid.evaluation.verdict import reach_verdict
from unbraid.metrics import (
    Cell,
    Separation,
    nearest,
    ranked_retrieval,
    roc,
    separation,
    subject_blocks,
)
from unbraid.metrics.comparisons import MAX_SCORED_ROWS, at_most

_PROBE_FOLDS = 3


def evaluate(
    model: Disentangler | Matcher, X: Inputs, y: Any = None, *, pairs: Any = None
) -> Evaluation:
    """Measure a fitted model on labelled images, ideally of subjects that it never saw.

    ``y`` and ``pairs`` are as for ``fit``. A factor with no labels, whose pairs hold both matches
    and non-matches, is verified on exactly those pairs. Probes are cross-validated over the
    subjects in ``X``. A `Matcher` is measured on its own factor, or on the only one given.
    """
    trial = make_trial(model, X, y, pairs)
    own = {name: _evaluate_factor(trial, name) for name in trial.judges}
    table = Separation(
        _cells(trial), len(trial.array), trial.subject.n_values if trial.subject else 0
    )
    seen = _count_seen(model, trial.subject) if trial.subject else 0
    return Evaluation(
        model.subject_,
        seen,
        own,
        table,
        type(model).__name__,
        reach_verdict(trial, own, table, seen),
        gather_exhibits(trial),
    )


def _cells(trial: Trial) -> dict[str, dict[str, Cell]]:
    if trial.codes:
        folds = _folds(trial.subject, len(trial.array))
        return separation(trial.codes, trial.factors, trial.pairs, trial.model.subject_, folds)
    blocks = subject_blocks(trial.subject, len(trial.array))
    return {
        name: {
            other: Cell.measure(judge.scores if other == name else p.scores(judge.table), p, blocks)
            for other, p in trial.pairs.items()
        }
        for name, judge in trial.judges.items()
    }


def _evaluate_factor(trial: Trial, name: str) -> FactorEvaluation:
    pairs, judge, factor = trial.pairs[name], trial.judges[name], trial.factors[name]
    threshold = false_accepts = true_accepts = accuracy = mean_error = None
    if judge.calibration:
        threshold = judge.calibration.threshold
        false_accepts, true_accepts = (
            float((judge.scores[side] > threshold).mean()) for side in (~pairs.match, pairs.match)
        )
    if isinstance(trial.model, Disentangler):
        accuracy = _accuracy(trial.model, factor, trial.codes[name])
        mean_error = _mean_error(trial.model, factor, trial.codes[name])
    return FactorEvaluation(
        verification=roc(judge.scores, pairs.match),
        pixel_baseline=roc(pairs.cosines(trial.array), pairs.match),
        retrieval=ranked_retrieval(judge.table, factor),
        threshold=threshold,
        false_accepts=false_accepts,
        true_accepts=true_accepts,
        accuracy=accuracy,
        n_pairs=len(judge.scores),
        sampled=pairs.sampled,
        mean_error=mean_error,
    )


def _accuracy(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    # Compared as text: a label is a number in an array file, and text in a table.
    known = {str(label): i for i, label in enumerate(model.classes_.get(factor.name, []))}
    positions = [known.get(str(label), UNKNOWN) for label in factor.classes]
    truth = np.array([*positions, UNKNOWN])[factor.labels]
    if factor.numbers is not None or not len(rows := _some(truth != UNKNOWN)):
        return None
    return float((nearest(take(codes, rows), model.prototypes_[factor.name]) == truth[rows]).mean())


def _mean_error(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    if factor.numbers is None:
        return None
    rows = _some(~np.isnan(factor.numbers))
    guesses = np.array(model._predict(factor.name, take(codes, rows)))
    return float(np.abs(factor.numbers[rows] - guesses).mean())


def _some(known: Mask) -> Rows:
    return at_most(np.flatnonzero(known), MAX_SCORED_ROWS)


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
