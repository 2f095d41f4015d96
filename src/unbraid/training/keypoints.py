"""Learning how to describe a point, and which points to trust, from those that agree on a warp."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import MiniBatchKMeans

from unbraid.data import Factor
from unbraid.data.factors import Rows
from unbraid.data.photographs import Photographs
from unbraid.features.keypoints import Candidates, prominence
from unbraid.machines.gaussian import whitening
from unbraid.machines.warps import Values, mutual_nearest
from unbraid.metrics import unit_rows
from unbraid.metrics.comparisons import at_most
from unbraid.models.keypoints import Keypoints, KeypointSettings

_PAIRS, _WARPED = 1200, 60
_SEARCHED = 700  # of each picture's most prominent points
_KEPT = 0.35  # of the pairs. The others mostly show different sides, and agree by chance.
_MIN_PAIRS = 30
_SAMPLE, _WORDS = 40_000, 1024
_DESCRIPTOR_RIDGE, _TRUST_RIDGE = 0.05, 0.01


class Agreeing(NamedTuple):
    """Points of two pictures that are, row by row, the same part of a subject."""

    first: Candidates
    second: Candidates


def fit_keypoints(
    photographs: Photographs,
    found: dict[int, Candidates],
    rows: Rows,
    subject: Factor | None,
    rng: np.random.Generator,
) -> Keypoints | None:
    """From the pairs among ``rows`` that match, or from warped copies if there are too few.

    ``found`` has those rows' candidates. None if the pictures have hardly any.
    """
    settings = KeypointSettings()
    own = [found[row] for row in rows.tolist()]
    if sum(len(each.places) for each in own) < 4 * _WORDS:
        return None
    sample = _some(own, rng)
    mean, descriptors = sample.descriptors.mean(0), torch.tensor(sample.descriptors)
    plain = Keypoints(
        settings,
        mean=torch.tensor(mean),
        axes=_leading(descriptors, torch.eye(len(mean)), settings.n_dimensions),
    )
    matches = np.argwhere(np.triu(subject.relate(rows[:, None], rows)[0])) if subject else rows[:0]
    if has_pairs := len(matches) >= _MIN_PAIRS:
        pairs = [(own[a], own[b]) for a, b in matches[at_most(np.arange(len(matches)), _PAIRS)]]
    else:
        some = at_most(rows, _WARPED)
        pictures = [
            _warped(x, rng) for x in photographs.map(np.array, settings.detector.side, some)
        ]
        pairs = [(found[row], settings.detector(x)) for row, x in zip(some, pictures, strict=True)]
    agreeing = sorted((_agreeing(plain, *pair) for pair in pairs), key=lambda x: -len(x[0].places))
    first, second = map(_stacked, zip(*agreeing[: 1 + int(_KEPT * len(pairs))], strict=True))
    if len(first.places) < len(mean):
        return None

    # A background agrees with its own warp, and in true pairs that were taken in one place. So
    # the prior always has a say.
    opinions = [_prior(sample)] + [_discriminant(_stacked([first, second]), sample)] * has_pairs
    trust = np.sum([each / (sample.cues @ each).std() for each in opinions], axis=0)
    sample = _some([each.best(each.cues @ trust, settings.n_points) for each in own], rng)
    white = whitening(torch.tensor(first.descriptors - second.descriptors), _DESCRIPTOR_RIDGE)
    keypoints = Keypoints(
        settings,
        trust=torch.tensor(trust),
        mean=torch.tensor(sample.descriptors.mean(0)),
        axes=_leading(torch.tensor(sample.descriptors), white, settings.n_dimensions),
    )
    words = MiniBatchKMeans(
        _WORDS, init="random", batch_size=4096, max_iter=4, n_init=1, random_state=0
    ).fit(keypoints.project(sample))
    keypoints.words = torch.tensor(unit_rows(words.cluster_centers_))
    return keypoints


def _agreeing(plain: Keypoints, *pair: Candidates) -> Agreeing:
    a, b = (each.best(prominence(each), _SEARCHED) for each in pair)
    if not (len(a.places) and len(b.places)):
        return Agreeing(a.take(np.arange(0)), b.take(np.arange(0)))
    partners, products = mutual_nearest(plain.project(a), plain.project(b)[None])
    weights = np.maximum(products - np.median(products[products > -1]) + plain.settings.lead, 0)
    agreement = plain.settings.warping.agreement(a.places[None], b.places[partners], weights)
    kept = np.flatnonzero((agreement > 0.5) & (weights > 0))
    return Agreeing(a.take(kept), b.take(partners[0, kept]))


def _stacked(parts: Sequence[Candidates]) -> Candidates:
    return Candidates(*map(np.vstack, zip(*parts, strict=True)))


def _some(parts: Sequence[Candidates], rng: np.random.Generator) -> Candidates:
    count = 1 + _SAMPLE // len(parts)
    return _stacked([each.take(rng.permutation(len(each.places))[:count]) for each in parts])


def _leading(descriptors: torch.Tensor, white: torch.Tensor, count: int) -> torch.Tensor:
    """The directions in which points differ most, once these axes have whitened them."""
    axes: torch.Tensor = torch.linalg.eigh((descriptors @ white).T.cov().double())[1]
    return white @ axes[:, -count:].float()


def _discriminant(agreeing: Candidates, others: Candidates) -> Values:
    """Fisher's, between points that agreed in a true pair and points at large."""
    good, usual = agreeing.take(at_most(np.arange(len(agreeing.places)), _SAMPLE)).cues, others.cues
    covariance = np.cov(np.vstack([good, usual]).T)
    covariance += _TRUST_RIDGE * covariance.diagonal().mean() * np.eye(len(covariance))
    return np.linalg.solve(covariance, good.mean(0) - usual.mean(0)).astype(np.float32)


def _prior(sample: Candidates) -> Values:
    """`prominence`, as weights on the cues."""
    return np.linalg.lstsq(sample.cues, prominence(sample))[0].astype(np.float32)


def _warped(pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """From a little further round, and in another light."""
    height, width = pixels.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    moved = corners + rng.uniform(-0.15, 0.15, (4, 2)) * (width, height)
    matrix = cv2.getPerspectiveTransform(corners, moved.astype(np.float32))
    seen = cv2.warpPerspective(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    lit = 255 * (seen / 255) ** np.exp(rng.uniform(-0.4, 0.4)) + rng.normal(0, 4, seen.shape)
    return np.asarray(lit.clip(0, 255), np.uint8)
