"""What an objective is given at each step."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import torch
from torch import Generator, Tensor


class Relation(NamedTuple):
    """Which rows of a batch match in one factor, and which differ: two (N, N) boolean masks.

    A pair in neither is unknown, and so is a row with itself. For a factor that is a number,
    ``gaps`` holds each pair's difference in standard deviations.
    """

    match: Tensor
    differ: Tensor
    gaps: Tensor | None = None


class Batch(NamedTuple):
    """Visible units, and all that is known about them."""

    visible: Tensor  # (N, D), augmented and noisy
    clean: Tensor  # (N, D), the same rows as a decoder should draw them
    relations: dict[str, Relation]  # for each supervised group
    labels: dict[str, Tensor]  # (N, L) for each group with label units; NaN where unknown


class Shard(Protocol):
    """The rows of a batch that this process works on, where several divide it."""

    @property
    def own(self) -> slice: ...

    @property
    def weight(self) -> float:
        """For a loss that is a mean over these rows."""

    def gather(self, rows: Tensor) -> Tensor:
        """The whole batch, from each process's own rows."""


class Whole:
    """The shard of a process that works alone."""

    own, weight = slice(None), 1.0

    def __init__(self, n_rows: int) -> None:
        pass

    def gather(self, rows: Tensor) -> Tensor:
        return rows


Divide: TypeAlias = Callable[[int], Shard]


def draw_partners(allowed: Tensor, generator: Generator | None) -> Tensor:
    """For each row, a random one that the (N, N) mask allows; itself where it allows none."""
    draws = torch.rand(allowed.shape, generator=generator, device=allowed.device) + allowed
    own = torch.arange(len(allowed), device=allowed.device)
    return torch.where(allowed.any(1), draws.argmax(1), own)
