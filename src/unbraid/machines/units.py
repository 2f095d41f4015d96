"""The kinds of stochastic unit. Each turns its total input into a distribution."""

from typing import Protocol

import torch
from torch import Generator, Tensor
from torch.nn import functional

_LEVELS = 1 << 16
_MAX_MULTIPLIED = 120  # numbers of at least ½, whose product float32 must still hold


class Units(Protocol):
    """A layer of units with ``P(x) ∝ exp(x · input − self_energy(x))``. Tensors are (N, units)."""

    def mean(self, total_input: Tensor) -> Tensor:
        """The expected state."""

    def sample(self, mean: Tensor, generator: Generator | None) -> Tensor:
        """Draw a state from the distribution with this mean."""

    def self_energy(self, state: Tensor) -> Tensor | float:
        """The part of the energy that involves no weight, per row."""

    def surprise(self, total_input: Tensor, state: Tensor) -> Tensor:
        """``−log P(state)`` up to a constant, unit by unit."""


class DiscreteUnits(Units, Protocol):
    """Units that can be summed out, and so can be hidden."""

    def entropy(self, mean: Tensor) -> Tensor:
        """The entropy of the distribution with this mean, per row."""


class Binary:
    """Independent units that are 0 or 1."""

    def mean(self, total_input: Tensor) -> Tensor:
        return torch.sigmoid(total_input)

    def sample(self, mean: Tensor, generator: Generator | None) -> Tensor:
        return uniform(mean, generator).lt_(mean).to(mean.dtype)

    def self_energy(self, state: Tensor) -> float:
        return 0.0

    def surprise(self, total_input: Tensor, state: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(total_input, state, reduction="none")

    def entropy(self, mean: Tensor) -> Tensor:
        return -(torch.xlogy(mean, mean) + torch.xlogy(1 - mean, 1 - mean)).sum(1)


class Softmax:
    """Units of which exactly one is on."""

    def mean(self, total_input: Tensor) -> Tensor:
        return torch.softmax(total_input, dim=1)

    def sample(self, mean: Tensor, generator: Generator | None) -> Tensor:
        # Unlike torch.multinomial this lets NaN through, for the training loop to report.
        race = mean / torch.empty_like(widened(mean)).exponential_(generator=generator)
        return functional.one_hot(race.argmax(1), mean.shape[1]).to(mean.dtype)

    def self_energy(self, state: Tensor) -> float:
        return 0.0

    def surprise(self, total_input: Tensor, state: Tensor) -> Tensor:
        return -state * torch.log_softmax(total_input, dim=1)

    def entropy(self, mean: Tensor) -> Tensor:
        return -torch.xlogy(mean, mean).sum(1)


class Gaussian:
    """Independent real units of variance one."""

    def mean(self, total_input: Tensor) -> Tensor:
        return total_input

    def sample(self, mean: Tensor, generator: Generator | None) -> Tensor:
        noise = torch.empty_like(widened(mean)).normal_(generator=generator)
        return noise.to(mean.dtype).add_(mean)

    def self_energy(self, state: Tensor) -> Tensor:
        return state.square().sum(1) / 2

    def surprise(self, total_input: Tensor, state: Tensor) -> Tensor:
        return (state - total_input).square() / 2


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least. Sums and differences need more digits than bfloat16 has."""
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def uniform(like: Tensor, generator: Generator | None) -> Tensor:
    """Uniform numbers between 0 and 1 in the shape of ``like``, good to one part in 65,536.

    A processor draws random numbers one at a time, so each 64-bit draw is cut into four.
    """
    if not like.is_cpu:
        return torch.rand(like.shape, generator=generator, device=like.device)
    words = torch.empty(-(-like.numel() // 4), dtype=torch.int64)
    levels = words.random_(-(2**63), None, generator=generator).view(torch.int16)[: like.numel()]
    return levels.view(like.shape).float().add_((_LEVELS + 1) / 2).mul_(1 / _LEVELS)


def softplus_sum(total_input: Tensor) -> Tensor:
    """``Σ log(1 + exp t)`` along the last axis: what summing out binary units leaves."""
    t = widened(total_input)
    if t.requires_grad:
        return functional.softplus(t).sum(-1)
    # As Σ max(t, 0) − log Π σ(|t|), which takes a logarithm for many units at once.
    size = t.abs()
    total = (t.sum(-1) + size.sum(-1)) / 2
    for part in size.sigmoid_().chunk(-(-t.shape[-1] // _MAX_MULTIPLIED), dim=-1):
        total -= part.prod(-1).log()
    return total


BINARY = Binary()
VISIBLE_UNITS: dict[str, Units] = {"binary": BINARY, "gaussian": Gaussian()}
LABEL_UNITS: dict[str, DiscreteUnits] = {"softmax": Softmax(), "binary": BINARY}
