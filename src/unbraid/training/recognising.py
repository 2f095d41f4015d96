"""How well a fit will name new subjects, and whether keypoints help it to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Factor
from unbraid.data.factors import Rows
from unbraid.machines.warps import Values
from unbraid.metrics import Calibration, Comparisons, Table, calibrate, sample_rows
from unbraid.metrics.comparisons import non_matches
from unbraid.metrics.naming import Cohort, Rivals, dealt, foretell
from unbraid.models.keypoints import Keypoints, KeypointSettings, Points
from unbraid.training.keypoints import fit_keypoints
from unbraid.training.readout import Readout
from unbraid.training.task import Context, Fitted

_ROWS = (450, 200)  # of the training and the held-out ones
_MIN_SIDE = 96  # The codes see all the detail of a smaller picture.
_SOLVED = 0.9  # of first candidates. Past it, points could add little, and are not tried.
_MATCHED_IN_FULL = 20  # for each picture
_CALIBRATING_PAIRS = 1500
# The weights of the codes that are tried, in spreads of the points' evidence. The usual one is
# first. Another must name more by a margin, which grows with the logarithm of their ratio, and
# falls with the root of the number of held-out subjects.
_WEIGHTS, _MARGIN = (0.25, 0.1, 0.5, 1.0, 2.0), 0.2
_LEAST_GAIN = 0.04  # in first candidates, for which points are worth their time
_TELLING_SUBJECTS = 4


class Recognition(NamedTuple):
    keypoints: Keypoints | None
    readout: Readout


def recognise(
    context: Context,
    table: Table,
    known: Rows,
    readout: Readout,
    chosen: Mapping[str, Any],
    previous: Fitted[Any] | None,
) -> Recognition:
    """``table`` scores the ``known`` rows, with nothing that was fitted on the held-out ones."""
    task, split = context.task, context.split
    subject = task.scored.get(task.subject)
    if task.same_row or task.factor != task.subject or (task.factors and not subject):
        return Recognition(None, readout)
    train, held = known, known[:0]
    if subject:
        parts = (subject.restricted_to(np.intersect1d(rows, known)) for rows in split[:2])
        train, held = (sample_rows(x, n, n // 12) for x, n in zip(parts, _ROWS, strict=True))
        if split.by_subject and (halves := _halves(subject, held)):
            readout = replace(readout, forecast=foretell(table(*halves), subject, *halves))

    earlier, forecast = previous and previous.keypoints, readout.forecast
    is_default = chosen["preset"] == "default" and chosen["features"] in ("auto", "pretrained")
    is_solved = forecast and _is_telling(subject, held) and forecast.first_candidate >= _SOLVED
    if task.photographs is None or not (
        earlier
        or (is_default and not (previous or is_solved) and task.photographs.usual_side >= _MIN_SIDE)
    ):
        return Recognition(None, readout)
    return context.run.world.on_rank_zero(
        lambda: _with_keypoints(context, table, train, held, readout, earlier or None)
    )


def _halves(subject: Factor, rows: Rows) -> tuple[Rows, Rows] | None:
    """None unless two subjects were each met twice."""
    halves = dealt(subject, rows)
    return halves if len(np.unique(subject.sets[halves[1]])) > 1 else None


def _is_telling(subject: Factor | None, held: Rows) -> bool:
    """Pictures of one sitting flatter the codes, and so may a very few subjects."""
    if subject is None or subject.is_one_sitting:
        return False
    return len(np.unique(subject.sets[held])) >= _TELLING_SUBJECTS


def _with_keypoints(
    context: Context,
    table: Table,
    train: Rows,
    held: Rows,
    readout: Readout,
    earlier: Keypoints | None,
) -> Recognition:
    task, rng = context.task, np.random.default_rng(context.recipe.seed)
    assert task.photographs
    subject, rows = task.scored.get(task.subject), np.union1d(train, held)
    detector = (earlier.settings if earlier else KeypointSettings()).detector
    candidates = task.photographs.map(detector, detector.side, rows)
    found = dict(zip(rows.tolist(), candidates, strict=True))
    if not (fitted := earlier or fit_keypoints(task.photographs, found, train, subject, rng)):
        return Recognition(None, readout)
    points = np.stack([fitted.describe(found.pop(row)) for row in rows.tolist()])

    of_pairs = fitted.of_pairs

    def evidence(first: Rows, second: Rows) -> Values:
        return of_pairs(points, points, *(rows.searchsorted(x) for x in (first, second)))

    pairs = _pairs(context, train, held) if subject else None
    first, second = rng.choice(rows, (2, _CALIBRATING_PAIRS // 5))
    unrelated = Comparisons(first, second, first < 0)
    usual = evidence(*unrelated[:2])
    unit = _spread(usual) / _spread(_scores(unrelated, table))
    fitted = fitted.with_settings(usual=float(np.median(usual)), spread=_spread(usual))
    keypoints = fitted.with_settings(code_weight=unit * _WEIGHTS[0 if subject else 1])
    if subject and (alone := readout.forecast):
        # Points hardly learn a subject by heart, so all subjects say how well they do alone.
        a, b = dealt(subject, rows)
        both = _shortlisted(fitted, *(points[rows.searchsorted(half)] for half in (a, b)))
        whole, new = foretell(both, subject, a, b), np.ix_(np.isin(a, held), np.isin(b, held))
        halves = a[new[0].ravel()], b[new[1].ravel()]
        tried = [fitted.with_settings(code_weight=unit * weight) for weight in _WEIGHTS]
        codes, best = table(*halves), 0
        joint = [foretell(each.score(codes, both[new]), subject, *halves) for each in tried]
        count = len(np.unique(subject.sets[held]))
        if _is_telling(subject, held):
            firsts = np.array([each.first_candidate for each in joint])
            margins = _MARGIN * np.abs(np.log(_WEIGHTS) - np.log(_WEIGHTS[0])) / count**0.5
            best = int(np.argmax(firsts - margins))
            gain = max(firsts[best] - _LEAST_GAIN, whole.first_candidate) - alone.first_candidate
            if gain < 0 and not earlier:
                return Recognition(None, readout)
        share = 1 if _WEIGHTS[best] >= 1 else count / (count + _TELLING_SUBJECTS)
        forecast = whole.moved(share, foretell(both[new], subject, *halves), joint[best])
        keypoints = tried[best]
        scores, cohort = keypoints.score(table(a, b), both), Cohort(keypoints.usual_score)
        rivals = Rivals.of(scores, subject, a, b, cohort)
        readout = replace(readout, forecast=forecast, rivals=rivals)
    if subject and pairs and pairs.usable:
        scores = keypoints.score(_scores(pairs, table), evidence(*pairs[:2]))
        own = readout.calibration[task.subject]
        whole_score = {task.subject: _calibrated(context, pairs, scores, own)}
        readout = replace(
            readout, calibration=readout.calibration | whole_score, code_calibration=own
        )
    return Recognition(keypoints, readout)


def _scores(pairs: Comparisons, table: Table) -> Values:
    used, pairs = pairs.renumbered()
    return np.asarray(table(used, used)[pairs.first, pairs.second])


def _pairs(context: Context, train: Rows, held: Rows) -> Comparisons:
    task = context.task
    if not (own := task.comparisons(task.subject, held)).usable:
        return task.comparisons(task.subject, train).thinned(_CALIBRATING_PAIRS)
    others = non_matches(task.scored[task.subject], held, train)
    parts = (each.thinned(_CALIBRATING_PAIRS)[:3] for each in (own, others))
    first, second, match = map(np.concatenate, zip(*parts, strict=True))
    return Comparisons(first, second, match)


def _calibrated(
    context: Context, pairs: Comparisons, scores: Values, like: Calibration
) -> Calibration:
    sets = context.task.factors[context.task.subject].sets
    owners = np.stack([sets[pairs.first], sets[pairs.second]]) if context.split.by_subject else None
    return calibrate(scores, pairs.match, like.false_accept_rate, like.held_out, owners)


def _shortlisted(keypoints: Keypoints, first: Points, second: Points) -> Values:
    """The evidence of each picture's likeliest partners, and the usual for the others."""
    from unbraid.models.voting import PointSearch  # FAISS is slow to load.

    (search := PointSearch(keypoints)).add(second)
    votes = search.votes(first, len(second))
    places = np.minimum(*((-votes).argsort(axis).argsort(axis) for axis in (0, 1)))
    found, pairs = (
        np.full_like(votes, keypoints.settings.usual),
        np.nonzero(places < _MATCHED_IN_FULL),
    )
    found[pairs] = keypoints.of_pairs(first, second, *pairs)
    return found


def _spread(scores: NDArray[Any]) -> float:
    """A standard deviation, from the lower ones, since some of the pairs match."""
    return float(np.subtract(*np.quantile(scores, [0.6, 0.1]))) / 1.5 + 1e-6
