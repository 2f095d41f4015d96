"""A descriptor that needs no download: what each part of a picture is made of."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.features.descriptor import Descriptor
from unbraid.features.omp import learn_atoms
from unbraid.imaging import blur, cell_means, in_parts, resize

_N_PATCHES, _WHITENING_FLOOR = 20_000, 0.01


@dataclass(frozen=True)
class Settings:
    """Stored with each model, so that a later change here leaves its codes alone."""

    area: int = 3000  # in pixels, to which a larger picture is reduced
    grid: tuple[int, int] = (8, 4)  # Cells are wide: a turn moves things across more than up.
    dark: float = 0.03  # Below this a pixel is mostly noise.
    colour_bins: int = 5
    grey_bins: int = 12
    directions: int = 12
    blurs: tuple[float, ...] = (0.5, 1.5)
    atoms: int = 64
    patch: int = 5
    least_places: int = 700  # Where that leaves so many, only every second row and column counts.

    def stride(self, pictures: Tensor) -> int:
        return max(1, math.isqrt(math.prod(pictures.shape[2:]) // self.least_places))


class Histograms(Descriptor):
    """For each cell of a grid, histograms of colours, of edge directions and of small patches.

    Each of the three has its square root taken, and is brought to unit length. Edges and patches
    are those of the picture's logarithm, in which brighter light only adds a constant.
    """

    kind = "histograms"
    filters: Tensor  # whitening, then a dictionary's atoms

    def __init__(self, shape: Sequence[int], **stored: Any) -> None:
        super().__init__(shape)
        self.settings = settings = Settings(**stored)
        channels, height, width = shape
        ratio = min(1.0, math.sqrt(settings.area / (height * width)))
        self.size = [max(settings.patch, round(side * ratio)) for side in (height, width)]
        self.register_buffer(
            "filters", torch.zeros(settings.atoms, channels, settings.patch, settings.patch)
        )
        colours = settings.colour_bins**3 if channels == 3 else settings.grey_bins
        self.n_features = math.prod(settings.grid) * (
            colours + settings.directions * len(settings.blurs) + 2 * settings.atoms
        )

    def config(self) -> dict[str, Any]:
        return super().config() | asdict(self.settings)

    def fit(self, pictures: Tensor, generator: Generator) -> None:
        logarithm = (self._reduced(pictures) + self.settings.dark).log()
        patches = functional.unfold(logarithm, self.settings.patch, stride=2).mT.flatten(0, 1)
        patches = patches[torch.randperm(len(patches), generator=generator)[:_N_PATCHES]]
        centring = torch.eye(patches.shape[1]) - 1 / patches.shape[1]
        variances, axes = torch.linalg.eigh(
            centring @ patches.T @ patches @ centring / len(patches)
        )
        whitening = centring @ axes * (variances + _WHITENING_FLOOR).rsqrt() @ axes.T
        filters = whitening @ learn_atoms(patches @ whitening, self.settings.atoms, generator).T
        spread = (patches @ filters).square().mean().sqrt().clamp(min=1e-3)
        self.filters.copy_((filters / spread).T.view_as(self.filters))

    def forward(self, pictures: Tensor, bfloat16: bool = False) -> Tensor:
        pictures = self._reduced(pictures)
        return in_parts(self._described, pictures, self.settings.stride(pictures))

    def _described(self, pictures: Tensor) -> Tensor:
        stride = self.settings.stride(pictures)
        colours = _colours(pictures[..., ::stride, ::stride], self.settings)
        kinds = (
            _rooted(resize(colours, self.settings.grid, cubic=False)),
            edge_histograms(pictures, self.settings),
            _rooted(self._atoms(pictures)),
        )
        return torch.cat(kinds, dim=1)

    def _reduced(self, pictures: Tensor) -> Tensor:
        return resize(pictures.clamp(min=1e-8), self.size, cubic=False)

    def _atoms(self, pictures: Tensor) -> Tensor:
        """By cell, how far each atom's response, of either sign, stands out from the others'."""
        logarithm, stride = (pictures + self.settings.dark).log(), self.settings.stride(pictures)
        filters = self.filters.to(memory_format=torch.channels_last)
        responses = functional.conv2d(logarithm, filters, stride=stride)
        squares = torch.linalg.vector_norm(responses, dim=1, keepdim=True).square()
        relative = responses * (squares / self.settings.atoms + 0.1).rsqrt()
        excesses = (relative - 1).relu_(), relative.neg_().sub_(1).relu_()
        return torch.cat([cell_means(each, self.settings.grid) for each in excesses], dim=1)


def edge_histograms(pictures: Tensor, settings: Settings) -> Tensor:
    return _rooted(resize(_edges(pictures, settings), settings.grid, cubic=False))


def _rooted(cells: Tensor) -> Tensor:
    roots = (cells + 1e-8).sqrt().flatten(1)  # The floor keeps the gradient finite.
    return functional.normalize(roots)


def _colours(pictures: Tensor, settings: Settings) -> Tensor:
    """Joint bins of brightness, red against green, and yellow against blue."""
    brightness = pictures.mean(1, keepdim=True).sqrt()
    if pictures.shape[1] == 1:
        return _bins(brightness, settings.grey_bins)
    red, green, blue = (pictures + settings.dark).log().split(1, dim=1)
    joint = _bins(brightness, settings.colour_bins)
    for opponent in (red - green, (red + green) / 2 - blue):
        place = 0.5 + opponent / (opponent.abs() + 0.25) / 1.4  # Most colours are nearly grey.
        joint = (joint[:, :, None] * _bins(place, settings.colour_bins)[:, None]).flatten(1, 2)
    return joint


def _bins(values: Tensor, count: int) -> Tensor:
    """Each value in 0..1 is shared between the two nearest bins."""
    centres = torch.arange(count).to(values).view(-1, 1, 1)
    return (1 - (values.clamp(0, 1) * (count - 1) - centres).abs()).relu()


def _edges(pictures: Tensor, settings: Settings) -> Tensor:
    """The gradient's strength against that of its surroundings, times cos⁸ to each direction."""
    logarithm = (pictures.mean(1, keepdim=True) + settings.dark).log()
    smooth = torch.cat([blur(logarithm, sigma) for sigma in settings.blurs], dim=1)
    smooth = functional.pad(smooth, (1, 1, 1, 1), mode="replicate")
    across = smooth[..., 1:-1, 2:] - smooth[..., 1:-1, :-2]
    down = smooth[..., 2:, 1:-1] - smooth[..., :-2, 1:-1]
    strength = (across.square() + down.square() + 1e-8).sqrt()
    usual = blur(strength, 3.0, stride := settings.stride(pictures))
    across, down, strength = (each[..., ::stride, ::stride] for each in (across, down, strength))
    scale = (strength / (usual + 0.01)).sqrt().sqrt().sqrt() / strength
    angles = torch.arange(settings.directions).to(pictures) * (2 * math.pi / settings.directions)
    gradients = torch.stack([across * scale, down * scale], dim=2).flatten(3)
    roots = torch.stack([angles.cos(), angles.sin()], dim=1) @ gradients
    powers = roots.clamp_(min=1e-2).square_().square_().square_()  # None is denormal.
    return torch.unflatten(powers.flatten(1, 2), 2, strength.shape[2:])
