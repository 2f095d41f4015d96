"""The ``"rbm"`` first layer: a Gaussian RBM on overlapping tiles (Reed et al., §6.2)."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.features.described import Described
from unbraid.features.filters import reduced_shape, resize
from unbraid.features.pixels import RawPixels
from unbraid.machines import DisentanglingMachine, Group, mean_field

GROUP = "hidden"
ACTIVITY = 0.15  # that the hidden units are trained to keep
_TILE, _STRIDE, _UNITS = 8, 4, 40
# Against noise of variance one: less drowns the tiles, and more saturates the hidden units.
_SPREAD = 2.0


class TileRBM(Described):
    """All tiles share one RBM, ``machine``, which is trained before the layer is fitted.

    With ``units="binary"`` the hidden probabilities are the next machine's visible units, as in
    the paper. With ``"gaussian"`` their principal components are.
    """

    kind = "rbm"
    draws: ClassVar[bool] = True
    mean: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], n_components: int, max_side: int, units: str) -> None:
        channels, *sides = reduced_shape(shape, max_side)
        counts = [max(1, math.ceil((side - _TILE) / _STRIDE) + 1) for side in sides]
        super().__init__(n_features := math.prod(counts) * _UNITS, n_components)
        self.shape, self.max_side, self.units = tuple(shape), max_side, units
        self.tiled = (channels, *(_TILE + _STRIDE * (count - 1) for count in counts))
        if units == "binary":
            self.components = RawPixels((n_features,))
        self.machine = DisentanglingMachine(
            channels * _TILE**2, [Group(GROUP, _UNITS, offset=ACTIVITY)], n_factors=0
        ).requires_grad_(False)
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def config(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "n_components": self.n_visible,
            "max_side": self.max_side,
            "units": self.units,
        }

    def prepare(self, inputs: Tensor) -> Tensor:
        return resize(inputs, self.tiled)

    def training_tiles(self, prepared: Tensor, count: int, generator: Generator) -> Tensor:
        """Set the scale from these images, and return some of their tiles on that scale."""
        self.mean, self.scale = prepared.mean(), prepared.std() / _SPREAD
        tiles = self._tiles(prepared)
        return tiles[torch.randperm(len(tiles), generator=generator)[:count]]

    def describe(self, prepared: Tensor) -> Tensor:
        return mean_field(self.machine, self._tiles(prepared)).hidden[GROUP].view(len(prepared), -1)

    def decode(self, visible: Tensor) -> Tensor:
        hidden = self.components.decode(visible).reshape(-1, _UNITS)
        tiles = self.machine.visible_mean({GROUP: hidden})
        tiles = tiles.view(len(visible), -1, tiles.shape[1]).transpose(1, 2)
        total, overlaps = (
            functional.fold(each, self.tiled[1:], _TILE, stride=_STRIDE)
            for each in (tiles, torch.ones_like(tiles[:1]))
        )
        return resize(total / overlaps * self.scale + self.mean, self.shape)

    def _tiles(self, prepared: Tensor) -> Tensor:
        tiles = functional.unfold((prepared - self.mean) / self.scale, _TILE, stride=_STRIDE)
        return tiles.transpose(1, 2).flatten(0, 1)
