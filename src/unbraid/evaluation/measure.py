"""The figures of a model on labelled data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unbraid.data import Factor, Inputs
from unbraid.data.factors import UNKNOWN, Mask, Rows
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.baselines import neighbourhoods, unlearned_auroc
from unbraid.evaluation.exhibits import gather_exhibits
from unbraid.evaluation.naming import try_naming
from unbraid.evaluation.overlap import find_overlap
from unbraid.evaluation.redrawing import draw_trials, judge_trials
from unbraid.evaluation.result import FactorEvaluation, Figures, Measurements
from unbraid.evaluation.scoring import ScoredData, score_data
from unbraid.evaluation.verdict import reach_verdict
from unbraid.io.blocks import Array, take
from unbraid.io.spelling import respelled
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


def measure(
    model: Disentangler | Matcher,
    X: Inputs,
    y: Any,
    pairs: Any,
    encounter: str | None,
    callback: Callable[[str], object],
) -> Measurements:
    callback("Encoding")
    scored = score_data(model, X, y, pairs, encounter)
    callback("Matching")
    own = {name: _evaluate_factor(scored, name) for name in scored.scorers}
    naming = try_naming(scored)
    callback("Probing")
    table = Separation(
        _cells(scored), len(scored.array), scored.subject.n_values if scored.subject else 0
    )
    callback("Drawing the figures")
    seen, trials = find_overlap(scored), draw_trials(scored)
    figures = Figures(
        model.subject_,
        seen.subjects,
        own,
        unlearned_auroc(scored, scored.main) if scored.main else None,
        table,
        neighbourhoods(scored),
        {name: judge_trials(scored, each) for name, each in trials.items()},
        *naming,
    )
    return Measurements(
        **vars(figures),
        model=type(model).__name__,
        verdict=reach_verdict(scored, figures, seen),
        exhibits=gather_exhibits(scored, trials),
    )


def _cells(scored: ScoredData) -> dict[str, dict[str, Cell]]:
    if scored.codes:
        model, rows = scored.model, np.arange(len(scored.array))
        readout = model.fitted.readout
        subject = None if readout.is_fixed else readout.subject
        return separation(scored.codes, scored.factors, scored.pairs, subject, rows, readout.probes)
    blocks = subject_blocks(scored.subject, len(scored.array))
    return {
        name: {
            other: Cell.measure(
                scorer.scores if other == name else p.scores(scorer.table), p, blocks
            )
            for other, p in scored.pairs.items()
        }
        for name, scorer in scored.scorers.items()
    }


def _evaluate_factor(scored: ScoredData, name: str) -> FactorEvaluation:
    pairs, scorer, factor = scored.pairs[name], scored.scorers[name], scored.factors[name]
    threshold = false_accepts = true_accepts = accuracy = mean_error = None
    if scorer.calibration:
        threshold = scorer.calibration.threshold
        false_accepts, true_accepts = (
            float((scorer.scores[side] > threshold).mean()) for side in (~pairs.match, pairs.match)
        )
    if isinstance(scored.model, Disentangler):
        accuracy = _accuracy(scored.model, factor, scored.codes[name])
        mean_error = _mean_error(scored.model, factor, scored.codes[name])
    return FactorEvaluation(
        verification=roc(scorer.scores, pairs.match),
        pixel_baseline=roc(pairs.cosines(scored.array), pairs.match),
        retrieval=ranked_retrieval(scorer.table, factor),
        threshold=threshold,
        false_accepts=false_accepts,
        true_accepts=true_accepts,
        accuracy=accuracy,
        n_pairs=len(scorer.scores),
        sampled=pairs.sampled,
        mean_error=mean_error,
    )


def _accuracy(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    # A label is a number in an array file, and text in a table.
    known = {str(label): i for i, label in enumerate(model.classes_.get(factor.name, []))}
    positions = [known.get(label or "", UNKNOWN) for label in respelled(factor.classes, known)]
    truth = np.array([*positions, UNKNOWN])[factor.labels]
    if factor.numbers is not None or not len(rows := _some(truth != UNKNOWN)):
        return None
    return float((nearest(take(codes, rows), model.prototypes_[factor.name]) == truth[rows]).mean())


def _mean_error(model: Disentangler, factor: Factor, codes: Array) -> float | None:
    if factor.numbers is None:
        return None
    rows = _some(~np.isnan(factor.numbers))
    guesses = np.array(model.fitted.readout.predict(factor.name, take(codes, rows)))
    return float(np.abs(factor.numbers[rows] - guesses).mean())


def _some(known: Mask) -> Rows:
    return at_most(np.flatnonzero(known), MAX_SCORED_ROWS)
