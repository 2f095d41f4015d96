"""A change to pictures as smooth fields, which apply to a copy of any size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from unbraid.imaging import pixel_centres, sample, warp

_MARGIN = 0.15  # beyond the model's view, over which a change fades out
_BAND_PIXELS = 1 << 15  # A large picture is drawn so many pixels at a time.


class Change(NamedTuple):
    """``gain · warp(picture, flow) + mirrored_gain · warp(picture, mirrored_flow) + offset``.

    Flows are (N, 2, h, w), gains (N, 1, h, w) and the offset (N, C, h, w).
    """

    flow: Tensor
    gain: Tensor
    mirrored_flow: Tensor
    mirrored_gain: Tensor
    offset: Tensor

    @classmethod
    def adding(cls, offset: Tensor) -> Self:
        flow = offset.new_zeros(len(offset), 2, *offset.shape[2:])
        return cls(flow, flow[:, :1] + 1, flow, flow[:, :1], offset)

    def rows(self, index: slice | int) -> "Change":
        at = slice(index, index + 1) if isinstance(index, int) else index
        return Change(*(field[at] for field in self))

    @classmethod
    def blend(cls, changes: Sequence["Change"], weights: Sequence[float]) -> Self:
        """Each change in part. What they add is moved to where the picture has got to."""
        flow = torch.stack([w * each.flow for each, w in zip(changes, weights, strict=True)]).sum(0)
        total, strongest = cls.adding(0 * changes[0].offset), max(weights, key=abs)
        for each, weight in zip(changes, weights, strict=True):
            lag = flow - each.flow
            gain, mirrored_flow, mirrored_gain, offset = (warp(f, lag) for f in each[1:])
            total = cls(
                flow,
                total.gain + weight * (gain - 1),
                mirrored_flow + lag if weight == strongest else total.mirrored_flow,
                total.mirrored_gain + weight * mirrored_gain,
                total.offset + weight * offset,
            )
        return total

    def apply(self, pictures: Tensor) -> Tensor:
        return torch.cat([band for _, band in self.bands(pictures)], dim=2)

    def bands(self, pictures: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The changed pictures, some rows at a time.

        The fields cover the largest central part of their own proportions, as a model sees it.

        Pictures may be grey where the change is in colour, or the reverse, and stay so.
        """
        (height, width), (h, w) = pictures.shape[2:], self.flow.shape[2:]
        scale = min(height / h, width / w)
        extent = pictures.new_tensor([w * scale / width, h * scale / height])[:, None, None]
        fields, step = torch.cat(self, dim=1).to(pictures), -(-_BAND_PIXELS // width)
        is_still = fields == torch.cat(self.adding(0 * self.offset), 1).to(fields)
        is_still = is_still.flatten(1).all(1)[:, None, None, None]
        for rows in (slice(top, top + step) for top in range(0, height, step)):
            centres = pixel_centres((height, width), pictures, rows)
            seen = (centres / extent).expand(len(fields), 1, -1, -1, -1)
            presence = (1 - (seen.abs().amax(2) - 1) / _MARGIN).clamp(0, 1)
            local = sample(fields, seen, "bicubic")[:, :, 0].split([f.shape[1] for f in self], 1)
            flow, gain, mirrored_flow, mirrored_gain, offset = local
            plain, mirrored = (
                sample(pictures, (centres + extent * each)[:, None], "bicubic")[:, :, 0]
                for each in (presence * flow, mirrored_flow)
            )
            moved = gain * plain + mirrored_gain * mirrored
            if offset.shape[1] < pictures.shape[1]:  # What is added takes the picture's own hue.
                hue = (plain.lerp(mirrored, mirrored_gain.clamp(0, 1))).clamp(min=0) + 0.05
                offset = offset * hue / hue.mean(1, keepdim=True)
            elif offset.shape[1] > pictures.shape[1]:
                offset = offset.mean(1, keepdim=True)
            yield rows, pictures[:, :, rows].where(is_still, plain.lerp(moved + offset, presence))
