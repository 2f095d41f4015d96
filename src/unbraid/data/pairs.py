"""Drawing matching pairs a batch at a time, without ever listing them all."""

from typing import NamedTuple

import numpy as np

from unbraid.data.factors import UNKNOWN, Factor, Mask, Rows

_REDRAWS = 4


class DrawnPairs(NamedTuple):
    """Row numbers of pairs, and what is known of them."""

    first: Rows
    second: Rows
    match: Mask  # (n,): false for a pair that was stated to differ
    differ: Mask  # (n, n): whether first[i] is known to differ from second[j]


class PairSampler:
    """Draws pairs among the rows that ``factor`` knows about.

    A pair is two rows of one set, or with ``same_row`` a row and itself, for data whose rows
    already are pairs. Pairs of one ``subject``, if that is another factor, are avoided.
    """

    def __init__(
        self, factor: Factor, size: int, *, same_row: bool = False, subject: Factor | None = None
    ) -> None:
        self.factor = factor
        self.size = size
        self.same_row = same_row
        self.subject = None if subject is None or subject.name == factor.name else subject
        known = np.flatnonzero(factor.sets != UNKNOWN)
        self._members = known[np.argsort(factor.sets[known], kind="stable")]
        self._sizes = factor.set_sizes
        self._starts = self._sizes.cumsum() - self._sizes
        # Between even odds for sets and for rows: a few large sets must not fill every batch.
        self._odds = np.sqrt(self._sizes * (same_row | (self._sizes > 1))).cumsum()

    def draw(self, rng: np.random.Generator) -> DrawnPairs:
        """``size`` matching pairs, and a few of those that were stated to differ."""
        sets = self._odds.searchsorted(rng.uniform(0, self._odds[-1], self.size), side="right")
        places = rng.integers(self._sizes[sets])
        first = self._members[self._starts[sets] + places]
        second = first if self.same_row else self._partners(sets, places, rng)
        if self.subject is not None:
            for _ in range(_REDRAWS):
                too_easy = self.subject.relate(first, second)[0]
                second = np.where(too_easy, self._partners(sets, places, rng), second)
        if len(stated := self.factor.non_matches):
            extra = stated[rng.choice(len(stated), min(len(stated), self.size // 8 + 1), False)]
            first, second = np.append(first, extra[:, 0]), np.append(second, extra[:, 1])
        differ = self.factor.relate(first[:, None], second[None])[1]
        return DrawnPairs(first, second, ~differ.diagonal(), differ)

    def _partners(self, sets: Rows, places: Rows, rng: np.random.Generator) -> Rows:
        sizes = self._sizes[sets]
        others = (places + rng.integers(1, sizes)) % sizes
        partners: Rows = self._members[self._starts[sets] + others]
        return partners
