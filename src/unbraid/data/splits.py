"""Holding out whole subjects."""

import math
from typing import NamedTuple

import numpy as np

from unbraid.data.factors import Factor, Rows

# Telling subjects apart takes two on each side of the split, and more to learn anything general.
_MIN_HELD_OUT = 2
_MIN_SUBJECTS = 6


class Split(NamedTuple):
    """Row numbers to train on and to validate on."""

    train: Rows
    validation: Rows
    by_subject: bool  # whether the validation rows are of subjects that training never sees


def hold_out(
    subject: Factor, fraction: float, rng: np.random.Generator, *, is_fixed: bool = False
) -> Split:
    """Set aside ``fraction`` of the subjects that were met twice or more.

    With fewer than six such subjects, or a fixed set of them, it sets aside that share of each
    one's rows instead. Rows whose subject is unknown are always trained on.
    """
    candidates = np.flatnonzero(subject.n_encounters > 1)
    by_subject = fraction > 0 and len(candidates) >= _MIN_SUBJECTS and not is_fixed
    if by_subject:
        count = np.clip(
            math.ceil(fraction * len(candidates)), _MIN_HELD_OUT, len(candidates) - _MIN_HELD_OUT
        )
        drawn = rng.choice(candidates, count, replace=False)
        held = np.isin(subject.sets, within_budget(drawn, candidates, subject.set_sizes, rng))
    else:
        held = np.zeros(len(subject.sets), dtype=bool)
        for candidate in candidates:
            rows = rng.permutation(np.flatnonzero(subject.sets == candidate))
            held[rows[: min(round(fraction * len(rows)), len(rows) - 2)]] = True
    return Split(np.flatnonzero(~held), np.flatnonzero(held), by_subject)


def within_budget(drawn: Rows, candidates: Rows, sizes: Rows, rng: np.random.Generator) -> Rows:
    """The subjects that were ``drawn``, or smaller ones if those hold far more than their share."""
    count, mean = len(drawn), sizes[candidates].mean()
    budget = min(2 * count, (count + len(candidates)) / 2) * mean
    if sizes[drawn].sum() <= budget:
        return drawn
    largest = max(budget / count, np.sort(sizes[candidates])[count - 1])
    return rng.choice(candidates[sizes[candidates] <= largest], count, replace=False)


def halves(split: Split, subject: Factor) -> tuple[Rows, Rows]:
    """The held-out rows in two: those that make choices, and those that measure the result.

    All of them measure, if halves would have too few subjects to tell any apart.
    """
    rows, sets = split.validation, subject.sets[split.validation]
    if not split.by_subject:
        order = rows[np.argsort(sets, kind="stable")]
        return np.sort(order[1::2]), np.sort(order[::2])
    names, owners = np.unique(sets, return_inverse=True)
    chooses = (owners % 2 == 1) & (len(names) >= 2 * _MIN_HELD_OUT)
    return rows[chooses], rows[~chooses]
