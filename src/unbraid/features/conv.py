"""The ``"conv"`` first layer: a small convolutional encoder that is trained with the machine."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.features.filters import blur
from unbraid.features.layer import FirstLayer, computing_in
from unbraid.features.pixels import PrincipalPixels
from unbraid.machines.units import lots

_WIDTHS = (24, 48, 96, 128, 128)
_LAST_SIDE = 6  # Stages are added until the maps are no larger than this.
_DARK, _FAINT = 0.02, 0.05  # Below these, brightness and contrast are mostly noise.
_DROPOUT = 0.4
N_LEARNED = 256


class Convolutional(FirstLayer):
    """Learned units, followed by principal components of the pixels.

    The learned units keep only what tells the factors apart. The components keep the rest of the
    picture before the machine, and are what `decode` draws from.
    """

    kind = "conv"

    def __init__(self, shape: Sequence[int], n_components: int, max_side: int) -> None:
        super().__init__()
        self.pixels = PrincipalPixels(shape, n_components, max_side)
        channels, height, width = self.pixels.reduced
        stages: list[nn.Module] = []
        channels *= 2
        for stage, filters in enumerate(_WIDTHS):
            if stage > 1 and max(height, width) <= _LAST_SIDE:
                break
            stride = 2 if max(height, width) > 64 else 1
            stages += [
                nn.Conv2d(channels, filters, 3 * stride - stride // 2, stride, stride, bias=False),
                _Pool(),
                nn.BatchNorm2d(filters),
                nn.ReLU(inplace=True),
            ]
            channels, height, width = filters, -(-height // (2 * stride)), -(-width // (2 * stride))
        self.stages = nn.Sequential(*stages)
        self.head = nn.Sequential(
            _Dropout(),
            nn.Linear(channels * height * width, N_LEARNED, bias=False),
            nn.BatchNorm1d(N_LEARNED, affine=False),
        )

    @property
    def n_visible(self) -> int:
        return N_LEARNED + self.pixels.n_visible

    def config(self) -> dict[str, Any]:
        return self.pixels.config()

    def prepare(self, inputs: Tensor) -> Tensor:
        return self.pixels.prepare(inputs)

    def fit(self, prepared: Tensor, seed: int) -> None:
        self.pixels.fit(prepared, seed)

    def encode(self, prepared: Tensor) -> Tensor:
        return self.encode_in(prepared, torch.float32)

    def encode_in(self, prepared: Tensor, dtype: torch.dtype) -> Tensor:
        # Brightness may be the subject's own or the light's, so the stages see it both ways.
        both = torch.cat([4 * (prepared - 0.5), _local_contrast(prepared)], dim=1)
        with computing_in(dtype, both):
            maps = self.stages(both.to(dtype, memory_format=torch.channels_last))
            learned = self.head(maps.movedim(1, -1).flatten(1))
        return torch.cat([learned.float(), self.pixels.encode(prepared)], dim=1)

    def target(self, prepared: Tensor, augmented: Tensor) -> Tensor:
        return torch.cat([augmented[:, :N_LEARNED].detach(), self.pixels.encode(prepared)], dim=1)

    def decode(self, visible: Tensor) -> Tensor:
        return self.pixels.decode(self.components(visible))

    def components(self, visible: Tensor) -> Tensor:
        """The units that hold the pixels."""
        return visible[:, N_LEARNED:]


class _Pool(nn.Module):
    """The greatest of each 2×2. PyTorch's own always notes where it was, at thrice the cost."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad or maps.shape[2] % 2 or maps.shape[3] % 2:
            return functional.max_pool2d(maps, 2, ceil_mode=True)
        rows = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])


class _Dropout(nn.Module):
    """PyTorch's own spends a tenth of a step on drawing its mask."""

    def forward(self, units: Tensor) -> Tensor:
        if not self.training:
            return units
        return units * lots(units, None).ge_(_DROPOUT).div_(1 - _DROPOUT).to(units.dtype)


def _local_contrast(images: Tensor) -> Tensor:
    """What is left of an image when light that varies slowly is divided out."""
    logarithm = (images.clamp(min=0) + _DARK).log()
    detail = logarithm - blur(logarithm, 2.0)
    return detail / (blur(detail.square(), 3.0).sqrt() + _FAINT)
