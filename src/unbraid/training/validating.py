"""Measuring a model on subjects that neither fitted it nor chose anything for it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from unbraid.data.factors import UNKNOWN, Rows
from unbraid.io.blocks import Array
from unbraid.metrics import Calibration, Comparisons, calibrate
from unbraid.metrics.comparisons import non_matches
from unbraid.training.task import Task

Scores = Callable[[str, Comparisons], Array]  # of a factor's pairs
Trials = list[tuple[str, Comparisons, Array]]  # pairs in a factor, and their scores

_FOLDS = 4


def folds(task: Task, rows: Rows) -> Iterator[Rows]:
    """The rows in parts, with each subject in one."""
    sets = task.factors[task.subject].sets[rows]
    owners = np.unique(sets, return_inverse=True)[1]
    for fold in range(_FOLDS):
        if len(part := rows[(owners % _FOLDS == fold) & (sets != UNKNOWN)]):
            yield part


def impostors(task: Task, validation: Rows, others: Rows, scores: Scores) -> Trials:
    """Held-out subjects are few, so they meet the ``others`` as well as each other."""
    if task.subject not in task.scored:
        return []
    pairs = non_matches(task.scored[task.subject], validation, others)
    return [(task.subject, pairs, scores(task.subject, pairs))] if len(pairs.first) else []


def calibrations(
    task: Task, validation: Rows, by_subject: bool, scores: Scores, more: Trials, rate: float
) -> dict[str, Calibration]:
    """Each factor's, on the ``validation`` rows and ``more`` if they allow, and else on all."""
    found, sets = {}, task.factors[task.subject].sets.astype(np.int32)
    for name, factor in task.scored.items():
        pairs = task.comparisons(name, validation)
        if not (held_out := pairs.usable):
            pairs = task.comparisons(name, np.arange(len(factor.sets)))
        if pairs.usable:
            parts = [(pairs, scores(name, pairs))]
            parts += [each[1:] for each in more if held_out and each[0] == name]
            first, second, match = (np.concatenate([p[i] for p, _ in parts]) for i in range(3))
            owners = np.stack([sets[first], sets[second]]) if by_subject else None
            found[name] = calibrate(np.hstack([x for _, x in parts]), match, rate, held_out, owners)
    return found


def on_rows(task: Task, rows: Rows) -> Task:
    """What is known of these rows alone. Its arrays are not to be read."""
    factors, scored = ({n: f.take(rows) for n, f in x.items()} for x in (task.factors, task.scored))
    return replace(task, arrays=[], factors=factors, scored=scored)
