"""From scores to verdicts and probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, expit

from unbraid.data.factors import Mask, Rows

_QUANTILES = 1000
# Few subjects seldom include two who look alike, so their quantile is too low. It is raised by
# this many standard deviations of the non-matches, over the number of subjects to the power 1.5.
_MARGIN = 3.0
_TAIL, _BLOCKS, _BOUNDING_PAIRS = 0.1, 20, 100_000  # for the effective number of pairs


@dataclass(frozen=True)
class Calibration:
    """A threshold for a rate of false accepts, and a logistic curve.

    ``held_out`` says whether the scores came from rows that training never saw, ``n_subjects`` of
    how many subjects, and ``true_accepts`` how many of their matches pass. ``at_worst`` is a 95%
    upper bound on the false accepts among others like them.
    """

    threshold: float
    false_accept_rate: float
    slope: float
    intercept: float
    held_out: bool
    n_subjects: int | None = None
    true_accepts: float | None = None
    at_worst: float | None = None

    def probability(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        """The chance of a match, if a match and a non-match were equally likely beforehand."""
        return np.asarray(expit(self.slope * scores.astype(float) + self.intercept))


def calibrate(
    scores: NDArray[Any],
    match: Mask,
    false_accept_rate: float,
    held_out: bool,
    subjects: Rows | None = None,
    *,
    more_others: NDArray[Any] | None = None,
    balanced: bool = False,
) -> Calibration:
    """Fit to the scores of known pairs. A score above the threshold is a match.

    ``subjects``, (2, n), says whose the two rows of each pair are, if new subjects will be met in
    use. ``more_others`` are the scores of further non-matches, for which the rate must hold too.
    A ``balanced`` threshold passes whatever is more likely a match than not, which suits a question
    such as "the same expression?", where neither error is the worse.
    """
    matches, others = scores[match], scores[~match]
    threshold = float(np.quantile(others, 1 - false_accept_rate, method="higher"))
    if more_others is not None:
        threshold = max(threshold, float(np.quantile(more_others, 1 - false_accept_rate)))
    some = slice(None, None, 1 if subjects is None else 1 + len(others) // _BOUNDING_PAIRS)
    owners = None if subjects is None else subjects[:, np.flatnonzero(~match)[some]]
    n_subjects = None if owners is None else len(np.unique(owners))
    slope, intercept = _curve(others, matches)
    if balanced:
        threshold = min(threshold, -intercept / slope) if slope > 0 else threshold
        false_accept_rate = max(false_accept_rate, float((others > threshold).mean()))
    elif n_subjects:
        raised = threshold + _MARGIN * others.std() / n_subjects**1.5
        threshold = float(max(threshold, min(raised, np.median(matches))))
    accepted, count = (others > threshold).mean(), _effective_count(others[some], owners)
    at_worst = float(betaincinv(accepted * count + 1, (1 - accepted) * count, 0.95))
    passed = float((matches > threshold).mean())
    return Calibration(
        threshold, false_accept_rate, slope, intercept, held_out, n_subjects, passed, at_worst
    )


def _effective_count(scores: NDArray[Any], owners: Rows | None) -> float:
    """How many independent pairs these are worth, from a jackknife of their highest tenth."""
    if owners is None:
        return len(scores)
    blocks = np.unique(owners, return_inverse=True)[1] % _BLOCKS
    high, count = scores > np.quantile(scores, 1 - _TAIL), blocks.max() + 1
    kept = [(blocks != block).all(0) for block in range(count)]
    if not all(each.any() for each in kept):
        return 1.0
    variance = (count - 1) * np.var([high[each].mean() for each in kept])
    return float(np.clip(_TAIL * (1 - _TAIL) / (variance + 1e-12), 1, len(scores)))


def _curve(others: NDArray[Any], matches: NDArray[Any]) -> tuple[float, float]:
    """The same number of quantiles from each side gives even odds, and bounds the work."""
    from sklearn.linear_model import LogisticRegression

    count = min(_QUANTILES, len(others) + len(matches))
    levels = (np.arange(count) + 0.5) / count
    sample = np.concatenate([np.quantile(side, levels) for side in (others, matches)])
    curve = LogisticRegression(C=10).fit(sample[:, None], np.repeat([0, 1], count))
    return curve.coef_.item(), curve.intercept_.item()
