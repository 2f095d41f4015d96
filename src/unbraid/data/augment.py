"""Small random changes that leave an image's factors as they are."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Generator, Tensor

from unbraid.errors import InputError, check_number
from unbraid.imaging import affine_grid, blur, sample

_GAMMA, _EXPOSURE, _TINT = 0.1, 0.15, 0.04  # the largest logarithms of a power and of two gains
_BLUR, _LEAST_BLUR = 1 / 110, 0.5  # in heights, and in pixels
_QUALITY_LOST = 25  # of JPEG's 100
_GREY_SHARE = 0.03


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind.

    ``shift`` is a fraction of the side, ``rotate`` is in degrees and ``zoom`` is a fraction of
    the size. ``mirror`` flips half of the images left to right. ``camera`` is a multiple of the
    usual differences between cameras, in exposure, white balance, gamma, focus and compression.
    A few of its pictures have no colour.
    """

    shift: float = 0.0
    rotate: float = 0.0
    zoom: float = 0.0
    mirror: bool = False
    camera: float = 0.0

    def __post_init__(self) -> None:
        check_number("shift, a fraction of the side,", self.shift, below=1)
        check_number("rotate", self.rotate)
        check_number("zoom, a fraction of the size,", self.zoom, below=1)
        check_number("camera", self.camera)
        if self.mirror not in (True, False):
            raise InputError(f"mirror must be True or False; got {self.mirror!r}.")

    @property
    def warps(self) -> bool:
        return bool(self.shift or self.rotate or self.zoom)

    def flip(self, images: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """The images, (N, C, H, W), with some mirrored, and a mask of which."""
        if not self.mirror:
            return images, images.new_zeros(len(images), dtype=torch.bool)
        flipped = images.new_empty(len(images)).uniform_(generator=generator) < 0.5
        return torch.where(flipped[:, None, None, None], images.flip(3), images), flipped

    def warp(self, images: Tensor, generator: Generator) -> Tensor:
        """Each image, (N, C, H, W), shifted, rotated and zoomed by its own random amounts."""
        if not self.warps:
            return images
        n, _, height, width = images.shape
        right, down, turn, grow = images.new_empty(4, n).uniform_(-1, 1, generator=generator)
        angle, scale = turn * math.radians(self.rotate), torch.exp(grow * self.zoom)
        cos, sin = scale * angle.cos(), scale * angle.sin()
        # Coordinates run from −1 to 1 along both sides, so a true rotation needs the aspect.
        to_x = torch.stack([cos, -sin * height / width, 2 * self.shift * right], dim=1)
        to_y = torch.stack([sin * width / height, cos, 2 * self.shift * down], dim=1)
        grid = affine_grid(torch.stack([to_x, to_y], dim=1), (height, width))
        return sample(images, grid[:, None])[:, :, 0]

    def develop(self, images: Tensor, generator: Generator) -> Tensor:
        """Each image, (N, C, H, W) in 0..1, with its own focus, gamma, exposure and tint."""
        if not self.camera:
            return images
        draws = images.new_empty(len(images), 4 + images.shape[1], 1, 1)
        draws = draws.uniform_(-1, 1, generator=generator)
        focus, gamma, exposure = (self.camera * draws[:, :3]).split(1, dim=1)
        soft = blur(images, max(_LEAST_BLUR, _BLUR * images.shape[2]))
        logarithm = images.lerp(soft, (focus / 2).clamp(0, 1)).clamp_(min=1e-6).log_()
        gains = _EXPOSURE * exposure + _TINT * self.camera * draws[:, 4:]
        tinted = logarithm.mul_((_GAMMA * gamma).exp()).add_(gains).exp_()
        is_grey = draws[:, 3, 0, 0].abs() < _GREY_SHARE * self.camera
        tinted[is_grey] = tinted[is_grey].mean(1, keepdim=True)
        return tinted.clamp_(max=1)

    def apply(self, images: Tensor, generator: Generator) -> Tensor:
        """`warp` and `develop`, which are quick enough for every step of training."""
        return self.develop(self.warp(images, generator), generator)

    def retake(self, images: Tensor, generator: Generator) -> Tensor:
        """`apply`, and then JPEG's losses, on the CPU."""
        images = self.apply(images, generator)
        if not self.camera:
            return images
        # OpenCV has the channels last, and blue first.
        levels = (255 * images).round_().byte().flip(1).movedim(1, 3).contiguous().numpy()
        lost = min(self.camera * _QUALITY_LOST, 90) * torch.rand(len(images), generator=generator)
        saved = [
            cv2.imdecode(
                cv2.imencode(".jpg", x, [cv2.IMWRITE_JPEG_QUALITY, 100 - int(less)])[1], -1
            )
            for x, less in zip(levels, lost, strict=True)
        ]
        return torch.from_numpy(np.array(saved).reshape(levels.shape)).movedim(3, 1).flip(1) / 255
