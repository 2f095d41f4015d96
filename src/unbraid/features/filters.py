"""Resizing and blurring of images, (N, C, H, W)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def reduced_shape(shape: Sequence[int], max_side: int) -> tuple[int, ...]:
    """(C, H, W) scaled down so that no side is above ``max_side``. (D,) stays as it is."""
    ratio = min(1.0, max_side / max(shape[1:], default=1))
    return (shape[0], *(max(1, round(side * ratio)) for side in shape[1:]))


def resize(inputs: Tensor, shape: Sequence[int]) -> Tensor:
    """To the (C, H, W) of ``shape``."""
    if inputs.shape[1:] == tuple(shape):
        return inputs
    resized: Tensor = functional.interpolate(inputs, shape[1:], mode="bicubic", antialias=True)
    return resized


def stretch(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Coarse maps, enlarged smoothly to (H, W)."""
    enlarged: Tensor = functional.interpolate(maps, size, mode="bilinear")
    return enlarged


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur. On small images two matrix products are faster than a convolution."""

    def weights(length: int) -> Tensor:
        places = torch.arange(length).to(images) / sigma
        distances = (places[:, None] - places).abs()
        # Cut off, or the tails are denormal numbers, on which processors crawl.
        return (-distances.square() / 2).masked_fill(distances > 4, -torch.inf).softmax(1)

    return weights(images.shape[2]) @ images @ weights(images.shape[3]).T


def standardise(images: Tensor) -> Tensor:
    """Each image at mean zero and variance one, unless it is nearly flat."""
    centred = images - images.mean((1, 2, 3), keepdim=True)
    return centred * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-4).rsqrt()
