"""What every renderer provides, and the plainest one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import validate_call
from torch import Generator, Tensor, nn

from unbraid.features import FirstLayer
from unbraid.objectives.batch import Shard
from unbraid.renderers.change import Change

Rows: TypeAlias = NDArray[np.int64]
Value: TypeAlias = str | int | float | bool
# Where each picture stands in each factor. Half way between two states is half the change.
States: TypeAlias = Mapping[str, Tensor]


class Model(Protocol):
    """What a renderer may ask of the model that made the codes."""

    def features(self, scaled: Tensor) -> Tensor: ...

    def decode(self, codes: Mapping[str, Tensor]) -> Tensor: ...

    def gains(self, scaled: Tensor) -> Tensor: ...

    def amplified(self, scaled: Tensor, gains: Tensor) -> Tensor: ...

    def exposed_like(self, drawn: Tensor, scaled: Tensor) -> Tensor: ...


class Column(NamedTuple):
    """The labels of one factor."""

    labels: Rows  # each row's place in ``values``, or −1
    values: list[Value]
    is_number: bool


class Examples(NamedTuple):
    """What a renderer learns from. Pictures are (N, C, H, W) in 0..1."""

    model: Any
    layer: FirstLayer
    pictures: Callable[[Rows], Tensor]
    codes: Callable[[Rows], dict[str, Tensor]]
    rows: Rows  # those to train on, each of which has another of its subject
    held_out: Rows  # to calibrate on
    subject: str
    subjects: Rows  # a number for each row
    columns: Mapping[str, Column]  # the other labelled factors
    partners: Mapping[str, Callable[[Rows, np.random.Generator], Rows]]  # rows alike in a factor
    steps: int | None  # of gradient descent, if the user asked for them
    max_side: int
    seed: int
    shard: Callable[[int], Shard]
    isolated: Callable[[], AbstractContextManager[None]]  # in which to make modules
    train: Callable[[nn.Module, Callable[[int], Mapping[str, Tensor]]], object]


class Renderer(nn.Module, ABC):
    kind: ClassVar[str]  # in a stored model
    is_slow: ClassVar[bool] = False  # to fit, so that it is tried only where no other suits
    needs_cpu: ClassVar[bool] = False
    needs_machine: ClassVar[bool] = True  # whether it draws from what training taught that

    @classmethod
    @abstractmethod
    def fit(cls, examples: Examples, previous: "Renderer | None") -> "Renderer | None":
        """One for these examples, if they suit it. ``previous`` is an earlier one of its kind."""

    @classmethod
    def expected_bytes(cls, shape: Sequence[int], n_rows: int) -> int:
        """Roughly what it adds to a stored model, if that is much."""
        return 0

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        validate_call(cls.__init__)(renderer := cls.__new__(cls), **config)
        return renderer

    def config(self) -> dict[str, Any]:
        """Constructor arguments, as JSON."""
        return {}

    def locate(
        self,
        model: Model,
        pictures: Tensor,
        codes: States,
        asked: States | None = None,
        shown: Mapping[str, Sequence[Value]] | None = None,
    ) -> States:
        """The pictures' states. ``shown`` are their values, as far as the model tells them.

        Where it is in doubt, it favours any states that are ``asked`` for.
        """
        return codes

    def state_at(self, name: str, value: Value) -> Tensor | None:
        """The (1, ...) state that a labelled value has, unless states are codes."""
        return None

    def sample(self, count: int, generator: Generator) -> Tensor | None:
        """Pictures of new subjects, if it has a model of them."""
        return None

    def find_change(self, model: Model, pictures: Tensor, before: States, after: States) -> Change:
        """What `draw` does, in a form that keeps a larger picture's own detail."""
        old, new = (self.draw(model, pictures, before, each) for each in (before, after))
        return Change.adding(new - old)

    @abstractmethod
    def draw(self, model: Model, pictures: Tensor, before: States, after: States) -> Tensor:
        """The pictures, which are in the states ``before``, as they would be ``after``."""


class Decoder(Renderer):
    """The machine's own expected input, from the codes alone."""

    kind = "decoder"

    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def fit(cls, examples: Examples, previous: Renderer | None) -> Self | None:
        return cls() if examples.layer.draws else None

    def draw(self, model: Model, pictures: Tensor, before: States, after: States) -> Tensor:
        return model.exposed_like(model.decode(after), pictures)
