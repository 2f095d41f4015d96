"""From scores to verdicts, in the same way for every model and for search."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.errors import InputError, InputWarning, argument
from unbraid.io.blocks import Array
from unbraid.metrics import Calibration


@dataclass(frozen=True, eq=False)
class Verification:
    """Verdicts on pairs, with their evidence. The arrays have one entry for each pair."""

    match: NDArray[np.bool_]  # score > threshold, and familiar
    score: Array
    probability: NDArray[np.float64]  # of a match, from even odds; NaN if not calibrated
    threshold: float
    factor: str
    familiar: NDArray[np.bool_]  # whether both inputs are like the training data

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each pair's verdict in JSON's types, where an unknown probability is None."""
        columns = (
            self.match.tolist(),
            self.score.tolist(),
            self.probability.tolist(),
            self.familiar.tolist(),
        )
        return [
            {
                "factor": self.factor,
                "match": match,
                "score": score,
                "threshold": self.threshold,
                "probability": None if np.isnan(probability) else probability,
                "familiar": familiar,
            }
            for match, score, probability, familiar in zip(*columns, strict=True)
        ]

    def to_frame(self) -> pd.DataFrame:
        """A row for each pair."""
        return pd.DataFrame(self.to_dicts())

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20)


def choose_threshold(factor: str, calibration: Calibration | None, given: float | None) -> float:
    """The threshold that was ``given``, or else the calibrated one."""
    if given is not None:
        if not np.isfinite(given):
            raise InputError(f"{argument('threshold')} must be a finite number; got {given!r}.")
        return float(given)
    if calibration is None:
        raise InputError(f"{factor!r} had no labels or pairs to calibrate on. Give a threshold.")
    if not calibration.held_out:
        warnings.warn(
            f"The threshold for {factor!r} comes from training images, or from an earlier fit, so "
            "new images will match less reliably. Fit with more data held out.",
            InputWarning,
            stacklevel=3,
        )
    return calibration.threshold
