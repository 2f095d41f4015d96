"""Whether one transformation explains a pair of pictures, as Susskind et al. ask, from its points.

The transformation is affine, and near a change of scale. Each proposed match votes for those that
keep their distance and bearing from it. The best supported one starts a reweighted least squares.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]  # of float32


@dataclass(frozen=True)
class Warping:
    """Lengths are in sides of the picture, and sizes are logarithms."""

    voters: int = 32  # the strongest matches, which alone settle the warp
    slack: tuple[float, float] = (0.02, 0.25)  # between two matches: fixed, and per length apart
    tolerance: float = 0.05
    size_tolerance: float = 0.5
    most_zoom: float = 0.7
    stiffness: float = 2e-3  # Matches that lie closer than its root leave the warp a plain zoom.
    rounds: int = 4

    def agreement(self, first: Values, second: Values, weights: Values) -> Values:
        """How well each match agrees with its pair's warp, from 0 to 1.

        ``first`` and ``second`` are (pairs, matches, 3): x, y and size. ``weights`` are (pairs,
        matches), and zero for a match that is none.
        """
        pairs = np.arange(len(weights))[:, None]
        strongest = np.argsort(-weights, axis=1, kind="stable")[:, : self.voters]
        a, b, votes = (each[pairs, strongest] for each in (first, second, weights))
        zooms = (b[..., 2] - a[..., 2]).clip(-self.most_zoom, self.most_zoom)
        support = self._compatible(a, b, zooms) * votes[:, None]
        shares = support[pairs[:, 0], support.sum(2).argmax(1)]
        a, b, plain = a[..., :2], b[..., :2], self.stiffness * np.eye(2, dtype=np.float32)
        for _ in range(self.rounds):
            shares = shares + 1e-12
            shares = (shares / shares.sum(1, keepdims=True))[:, None]
            start, end, zoom = shares @ a, shares @ b, shares @ zooms[..., None]
            weighed = (a - start).mT * shares
            matrix = np.linalg.solve(
                weighed @ (a - start) + plain, weighed @ (b - end) + np.exp(zoom) * plain
            )
            shares = votes * self._near((a - start) @ matrix + end - b)
        sizes = (second[..., 2] - first[..., 2] - zoom[:, 0]) / self.size_tolerance
        errors = (first[..., :2] - start) @ matrix + end - second[..., :2]
        return np.asarray(self._near(errors) * np.exp(-(sizes**2) / 2))

    def _compatible(self, a: Values, b: Values, zooms: Values) -> Values:
        """(pairs, voters, voters)."""
        before, after = (each[..., 0] + 1j * each[..., 1] for each in (a, b))
        before, after = (each[:, :, None] - each[:, None] for each in (before, after))
        roots = np.exp(zooms / 2)
        error = np.abs(after - roots[:, :, None] * roots[:, None] * before)
        return np.asarray(_bell(error**2 / (self.slack[0] + self.slack[1] * np.abs(before)) ** 2))

    def _near(self, errors: Values) -> Values:
        return _bell((errors[..., 0] ** 2 + errors[..., 1] ** 2) / self.tolerance**2)


def _bell(squares: Values) -> Values:
    """Cut off far out, where tiny numbers would slow the processor."""
    return np.asarray(np.exp(-np.minimum(squares, 40) / 2))


def mutual_nearest(first: Values, others: Values) -> tuple[NDArray[np.intp], Values]:
    """For each of (n, D) descriptors, its nearest in each of (m, n', D), and their product.

    The product is minus one unless each of the two is the other's nearest.
    """
    partners = np.empty((len(others), len(first)), np.intp)
    products, rows = np.empty(partners.shape, np.float32), np.arange(len(first))
    for place, second in enumerate(others):  # One table at a time stays in the cache.
        table = first @ second.T
        partners[place] = best = table.argmax(1)
        found = table[rows, best]
        products[place] = np.where(table.max(0)[best] == found, found, -1)
    return partners, products
