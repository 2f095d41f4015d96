"""Drawings set against real pictures of the same subjects in the conditions that were asked for."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.data.factors import UNKNOWN, Rows
from unbraid.errors import InputWarning
from unbraid.estimators import Matcher
from unbraid.evaluation.scoring import ScoredData
from unbraid.metrics.comparisons import MAX_SCORED_ROWS, at_most
from unbraid.metrics.pictures import judge

_CHANGES, _MIN_SUBJECTS, _MAX_SUBJECTS, _MAX_VALUES = 2, 3, 20, 12
_CONSIDERED = 12


@dataclass(frozen=True)
class Redrawing:
    """How well one factor is redrawn: see `Judgement`. A copy has no ``change``."""

    change: float
    distance: float
    sharpness: float
    n_drawings: int


class Trial(NamedTuple):
    """One change of one factor, for several subjects."""

    sources: Rows
    targets: Rows
    drawn: NDArray[Any]


def draw_trials(scored: ScoredData) -> dict[str, list[Trial]]:
    """For each factor that some subjects show at two values, with all else equal."""
    model, trials = scored.model, {}
    if not (scored.subject and model.input_format_.is_picture and model.draws_):
        return {}
    conditions = [n for n, f in scored.factors.items() if f.classes and n != model.subject_]
    for name in conditions:
        if isinstance(model, Matcher) or name in model.groups_:
            changes = _changes(scored, scored.subject.sets, name, conditions)
            trials[name] = [Trial(a, b, _draw(scored, name, a, b)) for a, b in changes]
    return {name: found for name, found in trials.items() if found}


def judge_trials(scored: ScoredData, trials: list[Trial]) -> Redrawing:
    def pictures(array: NDArray[Any]) -> NDArray[Any]:
        return scored.model.input_format_.tensor(array).numpy(force=True)

    figures = [
        judge(pictures(scored.array[sources]), pictures(drawn), pictures(scored.array[targets]))
        for sources, targets, drawn in trials
    ]
    made, needed, distance, sharpness = np.mean(figures, axis=0).tolist()
    change = made / needed if needed > 0 else 0.0
    return Redrawing(change, distance, sharpness, sum(len(each.drawn) for each in trials))


def _draw(scored: ScoredData, name: str, sources: Rows, targets: Rows) -> NDArray[Any]:
    """The change is named to the model, or shown by another subject. It never sees the target."""
    own, before, after = (scored.array[x] for x in (sources, *np.roll([sources, targets], 1, 1)))
    if isinstance(scored.model, Matcher):
        return scored.model.analogy(before, after, own)
    factor, model = scored.factors[name], scored.model
    known = {str(value): value for value in model.classes_.get(name, [])}
    if (value := known.get(str(factor.classes[factor.labels[targets[0]]]))) is None:
        return model.swap(own, after, name)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # The figure shows it.
        return model.edit(own, {name: value})


def _changes(scored: ScoredData, subjects: Rows, name: str, conditions: list[str]) -> list[Rows]:
    """The most central change, such as a frontal one, and another. Each is (2, subjects) rows."""
    rng, labels = np.random.default_rng(0), scored.factors[name].labels
    others = [scored.factors[other].labels for other in conditions if other != name]
    table = np.column_stack([subjects, labels, *others])
    values = rng.permutation(labels.max() + 1)[:_MAX_VALUES]
    rows = np.flatnonzero((table != UNKNOWN).all(1) & np.isin(labels, values))
    shown: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
    for row in at_most(rows, MAX_SCORED_ROWS).tolist():
        subject, value, *rest = table[row].tolist()
        shown[subject, *rest][value] = row
    changes = defaultdict(list)
    for (_, *rest), by_value in shown.items():
        for a, b in combinations(sorted(by_value), 2):
            changes[a, b, *rest].append((by_value[a], by_value[b]))
    found = [np.transpose(changes[key][:_MAX_SUBJECTS]) for key in sorted(changes)]
    most = max([_MIN_SUBJECTS, *(0.75 * each.shape[1] for each in found)])
    found = [found[at] for at in rng.permutation(len(found)) if found[at].shape[1] >= most]
    if not (found := found[:_CONSIDERED]):
        return []
    means = np.array([[scored.array[side].mean(0) for side in each] for each in found])
    distances = np.square(means - means.mean((0, 1))).reshape(len(found), -1).sum(1)
    best = [found.pop(distances.argmin()), *found][:_CHANGES]
    return [way for rows in best for way in (rows, rows[::-1])]
