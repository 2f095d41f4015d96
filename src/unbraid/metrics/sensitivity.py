"""How much each unit of a code follows one factor."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.data.blocks import take
from unbraid.data.factors import Factor
from unbraid.metrics.comparisons import sample_rows


def explained_variance(codes: NDArray[Any], factor: Factor) -> NDArray[np.float64]:
    """The share of each unit's variance that lies between the factor's values.

    It is an adjusted R², so a factor with many values gains nothing by chance.
    """
    rows = sample_rows(factor)
    units, sets = pd.DataFrame(take(codes, rows), dtype=float), factor.sets[rows]
    residuals = units - units.groupby(sets).transform("mean")
    within = (residuals**2).sum() / (len(rows) - len(np.unique(sets)))
    return (1 - within / units.var()).fillna(0).clip(0, 1).to_numpy()
