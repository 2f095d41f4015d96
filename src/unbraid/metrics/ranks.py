"""The measures of re-identification: each query ranks a gallery."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.data.factors import Mask
from unbraid.errors import InputError

_MAX_RANK = 50
_MIN_STRANGERS = 20
_SHARES_LET_IN = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)


@dataclass(frozen=True)
class Ranking:
    """Averages over the queries whose subject is in the gallery. A tie counts against a match."""

    rank_1: float
    rank_5: float
    rank_10: float
    mean_average_precision: float
    cmc: list[float]  # the share with a match among the first 1, 2, 3 and so on
    # The open-set curve: the share whose best hit is right, and passes the threshold that lets in
    # at most this share of strangers.
    strangers_let_in: list[float]
    named_rightly: list[float]
    n_queries: int
    n_strangers: int  # 0 if they were too few, and every query stood in with its subject left out
    n_left_out: int  # queries whose gallery has no match, or nothing else


def ranking(queries: Iterable[tuple[NDArray[Any], Mask]]) -> Ranking:
    """From each query's scores against its gallery, and which of those are matches."""
    ranks, precisions, best, rivals, strangers = [], [], [], [], []
    n_asked = 0
    for scores, match in queries:
        n_asked += 1
        own, others = np.sort(-scores[match]), np.sort(-scores[~match])
        if not len(others):
            continue
        if not len(own):
            strangers.append(-others[0])
            continue
        right, wrong = (np.searchsorted(side, own, side="right") for side in (own, others))
        ranks.append(1 + wrong[0])
        precisions.append(np.mean(right / (right + wrong)))
        best.append(-own[0])
        rivals.append(-others[0])
    if not ranks:
        raise InputError("No query has both its own subject and another in its gallery.")
    cmc = (np.array(ranks)[:, None] <= np.arange(1, _MAX_RANK + 1)).mean(0).tolist()
    n_strangers = len(strangers) if len(strangers) >= _MIN_STRANGERS else 0
    bars = [*sorted(strangers if n_strangers else strangers + rivals, reverse=True), -np.inf]
    shares = [share for share in _SHARES_LET_IN if share * (len(bars) - 1) >= 1]
    named = np.where(np.array(ranks) == 1, best, -np.inf)
    return Ranking(
        rank_1=cmc[0],
        rank_5=cmc[4],
        rank_10=cmc[9],
        mean_average_precision=float(np.mean(precisions)),
        cmc=cmc,
        strangers_let_in=shares,
        named_rightly=[float((named > bars[int(s * (len(bars) - 1))]).mean()) for s in shares],
        n_queries=len(ranks),
        n_strangers=n_strangers,
        n_left_out=n_asked - len(ranks),
    )
