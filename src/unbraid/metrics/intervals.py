"""95% confidence intervals over subjects, by the jackknife.

Images of one subject succeed and fail together, so a million pairs of ten people are worth little
more than ten observations. Each replicate leaves out one block of whole subjects.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, stdtrit

from unbraid.data.factors import UNKNOWN, Factor, Mask, Rows
from unbraid.metrics.comparisons import Comparisons

Interval: TypeAlias = tuple[float, float] | tuple[None, None]

_BLOCKS, _MIN_BLOCKS = 20, 3
_BINS = 2048


def subject_blocks(subject: Factor | None, n_rows: int) -> Rows:
    """Each row's block. A row whose subject is unknown counts as a subject of its own."""
    sets = np.full(n_rows, UNKNOWN) if subject is None else subject.sets
    numbers = np.unique(
        np.where(sets == UNKNOWN, -1 - np.arange(n_rows), sets), return_inverse=True
    )
    return np.random.default_rng(0).permutation(len(numbers[0]))[numbers[1]] % _BLOCKS


def auroc_interval(area: float, scores: NDArray[Any], pairs: Comparisons, blocks: Rows) -> Interval:
    """About ``area``, which is the AUROC of these pairs' scores."""
    # Counts in fine bins stand for the ranks, which would need sorting anew for each block.
    edges = np.quantile(scores[pairs.match], np.linspace(0, 1, _BINS))
    keys = pairs.match * (_BINS + 1) + edges.searchsorted(scores, side="right")
    first, second = (blocks.astype(np.int8)[side] for side in pairs[:2])
    present, counts = np.union1d(first, second), np.bincount(keys, minlength=2 * (_BINS + 1))
    replicates = []
    for block in present:
        dropped = np.bincount(keys[(first == block) | (second == block)], minlength=len(counts))
        others, matches = (counts - dropped).reshape(2, -1)
        if not (others.any() and matches.any()):
            return None, None
        replicates.append(matches @ (others.cumsum() - others / 2) / others.sum() / matches.sum())
    return _interval(area, replicates)


def share_interval(right: Mask, blocks: Rows) -> Interval:
    """About the mean of ``right``, whose entries come from these blocks."""
    if len(present := np.unique(blocks)) < _MIN_BLOCKS:
        return None, None
    return _interval(right.mean(), [right[blocks != block].mean() for block in present])


def _interval(value: float, replicates: list[float]) -> Interval:
    """On the logit scale, which keeps it within 0 to 1 and skews it as such figures are skewed."""
    count = len(replicates)
    if count < _MIN_BLOCKS or not 0 < value < 1:
        return None, None  # With no mistake to resample, a zero width would claim certainty.
    error = np.sqrt((count - 1) * np.var(replicates))
    reach = stdtrit(count - 1, 0.975) * error / (value * (1 - value))
    return float(expit(logit(value) - reach)), float(expit(logit(value) + reach))
