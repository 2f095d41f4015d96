"""Turns and mirrorings of whole images: the starts from which a warp is learned.

A gradient cannot find a large turn or a mirror image, so these are tried outright.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.features.filters import standardise

N_TURNS = 12
_THUMBNAIL = (12, 12)


def turns() -> Tensor:
    return torch.arange(N_TURNS) * 2 * math.pi / N_TURNS


def rigid_moves(aspect: float) -> Tensor:
    """(2, N_TURNS, 2, 3): affine maps, plain and mirrored, for images of this height to width."""
    cos, sin = turns().cos(), turns().sin()
    plain = torch.stack([cos, -sin * aspect, 0 * cos, sin / aspect, cos, 0 * cos], dim=1)
    plain = plain.view(N_TURNS, 2, 3)
    return torch.stack([plain, plain * torch.tensor([-1.0, 1.0, 1.0])])


def places(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Where each pixel of an image of ``size`` is read from under affine maps: (..., 2, H, W)."""
    ys, xs = ((torch.arange(n).to(maps) * 2 + 1) / n - 1 for n in size)
    y, x = torch.meshgrid(ys, xs, indexing="ij")
    centres = torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    return (maps.reshape(-1, 3) @ centres).view(*maps.shape[:-1], *size)


def sample(images: Tensor, at: Tensor, mode: str = "bilinear") -> Tensor:
    """Images, (N, C, H, W), read at each of K sets of places, (N, K, 2, h, w): (N, C, K, h, w)."""
    grid = at.movedim(2, -1).flatten(1, 2)
    read = functional.grid_sample(images, grid, mode, "border", align_corners=False)
    return read.view(*read.shape[:2], at.shape[1], *at.shape[3:])


@torch.no_grad()
def move_correlations(sources: Tensor, targets: Tensor) -> Tensor:
    """How like its target each rigid move makes each source: (N, 2, N_TURNS)."""
    moves = rigid_moves(sources.shape[2] / sources.shape[3]).to(sources).flatten(0, 1)
    small, goal = (
        functional.adaptive_avg_pool2d(images.mean(1, keepdim=True), _THUMBNAIL)
        for images in (sources, targets)
    )
    moved = sample(small.transpose(0, 1), places(moves, _THUMBNAIL)[None])[0]
    moved = standardise(moved.flatten(0, 1)[:, None]).view_as(moved)
    return (moved * standardise(goal)).mean((2, 3)).view(-1, 2, N_TURNS)
