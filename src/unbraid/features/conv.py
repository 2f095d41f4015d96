"""The ``"conv"`` first layer: a small convolutional encoder that is trained with the machine."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.features.layer import Features, FirstLayer, LayerRecipe, Pretrain, autocast
from unbraid.features.pixels import PrincipalPixels
from unbraid.imaging import in_parts, local_contrast
from unbraid.machines.units import uniform
from unbraid.products import product

_WIDTHS = (24, 48, 96, 128, 128)
_LAST_SIDE = 6  # Stages are added until the maps are no larger than this.
_DROPOUT = 0.4
N_LEARNED = 256


class Convolutional(FirstLayer):
    """Learned units, followed by principal components of the pixels.

    The learned units keep only what tells the factors apart. The components keep the rest of the
    picture before the machine, and are what `decode` draws from.
    """

    kind = name = "conv"
    regime, default_side = "learned", 40

    def __init__(
        self,
        shape: Sequence[int],
        n_components: int,
        max_side: int,
        widths: Sequence[int] = _WIDTHS,
    ) -> None:
        super().__init__()
        self.widths = [*widths]
        self.pixels = PrincipalPixels(shape, n_components, max_side)
        channels, height, width = self.pixels.reduced
        stages: list[nn.Module] = []
        channels *= 2
        for stage, filters in enumerate(widths):
            if stage > 1 and max(height, width) <= _LAST_SIDE:
                break
            stride = 2 if max(height, width) > 64 else 1
            stages += [
                nn.Conv2d(channels, filters, 3 * stride - stride // 2, stride, stride, bias=False),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.BatchNorm2d(filters),
                nn.ReLU(inplace=True),
            ]
            channels, height, width = filters, -(-height // (2 * stride)), -(-width // (2 * stride))
        self.stages = nn.Sequential(*stages)
        self.head = nn.Sequential(
            _Dropout(),
            _Linear(channels * height * width, N_LEARNED, bias=False),
            nn.BatchNorm1d(N_LEARNED, affine=False),
        )

    @classmethod
    def create(
        cls, features: Features, shape: tuple[int, ...], recipe: LayerRecipe, resizes: bool
    ) -> FirstLayer:
        return cls(shape, recipe.n_components, recipe.max_side, recipe.widths or _WIDTHS)

    @property
    def n_visible(self) -> int:
        return N_LEARNED + self.pixels.n_visible

    def config(self) -> dict[str, Any]:
        return self.pixels.config() | {"widths": self.widths}

    def preprocess(self, inputs: Tensor) -> Tensor:
        return self.pixels.preprocess(inputs)

    def fit(self, preprocessed: Tensor, seed: int, pretrain: Pretrain) -> None:
        self.pixels.fit(preprocessed, seed, pretrain)

    def forward(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        # Brightness may be the subject's own or the light's, so the stages see it both ways.
        contrast = local_contrast(preprocessed, (2.0, 3.0), dark=0.02)
        both = torch.cat([4 * (preprocessed - 0.5), contrast], dim=1)
        maps = both.movedim(1, -1).contiguous().movedim(-1, 1)  # channels last
        with autocast(bfloat16, both):
            for convolve, pool, norm, rectify in zip(*[iter(self.stages)] * 4, strict=True):
                maps = rectify(norm(in_parts(partial(_pooled, convolve, pool), maps)))
            learned = self.head(maps.movedim(1, -1).flatten(1))
        return torch.cat([learned.to(both), self.pixels(preprocessed)], dim=1)

    def target(self, preprocessed: Tensor, augmented: Tensor) -> Tensor:
        return torch.cat([augmented[:, :N_LEARNED].detach(), self.pixels(preprocessed)], dim=1)

    def decode(self, visible: Tensor) -> Tensor:
        return self.pixels.decode(visible[:, N_LEARNED:])


def _pooled(convolve: nn.Module, pool: nn.Module, maps: Tensor) -> Tensor:
    pooled: Tensor = pool(convolve(maps))
    return pooled


class _Dropout(nn.Module):
    """PyTorch's own spends ten times as long on its random numbers."""

    def forward(self, units: Tensor) -> Tensor:
        if not self.training:
            return units
        return units * uniform(units, None).gt_(_DROPOUT).div_(1 - _DROPOUT).to(units.dtype)


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight.T)
