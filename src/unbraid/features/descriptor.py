"""What every descriptor provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Generator, Tensor, nn


class Descriptor(nn.Module, ABC):
    """Many fixed features of a picture, which go past the machine into the subject's code.

    As visible units they match worse: a few dozen subjects are told apart by a few of their
    directions, and training discards the rest, which new subjects need.
    """

    kind: ClassVar[str]  # in a stored model
    n_features: int

    def __init__(self, shape: Sequence[int]) -> None:
        """For grey or colour pictures, (C, H, W)."""
        super().__init__()

    @abstractmethod
    def fit(self, pictures: Tensor, generator: Generator) -> None:
        """Find its weights, without labels."""

    @abstractmethod
    def forward(self, pictures: Tensor, bfloat16: bool = False) -> Tensor:
        """(N, n_features), from pictures in 0..1."""
