"""How much a linear classifier can read from a code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from unbraid.data.blocks import take
from unbraid.data.factors import UNKNOWN, Mask, Rows
from unbraid.metrics.comparisons import MAX_SCORED_ROWS, at_most

_MAX_FITTING_ROWS = 2000


class Probe(NamedTuple):
    """The rows that a probe was scored on, and whether it read each one's label."""

    rows: Rows
    right: Mask
    chance: float  # the commonest label's share

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


def linear_probe(
    codes: NDArray[Any], labels: Rows, splits: Sequence[tuple[Rows, Rows]]
) -> Probe | None:
    """Over (rows to fit on, rows to score) splits.

    Unknown labels are skipped, and so are labels that the probe was shown no example of. None if
    that leaves nothing to score.
    """
    scored, guesses = [], []
    for fitting, scoring in splits:
        fitting = fitting[labels[fitting] != UNKNOWN]
        fitting = np.random.default_rng(0).permutation(fitting)[:_MAX_FITTING_ROWS]
        scoring = at_most(scoring[np.isin(labels[scoring], labels[fitting])], MAX_SCORED_ROWS)
        if len(scoring) and 1 < len(np.unique(labels[fitting])) <= len(fitting) / 2:
            probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, tol=1e-3))
            with threadpool_limits(1):  # Products this small run far slower on several threads.
                probe.fit(take(codes, fitting), labels[fitting])
            scored.append(scoring)
            guesses.append(probe.predict(take(codes, scoring)))
    if not scored:
        return None
    rows = np.concatenate(scored)
    chance = np.bincount(labels[rows]).max() / len(rows)
    return Probe(rows, np.concatenate(guesses) == labels[rows], float(chance))
