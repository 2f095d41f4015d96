"""Blobs in a photograph, each with the gradients and colours around it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_SIFT = 128
_OCTAVES, _CLIP = 5, 0.2
_CELLS = np.mgrid[:4, :4].reshape(2, 16).T.astype(np.float32) - 1.5
_WINDOW = np.exp(-np.square(_CELLS).sum(1) / 8)
# From a slope and its length to its part in each direction, which ends 45° to either side.
_ANGLES = np.arange(8).reshape(2, 4) * np.pi / 4
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES - 0.5**0.5], 1).astype("f")
_AROUND = np.mgrid[-1:2, -1:2].reshape(2, 9).T.astype(np.float32)


class Candidates(NamedTuple):
    """A picture's points, before any are chosen."""

    places: NDArray[np.float32]  # (n, 3): x and y from the centre, in sides; the log of the size
    histograms: NDArray[np.uint8]  # (n, 256): SIFT, at the point's size and at twice that
    context: NDArray[np.float32]  # (n, 47): what else tells a subject from its background

    @property
    def descriptors(self) -> NDArray[np.float32]:
        """RootSIFT (Arandjelović and Zisserman 2012)."""
        counts = self.histograms.reshape(-1, 2, _SIFT).astype(np.float32)
        roots = np.sqrt(counts / (counts.sum(2, keepdims=True) + 1e-6))
        return np.asarray(roots.reshape(-1, 2 * _SIFT))

    @property
    def cues(self) -> NDArray[np.float32]:
        """All that a point's trust is read from."""
        return np.hstack([self.descriptors, self.context])

    def take(self, rows: NDArray[np.intp]) -> "Candidates":
        return Candidates(self.places[rows], self.histograms[rows], self.context[rows])

    def best(self, trust: NDArray[np.float32], count: int) -> "Candidates":
        return self.take(np.argsort(-trust, kind="stable")[:count])


@dataclass(frozen=True)
class Detector:
    """Upright SIFT (Lowe 2004), after local contrast is evened out."""

    side: int = 256  # Pictures are brought to this many pixels, squared.
    most: int = 1000
    contrast: float = 0.005  # Far below Lowe's, since a coat's markings are faint.
    edges: float = 20.0  # and a stripe is an edge
    clip: float = 2.0
    tiles: int = 4

    def __call__(self, pixels: NDArray[np.uint8]) -> Candidates:
        """For (H, W, 3), at about ``side`` squared."""
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        grey = cv2.createCLAHE(self.clip, (self.tiles, self.tiles)).apply(grey)
        sift = cv2.SIFT.create(0, 3, self.contrast, self.edges, 1.6)
        # A blob with two main directions is found twice, and upright it is one point.
        points = {point.pt: (point.size, point.response) for point in sift.detect(grey)}
        if not points:
            empty = np.empty((0, 3), np.float32), np.empty((0, 2 * _SIFT), np.uint8)
            return Candidates(*empty, np.empty((0, 47), np.float32))
        found = np.hstack([[*points], [*points.values()]], dtype=np.float32)
        found = found[np.argsort(-found[:, 3], kind="stable")[: self.most]]
        extent = np.array(pixels.shape[1::-1], np.float32)
        centred, sizes = found[:, :2] - extent / 2, np.log(found[:, 2:3])
        x, y = (centred / extent).T
        shape = np.column_stack([x, y, sizes / 4])
        strength = np.log(found[:, 3]) / 5
        context = [_colours(pixels, found), shape, 3 * shape**2, 3 * x * y, strength]
        return Candidates(
            np.hstack([centred / self.side, sizes]),
            _histograms(grey, found[:, :2], found[:, 2]),
            np.column_stack(context),
        )


def prominence(candidates: Candidates) -> NDArray[np.float32]:
    """The trust in a point before any match is known: large, strong and central ones come first."""
    *_, x, y, size, _, _, _, _, strength = candidates.context.T
    return np.asarray(4 * size + 1.5 * strength - 8 * (x**2 + y**2))


def _histograms(
    grey: NDArray[Any], places: NDArray[np.float32], sizes: NDArray[np.float32]
) -> NDArray[np.uint8]:
    """SIFT's 4×4 cells of 8 directions, at each point's size and at twice that.

    Upright cells can be read from blurred maps of each direction, as in DAISY (Tola et al. 2010).
    That takes a sixth of the time of summing each one's pixels.
    """
    places, sigmas = np.repeat(places, 2, axis=0), np.column_stack([sizes / 2, sizes]).ravel()
    levels = (2 * np.log2(sigmas)).round().clip(0, 2 * _OCTAVES - 1)
    cells = places[:, None] + 3 * sigmas[:, None, None] * _CELLS
    found, image = np.zeros((len(places), len(_CELLS), 8), np.float32), grey.astype(np.float32)
    for level in range(int(levels.max()) + 1):
        sigma, rows = 2 ** (level % 2 / 2), np.flatnonzero(levels == level)
        image = np.asarray(cv2.pyrDown(image), np.float32) if level and not level % 2 else image
        if not len(rows):
            continue
        smooth = cv2.GaussianBlur(image, (0, 0), (sigma**2 - 0.25) ** 0.5)
        across, down = (cv2.Sobel(smooth, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
        slopes, at = (
            cv2.merge([across, down, cv2.magnitude(across, down)]),
            cells[rows] / 2 ** (level // 2),
        )
        for half, directions in enumerate(_DIRECTIONS):
            maps = np.maximum(slopes.reshape(-1, 3) @ directions, 0).reshape(*image.shape, 4)
            maps = cv2.GaussianBlur(maps, (7, 7), 1.25 * sigma)
            found[rows, :, 4 * half : 4 * half + 4] = cv2.remap(maps, at, None, cv2.INTER_LINEAR)
    flat = (found * _WINDOW[:, None]).reshape(len(found), -1)
    flat = np.minimum(flat / (np.sqrt(np.vecdot(flat, flat))[:, None] + 1e-6), _CLIP)
    return np.asarray(flat * (255 / _CLIP) + 0.5, np.uint8).reshape(len(sizes), -1)


def _colours(pixels: NDArray[np.uint8], found: NDArray[np.float32]) -> NDArray[np.float32]:
    """At nine places about each point, whatever the exposure, and how much they vary."""
    levels = np.square(np.square(pixels[::4, ::4].astype(np.float32))).mean((0, 1)) ** 0.25 + 1
    places = found[:, None, :2] + 2 * found[:, None, 2:3] * _AROUND
    blurred = cv2.GaussianBlur(pixels, (0, 0), 2)
    near = cv2.remap(blurred, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    near = np.sqrt(near / levels) / 2
    return np.hstack([near.reshape(len(near), -1), 3 * near.std(1), 3 * near.std(2)])
