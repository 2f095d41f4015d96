"""From fixed features and the trained machine's posteriors to codes, by the Gaussian machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.machines.gaussian import Affine, GaussianUnits, Solved

VISIBLE, POSTERIOR = "visible", "posterior"  # sources, beside the kinds of descriptor


class Sources(NamedTuple):
    """All that codes are made from."""

    features: dict[str, Tensor]  # each descriptor's, or else the visible units
    levels: Tensor  # the logarithms of the gains that undid the exposure
    posteriors: dict[str, Tensor]  # by group, centred

    def of_group(self, name: str) -> dict[str, Tensor]:
        return self.features | {POSTERIOR: self.posteriors[name]}

    def evidence(self, name: str) -> list[Tensor]:
        """Exposure may tell a light or a camera, so a condition sees it. A subject never does."""
        return [*self.features.values(), self.levels, self.posteriors[name]]

    def take(self, rows: Any) -> "Sources":
        features, posteriors = ({k: x[rows] for k, x in d.items()} for d in (self[0], self[2]))
        return Sources(features, self.levels[rows], posteriors)


@dataclass(frozen=True)
class SubjectConfig:
    """A group whose values will be new in use."""

    gates: list[str]  # the conditions that are taken out of it
    sources: list[str]
    n_subjects: int  # that it was fitted to


@dataclass(frozen=True)
class CoderConfig:
    """A group that is in neither table keeps its posterior as its code."""

    features: list[str]
    conditions: dict[str, list[str]]  # each one's values, as text
    subjects: dict[str, SubjectConfig]


class Condition(Solved):
    """A factor with known values. Its code is the mean of their codes, under p(c | v)."""

    means: Tensor  # of the evidence, for each value: a later fit may not meet them all
    codes: Tensor

    def __init__(
        self, odds: Affine | None = None, means: Tensor | None = None, codes: Tensor | None = None
    ) -> None:
        super().__init__(means=means, codes=codes)
        self.odds = odds or Affine()

    def forward(self, evidence: list[Tensor]) -> Tensor:
        """p(c | v)."""
        odds: Tensor = self.odds(torch.cat(evidence, dim=1))
        return odds.softmax(1)


class Subject(Solved):
    """Each source has its own units. The code is the directions in which they agree."""

    mixing: Tensor

    def __init__(self, units: Mapping[str, GaussianUnits], mixing: Tensor | None = None) -> None:
        super().__init__(mixing=mixing)
        self.units: Any = nn.ModuleDict(units)

    def parts(self, sources: Mapping[str, Tensor], conditions: Tensor) -> list[Tensor]:
        found = (units(sources[name], conditions) for name, units in self.units.items())
        return [*map(functional.normalize, found)]

    def forward(self, sources: Mapping[str, Tensor], conditions: Tensor) -> Tensor:
        return torch.cat(self.parts(sources, conditions), dim=1) @ self.mixing


class Coder(nn.Module):
    """Codes are as wide as their groups, and zero past their `rank`.

    A group's name is the user's text, so modules are kept in the order of the config, unnamed.
    """

    def __init__(self, config: CoderConfig) -> None:
        super().__init__()
        self.config = config
        self.components: Any = nn.ModuleDict({kind: Affine() for kind in config.features})
        self.conditions: Any = nn.ModuleList(Condition() for _ in config.conditions)
        self.subjects: Any = nn.ModuleList(
            Subject({name: GaussianUnits() for name in each.sources})
            for each in config.subjects.values()
        )
        self.inverses: Any = nn.ModuleList(Affine() for _ in self.parts)

    @property
    def parts(self) -> dict[str, Any]:
        names = [*self.config.conditions, *self.config.subjects]
        return dict(zip(names, [*self.conditions, *self.subjects], strict=True))

    def rank(self, name: str) -> int | None:
        if (part := self.parts.get(name)) is None:
            return None
        return int((part.codes if isinstance(part, Condition) else part.mixing).shape[1])

    def forward(self, sources: Sources) -> dict[str, Tensor]:
        reduced = {kind: each(sources.features[kind]) for kind, each in self.components.items()}
        return self.codes(sources._replace(features=reduced))

    def codes(self, sources: Sources) -> dict[str, Tensor]:
        """For features that are reduced to their ``components`` already."""
        parts, codes, beliefs = self.parts, dict(sources.posteriors), self.beliefs(sources)
        found = {name: belief @ parts[name].codes for name, belief in beliefs.items()}
        for name in self.config.subjects:
            found[name] = parts[name](sources.of_group(name), self.gates(name, beliefs, sources))
        for name, code in found.items():
            codes[name] = functional.pad(code, (0, codes[name].shape[1] - code.shape[1]))
        return codes

    def beliefs(self, sources: Sources) -> dict[str, Tensor]:
        """p(c | v), for each condition."""
        named = zip(self.config.conditions, self.conditions, strict=True)
        return {name: condition(sources.evidence(name)) for name, condition in named}

    def gates(self, name: str, beliefs: Mapping[str, Tensor], sources: Sources) -> Tensor:
        found = (beliefs[each] for each in self.config.subjects[name].gates)
        return torch.cat([sources.levels[:, :0], *found], dim=1)

    def restore(self, codes: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The least-squares estimate of the posteriors."""
        inverses = dict(zip(self.parts, self.inverses, strict=True))
        return {name: inverses[name](x) if name in inverses else x for name, x in codes.items()}
