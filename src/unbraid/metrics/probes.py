"""How much a linear classifier can read from a code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from unbraid.data.factors import UNKNOWN, Rows

_MAX_FITTING_ROWS = 2000


def probe_accuracy(
    codes: NDArray[Any], labels: Rows, splits: Sequence[tuple[Rows, Rows]]
) -> tuple[float, float] | None:
    """Accuracy over (rows to fit on, rows to score) splits, and the commonest label's share.

    Unknown labels are skipped, and so are labels that the probe was shown no example of. None if
    that leaves nothing to score.
    """
    truth, guesses = [], []
    for fitting, scoring in splits:
        fitting = fitting[labels[fitting] != UNKNOWN]
        fitting = np.random.default_rng(0).permutation(fitting)[:_MAX_FITTING_ROWS]
        scoring = scoring[np.isin(labels[scoring], labels[fitting])]
        if len(scoring) and 1 < len(np.unique(labels[fitting])) <= len(fitting) / 2:
            probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, tol=1e-3))
            with threadpool_limits(1):  # Products this small run far slower on several threads.
                probe.fit(codes[fitting], labels[fitting])
            truth.append(labels[scoring])
            guesses.append(probe.predict(codes[scoring]))
    if not truth:
        return None
    actual = np.concatenate(truth)
    accuracy = (np.concatenate(guesses) == actual).mean()
    return float(accuracy), float(np.bincount(actual).max() / len(actual))
