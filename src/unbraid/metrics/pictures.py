"""How far drawings are from real pictures, without a pretrained model."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

_ORIENTATIONS = 6
_CLEAR = 2.0  # standard errors, by which the subjects' real changes must agree


def picture_distance(drawn: NDArray[Any], real: NDArray[Any]) -> float:
    """For (N, C, H, W): 0 if they are equal, and about 1 for an unrelated real picture.

    It compares the energy of edges, by orientation and neighbourhood, and the broad colours. A
    squared error would prefer a blur to an edge that is a pixel out of place; this does not.
    """
    errors = []
    for ours, theirs in zip(_features(drawn), _features(real), strict=True):
        errors.append(np.square(ours - theirs).mean() / (2 * theirs.var(0).mean() + 1e-12))
    return float(np.average(errors, weights=(3, 1)))


class Judgement(NamedTuple):
    """Of one change of condition, over some subjects.

    ``made`` and ``needed`` are how far the drawings and the real pictures move along the other
    subjects' mean real change. Distance is from the real picture, where 1 is another subject's.
    Sharpness is the drawings' fine detail, where 1 is the real pictures'.
    """

    made: float
    needed: float
    distance: float
    sharpness: float


def judge(source: NDArray[Any], drawn: NDArray[Any], real: NDArray[Any]) -> Judgement:
    # A head drifts between two shots. A drawing need not, unless the drift is the change itself.
    reach = min(source.shape[2:]) // 8
    inner = np.s_[..., reach : -reach or None, reach : -reach or None]  # No shift empties it.
    still = source, _aligned(drawn, source, reach), _aligned(real, source, reach)
    made, needed = _moved(*(each[inner] for each in still))
    if needed.mean() <= _CLEAR * needed.std(ddof=1) / len(needed) ** 0.5:
        made, needed = _moved(source, drawn, real)
    distance = picture_distance(drawn, real) * (len(real) - 1) / len(real)
    sharpness = _detail(drawn) / (_detail(real) or 1)
    return Judgement(float(made.mean()), float(needed.mean()), distance, sharpness)


def _moved(*pictures: NDArray[Any]) -> list[NDArray[Any]]:
    """How far the second and the third lie from the first, along the other rows' real change."""
    before, after, goal = (_features(each)[0].reshape(len(each), -1) for each in pictures)
    others = ((goal - before).sum(0) - (goal - before)) / (len(goal) - 1)
    return [((each - before) * others).sum(1) for each in (after, goal)]


def _aligned(pictures: NDArray[Any], onto: NDArray[Any], reach: int) -> NDArray[Any]:
    """Each shifted by up to ``reach``, to where it differs least."""
    height, width = pictures.shape[2:]
    step = 1 + min(height, width) // 96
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
