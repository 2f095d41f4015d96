"""What every renderer provides, and the plainest one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import validate_call
from torch import Tensor, nn

from unbraid.features import FirstLayer
from unbraid.objectives import Shard

Rows: TypeAlias = NDArray[np.int64]
# Where each picture stands in each factor. Half way between two states is half the change.
States: TypeAlias = Mapping[str, Tensor]


class Model(Protocol):
    """What a renderer may ask of the model that made the codes."""

    layer: FirstLayer

    def decode(self, codes: Mapping[str, Tensor]) -> Tensor: ...


class Examples(NamedTuple):
    """What a renderer learns from. Pictures are (N, C, H, W) in 0..1."""

    model: Model
    pictures: Callable[[Rows], Tensor]
    visible: Callable[[Rows], Tensor]
    codes: Callable[[Rows], dict[str, Tensor]]
    rows: Rows  # those to train on, each of which has another of its subject
    subject: str
    partners: Mapping[str, Callable[[Rows, np.random.Generator], Rows]]  # rows alike in a factor
    steps: int
    max_side: int
    seed: int
    shard: Callable[[int], Shard]
    isolated: Callable[[], AbstractContextManager[None]]  # in which to make modules
    train: Callable[[nn.Module, Callable[[int], Mapping[str, Tensor]]], object]


class Renderer(nn.Module, ABC):
    kind: ClassVar[str]  # in a stored model

    @classmethod
    @abstractmethod
    def fit(cls, examples: Examples, previous: "Renderer | None") -> "Renderer | None":
        """One for these examples, if they suit it. ``previous`` is an earlier one of its kind."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        validate_call(cls.__init__)(renderer := cls.__new__(cls), **config)
        return renderer

    def config(self) -> dict[str, Any]:
        """Constructor arguments, as JSON."""
        return {}

    @abstractmethod
    def draw(self, model: Model, pictures: Tensor, before: States, after: States) -> Tensor:
        """The pictures, which are in the states ``before``, as they would be ``after``."""


class Decoder(Renderer):
    """The machine's own expected input, from the codes alone."""

    kind = "decoder"

    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def fit(cls, examples: Examples, previous: Renderer | None) -> Self:
        return cls()

    def draw(self, model: Model, pictures: Tensor, before: States, after: States) -> Tensor:
        return model.decode(after)
