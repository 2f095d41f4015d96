"""Optical flow. A flow says where each pixel is read from, relative to itself: see `warp`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.imaging import blur, local_contrast, resize, upsample, warp
from unbraid.renderers.morph.settings import Flow
from unbraid.threads import in_threads

_MIN_SIDE = 16  # DIS needs room for a patch in a pyramid.
_AT_ONCE = 6  # pictures for a thread. OpenCV's own threads gain nothing on so small a one.


def optical_flow(fixed: Tensor, moving: Tensor, options: Flow) -> Tensor:
    """The flows that warp each of ``moving`` onto the one ``fixed`` image, by OpenCV's DIS."""
    import cv2

    longer, (limit, patch, smoothness, sigma) = max(fixed.shape[2:]), options
    side = min(limit, max(longer, limit // 2))
    size = [max(_MIN_SIDE, round(n * side / longer)) for n in fixed.shape[2:]]
    (goal,), images = _contrast_bytes(fixed, size), _contrast_bytes(moving, size)

    def solved(start: int) -> list[Any]:
        solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        solver.setFinestScale(0)
        solver.setPatchSize(patch)
        solver.setPatchStride(patch // 3)
        solver.setVariationalRefinementAlpha(smoothness)
        return [solver.calc(goal, x, None) for x in images[start : start + _AT_ONCE]]  # type: ignore[call-overload]

    flows = [*in_threads(solved, range(0, len(images), _AT_ONCE))]
    in_pixels = torch.from_numpy(np.concatenate(flows)).to(moving)
    flow = (2 * in_pixels / in_pixels.new_tensor(size[::-1])).movedim(3, 1)
    return upsample(blur(flow, sigma), fixed.shape[2:])


def compose(first: Tensor, then: Tensor) -> Tensor:
    """The one flow that warps as ``first`` and ``then`` do in turn."""
    return then + warp(first, then)


def invert(flow: Tensor) -> Tensor:
    """By a damped fixed-point iteration, which also settles where the flow folds."""
    inverse = -flow
    for _ in range(8):
        inverse = inverse.lerp(-warp(flow, inverse), 0.6)
    return inverse


def _contrast_bytes(images: Tensor, size: Sequence[int]) -> NDArray[np.uint8]:
    """Local contrast, so that flow ignores the light and the subject's own brightness."""
    grey, side = resize(images.mean(1, keepdim=True), size), max(size)
    contrast = local_contrast(grey, (side / 16, side / 10), dark=0.05)[:, 0]
    return (128 + 40 * contrast).clamp(0, 255).byte().numpy(force=True)
