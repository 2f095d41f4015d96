"""What every first layer provides."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unbraid.errors import InputError


class FirstLayer(nn.Module, ABC):
    """Maps inputs in 0..1, (N, C, H, W) or (N, D), to visible units, and if it can, back.

    Inputs pass through `prepare` once, then through augmentation and `encode` at every step.
    Parameters that require a gradient are trained with the machine.
    """

    kind: ClassVar[str]  # its name in a stored model
    draws: ClassVar[bool] = True  # whether it has a `decode`
    is_slow: ClassVar[bool] = False  # whether `prepare` is too slow to repeat
    units = "gaussian"  # the kind of visible unit that its output is

    @property
    @abstractmethod
    def n_visible(self) -> int:
        """The width of `encode`'s output. Known after `fit`."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Constructor arguments, as JSON, for a layer that can load this one's state."""

    def prepare(self, inputs: Tensor) -> Tensor:
        """Fixed preprocessing. Augmentation needs it to leave an image an image."""
        return inputs

    def fit(self, prepared: Tensor, seed: int) -> None:
        """Learn whatever is learned before the machine is, from a sample of the inputs."""

    @abstractmethod
    def encode(self, prepared: Tensor) -> Tensor:
        """Visible units, (N, n_visible)."""

    def encode_in(self, prepared: Tensor, dtype: torch.dtype) -> Tensor:
        """`encode`, free to compute in this type what loses nothing by it. It gives float32."""
        return self.encode(prepared)

    def target(self, prepared: Tensor, augmented: Tensor) -> Tensor:
        """What the machine should draw for these inputs, given their units after augmentation.

        It carries no gradient: a learned layer could otherwise make itself easy to draw.
        """
        return self.encode(prepared).detach()

    def decode(self, visible: Tensor) -> Tensor:
        """The inputs that these visible units stand for."""
        self.require_drawing()
        raise NotImplementedError

    def require_drawing(self) -> None:
        if not self.draws:
            raise InputError(
                f"The {self.kind!r} first layer cannot draw pictures. Fit a model with "
                "features='conv' for that, or with 'pixels' or 'rbm'."
            )


def computing_in(dtype: torch.dtype, inputs: Tensor) -> AbstractContextManager[Any]:
    """Within the block, PyTorch's own layers compute in this type on the device of ``inputs``."""
    return torch.autocast(inputs.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
