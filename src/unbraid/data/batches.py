"""Drawing batches in which rows have partners to be compared with."""

from collections.abc import Sequence

import numpy as np

from unbraid.data.factors import UNKNOWN, Factor, Rows

_ROWS_PER_SET = 4


class BatchSampler:
    """Draws batches from ``rows``, about which alone ``factors`` must know.

    A factor with few values meets matches in any batch. Each other factor gets a share of the
    batch, filled with four rows at a time from one of its sets. Rows that no such share reaches
    are drawn at random, in proportion to their number but for at most half of the batch.
    """

    def __init__(self, rows: Rows, factors: Sequence[Factor], batch_size: int) -> None:
        self.rows = rows
        self.batch_size = batch_size
        rare = [factor for factor in factors if self._partners_by_chance(factor) < _ROWS_PER_SET]
        self._sets = [sets for factor in rare if (sets := _matching_sets(factor))]
        self._non_matches = [factor.non_matches for factor in factors if len(factor.non_matches)]
        reached = [members for sets in self._sets for members in sets]
        self._others = np.setdiff1d(rows, np.concatenate(reached)) if reached else rows
        share = min(0.5, len(self._others) / len(rows)) if reached else 1.0
        self._n_others = int(np.ceil(share * batch_size))

    def draw(self, rng: np.random.Generator) -> Rows:
        """Row numbers, none twice: about ``batch_size`` of them."""
        if len(self.rows) <= self.batch_size:
            return self.rows
        parts = [_some(self._others, self._n_others, rng)]
        for sets in self._sets:
            room = (self.batch_size - self._n_others) // len(self._sets)
            for index in rng.choice(len(sets), min(max(1, room), len(sets)), replace=False):
                parts.append(_some(sets[index], _ROWS_PER_SET, rng))
                if (room := room - len(parts[-1])) <= 0:
                    break
        for pairs in self._non_matches:  # The user chose these, so they are often the hard ones.
            parts.append(_some(pairs, max(1, self.batch_size // 16), rng).ravel())
        return np.unique(np.concatenate(parts))

    def _partners_by_chance(self, factor: Factor) -> float:
        sizes = factor.set_sizes
        return float(self.batch_size * (sizes * (sizes - 1)).sum() / len(self.rows) ** 2)


def _matching_sets(factor: Factor) -> list[Rows]:
    known = np.flatnonzero(factor.sets != UNKNOWN)
    ordered = known[np.argsort(factor.sets[known], kind="stable")]
    return [rows for rows in np.split(ordered, np.cumsum(factor.set_sizes)) if len(rows) > 1]


def _some(items: Rows, count: int, rng: np.random.Generator) -> Rows:
    return items[rng.choice(len(items), min(count, len(items)), replace=False)]
