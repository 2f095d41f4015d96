"""The ``"conv"`` layer's decoder: it fills in the machine's sketch from a picture of the subject.

A code that tells subjects apart holds far too little to draw one. So the subject's own picture is
warped, plain and mirrored, by amounts that the codes decide, and blended with the sketch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.features.filters import blur, reduced_shape, resize, stretch
from unbraid.features.layer import computing_in
from unbraid.features.moves import N_TURNS, places, rigid_moves, sample, turns

_WIDTH, _FACTORS, _MAP_SIDE, _CHANNELS = 192, 128, 8, 16
_DETAIL_SIGMA = 1.5
# How much better a turn must fit to be taken, or chance likenesses would turn faces sideways.
_UPRIGHT_BIAS = 0.1


class Commission(NamedTuple):
    """What is to be painted."""

    source: Tensor  # (N, C, H, W), a picture of the subject
    components: Tensor  # (N, P), its principal components
    sketch: Tensor  # (N, C, H, W), what the machine draws from the new codes
    before: Tensor  # (N, K), the source's codes, without the subject's own
    after: Tensor  # (N, K), the new ones


class Painting(NamedTuple):
    """A picture, and the forecast that chose its rigid moves."""

    picture: Tensor
    move_correlations: Tensor  # (N, 2, N_TURNS)


class Painter(nn.Module):
    """Paints at no more than ``max_side``. A larger source's finer detail follows the warp."""

    code_scale: Tensor  # (K,)

    def __init__(self, shape: Sequence[int], n_components: int, n_units: int, max_side: int):
        super().__init__()
        self.settings = {
            "shape": shape,
            "n_components": n_components,
            "n_units": n_units,
            "max_side": max_side,
        }
        self.canvas = channels, height, width = reduced_shape(shape, max_side)
        self.coarse = (channels, -(-height // 2), -(-width // 2))
        self.register_buffer("code_scale", torch.ones(n_units))
        self.change = nn.Sequential(
            nn.Linear(2 * n_units, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH), nn.GELU()
        )
        # A three-way map, as in the machines: the change gates a linear map of the source.
        self.source_factors = nn.Linear(n_components, _FACTORS, bias=False)
        self.change_factors = nn.Linear(_WIDTH, _FACTORS)
        self.adaptation = _silent(nn.Linear(_FACTORS, _WIDTH))
        self.shading = _silent(nn.Linear(_FACTORS, torch.Size(self.coarse).numel()))
        self.template = _silent(nn.Linear(_WIDTH, channels * height * width))
        self.forecast = nn.Linear(_WIDTH, 2 * N_TURNS)
        self.affine = _silent(nn.Linear(_WIDTH, 2 * N_TURNS * 6))
        self.maps = _silent(nn.Linear(_WIDTH, 10 * _MAP_SIDE**2))
        self.retouch = _Retoucher(7 * channels + 1, channels + 3)

    def config(self) -> dict[str, Any]:
        return self.settings

    def forward(self, job: Commission, dtype: torch.dtype = torch.float32) -> Painting:
        source, sketch = (resize(images, self.canvas) for images in (job.source, job.sketch))
        n, size = len(source), source.shape[2:]
        change = self.change(torch.cat([job.before, job.after], 1) / self.code_scale.repeat(2))
        factors = self.source_factors(job.components) * self.change_factors(change)
        adapted = change + 0.3 * self.adaptation(factors)
        forecast = self.forecast(change).view(n, 2, N_TURNS)
        maps = stretch(self.maps(adapted).view(n, -1, _MAP_SIDE, _MAP_SIDE), size)
        flow, gains, trust, hint = maps.split([4, 4, 1, 1], dim=1)

        affine = self._affine(adapted, forecast)
        at = places(affine, size) + 0.1 * flow.view(n, 2, 2, *size)
        smooth = blur(source, _DETAIL_SIGMA)
        detail, tone = sample(torch.cat([source - smooth, smooth - 0.5], 1), at).chunk(2, dim=1)
        detail_gain, tone_gain = (0.3 + 0.3 * gains[:, None]).chunk(2, dim=2)
        template = 0.1 * self.template(change).view_as(source)
        draft = (
            (detail_gain * detail + tone_gain * tone).sum(2)
            + (0.3 + 0.3 * trust) * (sketch - 0.5)
            + 0.03 * stretch(self.shading(factors).view(n, *self.coarse), size)
            + template
        )

        unlit = detail / ((tone + 0.5).clamp(min=0) + 0.05)
        seen = [draft, (detail + tone).flatten(1, 2), unlit.flatten(1, 2), template, sketch - 0.5]
        with computing_in(dtype, source):
            touches = self.retouch(torch.cat([3 * torch.cat(seen, 1), hint], 1), change).float()
        offset, more_detail, contrast = touches.split([source.shape[1], 2, 1], dim=1)
        picture = 0.5 + (1 + contrast) * draft + 0.2 * offset
        picture = picture + (more_detail[:, None] * detail).sum(2)

        if (full := job.source.shape[2:]) != size:
            finer = job.source - resize(source, job.source.shape[1:])
            at = places(affine, full) + 0.1 * stretch(flow, full).view(n, 2, 2, *full)
            gain = stretch((1 + contrast) * detail_gain[:, 0] + more_detail, full).clamp(0, 1)
            picture = resize(picture, finer.shape[1:]) + (gain[:, None] * sample(finer, at)).sum(2)
        return Painting(picture, forecast)

    def _affine(self, adapted: Tensor, forecast: Tensor) -> Tensor:
        """The best plain move and the best mirrored one, each adjusted: (N, 2, 2, 3)."""
        rigid = rigid_moves(self.canvas[1] / self.canvas[2]).to(adapted)
        moves: Tensor = rigid + 0.1 * self.affine(adapted).view(-1, *rigid.shape)
        best = (forecast + _UPRIGHT_BIAS * turns().to(adapted).cos()).argmax(2)
        return moves.take_along_dim(best[:, :, None, None, None], dim=2)[:, :, 0]


class _Retoucher(nn.Module):
    """A small U-Net whose channels are scaled and shifted by the change."""

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        narrow, wide = _CHANNELS, 2 * _CHANNELS
        self.down = nn.ModuleList(
            nn.Conv2d(a, b, kernel, 2, 1)
            for a, b, kernel in [(n_in, narrow, 4), (narrow, wide, 3), (wide, wide, 3)]
        )
        self.middle, self.overall = nn.Conv2d(wide, wide, 3, padding=1), nn.Linear(wide, wide)
        self.up = nn.ModuleList(nn.Conv2d(a, narrow, 3, padding=1) for a in (wide, narrow))
        self.out = _silent(nn.Conv2d(narrow, 4 * n_out, 1))
        self.widths = [narrow, wide, wide, narrow, narrow]
        self.modulation = nn.Linear(_WIDTH, 2 * sum(self.widths))

    def forward(self, images: Tensor, change: Tensor) -> Tensor:
        height, width = images.shape[2:]
        modulations = 0.3 * self.modulation(change).view(len(change), 2, -1, 1, 1)
        remaining = iter(modulations.split(self.widths, dim=2))

        def activate(maps: Tensor) -> Tensor:
            scale, shift = next(remaining).unbind(1)
            return functional.silu(torch.addcmul(shift, maps, 1 + scale))

        maps, skips = functional.pad(images, (0, width % 2, 0, height % 2)), []
        maps = maps.contiguous(memory_format=torch.channels_last)
        for layer in self.down:
            skips.append(maps := activate(layer(maps)))
        maps = functional.silu(self.middle(maps) + self.overall(maps.mean((2, 3)))[..., None, None])
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            maps = activate(layer(skip + stretch(maps, skip.shape[2:])))
        return functional.pixel_shuffle(self.out(maps), 2)[..., :height, :width]


def _silent(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """The layer, starting at zero: training then starts from a plain blend."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
