"""The first layer that a user's own ``torch.nn.Module`` makes."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from unbraid.errors import InputError
from unbraid.features.layer import FirstLayer


class OwnModule(FirstLayer):
    """A copy of ``module``, with each of its outputs scaled to mean zero and variance one."""

    kind = "module"
    draws = False

    def __init__(self, module: nn.Module, shape: Sequence[int]) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).cpu().eval()
        self.shape = tuple(shape)
        self.scaling = nn.BatchNorm1d(self._width(), affine=False)

    @property
    def n_visible(self) -> int:
        return self.scaling.num_features

    def config(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def train(self, mode: bool = True) -> Self:
        """A module with nothing to learn keeps its statistics, and ours, as `fit` found them."""
        return super().train(mode and any(each.requires_grad for each in self.parameters()))

    @torch.no_grad()
    def fit(self, prepared: Tensor, seed: int) -> None:
        outputs = torch.cat([self._outputs(block) for block in prepared.split(128)])
        if not outputs.isfinite().all():
            raise InputError("The module in features gives NaN or infinity for some inputs.")
        self.scaling.running_var, self.scaling.running_mean = torch.var_mean(outputs, 0)

    def encode(self, prepared: Tensor) -> Tensor:
        visible: Tensor = self.scaling(self._outputs(prepared))
        return visible

    def target(self, prepared: Tensor, augmented: Tensor) -> Tensor:
        return augmented.detach()

    def _outputs(self, prepared: Tensor) -> Tensor:
        outputs: Tensor = self.module(prepared)
        return outputs.reshape(len(prepared), -1)

    @torch.no_grad()
    def _width(self) -> int:
        wanted = f"float32 inputs of shape (N, {', '.join(map(str, self.shape))})"
        try:
            outputs = self.module(torch.zeros(2, *self.shape))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"The module in features must take {wanted}: {error}") from error
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != (2,):
            raise InputError(
                f"The module in features must return a tensor with a row for each of its {wanted}."
            )
        return outputs[0].numel()
