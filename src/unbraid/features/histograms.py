"""A descriptor that needs no download: what each part of a picture is made of."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.features.descriptor import Descriptor
from unbraid.features.omp import learn_atoms
from unbraid.imaging import blur, resize

_AREA = 3000  # in pixels, to which a larger picture is reduced
_PIXELS_AT_ONCE = 2**16  # With more, the maps outgrow the memory that is kept between calls.
_GRID = (8, 4)  # Cells are wide, since a turn moves things across more than up or down.
_DARK = 0.03  # Below this a pixel is mostly noise.
_COLOUR_BINS, _GREY_BINS = 5, 12
_DIRECTIONS, _BLURS = 12, (0.5, 1.5)
_ATOMS, _PATCH, _N_PATCHES = 48, 5, 20_000
_WHITENING_FLOOR = 0.01


class Histograms(Descriptor):
    """For each cell of a grid, histograms of colours, of edge directions and of small patches.

    Each of the three has its square root taken, and is brought to unit length. Edges and patches
    are those of the picture's logarithm, in which brighter light only adds a constant.
    """

    kind = "histograms"
    filters: Tensor  # whitening, then a dictionary's atoms

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape)
        channels, height, width = shape
        ratio = min(1.0, math.sqrt(_AREA / (height * width)))
        self.size = [max(_PATCH, round(side * ratio)) for side in (height, width)]
        self.register_buffer("filters", torch.zeros(_ATOMS, channels, _PATCH, _PATCH))
        colours = _COLOUR_BINS**3 if channels == 3 else _GREY_BINS
        self.n_features = math.prod(_GRID) * (colours + _DIRECTIONS * len(_BLURS) + 2 * _ATOMS)

    def fit(self, pictures: Tensor, generator: Generator) -> None:
        logarithm = (self._reduced(pictures) + _DARK).log()
        patches = functional.unfold(logarithm, _PATCH, stride=2).mT.flatten(0, 1)
        patches = patches[torch.randperm(len(patches), generator=generator)[:_N_PATCHES]]
        centring = torch.eye(patches.shape[1]) - 1 / patches.shape[1]
        variances, axes = torch.linalg.eigh(
            centring @ patches.T @ patches @ centring / len(patches)
        )
        whitening = centring @ axes * (variances + _WHITENING_FLOOR).rsqrt() @ axes.T
        filters = whitening @ learn_atoms(patches @ whitening, _ATOMS, generator).T
        spread = (patches @ filters).square().mean().sqrt().clamp(min=1e-3)
        self.filters.copy_((filters / spread).T.view_as(self.filters))

    def forward(self, pictures: Tensor, bfloat16: bool = False) -> Tensor:
        pictures = self._reduced(pictures)
        if torch.compiler.is_exporting() or not pictures.is_cpu:
            return self._described(pictures)
        parts = pictures.split(max(1, _PIXELS_AT_ONCE // math.prod(self.size)))
        return torch.cat([*map(self._described, parts)])

    def _described(self, pictures: Tensor) -> Tensor:
        kinds = [_colours(pictures)], _edges(pictures), self._atoms(pictures)
        return torch.cat([_pooled(maps) for maps in kinds], dim=1)

    def _reduced(self, pictures: Tensor) -> Tensor:
        return resize(pictures.clamp(min=1e-8), self.size, cubic=False)

    def _atoms(self, pictures: Tensor) -> Iterator[Tensor]:
        """How far each atom's response, of either sign, stands out from those of the others."""
        responses = functional.conv2d((pictures + _DARK).log(), self.filters)
        responses = responses * (responses.square().mean(1, keepdim=True) + 0.1).rsqrt()
        yield (responses - 1).relu_()
        yield (-1 - responses).relu_()


def _pooled(maps: Iterable[Tensor]) -> Tensor:
    """Maps are large, so each is pooled before the next is made."""
    cells = torch.cat([resize(each, _GRID, cubic=False) for each in maps], dim=1).flatten(1)
    return functional.normalize((cells + 1e-8).sqrt())  # The floor keeps the gradient finite.


def _colours(pictures: Tensor) -> Tensor:
    """Joint bins of brightness, red against green, and yellow against blue."""
    brightness = pictures.mean(1, keepdim=True).sqrt()
    if pictures.shape[1] == 1:
        return _bins(brightness, _GREY_BINS)
    red, green, blue = (pictures + _DARK).log().split(1, dim=1)
    joint = _bins(brightness, _COLOUR_BINS)
    for opponent in (red - green, (red + green) / 2 - blue):
        place = 0.5 + opponent / (opponent.abs() + 0.25) / 1.4  # Most colours are nearly grey.
        joint = (joint[:, :, None] * _bins(place, _COLOUR_BINS)[:, None]).flatten(1, 2)
    return joint


def _bins(values: Tensor, count: int) -> Tensor:
    """Each value in 0..1 is shared between the two nearest bins."""
    centres = torch.arange(count).to(values).view(-1, 1, 1)
    return (1 - (values.clamp(0, 1) * (count - 1) - centres).abs()).relu()


def _edges(pictures: Tensor) -> Iterator[Tensor]:
    """The gradient's strength against that of its surroundings, times cos⁸ to each direction."""
    logarithm = (pictures.mean(1, keepdim=True) + _DARK).log()
    angles = torch.arange(_DIRECTIONS).to(pictures).view(-1, 1, 1) * (2 * math.pi / _DIRECTIONS)
    for sigma in _BLURS:
        smooth = functional.pad(blur(logarithm, sigma), (1, 1, 1, 1), mode="replicate")
        across = smooth[..., 1:-1, 2:] - smooth[..., 1:-1, :-2]
        down = smooth[..., 2:, 1:-1] - smooth[..., :-2, 1:-1]
        strength = (across.square() + down.square() + 1e-8).sqrt()
        scale = (strength / (blur(strength, 3.0) + 0.01)).sqrt().sqrt().sqrt() / strength
        roots = torch.addcmul(across * scale * angles.cos(), down * scale, angles.sin())
        yield roots.clamp_(min=1e-2).square_().square_().square_()  # No power is denormal.
