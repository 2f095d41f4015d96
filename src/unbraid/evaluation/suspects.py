"""Which image of a mistaken pair is the likelier to have a wrong label."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from unbraid.data.factors import Rows
from unbraid.evaluation.scoring import ScoredData
from unbraid.metrics import sample_rows


class Suspect(NamedTuple):
    """An image that scores higher with the images of another value than with those of its own."""

    margin: float
    row: int
    rival: int  # a row of that other value


def find_suspect(scored: ScoredData, name: str, pair: Rows) -> Suspect | None:
    """None if each fits its own value best, and the mistake is then likely the model's."""
    factor, found = scored.factors[name], []
    others = sample_rows(factor)
    for row, scores in zip(pair, scored.scorers[name].table(pair, others), strict=True):
        match, differ = factor.relate(np.full(len(others), row), others)
        if match.any() and differ.any():
            means = pd.Series(scores[differ]).groupby(factor.sets[others[differ]]).mean()
            rival = others[factor.sets[others] == means.idxmax()][0]
            found.append(Suspect(means.max() - scores[match].mean(), int(row), int(rival)))
    return max((each for each in found if each.margin > 0), default=None)
