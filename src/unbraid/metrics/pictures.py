"""How far drawings are from real pictures, without a pretrained model."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

_ORIENTATIONS = 6


def picture_distance(drawn: NDArray[Any], real: NDArray[Any]) -> float:
    """For (N, C, H, W): 0 if they are equal, and about 1 for an unrelated real picture.

    It compares the energy of edges, by orientation and neighbourhood, and the broad colours. A
    squared error would prefer a blur to an edge that is a pixel out of place; this does not.
    """
    errors = []
    for ours, theirs in zip(_features(drawn), _features(real), strict=True):
        errors.append(np.square(ours - theirs).mean() / (2 * theirs.var(0).mean() + 1e-12))
    return float(np.average(errors, weights=(3, 1)))


def judge(source: NDArray[Any], drawn: NDArray[Any], real: NDArray[Any]) -> tuple[float, ...]:
    """For one change of condition, with a row for each subject: change, distance and sharpness.

    Change is how far the drawings move along the other subjects' mean real change: 0 for a copy,
    and ideally 1. Distance is from the real picture, where 1 is another subject's. Sharpness is the
    drawings' fine detail, where 1 is the real pictures'.
    """
    # A head drifts between two shots. A drawing need not, unless the drift is the change itself.
    still = source, _aligned(drawn, source), _aligned(real, source)
    changes = [
        made / needed
        for made, needed in (_moved(source, drawn, real), _moved(*still))
        if needed > 0
    ]
    distance = picture_distance(drawn, real) * (len(real) - 1) / len(real)
    return max(changes, default=1.0), distance, _detail(drawn) / (_detail(real) or 1)


def _moved(*pictures: NDArray[Any]) -> list[float]:
    """How far the second and the third lie from the first, along the other rows' real change."""
    before, after, goal = (_features(each)[0].reshape(len(each), -1) for each in pictures)
    others = (goal - before).sum(0) - (goal - before)
    return [float(((each - before) * others).sum()) for each in (after, goal)]


def _aligned(pictures: NDArray[Any], onto: NDArray[Any]) -> NDArray[Any]:
    """Each shifted by up to an eighth of its side, to where it differs least."""
    height, width = pictures.shape[2:]
    reach, step = min(height, width) // 8, 1 + min(height, width) // 96
    padded = np.pad(pictures, [(0, 0), (0, 0), (reach, reach), (reach, reach)], mode="edge")
    corners = product(range(reach % step, 2 * reach + 1, step), repeat=2)
    shifted = [padded[..., top : top + height, left : left + width] for top, left in corners]
    best = np.argmin([np.abs(each - onto).mean((1, 2, 3)) for each in shifted], axis=0)
    return np.stack([shifted[at][row] for row, at in enumerate(best)])


def _detail(pictures: NDArray[Any]) -> float:
    fine = (pictures - gaussian_filter(pictures, 1, axes=(2, 3))).std((1, 2, 3))
    return float(np.mean(fine / (pictures.std((1, 2, 3)) + 1e-12)))


def _features(pictures: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    down, across = np.gradient(pictures.mean(1, keepdims=True), axis=(2, 3))
    angles = np.linspace(0, np.pi, _ORIENTATIONS, endpoint=False)[:, None, None]
    energy = np.square(np.cos(angles) * across + np.sin(angles) * down)
    sigma = max(pictures.shape[2:]) / 24
    edges, colours = (gaussian_filter(each, sigma, axes=(2, 3)) for each in (energy, pictures))
    return np.sqrt(edges), colours
