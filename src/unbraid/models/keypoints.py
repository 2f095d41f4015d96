"""Evidence from parts: points that match wherever they lie, weighed by rarity, under one warp."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.features.keypoints import Candidates, Detector
from unbraid.machines.gaussian import Solved
from unbraid.machines.warps import Values, Warping, mutual_nearest

# (..., points, dimensions + 4). After a point's descriptor come its x, y, size and commonness.
Points: TypeAlias = NDArray[np.int8]

DESCRIPTOR_UNIT = 200  # Stored points are whole numbers: these many to one.
_UNITS = np.array([100, 100, 30, 127], np.float32)
_BLOCK = 256


@dataclass(frozen=True)
class KeypointSettings:
    """``code_weight`` is that of the model's own score, beside one for the points'."""

    code_weight: float = 0.0
    usual: float = 0.0  # the median evidence of two unrelated pictures
    spread: float = 1.0  # and about its standard deviation
    n_points: int = 400
    n_dimensions: int = 32
    lead: float = 0.1  # A match counts from this far below what is common.
    detector: Detector = Detector()  # noqa: RUF009 - It is frozen.
    warping: Warping = Warping()  # noqa: RUF009


class Matches(NamedTuple):
    """Of each of a picture's points, in each of some others."""

    first: Values  # (others, points, 3): x, y and size
    second: Values
    partners: NDArray[np.intp]  # (others, points)
    weights: Values  # of the match, by its lead over what is common; zero for none
    agreement: Values  # with the pair's warp


class Keypoints(Solved):
    """Chooses and describes a picture's points, and scores pairs of pictures by them."""

    trust: Tensor  # (cues,)
    mean: Tensor
    axes: Tensor  # that whiten the differences of matching points
    words: Tensor  # the centres of the training points, which say how common a point is

    def __init__(self, settings: KeypointSettings, **weights: Tensor) -> None:
        super().__init__(**dict.fromkeys(("trust", "mean", "axes", "words")) | weights)
        self.settings = settings

    @property
    def shape(self) -> tuple[int, int]:
        """Of one picture's points."""
        return self.settings.n_points, self.settings.n_dimensions + len(_UNITS)

    def find(self, pixels: NDArray[np.uint8]) -> Points:
        return self.describe(self.settings.detector(pixels))

    def with_settings(self, **changes: Any) -> "Keypoints":
        return Keypoints(replace(self.settings, **changes), **dict(self.named_buffers()))

    def project(self, candidates: Candidates) -> Values:
        found = (candidates.descriptors - self.mean.numpy()) @ self.axes.numpy()
        return np.asarray(found / (np.linalg.norm(found, axis=1, keepdims=True) + 1e-9))

    def describe(self, candidates: Candidates) -> Points:
        """The most trusted. A place that no point fills is as common as can be."""
        candidates = candidates.best(candidates.cues @ self.trust.numpy(), self.shape[0])
        descriptors, points = self.project(candidates), np.zeros(self.shape, np.int8)
        nearest = np.partition(descriptors @ self.words.numpy().T, -2, axis=1)[:, -2:]
        others = np.column_stack([candidates.places, nearest.mean(1)]) * _UNITS
        points[:, -1] = _UNITS[-1]
        found = np.hstack([descriptors * DESCRIPTOR_UNIT, others])
        points[: len(found)] = found.round().clip(-127, 127)
        return points

    def match(self, points: Points, others: Points) -> Matches:
        """The same whichever picture of a pair comes first."""
        (a, a_rest), (b, b_rest) = unpacked(points), unpacked(others)
        partners, products = mutual_nearest(a, b)
        second = np.take_along_axis(b_rest, partners[..., None], axis=1)
        weights = self.weights(products / DESCRIPTOR_UNIT**2, (a_rest[:, 3] + second[..., 3]) / 2)
        weights *= products > 0
        first, second = np.broadcast_to(a_rest[:, :3], second[..., :3].shape), second[..., :3]
        is_turned = (others.sum((1, 2), np.int64) < points.sum(dtype=np.int64))[:, None, None]
        ends = np.where(is_turned, second, first), np.where(is_turned, first, second)
        agreement = self.settings.warping.agreement(*ends, weights)
        return Matches(first, second, partners, weights, agreement)

    def weights(self, products: Values, commonness: Values) -> Values:
        return np.asarray(np.maximum(products - commonness + self.settings.lead, 0))

    def evidence(self, points: Points, others: Points) -> Values:
        """From 0, to 1 for a picture with itself."""
        found = [np.empty(0, np.float32)]
        for start in range(0, len(others), _BLOCK):
            block = others[start : start + _BLOCK]
            matches = self.match(points, block)
            total = (matches.agreement * matches.weights).sum(1)
            found.append(np.sqrt(total / np.sqrt(self.fullest(points) * self.fullest(block))))
        return np.concatenate(found)

    def of_pairs(
        self, first: Points, second: Points, rows: NDArray[Any], others: NDArray[Any]
    ) -> Values:
        """`evidence`, for each of these rows of ``first`` with its row of ``second``."""
        found, order = np.empty(len(rows), np.float32), np.argsort(rows, kind="stable")
        for run in np.split(order, 1 + np.flatnonzero(np.diff(rows[order]))) if len(rows) else ():
            found[run] = self.evidence(first[rows[run[0]]], second[others[run]])
        return found

    def fullest(self, points: Points) -> Values:
        """The total of a picture with itself, as if it had a full set of points like these."""
        descriptors, rest = unpacked(points)
        own = np.vecdot(descriptors, descriptors) / DESCRIPTOR_UNIT**2
        total = self.weights(own, rest[..., 3]).sum(-1)
        return np.asarray((total + 1e-3) * self.settings.n_points / ((own > 0).sum(-1) + 1e-3), "f")

    def score(self, code_scores: Values, evidence: Values) -> Values:
        weight = self.settings.code_weight
        return np.asarray((weight * code_scores + evidence) / (1 + weight))

    @property
    def usual_score(self) -> float:
        """Of unrelated pictures."""
        return self.settings.usual / (1 + self.settings.code_weight)

    def pack(self, codes: Values, points: Points) -> NDArray[np.int8]:
        """One record of bytes for each picture, so that both are kept and moved as one."""
        return np.hstack([np.ascontiguousarray(codes, "<f4").view(np.int8), _flat(points)])

    def unpack(self, records: NDArray[Any]) -> tuple[Values, Points]:
        size = self.shape[0] * self.shape[1]
        codes = np.ascontiguousarray(records[:, :-size]).view("<f4")
        return codes, records[:, -size:].reshape(-1, *self.shape)


def unpacked(points: Points) -> tuple[Values, Values]:
    """Descriptors, which stay whole numbers so that their products are exact, and the rest."""
    return points[..., : -len(_UNITS)].astype(np.float32), points[..., -len(_UNITS) :] / _UNITS


def _flat(points: Points) -> Points:
    return points.reshape(len(points), points.shape[1] * points.shape[2])
