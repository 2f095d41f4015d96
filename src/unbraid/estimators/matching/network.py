"""First layers and a matching machine, joined: arrays to scores, relations and analogies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from unbraid.data import InputFormat
from unbraid.data.blocks import piled
from unbraid.estimators.network import Array
from unbraid.estimators.prepared import prepare
from unbraid.features import FirstLayer, build_layer
from unbraid.machines import MatchingMachine, PairScore

_BLOCK, _INPUTS = 1024, 128


class Side(nn.Module):
    """The way from one kind of input to visible units, and back.

    Visible units are the first layer's output and a constant, scaled to one length. That takes
    contrast out of the score, and the constant lets a relation add to an image as well as move it.
    """

    def __init__(self, input_format: InputFormat, layer: FirstLayer) -> None:
        super().__init__()
        self.format = input_format
        self.layer = layer

    @property
    def n_visible(self) -> int:
        return self.layer.n_visible + 1

    def prepare(self, array: NDArray[Any]) -> Tensor:
        return torch.cat([*prepare(array, self.format, self.layer)])

    def visible(self, prepared: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.visible_and_length(prepared, dtype)[0]

    def visible_and_length(
        self, prepared: Tensor, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        """Visible units, and the (N, 1) lengths that they were divided by."""
        features = self.layer.encode_in(prepared, dtype)
        features = functional.pad(features, (0, 1), value=self.n_visible**0.25)
        length = features.norm(dim=1, keepdim=True) / math.sqrt(self.n_visible)
        return features / length, length

    def encode(self, array: NDArray[Any]) -> Tensor:
        """The visible units of an array that the format has checked."""
        return torch.from_numpy(self.units(array))

    @torch.no_grad()
    def units(self, array: NDArray[Any], *, spill: bool = False) -> Array:
        """`encode`, as an array. ``spill`` is `Pile`'s."""
        prepared = prepare(array, self.format, self.layer)
        parts = (self.visible(part).numpy() for block in prepared for part in block.split(_INPUTS))
        return piled(parts, len(array), spill=spill)

    def mean_input(self) -> Tensor:
        return self.layer.decode(torch.zeros(1, self.layer.n_visible))

    def pattern(self, visible: Tensor) -> Tensor:
        """What these visible units add to the mean input."""
        return self.layer.decode(visible[:, :-1]) - self.mean_input()

    def config(self) -> dict[str, Any]:
        return {
            "format": asdict(self.format),
            "layer_kind": self.layer.kind,
            "layer": self.layer.config(),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], module: nn.Module | None) -> Self:
        layer = build_layer(config["layer_kind"], config["layer"], module)
        return cls(InputFormat.from_dict(config["format"]), layer)


class PairNetwork(nn.Module):
    """All that a fitted `Matcher` computes with. With one side, both images go through it."""

    def __init__(self, sides: Sequence[Side], machine: MatchingMachine) -> None:
        super().__init__()
        self.sides = nn.ModuleList(sides)
        self.machine = machine
        self.one_size = len(sides) == 1
        self.score = PairScore(machine, normalised=self.one_size)

    @property
    def x_side(self) -> Side:
        return next(side for side in self.sides if isinstance(side, Side))

    @property
    def y_side(self) -> Side:
        return next(side for side in reversed(self.sides) if isinstance(side, Side))

    @torch.no_grad()
    def scores(self, x: Tensor, y: Tensor, score: PairScore | None = None) -> Array:
        """Row by row, for visible units."""
        score = score or self.score
        blocks = zip(x.split(_BLOCK), y.split(_BLOCK), strict=True)
        return torch.cat([score(score.first(a), score.second(b)) for a, b in blocks]).numpy()

    @torch.no_grad()
    def table(self, x: Tensor, y: Tensor) -> Array:
        """Every row against every row, for visible units."""
        table = np.empty((len(x), len(y)), dtype=np.float32)
        for top in range(0, len(x), _BLOCK):
            first = self.score.first(x[top : top + _BLOCK])
            for left in range(0, len(y), _BLOCK):
                second = self.score.second(y[left : left + _BLOCK])
                table[top : top + _BLOCK, left : left + _BLOCK] = self.score.table(first, second)
        return table

    @torch.no_grad()
    def relation(self, x: Tensor, y: Tensor) -> Array:
        """P(h = 1 | x, y), row by row."""
        blocks = zip(x.split(_BLOCK), y.split(_BLOCK), strict=True)
        return torch.cat([self.machine.hidden_mean(a, b) for a, b in blocks]).numpy()

    @torch.no_grad()
    def analogy(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        """``c``, changed as ``a`` changed into ``b``. All are inputs in 0..1.

        Eq. 7 draws an image that is faint and lacks all detail that the machine cannot hold. So
        two weights are fitted to the example: one for the drawing, one for the source's detail.
        Detail is then kept for a change of expression, and dropped for a rotation.
        """
        x_side, y_side = self.x_side, self.y_side
        x, y = x_side.visible(x_side.layer.prepare(a)), y_side.visible(y_side.layer.prepare(b))
        relations = [
            self.machine.hidden_mean(x, other) for other in ([y, x] if self.one_size else [y])
        ]
        example, parts = self._parts(a, *relations), self._parts(c, *relations)
        target = (b - y_side.mean_input()).flatten(1)[..., None]
        weights = torch.linalg.lstsq(example.flatten(1, -2), target, driver="gelsd").solution
        # Least squares prefers a blur. This keeps more detail, but still none at 0 and all at 1.
        weights[:, 1:] = 1 - (1 - weights[:, 1:].clamp(0, 1)).square()
        drawn: Tensor = parts.flatten(1, -2) @ weights
        return y_side.mean_input() + drawn.view_as(b)

    @torch.no_grad()
    def morphlets(self) -> tuple[Array, Array]:
        """Each side's filters as patterns in its inputs' shape, by their hidden weights' length."""
        order = self.machine.U.norm(dim=0).argsort(descending=True)
        patterns = []
        for side, filters in ((self.x_side, self.machine.V), (self.y_side, self.machine.W)):
            pattern = side.pattern(filters.T[order]).movedim(1, -1).flatten(1)
            pattern = functional.normalize(pattern, p=math.inf, dim=1)
            patterns.append(pattern.view(-1, *side.format.shape).numpy())
        return patterns[0], patterns[1]

    def _parts(self, source: Tensor, change: Tensor, no_change: Tensor | None = None) -> Tensor:
        """Along a last axis: the source drawn under ``change``, and what drawing it loses."""
        side = self.x_side
        x, length = side.visible_and_length(side.layer.prepare(source))
        parts = [self.y_side.pattern(length * self.machine.y_mean(x, change))]
        if no_change is not None:
            redrawn = side.pattern(length * self.machine.y_mean(x, no_change))
            parts.append(source - side.mean_input() - redrawn)
        return torch.stack(parts, dim=-1)

    def config(self) -> dict[str, Any]:
        """What `from_config` needs, as JSON."""
        machine = self.machine
        return {
            "sides": [side.config() for side in (self.x_side, self.y_side)[: len(self.sides)]],
            "machine": {
                name: getattr(machine, name)
                for name in ("n_hidden", "n_factors", "symmetric", "offset")
            },
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], module: nn.Module | None = None) -> Self:
        """A network of the stored shape, ready for ``load_state_dict``."""
        sides = [Side.from_config(side, module) for side in config["sides"]]
        machine = MatchingMachine(sides[0].n_visible, sides[-1].n_visible, **config["machine"])
        return cls(sides, machine)
