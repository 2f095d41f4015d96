"""How far drawings are from real pictures, without a pretrained model."""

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


def _features(pictures: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    down, across = np.gradient(pictures.mean(1, keepdims=True), axis=(2, 3))
    angles = np.linspace(0, np.pi, _ORIENTATIONS, endpoint=False)[:, None, None]
    energy = np.square(np.cos(angles) * across + np.sin(angles) * down)
    sigma = max(pictures.shape[2:]) / 24
    edges, colours = (gaussian_filter(each, sigma, axes=(2, 3)) for each in (energy, pictures))
    return np.sqrt(edges), colours
