"""A first layer and a disentangling machine: inputs to codes and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Generator, Tensor, nn

from unbraid.features import DESCRIPTORS
from unbraid.machines import DisentanglingMachine, Group, State, mean_field
from unbraid.models.backbone import Backbone
from unbraid.models.joining import Joining, joined_code, own_part
from unbraid.models.projection import Projection


@dataclass(frozen=True)
class EncoderConfig:
    """The shape of the machine, and how its posterior is found."""

    groups: list[Group]
    n_factors: int
    visible_offset: float
    sweeps: int
    from_zero: bool
    projections: dict[str, tuple[int, int]] = field(default_factory=dict)  # their shapes
    descriptors: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # pictures' shape
    joined: tuple[str, dict[str, int]] | None = None  # the group that they join, and their ranks
    merged: int = 0  # the rank that is then kept, if not all


class Encoder(Backbone):
    """``forward`` gives each group's code: its centred posterior, through any projection."""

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
        shapes = config.projections.items()
        self.set_projections({name: Projection(self.sizes[name], *each) for name, each in shapes})
        described = config.descriptors.items()
        self.descriptors: Any = nn.ModuleDict({k: DESCRIPTORS[k](shape) for k, shape in described})
        name, ranks = config.joined or ("", {})
        widths: Any = {kind: self.descriptors[kind].n_features for kind in ranks}
        joinings = {kind: Joining(self.sizes[name], ranks[kind], widths[kind]) for kind in ranks}
        merging = Projection(self.sizes[name], config.merged, 0) if config.merged else None
        self.join(name, joinings, merging)

    def join(self, name: str, joinings: dict[str, Joining], merging: Projection | None) -> None:
        """Join these descriptors to a group's code, in the place of any that were."""
        ranks = {kind: each.rank for kind, each in joinings.items()}
        joined, merged = (name, ranks) if ranks else None, merging.shape[0] if merging else 0
        self._config = replace(self._config, joined=joined, merged=merged)
        self.merging = merging and merging.to(self.scaling.like.device)
        self.joinings: Any = nn.ModuleDict(joinings).to(self.scaling.like.device)

    def set_projections(self, projections: Mapping[str, Projection]) -> None:
        # A group's name is the user's text, so no module has it.
        self._projected = [name for name in self.sizes if name in projections]
        modules = nn.ModuleList(projections[name] for name in self._projected)
        self.projections = modules.to(self.scaling.like.device)

    def projection(self, name: str) -> Projection | None:
        found: dict[str, Any] = dict(zip(self._projected, self.projections, strict=True))
        return found.get(name)

    @property
    def backbones(self) -> list[Backbone]:
        return [self]

    @property
    def config(self) -> EncoderConfig:
        groups = [weights.group for weights in self.machine.groups.values()]
        shapes = {name: each.shape for name in self.sizes if (each := self.projection(name))}
        return replace(
            self._config, groups=groups, n_factors=self.machine.n_factors, projections=shapes
        )

    @property
    def sizes(self) -> dict[str, int]:
        """The number of units in each group."""
        return {name: weights.group.size for name, weights in self.machine.groups.items()}

    def forward(
        self, inputs: Tensor, bfloat16: bool = False, projected: bool = True
    ) -> dict[str, Tensor]:
        posteriors = self.posteriors(self.visible(self.preprocess(inputs), bfloat16), bfloat16)
        if not projected:
            return posteriors
        return self.with_descriptors(self.project(posteriors), inputs, bfloat16)

    def with_descriptors(
        self, codes: dict[str, Tensor], inputs: Tensor, bfloat16: bool
    ) -> dict[str, Tensor]:
        if not self._config.joined:
            return codes
        name, joinings = self._config.joined[0], self.joinings.items()
        places = {each: each(self.describe(kind, inputs, bfloat16)) for kind, each in joinings}
        code = joined_code(codes[name], places)
        return codes | {name: self.merging(code) if self.merging else code}

    def describe(self, kind: str, inputs: Tensor, bfloat16: bool) -> Tensor:
        described: Tensor = self.descriptors[kind](self.scaling(inputs), bfloat16)
        return described

    def project(self, posteriors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The codes of these groups."""
        return {n: p(x) if (p := self.projection(n)) else x for n, x in posteriors.items()}

    def restore(self, codes: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The posteriors of these groups, as far as their codes tell."""
        if self._config.joined and (name := self._config.joined[0]) in codes:
            code = self.merging.restore(codes[name]) if self.merging else codes[name]
            codes = {**codes, name: own_part(code, self.joinings.values())}
        return {n: p.restore(x) if (p := self.projection(n)) else x for n, x in codes.items()}

    def posteriors(self, visible: Tensor, bfloat16: bool = False) -> dict[str, Tensor]:
        hidden = self.infer(visible.bfloat16() if bfloat16 else visible).hidden
        return {name: self.machine.centred(name, hidden[name].to(visible)) for name in hidden}

    def infer(self, visible: Tensor, **conditions: Any) -> State:
        """`mean_field`, run the same way in training and in use."""
        sweeps, from_zero = self._config.sweeps, self._config.from_zero
        return mean_field(self.machine, visible, sweeps, from_zero=from_zero, **conditions)

    def decode(self, posteriors: Mapping[str, Tensor]) -> Tensor:
        """The expected input, as `Scaling` gives it."""
        groups = self.machine.groups
        hidden = {name: posteriors[name] + each.group.offset for name, each in groups.items()}
        return self.layer.decode(self.machine.visible_mean(hidden))
