"""From scores to verdicts and probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

_QUANTILES = 1000


@dataclass(frozen=True)
class Calibration:
    """A threshold for a chosen rate of false accepts, and a logistic curve.

    ``held_out`` says whether the scores came from rows that training never saw.
    """

    threshold: float
    false_accept_rate: float
    slope: float
    intercept: float
    held_out: bool

    def probability(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        """The chance of a match, if a match and a non-match were equally likely beforehand."""
        return np.asarray(expit(self.slope * scores.astype(float) + self.intercept))


def calibrate(
    scores: NDArray[Any], match: NDArray[np.bool_], false_accept_rate: float, held_out: bool
) -> Calibration:
    """Fit to the scores of known pairs. A score above the threshold is a match."""
    threshold = np.quantile(scores[~match], 1 - false_accept_rate, method="higher")
    # The same number of quantiles from each side gives even odds, and bounds the work.
    count = min(_QUANTILES, len(scores))
    levels = (np.arange(count) + 0.5) / count
    sample = np.concatenate([np.quantile(scores[side], levels) for side in (~match, match)])
    curve = LogisticRegression(C=10).fit(sample[:, None], np.repeat([0, 1], count))
    return Calibration(
        float(threshold), false_accept_rate, curve.coef_.item(), curve.intercept_.item(), held_out
    )
