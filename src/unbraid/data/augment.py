"""Small random changes that leave an image's factors as they are."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from unbraid.errors import InputError, check_number
from unbraid.imaging import affine_grid, sample


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind.

    ``shift`` is a fraction of the side, ``rotate`` is in degrees and ``zoom`` is a fraction of
    the size. ``mirror`` flips half of the images left to right.
    """

    shift: float = 0.0
    rotate: float = 0.0
    zoom: float = 0.0
    mirror: bool = False

    def __post_init__(self) -> None:
        check_number("shift, a fraction of the side,", self.shift, below=1)
        check_number("rotate", self.rotate)
        check_number("zoom, a fraction of the size,", self.zoom, below=1)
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
