"""How well scores tell matches from non-matches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Roc:
    """Three readings of one ROC curve."""

    auroc: float
    equal_error_rate: float
    true_accepts_at_1_percent: float  # at no more than 1% false accepts


def roc_curve(scores: NDArray[Any], match: NDArray[np.bool_]) -> list[NDArray[np.float64]]:
    """False and true accepts at every threshold. Plain sorts are many times faster than ranks."""
    sides, levels = (np.sort(scores[~match]), np.sort(scores[match])), np.unique(scores)
    return [np.append(0, len(side) - side.searchsorted(levels)[::-1]) / len(side) for side in sides]


def roc(scores: NDArray[Any], match: NDArray[np.bool_]) -> Roc:
    """Higher scores should mean a match."""
    false_accepts, true_accepts = roc_curve(scores, match)
    return Roc(
        float(np.trapezoid(true_accepts, false_accepts)),
        float(np.interp(1, false_accepts + true_accepts, false_accepts)),
        float(true_accepts[false_accepts <= 0.01].max()),
    )


def auroc(scores: NDArray[Any], match: NDArray[np.bool_]) -> float:
    """The chance that a match outscores a non-match."""
    matches, others = np.sort(scores[match]), np.sort(scores[~match])
    below, up_to = (others.searchsorted(matches, side).mean() for side in ("left", "right"))
    return float((below + up_to) / 2 / len(others))
