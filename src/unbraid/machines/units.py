"""The kinds of stochastic unit. Each turns its total input into a distribution."""

from typing import Protocol

import torch
from torch import Generator, Tensor
from torch.nn import functional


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
        # Several times faster than torch.bernoulli.
        return (torch.empty_like(mean).uniform_(generator=generator) < mean).to(mean.dtype)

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
        race = mean / torch.empty_like(mean).exponential_(generator=generator)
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
        return mean + torch.empty_like(mean).normal_(generator=generator)

    def self_energy(self, state: Tensor) -> Tensor:
        return state.square().sum(1) / 2

    def surprise(self, total_input: Tensor, state: Tensor) -> Tensor:
        return (state - total_input).square() / 2


BINARY = Binary()
VISIBLE_UNITS: dict[str, Units] = {"binary": BINARY, "gaussian": Gaussian()}
LABEL_UNITS: dict[str, DiscreteUnits] = {"softmax": Softmax(), "binary": BINARY}
