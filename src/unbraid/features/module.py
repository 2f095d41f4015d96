"""The first layer that a user's own ``torch.nn.Module`` makes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from unbraid.errors import InputError
from unbraid.features.layer import Features, FirstLayer, LayerRecipe, Pretrain


class OwnModule(FirstLayer):
    """A copy of ``module``, with each of its outputs scaled to mean zero and variance one."""

    kind = name = "module"
    regime, takes_vectors, draws = "learned", True, False
    suits_threads = False  # It may keep state between its calls.

    def __init__(self, module: nn.Module, shape: Sequence[int]) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).cpu().float().eval()
        self.shape = tuple(shape)
        self.scaling = nn.BatchNorm1d(self._width(), affine=False)

    @classmethod
    def accepts(cls, features: Features) -> bool:
        return isinstance(features, nn.Module)

    @classmethod
    def create(
        cls, features: Features, shape: tuple[int, ...], recipe: LayerRecipe, resizes: bool
    ) -> FirstLayer:
        return cls.from_config({"shape": shape}, features)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], module: object) -> FirstLayer:
        if not isinstance(module, nn.Module):
            raise InputError(
                "This model's first layer is your own torch module, whose weights are stored but "
                "not its code. Open it from Python, with unbraid.load(path, features=module)."
            )
        return cls(module, config["shape"])

    @property
    def n_visible(self) -> int:
        return self.scaling.num_features

    def config(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def train(self, mode: bool = True) -> Self:
        """A module with nothing to learn keeps its statistics, and ours, as `fit` found them."""
        return super().train(mode and any(each.requires_grad for each in self.parameters()))

    @torch.no_grad()
    def fit(self, preprocessed: Tensor, seed: int, pretrain: Pretrain) -> None:
        outputs = torch.cat([self._outputs(block) for block in preprocessed.split(128)])
        if not outputs.isfinite().all():
            raise InputError("The module in features gives NaN or infinity for some inputs.")
        self.scaling.running_var, self.scaling.running_mean = torch.var_mean(outputs, 0)

    def forward(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        visible: Tensor = self.scaling(self._outputs(preprocessed))
        return visible

    def target(self, preprocessed: Tensor, augmented: Tensor) -> Tensor:
        return augmented.detach()

    def _outputs(self, preprocessed: Tensor) -> Tensor:
        outputs: Tensor = self.module(preprocessed)
        return outputs.reshape(preprocessed.shape[0], -1)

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
