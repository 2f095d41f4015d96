"""Resizing, blurring and warping of images, (N, C, H, W).

Resizing and blurring are matrix products, which every device and ONNX compute alike. Positions
and flows are (x, y), from −1 to 1 across the image.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.products import Sparse, product

_PIXELS_AT_ONCE = 2**16


def reduced_shape(shape: Sequence[int], max_side: int) -> tuple[int, ...]:
    """(C, H, W) scaled down so that no side is above ``max_side``. (D,) stays as it is."""
    ratio = min(1.0, max_side / max(shape[1:], default=1))
    return (shape[0], *(max(1, round(side * ratio)) for side in shape[1:]))


def resize(images: Tensor, size: Sequence[int], *, cubic: bool = True) -> Tensor:
    """To (H, W), as PyTorch's ``interpolate`` does with ``antialias=True``."""
    if images.shape[2:] == tuple(size):
        return images
    rows, columns = (
        _resampling(*sides, cubic) for sides in zip(images.shape[2:], size, strict=True)
    )
    return _along_both(images, rows, columns)


def cell_means(maps: Tensor, grid: Sequence[int]) -> Tensor:
    """Linear `resize` to a few cells, for maps that have their channels last in memory."""
    means = _cell_weights((*maps.shape[2:],), (*grid,)) @ maps.flatten(2).mT
    return torch.unflatten(means.mT, 2, grid)


def in_parts(work: Callable[[Tensor], Tensor], images: Tensor, stride: int = 1) -> Tensor:
    """``work`` on a few images at a time, so that its maps stay in the processor's cache."""
    if not images.is_cpu or torch.compiler.is_compiling():
        return work(images)
    count = max(1, _PIXELS_AT_ONCE * stride // math.prod(images.shape[2:]))
    if images.shape[0] <= count:
        return work(images)
    return torch.cat([*map(work, images.split(count))])


def upsample(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Coarse maps, enlarged smoothly to (H, W)."""
    enlarged: Tensor = functional.interpolate(maps, size, mode="bilinear")
    return enlarged


def blur(images: Tensor, sigma: float, stride: int = 1) -> Tensor:
    """A Gaussian blur, of which only every ``stride``-th row and column is found."""
    return _along_both(images, *(_gaussian(side, sigma, stride) for side in images.shape[-2:]))


def high_pass(images: Tensor, sigma: float) -> Tensor:
    return images - blur(images, sigma)


def local_contrast(images: Tensor, sigmas: tuple[float, float], dark: float) -> Tensor:
    """What is left when light that varies slowly is divided out. Below ``dark`` is mostly noise."""
    detail = high_pass((images.clamp(min=0) + dark).log(), sigmas[0])
    return detail / (blur(detail.square(), sigmas[1]).sqrt() + 0.05)


def standardise(images: Tensor) -> Tensor:
    """Each image at mean zero and variance one, unless it is nearly flat."""
    centred = images - images.mean((1, 2, 3), keepdim=True)
    return centred * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-4).rsqrt()


def pixel_centres(size: Sequence[int], like: Tensor, rows: slice = slice(None)) -> Tensor:
    """(2, H, W) or some ``rows`` of that, with the type and device of ``like``."""
    ys, xs = ((torch.arange(n).to(like) * 2 + 1) / n - 1 for n in size)
    return torch.stack(torch.meshgrid(xs, ys[rows], indexing="xy"))


def affine_grid(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Where each pixel is read from under (..., 2, 3) affine maps: (..., 2, H, W).

    One matrix product: several times faster than PyTorch's batch of small ones.
    """
    centres = functional.pad(pixel_centres(size, maps).flatten(1), (0, 0, 0, 1), value=1)
    return (maps.reshape(-1, 3) @ centres).view(*maps.shape[:-1], *size)


def rigid_transforms(n_angles: int, aspect: float) -> Tensor:
    """(2, n_angles, 2, 3): rotations, plain and mirrored, for images of this height to width."""
    angles = torch.arange(n_angles, dtype=torch.float32) * 2 * math.pi / n_angles
    cos, sin = angles.cos(), angles.sin()
    plain = torch.stack([cos, -sin * aspect, 0 * cos, sin / aspect, cos, 0 * cos], 1).view(-1, 2, 3)
    return torch.stack([plain, plain * plain.new_tensor([-1, 1, 1])])


def sample(images: Tensor, grids: Tensor, mode: str = "bilinear") -> Tensor:
    """Images read at each of K grids, (N, K, 2, h, w): (N, C, K, h, w)."""
    grid = grids.movedim(2, -1).flatten(1, 2)
    read = functional.grid_sample(images, grid, mode, "border", align_corners=False)
    return read.view(*read.shape[:2], grids.shape[1], *grids.shape[3:])


def warp(images: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """``images(x + flow(x))``, at the size of the (N, 2, h, w) flow. Either may be single."""
    count, grid = max(len(images), len(flow)), pixel_centres(flow.shape[2:], flow) + flow
    images, grid = (each.expand(count, -1, -1, -1) for each in (images, grid))
    return sample(images, grid[:, None], mode)[:, :, 0]


def _along_both(images: Tensor, rows: Sparse, columns: Sparse) -> Tensor:
    """``rows @ images @ columns.T``."""
    return product(rows @ images, columns.like(images).T)


@lru_cache(64)
def _cell_weights(size: tuple[int, ...], grid: tuple[int, ...]) -> Sparse:
    rows, columns = (_resampling(old, new, False) for old, new in zip(size, grid, strict=True))
    return Sparse(np.kron(rows.matrix, columns.matrix))


@lru_cache(64)
def _resampling(old: int, new: int, cubic: bool) -> Sparse:
    scale = old / new
    x = np.abs(np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * scale) / max(scale, 1)
    weights = np.maximum(1 - x, 0)
    if cubic:  # Keys' kernel, with a = −½.
        weights = np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, (1 - x) * (x - 2) ** 2 / 2 * (x < 2))
    return Sparse(weights / weights.sum(1, keepdims=True))


@lru_cache(64)
def _gaussian(length: int, sigma: float, stride: int) -> Sparse:
    x = np.abs(np.arange(0, length, stride)[:, None] - np.arange(length)) / sigma
    # Cut off, or the tails are denormal numbers, on which processors crawl.
    weights = np.exp(-(x**2) / 2) * (x <= 4)
    return Sparse(weights / weights.sum(1, keepdims=True))
