"""The pairs of rows on which a factor is measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unbraid.data.factors import UNKNOWN, Factor, Mask, Rows
from unbraid.io.blocks import take

MAX_ROWS = 1500  # about a million pairs
MAX_SCORED_ROWS = 10_000  # for a share of rows, which is then good to a point
_MIN_SETS, _CROSSED_ROWS = 100, 400
_BLOCK = 8192
_TABLE_ROWS = 32

# From two lists of row numbers to the score of each of the first against each of the second.
Table: TypeAlias = Callable[[Rows, Rows], NDArray[np.float32]]


class Comparisons(NamedTuple):
    """Pairs of row numbers, and whether each is a match."""

    first: Rows
    second: Rows
    match: Mask
    sampled: bool = False  # whether rows were left out to bound the work

    @property
    def usable(self) -> bool:
        """Whether there are both matches and non-matches."""
        return bool(self.match.any() and not self.match.all())

    def renumbered(self) -> tuple[Rows, "Comparisons"]:
        """The rows that are in a pair, and the pairs as places among those."""
        used = np.zeros(max(self.first.max(), self.second.max()) + 1, dtype=bool)
        used[self.first] = used[self.second] = True
        places = used.cumsum(dtype=np.int32) - 1
        pairs = self._replace(first=places[self.first], second=places[self.second])
        return np.flatnonzero(used), pairs

    def thinned(self, count: int) -> "Comparisons":
        """At most so many matches, and as many non-matches."""
        sides = (at_most(np.flatnonzero(side), count) for side in (self.match, ~self.match))
        kept = np.sort(np.concatenate([*sides]))
        return Comparisons(self.first[kept], self.second[kept], self.match[kept], self.sampled)

    def scores(self, table: Table) -> NDArray[np.float32]:
        """Each pair's score, taken from small tables that cover just these pairs."""
        scores = np.empty(len(self.first), dtype=np.float32)
        order = np.argsort(self.first, kind="stable")
        starts = np.unique(self.first[order], return_index=True)[1]
        for group in np.split(order, starts[_TABLE_ROWS::_TABLE_ROWS]):
            rows, at_row = np.unique(self.first[group], return_inverse=True)
            columns, at_column = np.unique(self.second[group], return_inverse=True)
            scores[group] = table(rows, columns)[at_row, at_column]
        return scores

    def cosines(self, codes: NDArray[Any], *, centred: bool = False) -> NDArray[np.float32]:
        """The cosine of each pair's codes, measured from their mean if ``centred``."""
        used, (first, second, *_) = self.renumbered()
        rows = take(codes, used).astype(np.float32)
        unit = unit_rows(rows - rows.mean(0) if centred else rows)
        if len(unit) <= MAX_ROWS and len(first) > len(unit) ** 2 / 30:
            return np.asarray((unit @ unit.T)[first, second])
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(first), _BLOCK))
        return np.concatenate([np.vecdot(unit[first[at]], unit[second[at]]) for at in blocks])


def unit_rows(codes: NDArray[Any]) -> NDArray[np.float32]:
    """Each row flattened and scaled to length one. A row of zeros stays so."""
    rows = codes.reshape(len(codes), -1).astype(np.float32, copy=False)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def comparisons(factor: Factor, subject: Factor | None = None) -> Comparisons:
    """All pairs that are known to match or to differ, among at most `MAX_ROWS` rows.

    For a factor other than the subject, pairs of one subject are left out where that leaves
    enough: the same smile on the same face is too easy.
    """
    rows = sample_rows(factor)
    first, second = (rows[side] for side in np.triu_indices(len(rows), k=1))
    match, differ = factor.relate(first, second)
    keep = match | differ
    if subject is not None and subject.name != factor.name:
        strangers = keep & ~replace(subject, encounters=None).relate(first, second)[0]
        if (match & strangers).any() and (differ & strangers).any():
            keep = strangers
    sampled = len(rows) < factor.set_sizes.sum()
    return Comparisons(first[keep], second[keep], match[keep], bool(sampled))


def non_matches(factor: Factor, some: Rows, others: Rows) -> Comparisons:
    """A sample of the pairs that are known to differ, with one row from each list."""
    sides = (at_most(rows[factor.sets[rows] != UNKNOWN], _CROSSED_ROWS) for rows in (some, others))
    first, second = (each.ravel() for each in np.meshgrid(*sides))
    differ = factor.relate(first, second)[1]
    return Comparisons(first[differ], second[differ], np.zeros(differ.sum(), dtype=bool))


def at_most(rows: Rows, count: int) -> Rows:
    """The rows, or a fixed sample of them."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def sample_rows(factor: Factor, count: int = MAX_ROWS, min_sets: int = _MIN_SETS) -> Rows:
    """The known rows, or a fixed sample of them that keeps matching rows together."""
    rows = np.flatnonzero(factor.sets != UNKNOWN)
    if len(rows) <= count:
        return rows
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows)
    set_order = rng.permutation(len(factor.set_sizes))[factor.sets[rows]]
    order = np.argsort(set_order, kind="stable")
    rank_in_set = np.arange(len(rows)) - np.searchsorted(set_order[order], set_order[order])
    quota = count // min(factor.n_values, min_sets)
    return np.sort(rows[order][np.argsort(rank_in_set // quota, kind="stable")[:count]])
