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


class Partners:
    """Finds, for any row, another that matches it in one factor."""

    def __init__(self, factor: Factor) -> None:
        known = np.flatnonzero(factor.sets != UNKNOWN)
        self.sets, self.sizes = factor.sets, factor.set_sizes
        self.members = known[np.argsort(factor.sets[known], kind="stable")]  # set by set
        self.starts = self.sizes.cumsum() - self.sizes
        self.rows = known[self.sizes[factor.sets[known]] > 1]  # those that have a partner
        self._places = np.zeros_like(factor.sets)
        self._places[self.members] = np.arange(len(known)) - self.starts[factor.sets[self.members]]

    def draw(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """A random partner for each row, or the row itself if it has none."""
        known = self.sets[rows] != UNKNOWN
        sets, partners = self.sets[rows[known]], rows.copy()
        places = self._places[rows[known]] + rng.integers(1, self.sizes[sets].clip(min=2))
        partners[known] = self.members[self.starts[sets] + places % self.sizes[sets]]
        return partners


class PairSampler:
    """Draws pairs among the rows that ``factor`` knows about.

    A pair is two rows of one set, or with ``same_row`` a row and itself, for data whose rows
    already are pairs. Pairs of one ``subject``, if that is another factor, are avoided,
    and so are those of one encounter.
    """

    def __init__(
        self, factor: Factor, size: int, *, same_row: bool = False, subject: Factor | None = None
    ) -> None:
        self.factor = factor
        self.size = size
        self.same_row = same_row
        self.subject = None if subject is None or subject.name == factor.name else subject
        self._partners = Partners(factor)
        sizes = self._partners.sizes
        # Between even odds for sets and for rows: a few large sets must not fill every batch.
        self._odds = np.sqrt(sizes * (same_row | (sizes > 1))).cumsum()

    def draw(self, rng: np.random.Generator) -> DrawnPairs:
        """``size`` matching pairs, and a few of those that were stated to differ."""
        sets = self._odds.searchsorted(rng.uniform(0, self._odds[-1], self.size), side="right")
        partners = self._partners
        first = partners.members[partners.starts[sets] + rng.integers(partners.sizes[sets])]
        second = first if self.same_row else partners.draw(first, rng)
        alike = self.subject.sets if self.subject else self.factor.encounters
        if alike is not None:
            for _ in range(_REDRAWS):
                too_easy = (alike[first] == alike[second]) & (alike[first] != UNKNOWN)
                second = np.where(too_easy, partners.draw(first, rng), second)
        if len(stated := self.factor.non_matches):
            extra = stated[rng.choice(len(stated), min(len(stated), self.size // 8 + 1), False)]
            first, second = np.append(first, extra[:, 0]), np.append(second, extra[:, 1])
        differ = self.factor.relate(first[:, None], second[None])[1]
        return DrawnPairs(first, second, ~differ.diagonal(), differ)
