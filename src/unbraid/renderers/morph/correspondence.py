"""Which place in one condition's template shows what a place in another's does.

Two places correspond if their detail varies together from subject to subject. That needs no
likeness between the templates, so it holds across a change of light or a large turn.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.imaging import (
    affine_grid,
    blur,
    high_pass,
    pixel_centres,
    resize,
    rigid_transforms,
    upsample,
    warp,
)
from unbraid.renderers.morph import settings
from unbraid.renderers.morph.appearance import Appearance
from unbraid.renderers.morph.flow import compose, optical_flow

_ANGLES, _SHIFTS = 24, np.linspace(-0.25, 0.25, 5)  # of the rigid starts
_RADII = np.geomspace(0.25, 0.06, 10)  # within which matches are sought, step by step
_TIE = 0.04  # Correlations this close are equal, and then the simpler flow is believed.


class Correspondence(NamedTuple):
    """In the target's template. A rotation or a local change has one view; others also a mirror."""

    flows: Tensor  # (views, 2, H, W)
    correlation: Tensor  # (views, 1, H, W)
    drift: Tensor | None  # of a local change: the part of its flow that only shifts the picture
    is_rotation: bool = False  # in the plane of the picture, and nothing else


def correspond(source: Appearance, target: Appearance, in_part: bool) -> Correspondence:
    size, drawing = source.template.shape[2:], source.drawing
    side = min(32, max(24, max(size) // 2))
    coarse = [max(4, round(n * side / max(size))) for n in size]
    theirs, ours = (_descriptors(each.textures, coarse) for each in (source, target))
    edges = blur(high_pass(target.template, 2.0).square().mean(1, keepdim=True), 2.0).sqrt() + 1e-6

    def correlation(flows: Tensor) -> Tensor:
        moved = warp(theirs[None], resize(flows, coarse, cubic=False))
        return upsample(blur((moved * ours).sum(1, keepdim=True), 1.5), size)

    def mean(maps: Tensor) -> Tensor:
        """Over the subject, which is where the template has edges."""
        return (maps * edges).sum((2, 3), keepdim=True) / edges.sum()

    def refined(flows: Tensor, options: settings.Flow) -> Tensor:
        return compose(flows, optical_flow(target.template, warp(source.template, flows), options))

    votes = (ours.flatten(1).T @ theirs.flatten(1)).clamp_(min=0).square_().square_()
    votes = functional.threshold(votes, 1e-8, 0).view(-1, *coarse)  # Denormal numbers are slow.
    starts = _best_rigid(blur(votes, 1.5), size[0] / size[1])
    matched = torch.stack([_match(votes, start, size, drawing) for start in starts])
    # Edges must meet to the pixel. But a shadow's edge moves where its surface does not.
    flows, still = refined(matched, drawing.coarse), 0 * matched[:1]
    flows = flows.where(mean(correlation(flows) - correlation(matched)) > -2 * _TIE, matched)

    small = refined(refined(still, drawing.coarse), drawing.fine)
    small = small if mean(correlation(small) - correlation(still)) > -_TIE / 2 else still
    bend = mean((small - mean(small)).norm(dim=1, keepdim=True)) * settings.MAX_SIDE / 2
    needed = max(float(mean(correlation(flows)).max()) - _TIE, drawing.local_correlation)
    if bend < drawing.local_bend and mean(correlation(small)) > needed:
        return Correspondence(small, correlation(small), mean(small))
    rotation, degrees = _nearest_rotation(flows[:1], edges)
    left = mean((target.template - warp(source.template, rotation)).square()).mean()
    is_whole = (
        left
        < drawing.rotation_residue * mean((target.template - mean(target.template)).square()).mean()
    )
    if (
        degrees > drawing.min_rotation
        and is_whole
        and mean(correlation(rotation)) > needed - 2 * _TIE
    ):
        return Correspondence(rotation, correlation(rotation), None, is_rotation=True)
    # Where little corresponds, the best flow may be chance. The whole change then makes little use
    # of it, but a part of the change would spin the picture along it.
    is_far = in_part and mean(flows[:1].norm(dim=1, keepdim=True)) > drawing.far
    gain = mean(correlation(flows[:1]) - correlation(still))
    if gain < (drawing.far_gain if is_far else _TIE / 2):
        flows[:1] = still
    chance = drawing.chance / len(source.textures) * flows.flatten(1).any(1)[:, None, None, None]
    return Correspondence(flows, correlation(flows) - chance, None)


def _nearest_rotation(flow: Tensor, weights: Tensor) -> tuple[Tensor, float]:
    """The rotation and shift that fit a flow best, as a flow, and the size of its angle."""
    centres, sides = pixel_centres(flow.shape[2:], flow), flow.new_tensor(flow.shape[:1:-1])
    # As complex numbers in pixels, so that a rotation is a product.
    here, there = (torch.complex(*(p * sides[:, None, None])) for p in (centres, centres + flow[0]))
    shares = weights[0, 0] / weights.sum()
    here, centre = here - (shares * here).sum(), (shares * there).sum()
    turn = (shares * (there - centre) * here.conj()).sum().sgn()
    moved = torch.view_as_real(turn * here + centre) / sides
    return (moved.movedim(2, 0) - centres)[None], float(turn.angle().rad2deg().abs())


def _descriptors(components: Tensor, size: list[int]) -> Tensor:
    """For each place, how two bands of its detail vary over the subjects: (D, h, w)."""
    small, bands = resize(components, size, cubic=False), []
    for band in (high_pass(small, 1.0), blur(small, 1.0) - blur(small, 3.0)):
        energy = blur(band.square().mean(1, keepdim=True), 2.0)
        bands.append(band * (energy + 0.3 * energy.mean() + 1e-12).rsqrt())
    stacked = torch.cat(bands).flatten(0, 1)
    energy = stacked.square().sum(0)
    return stacked * (energy + 0.1 * energy.mean() + 1e-12).rsqrt()


def _best_rigid(votes: Tensor, aspect: float) -> Tensor:
    """The plain and the mirrored rigid map that most votes agree with: (2, 2, 3)."""
    height, width = votes.shape[1:]
    shifts = torch.cartesian_prod(*[votes.new_tensor(_SHIFTS)] * 2)
    maps = rigid_transforms(_ANGLES, aspect)[:, :, None] + functional.pad(shifts[..., None], (2, 0))
    maps = maps.flatten(1, 2)
    x, y = ((affine_grid(maps, (height, width)) + 1) / 2).flatten(3).unbind(2)
    places = (y * height).long().clamp_(0, height - 1) * width + (x * width).long().clamp_(
        0, width - 1
    )
    support = votes.flatten(1).gather(1, places.flatten(0, 1).T).sum(0).view(2, -1)
    return maps[[0, 1], support.argmax(1)]


def _match(votes: Tensor, start: Tensor, size: torch.Size, drawing: settings.Drawing) -> Tensor:
    """Robust point matching: move to the nearby votes, fit a stiff spline, and look nearer."""
    height, width = coarse = votes.shape[1:]
    centres = pixel_centres(coarse, votes)
    xs, ys = centres[0, 0], centres[1, :, 0]
    rigid = places = affine_grid(start, coarse).flatten(1).T
    down, across = _spline(height, drawing.knots), _spline(width, drawing.knots)
    basis = torch.kron(down, across)
    for radius in _RADII.tolist():
        near_x, near_y = (
            (((axis - at[:, None]) / radius).square().clamp(max=40) / -2).exp()
            for axis, at in zip((xs, ys), places.T, strict=True)
        )
        plain, by_x = ((votes @ torch.stack([near_x, near_x * xs], 2)) * near_y[..., None]).unbind(
            2
        )
        total = plain.sum(1) + 1e-9
        goals = torch.stack([by_x.sum(1), plain @ ys], 1) / total[:, None]
        weighted = basis.T * (total / total.mean()).sqrt()
        system = weighted @ basis + drawing.stiffness * len(basis) / 1024 * _bending(drawing.knots)
        system.diagonal().add_(1e-3)
        knots = torch.linalg.solve(system, weighted @ (goals - rigid))
        places = rigid + basis @ knots
    down, across = (_spline(side, drawing.knots) for side in size)
    bends = down @ knots.T.view(2, drawing.knots, -1) @ across.T
    return affine_grid(start, size) + blur(bends, max(size) / 64) - pixel_centres(size, votes)


def _spline(length: int, knots: int) -> Tensor:
    """(length, knots): linear interpolation from knots that span the image."""
    places = (torch.arange(length, dtype=torch.float32) + 0.5) * (knots - 1) / length
    return (1 - (places[:, None] - torch.arange(knots)).abs()).clamp(min=0)


@cache
def _bending(knots: int) -> Tensor:
    """The thin plate's energy on a square of knots, as a quadratic form."""
    same = torch.eye(knots, dtype=torch.float32)
    slope, curve = (same.diff(n, dim=0).T @ same.diff(n, dim=0) for n in (1, 2))
    return torch.kron(curve, same) + torch.kron(same, curve) + 2 * torch.kron(slope, slope)
