"""A first layer and a disentangling machine: inputs to codes and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Generator, Tensor

from unbraid.machines import DisentanglingMachine, Group, State, mean_field
from unbraid.models.backbone import Backbone


@dataclass(frozen=True)
class EncoderConfig:
    """The shape of the machine, and how its posterior is found."""

    groups: list[Group]
    n_factors: int
    visible_offset: float
    sweeps: int
    from_zero: bool


class Encoder(Backbone):
    """``forward`` gives each group's code: its posterior, less its offset."""

    def __init__(
        self,
        backbones: Sequence[Backbone],
        config: EncoderConfig,
        generator: Generator | None = None,
    ) -> None:
        super().__init__(backbones[0].scaling, backbones[0].layer)
        self._config = config
        self.machine = DisentanglingMachine(
            self.layer.n_visible,
            config.groups,
            config.n_factors,
            visible=self.layer.units,
            visible_offset=config.visible_offset,
            generator=generator,
        )

    @property
    def backbones(self) -> list[Backbone]:
        return [self]

    @property
    def config(self) -> EncoderConfig:
        groups = [weights.group for weights in self.machine.groups.values()]
        return replace(self._config, groups=groups, n_factors=self.machine.n_factors)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of units in each group."""
        return {name: weights.group.size for name, weights in self.machine.groups.items()}

    def forward(self, inputs: Tensor, bfloat16: bool = False) -> dict[str, Tensor]:
        return self.codes(self.visible(self.preprocess(inputs), bfloat16), bfloat16)

    def codes(self, visible: Tensor, bfloat16: bool = False) -> dict[str, Tensor]:
        hidden = self.infer(visible.bfloat16() if bfloat16 else visible).hidden
        return {name: self.machine.centred(name, hidden[name].to(visible)) for name in hidden}

    def infer(self, visible: Tensor, **conditions: Any) -> State:
        """`mean_field`, run the same way in training and in use."""
        sweeps, from_zero = self._config.sweeps, self._config.from_zero
        return mean_field(self.machine, visible, sweeps, from_zero=from_zero, **conditions)

    def decode(self, codes: Mapping[str, Tensor]) -> Tensor:
        """The expected input, as `Scaling` gives it."""
        groups = self.machine.groups
        hidden = {name: codes[name] + weights.group.offset for name, weights in groups.items()}
        return self.layer.decode(self.machine.visible_mean(hidden))
