"""What every first layer provides."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import torch
from pydantic import validate_call
from torch import Tensor, nn

from unbraid.errors import InputError, argument

Features: TypeAlias = str | os.PathLike[str] | nn.Module
# Lowers the losses of each step by changing a module's weights.
Pretrain: TypeAlias = Callable[[nn.Module, Callable[[int], Mapping[str, Tensor]]], object]


@dataclass(frozen=True)
class LayerRecipe:
    """The settings of a first layer."""

    kind: str  # its ``name``
    units: str
    n_components: int
    max_side: int
    widths: Sequence[int] | None  # of a convolutional layer's stages, if not its usual ones


class FirstLayer(nn.Module, ABC):
    """Maps inputs in 0..1, (N, C, H, W) or (N, D), to visible units, and if it can, back.

    Training takes inputs through `preprocess` once, then through augmentation and ``forward`` at
    every step. Parameters that require a gradient learn with the machine, at
    ``learning_rate_scale`` times its rate.
    """

    kind: ClassVar[str]  # in a stored model
    name: ClassVar[str]  # in ``features``
    regime: ClassVar[str] = "fixed"  # or "learned", or "frozen" if `preprocess` does the work
    default_side: ClassVar[int] = 48  # to which it reduces images
    takes_vectors: ClassVar[bool] = False
    can_be_binary: ClassVar[bool] = False
    draws: ClassVar[bool] = True  # whether it has a `decode`
    suits_threads: ClassVar[bool] = True  # whether several batches may go through it at once
    units = "gaussian"  # the kind of visible unit that its output is
    learning_rate_scale = 1.0
    uses_cache = True  # whether it may keep features on disk, which passes no gradient

    @classmethod
    def accepts(cls, features: Features) -> bool:
        return isinstance(features, str) and features == cls.name

    @classmethod
    def side_to_read(cls, features: Features) -> int | None:
        """The size up to which it has use for a file's detail, if that is not the usual one."""
        return None

    @classmethod
    def create(
        cls, features: Features, shape: tuple[int, ...], recipe: LayerRecipe, resizes: bool
    ) -> "FirstLayer":
        """A new layer for inputs of ``shape``. If it ``resizes``, the user chose that shape."""
        return cls(shape, recipe.n_components, recipe.max_side)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], module: nn.Module | None) -> "FirstLayer":
        """A layer that can load the state of one with this `config`."""
        if module is not None:
            raise InputError(f"This model's first layer is {cls.kind!r}. Leave features out.")
        layer = cls.__new__(cls)
        validate_call(cls.__init__)(layer, **config)
        return layer

    @property
    @abstractmethod
    def n_visible(self) -> int:
        """The width of its output. Known after `fit`."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Constructor arguments, as JSON."""

    def preprocess(self, inputs: Tensor) -> Tensor:
        """Fixed work. Augmentation needs it to leave an image an image."""
        return inputs

    def fit(self, preprocessed: Tensor, seed: int, pretrain: Pretrain) -> None:
        """Learn whatever is learned before the machine is, from a sample of the inputs."""

    @abstractmethod
    def forward(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        """Visible units, (N, n_visible). With ``bfloat16`` it may compute in that on the way."""

    def target(self, preprocessed: Tensor, augmented: Tensor) -> Tensor:
        """What the machine should draw for these inputs, given their units after augmentation.

        It carries no gradient: a learned layer could otherwise make itself easy to draw.
        """
        return self.forward(preprocessed).detach()

    def decode(self, visible: Tensor) -> Tensor:
        """The inputs that these visible units stand for."""
        raise InputError(
            f"The {self.kind!r} first layer cannot draw pictures. Fit a model with "
            f"{argument('features', 'conv')} for that, or with 'pixels' or 'rbm'."
        )


def autocast(enabled: bool, inputs: Tensor) -> AbstractContextManager[Any]:
    """To bfloat16. Otherwise any autocasting of the caller's stays as it is."""
    return torch.autocast(inputs.device.type, torch.bfloat16) if enabled else nullcontext()
