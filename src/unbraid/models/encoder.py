"""A first layer, a disentangling machine and a coder: inputs to codes and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Generator, Tensor, nn

from unbraid.features import DESCRIPTORS
from unbraid.machines import DisentanglingMachine, Group, mean_field
from unbraid.machines.disentangling import State
from unbraid.models.backbone import Backbone
from unbraid.models.coder import VISIBLE, Coder, CoderConfig, Sources
from unbraid.models.projections import Projections, ProjectionsConfig


@dataclass(frozen=True)
class EncoderConfig:
    """The shape of the machine, how its posterior is found, and what makes codes of that."""

    groups: list[Group]
    n_factors: int
    visible_offset: float
    sweeps: int
    from_zero: bool
    descriptors: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's arguments
    coder: CoderConfig | ProjectionsConfig | None = None


class Encoder(Backbone):
    """``forward`` gives each group's code. With no coder, that is its centred posterior."""

    def __init__(
        self,
        backbones: Sequence[Backbone],
        config: EncoderConfig,
        generator: Generator | None = None,
    ) -> None:
        super().__init__(backbones[0].scaling, backbones[0].layer, backbones[0].exposure)
        self._config = config
        self.machine = DisentanglingMachine(
            self.layer.n_visible,
            config.groups,
            config.n_factors,
            visible=self.layer.units,
            visible_offset=config.visible_offset,
            generator=generator,
        )
        self.descriptors: Any = nn.ModuleDict(
            {kind: DESCRIPTORS[kind](**each) for kind, each in config.descriptors.items()}
        )
        self.coder: Coder | Projections | None = None
        if isinstance(config.coder, CoderConfig):
            self.coder = Coder(config.coder)
        elif config.coder:
            self.coder = Projections(config.coder)

    @property
    def backbones(self) -> list[Backbone]:
        return [self]

    @property
    def config(self) -> EncoderConfig:
        return replace(
            self._config,
            groups=[weights.group for weights in self.machine.groups.values()],
            n_factors=self.machine.n_factors,
            descriptors={kind: each.config() for kind, each in self.descriptors.items()},
            coder=self.coder.config if self.coder else None,
        )

    @property
    def sizes(self) -> dict[str, int]:
        """The number of units in each group."""
        return {name: weights.group.size for name, weights in self.machine.groups.items()}

    def rank(self, name: str) -> int:
        """How many of a code's columns can differ from zero. They come first."""
        return (self.coder.rank(name) if self.coder else None) or self.sizes[name]

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        return self.read(inputs)[0]

    def read(
        self, inputs: Tensor, bfloat16: bool = False
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The codes, and the centred posteriors, which drawing needs."""
        sources = self.sources(*self.describe(inputs, bfloat16))
        return self.coder(sources) if self.coder else sources.posteriors, sources.posteriors

    def describe(self, inputs: Tensor, bfloat16: bool) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """All that training leaves alone: descriptors, levels, and the first layer's input."""
        gains, described = self.gains(scaled := self.scaling(inputs)), {}
        if self.descriptors:
            pictures = self.amplified(scaled, gains)
            described = {kind: each(pictures, bfloat16) for kind, each in self.descriptors.items()}
        return described, gains.log().flatten(1), self.preprocess(scaled)

    def sources(
        self, described: dict[str, Tensor], levels: Tensor, preprocessed: Tensor
    ) -> Sources:
        """In float32, since bfloat16 would show that a row's sums depend on its batch's size."""
        visible = self.visible(preprocessed)
        return Sources(described or {VISIBLE: visible}, levels, self.posteriors(visible))

    def posteriors(self, visible: Tensor) -> dict[str, Tensor]:
        hidden = self.infer(visible).hidden
        return {name: self.machine.centred(name, hidden[name]) for name in hidden}

    def infer(self, visible: Tensor, **conditions: Any) -> State:
        """`mean_field`, run the same way in training and in use."""
        sweeps, from_zero = self._config.sweeps, self._config.from_zero
        return mean_field(self.machine, visible, sweeps, from_zero=from_zero, **conditions)

    def restore(self, codes: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The posteriors of these groups, as far as their codes tell."""
        return self.coder.restore(codes) if self.coder else dict(codes)

    def decode(self, posteriors: Mapping[str, Tensor]) -> Tensor:
        """The expected input, as `Scaling` gives it, at the model's own exposure."""
        groups = self.machine.groups
        hidden = {name: posteriors[name] + each.group.offset for name, each in groups.items()}
        return self.layer.decode(self.machine.visible_mean(hidden))
