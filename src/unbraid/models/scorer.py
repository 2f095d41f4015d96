"""First layers and a matching machine: pairs of inputs to scores, relations and analogies."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from unbraid.machines.matching import MatchingMachine
from unbraid.machines.scores import PairScore
from unbraid.models.backbone import Backbone

_COMPLETING_SWEEPS = 3


@dataclass(frozen=True)
class ScorerConfig:
    """The shape of the machine."""

    n_hidden: int
    n_factors: int
    symmetric: bool
    offset: float


class Side(Backbone):
    """Visible units are the first layer's output and a constant, scaled to one length.

    That takes contrast out of the score, and the constant lets a relation add to an image as well
    as move it.
    """

    @property
    def n_visible(self) -> int:
        return self.layer.n_visible + 1

    def forward(self, inputs: Tensor) -> Tensor:
        return self.visible(self.preprocess(self.scaling(inputs)))

    def visible(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        return self.visible_and_length(preprocessed, bfloat16)[0]

    def visible_and_length(
        self, preprocessed: Tensor, bfloat16: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Visible units, and the (N, 1) lengths that they were divided by."""
        features = super().visible(preprocessed, bfloat16)
        features = functional.pad(features, (0, 1), value=self.n_visible**0.25)
        length = features.norm(dim=1, keepdim=True) / math.sqrt(self.n_visible)
        return features / length, length

    def mean_input(self) -> Tensor:
        return self.layer.decode(self.scaling.like.new_zeros(1, self.layer.n_visible))

    def pattern(self, visible: Tensor) -> Tensor:
        """What these visible units add to the mean input."""
        return self.layer.decode(visible[:, :-1]) - self.mean_input()


class PairScorer(nn.Module):
    """``forward`` scores two batches row by row. With one side, both go through it."""

    def __init__(
        self,
        backbones: Sequence[Backbone],
        config: ScorerConfig,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        self.backbones = [Side(each.scaling, each.layer, each.exposure) for each in backbones]
        self.sides, self.config = nn.ModuleList(self.backbones), config
        sizes = self.x_side.n_visible, self.y_side.n_visible
        self.machine = MatchingMachine(*sizes, **asdict(config), generator=generator)
        self.one_size = len(backbones) == 1
        self.score = PairScore(self.machine, normalised=self.one_size)

    @property
    def x_side(self) -> Side:
        return self.backbones[0]

    @property
    def y_side(self) -> Side:
        return self.backbones[-1]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.score(
            self.score.first(self.x_side(first)), self.score.second(self.y_side(second))
        )

    def analogy(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        """``c``, changed as ``a`` changed into ``b``. All are as `Scaling` gives them.

        Eq. 7 draws an image that is faint and lacks all detail that the machine cannot hold. So
        two weights are fitted to the example: one for the drawing, one for the source's detail.
        Detail is then kept for a change of expression, and dropped for a rotation.
        """
        x_side, y_side = self.x_side, self.y_side
        gains = y_side.gains(b) * (x_side.gains(c) / x_side.gains(a)).mean(1, keepdim=True)
        a, b, c = x_side.normalised(a), y_side.normalised(b), x_side.normalised(c)
        x, y = x_side.visible(x_side.preprocess(a)), y_side.visible(y_side.preprocess(b))
        relations = [
            self.machine.hidden_mean(x, other) for other in ([y, x] if self.one_size else [y])
        ]
        example, parts = self._parts(a, *relations), self._parts(c, *relations)
        target = (b - y_side.mean_input()).flatten(1)[..., None]
        # Only the CPU has a solver for systems that lack full rank.
        solved = torch.linalg.lstsq(example.flatten(1, -2).cpu(), target.cpu(), driver="gelsd")
        weights = solved.solution.to(b)
        # Least squares prefers a blur. This keeps more detail, but still none at 0 and all at 1.
        weights[:, 1:] = 1 - (1 - weights[:, 1:].clamp(0, 1)).square()
        drawn: Tensor = parts.flatten(1, -2) @ weights
        return y_side.amplified(y_side.mean_input() + drawn.view_as(b), 1 / gains)

    def completed(self, a: Tensor, b: Tensor) -> Tensor:
        """``b`` with its NaN filled, by inferring the pair's relation and drawing it in turn."""
        gaps = b.isnan()
        filled = b.where(~gaps, self.y_side.mean_input())
        for _ in range(_COMPLETING_SWEEPS):
            filled = b.where(~gaps, self.analogy(a, filled, a))
        return filled

    def morphlets(self) -> list[Tensor]:
        """Each side's filters as patterns, channels last, by their hidden weights' length."""
        order = self.machine.U.norm(dim=0).argsort(descending=True)
        return [
            functional.normalize(side.pattern(filters.T[order]).movedim(1, -1).flatten(1), math.inf)
            for side, filters in ((self.x_side, self.machine.V), (self.y_side, self.machine.W))
        ]

    def _parts(self, source: Tensor, change: Tensor, no_change: Tensor | None = None) -> Tensor:
        """Along a last axis: the source drawn under ``change``, and what drawing it loses."""
        side = self.x_side
        x, length = side.visible_and_length(side.preprocess(source))
        parts = [self.y_side.pattern(length * self.machine.y_mean(x, change))]
        if no_change is not None:
            redrawn = side.pattern(length * self.machine.y_mean(x, no_change))
            parts.append(source - side.mean_input() - redrawn)
        return torch.stack(parts, dim=-1)
