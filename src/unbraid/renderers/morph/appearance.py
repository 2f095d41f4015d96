"""An active appearance model for each condition, all on one set of axes.

A picture's shape is the flow that warps it onto its condition's template, and its texture is the
picture so warped. A subject has the same coefficients in every condition, so those that are read
from one picture predict how it looks in another. Only templates and principal components are kept.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.imaging import blur, high_pass, reduced_shape, resize, upsample, warp
from unbraid.renderers.morph import settings
from unbraid.renderers.morph.flow import compose, invert, optical_flow

_COARSE_SIDE = 32  # at which shapes are kept, and coefficients are read
_LEVELS = 127
_FEW = 24


class Appearance(NamedTuple):
    """One condition. A component is scaled as a coefficient of variance one needs."""

    template: Tensor  # (1, C, H, W)
    textures: Tensor  # (K, C, H, W)
    shapes: Tensor  # (K, 2, h, w)
    drawing: settings.Drawing

    def align(self, pictures: Tensor) -> Tensor:
        """The shapes of pictures that are in this condition."""
        return optical_flow(self.template, pictures, self.drawing.alignment)

    def read(self, textures: Tensor, shapes: Tensor) -> Tensor:
        """The (N, K) coefficients that explain these best, by ridge regression."""
        size = self.shapes.shape[2:]
        basis = [resize(self.textures, size), self.shapes]
        given = [resize(textures - self.template, size), resize(shapes, size)]
        units = [_rms(basis[0]), _rms(basis[1])]
        axes, rows = (
            torch.cat([part.flatten(1) / unit for part, unit in zip(parts, units, strict=True)], 1)
            for parts in (basis, given)
        )
        gram = axes @ axes.T
        gram.diagonal().add_(self.drawing.ridge * gram.diagonal().median() + 1e-6)
        coefficients: Tensor = torch.linalg.solve(gram, axes @ rows.T).T
        return coefficients

    def texture(self, coefficients: Tensor) -> Tensor:
        return self.template.add(torch.tensordot(coefficients, self.textures, 1))

    def shape(self, coefficients: Tensor) -> Tensor:
        return upsample(torch.tensordot(coefficients, self.shapes, 1), self.template.shape[2:])

    def picture(self, coefficients: Tensor) -> Tensor:
        """The subjects that have these coefficients, as far as the components show them."""
        drawn = warp(self.texture(coefficients), invert(self.shape(coefficients)), "bicubic")
        return drawn + self.drawing.sharpening * high_pass(drawn, 1.0)


class AppearanceModel(nn.Module):
    """Components are kept in 8 bits, since they are most of a stored model."""

    templates: Tensor
    textures: Tensor
    scales: Tensor
    shapes: Tensor

    def __init__(
        self, shape: Sequence[int], n_conditions: int, n_components: int, drawing: settings.Drawing
    ) -> None:
        super().__init__()
        self.drawing = drawing
        counts, coarse = (n_conditions, n_components), reduced_shape(shape, _COARSE_SIDE)[1:]
        self.register_buffer("templates", torch.zeros(n_conditions, *shape, dtype=torch.float32))
        self.register_buffer("textures", torch.zeros(*counts, *shape, dtype=torch.int8))
        self.register_buffer("scales", torch.zeros(*counts, 1, 1, 1, dtype=torch.float32))
        self.register_buffer("shapes", torch.zeros(*counts, 2, *coarse, dtype=torch.float16))

    def __getitem__(self, condition: int) -> Appearance:
        textures = self.textures[condition] * self.scales[condition]
        return Appearance(
            self.templates[condition, None], textures, self.shapes[condition].float(), self.drawing
        )

    def fit(self, rows: NDArray[np.int64], pictures: Callable[[NDArray[np.int64]], Tensor]) -> None:
        """``rows`` is (conditions, subjects): the number of each picture, or −1 for a gap."""
        size, coarse = self.templates.shape[2:], self.shapes.shape[3:]
        members = [torch.from_numpy(np.flatnonzero(each >= 0)) for each in rows]
        gram = self.templates.new_zeros(rows.shape[1], rows.shape[1])
        shapes, shape, alignment = [], self.templates.shape[1:], self.drawing.alignment
        for each, present in zip(rows, members, strict=True):
            # Flow is found at this size, however large the pictures are.
            small = resize(pictures(each[each >= 0]), reduced_shape(shape, alignment.max_side)[1:])
            textures, found = _congeal(small, alignment)
            shapes.append(found.half())
            for part in (_without_strays(textures), found):
                centred = resize(part - part.mean(0), coarse).flatten(1)
                centred = centred / _rms(centred) / math.sqrt(centred.shape[1])
                gram[present[:, None], present] += centred @ centred.T

        axes = _even_axes(gram, self.shapes.shape[1])
        for condition, (each, present) in enumerate(zip(rows, members, strict=True)):
            coefficients, found = axes[present] * len(axes) ** 0.5, shapes[condition].float()
            # With gaps the axes are no longer orthogonal, so each condition is regressed on them.
            moments = coefficients.T @ coefficients
            moments.diagonal().add_(1 - len(present) / len(axes) + 1e-3)
            weights = torch.linalg.solve(moments, coefficients.T)
            textures = warp(pictures(each[each >= 0]), upsample(found, size), "bicubic")
            textures = _without_strays(textures)
            self.templates[condition] = textures.mean(0)
            components = torch.tensordot(weights, textures - self.templates[condition], 1)
            scales = components.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-9) / _LEVELS
            self.textures[condition], self.scales[condition] = (components / scales).round(), scales
            self.shapes[condition] = torch.tensordot(weights, resize(found, coarse), 1)


def _even_axes(gram: Tensor, count: int) -> Tensor:
    """Principal axes, (subjects, count), weighted until each subject has an equal part in them.

    An unusual subject would otherwise get a component to itself, which would be its picture.
    """
    weights = (gram.diagonal() + 1e-9).rsqrt()
    for _ in range(20):
        axes: Tensor = torch.linalg.eigh(weights[:, None] * gram * weights).eigenvectors[:, -count:]
        weights = weights * (axes.square().sum(1) * len(gram) / count).clamp(0.5, 2) ** -0.2
    return axes


def _congeal(pictures: Tensor, alignment: settings.Flow) -> tuple[Tensor, Tensor]:
    """Textures and shapes, by aligning to the mean and averaging in turn."""
    textures = pictures
    for left in reversed(range(settings.ROUNDS)):
        # Until the last round only their mean is wanted, and a few give that.
        some = pictures.roll(left * _FEW, 0)[: _FEW if left else None]
        shapes = optical_flow(textures.mean(0, keepdim=True), some, alignment)
        shapes = compose(shapes, invert(shapes.mean(0, keepdim=True)))  # Or the template drifts.
        textures = warp(some, shapes, "bicubic")
    return textures, shapes


def _without_strays(textures: Tensor) -> Tensor:
    """Where most subjects show the same plain background, the few that reach into it are left out.

    They would otherwise be a smudge in everyone's drawing.
    """
    usual = _quantile(textures, 0.5)
    gaps = blur((textures - usual).abs().mean(1, keepdim=True), 1.0)
    spread = _quantile(gaps, settings.PLAIN_SHARE)
    is_plain = 1 / (1 + (spread / settings.PLAIN_SPREAD) ** 6)
    is_stray = (gaps / (spread + 1e-6) - 1).clamp(0, 1)
    return textures.lerp(usual, is_plain * is_stray)


def _quantile(pictures: Tensor, share: float) -> Tensor:
    """Of each pixel. NumPy's sort is several times as fast as PyTorch's selection."""
    ordered = np.sort(pictures.flatten(1).T.contiguous().numpy())
    return torch.tensor(ordered[:, math.ceil(share * len(pictures)) - 1]).view_as(pictures[0])


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt() + 1e-6
