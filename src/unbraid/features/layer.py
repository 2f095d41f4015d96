"""What every first layer provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn


class FirstLayer(nn.Module, ABC):
    """Maps inputs in 0..1, (N, C, H, W) or (N, D), to visible units and back.

    Inputs pass through `prepare` once, then through augmentation and `encode` at every step.
    Any parameters are trained with the machine.
    """

    kind: ClassVar[str]  # its name in a stored model
    units: ClassVar[str]  # the kind of visible unit that its output is

    @property
    @abstractmethod
    def n_visible(self) -> int:
        """The width of `encode`'s output. Known after `fit`."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Constructor arguments, as JSON, for a layer that can load this one's state."""

    def prepare(self, inputs: Tensor) -> Tensor:
        """Fixed preprocessing that leaves an image an image."""
        return inputs

    def fit(self, prepared: Tensor, seed: int) -> None:
        """Learn whatever is learned before the machine is, from a sample of the inputs."""

    @abstractmethod
    def encode(self, prepared: Tensor) -> Tensor:
        """Visible units, (N, n_visible)."""

    @abstractmethod
    def decode(self, visible: Tensor) -> Tensor:
        """The inputs that these visible units stand for."""
