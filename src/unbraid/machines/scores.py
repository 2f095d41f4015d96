"""Eq. 10 and 11 of Susskind et al., arranged for scoring each image against many others."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.machines.matching import MatchingMachine
from unbraid.products import product

# The products of this many pairs fit in a processor's cache.
_BLOCK_PAIRS = 1024
_BLOCK_ROWS = 32


class Half(NamedTuple):
    """All that one image adds to the score of any pair that it is in."""

    responses: Tensor  # (..., F), or (..., 2F) for both orders
    cost: Tensor  # (...)

    def rows(self, index: slice | Tensor) -> "Half":
        if isinstance(index, slice):
            return Half(self.responses[index], self.cost[index])
        # Several times faster than indexing, and its gradient is summed in a fixed order.
        responses, cost = (
            functional.embedding(index, part) for part in (self.responses, self.cost[:, None])
        )
        return Half(responses, cost[..., 0])

    def column(self) -> "Half":
        """With an axis added, to broadcast against each row's own candidates."""
        return Half(self.responses[:, None], self.cost[:, None])


class PairScore:
    """Higher is more alike: Eq. 10 without ``log Z``, or if ``normalised``, minus Eq. 11.

    In Eq. 11 the quadratic terms cancel, which leaves ``G(x, y) + G(y, x) − G(x, x) − G(y, y)``.
    So both are a term that needs the two images, less a cost for each.
    """

    def __init__(self, machine: MatchingMachine, normalised: bool) -> None:
        self.machine = machine
        self.normalised = normalised
        # A symmetric machine's G already holds both orders, and Eq. 11 has it twice.
        self._repeats = 2 if normalised and machine.symmetric else 1

    def first(self, x: Tensor) -> Half:
        if self.normalised:
            return self._in_both_orders(x, self.machine.V, self.machine.W)
        return Half(product(x, self.machine.x_filters), self.machine.x_containment(x))

    def second(self, y: Tensor) -> Half:
        if self.normalised:
            return self._in_both_orders(y, self.machine.W, self.machine.V)
        return Half(product(y, self.machine.y_filters), self.machine.y_containment(y))

    def __call__(self, first: Half, second: Half) -> Tensor:
        """The scores of pairs. Leading axes broadcast."""
        affinity = self.machine.affinity(first.responses * second.responses)
        return self._repeats * (affinity - (first.cost + second.cost))

    @torch.no_grad()
    def table(self, first: Half, second: Half) -> Tensor:
        """Every row of ``first`` against every row of ``second``, a block at a time."""
        scores = first.cost.new_empty(len(first.cost), len(second.cost))
        height = min(len(scores), max(_BLOCK_ROWS, _BLOCK_PAIRS // scores.shape[1]))
        width = _BLOCK_PAIRS // height
        for top in range(0, len(scores), height):
            rows = slice(top, top + height)
            column = first.rows(rows).column()
            for left in range(0, scores.shape[1], width):
                columns = slice(left, left + width)
                scores[rows, columns] = self(column, second.rows(columns))
        return scores

    @torch.no_grad()
    def chosen(self, first: Half, second: Half, candidates: Tensor) -> Tensor:
        """Each row of ``first`` against its own (N, n) ``candidates``, rows of ``second``."""
        scores = first.cost.new_empty(candidates.shape)
        height = max(1, _BLOCK_PAIRS // candidates.shape[1])
        for top in range(0, len(scores), height):
            rows = slice(top, top + height)
            scores[rows] = self(first.rows(rows).column(), second.rows(candidates[rows]))
        return scores

    def _in_both_orders(self, images: Tensor, filters: Tensor, others: Tensor) -> Half:
        responses, swapped = product(images, filters), product(images, others)
        own = self.machine.affinity(responses * swapped)
        return Half(torch.cat([responses, swapped], dim=1), own)
