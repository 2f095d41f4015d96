"""The loss that a decoder's pictures are trained on.

No decoder can know exactly where the real picture has each edge, and a squared error answers that
doubt with a blur. So broad tones are compared in place, but detail only after the real picture has
been nudged into line with the drawn one.
"""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.imaging import blur, standardise, upsample, warp

_BAND = 0.8  # the σ that parts broad tones from detail
_DETAIL_WEIGHT, _ENERGY_WEIGHT, _BRIGHTNESS_WEIGHT = 3.0, 0.05, 0.5
_REACH = 1 / 16  # of the side
_CELLS = 8


def picture_loss(drawn: Tensor, real: Tensor) -> Tensor:
    """For images in 0..1, (N, C, H, W). It is zero where they are equal."""
    ours, theirs = standardise(drawn), standardise(real)
    tones = blur(ours - theirs, _BAND).square().mean()
    brightness = blur(drawn - real, 2 * _BAND).square().mean() / real.var().clamp(min=1e-4)
    detail = _detail(ours - standardise(aligned(real, drawn))).square().mean()
    energy, usual = (_detail(each).flatten(1).norm(dim=1).mean() for each in (ours, theirs))
    lack = ((usual - energy) / usual.clamp(min=1.0)).square()
    fine: Tensor = _DETAIL_WEIGHT * detail + _ENERGY_WEIGHT * lack
    return tones + _BRIGHTNESS_WEIGHT * brightness + fine


@torch.no_grad()
def aligned(images: Tensor, guides: Tensor) -> Tensor:
    """``images`` under the small, smooth warp that best fits each region to its guide."""
    height, width = size = images.shape[2:]
    reach = max(1, round(_REACH * max(size)))
    moving, fixed = (standardise(each.mean(1, keepdim=True)) for each in (images, guides))
    moving, fixed = (each - blur(each, 4.0) for each in (moving, fixed))
    padded, steps = functional.pad(moving, [reach] * 4, mode="replicate"), range(2 * reach + 1)
    cell = [max(1, side // _CELLS) for side in size]
    costs = [
        functional.avg_pool2d((padded[..., y : y + height, x : x + width] - fixed).square(), cell)
        for y in steps
        for x in steps
    ]
    cost = blur(torch.cat(costs, dim=1), 1.5) + 1e-6
    votes = (-20 * cost / cost.amin(1, keepdim=True)).clamp(min=-60).softmax(1)
    offsets = torch.arange(-reach, reach + 1).to(images)
    shifts = torch.cartesian_prod(2 * offsets / height, 2 * offsets / width).flip(1)
    flow = upsample(torch.einsum("nkhw,kd->ndhw", votes, shifts), size)
    return warp(images, flow, "bicubic")


def _detail(images: Tensor) -> Tensor:
    return images - blur(images, _BAND)
