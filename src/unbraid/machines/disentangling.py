"""The disentangling Boltzmann machine of Reed et al. 2014: its energy and its conditionals.

Axes: N rows, D visible units, K units of one group, F factors, L label units. With ``v`` and
each group's ``h`` measured from their offsets, and ``a = h W`` a group's factor responses,

    −E = Σ_f (v Wᵛ)_f gate_f + Σ_g (v P_g + b_g + U_g e_g) · h_g + c · v + Σ_g d_g · e_g
    gate = Π_g (1 + a_g) − 1 − Σ_g a_g

less ``‖v‖² / 2`` for Gaussian units. The gate is the sum of every product of two or more groups'
responses. For two groups it is ``a_h a_m``, which with zero offsets gives Eq. 1 and Eq. 10; for
one it vanishes, which leaves an RBM. The energy is linear in each group, so every conditional
factorises.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from unbraid.errors import InputError, check_choice
from unbraid.machines.units import LABEL_UNITS, VISIBLE_UNITS
from unbraid.products import product

# Three-way terms that start as large as the additive ones overfit.
_INITIAL_FACTOR_GAIN = 0.3


@dataclass(frozen=True)
class Group:
    """The shape of one group of binary hidden units.

    ``offset`` is subtracted from the units in every product: their usual activity centres them,
    and 0 is the paper. ``additive=False`` leaves out ``P``, so that the group sees the visible
    units only through the other groups. ``n_labels`` attaches label units (Eq. 10).
    """

    name: str
    size: int
    offset: float = 0.5
    additive: bool = True
    n_labels: int = 0
    label_units: str = "softmax"


class State(NamedTuple):
    """A value or a probability for every unit, before any offset."""

    visible: Tensor  # (N, D)
    hidden: dict[str, Tensor]  # (N, K) for every group
    labels: dict[str, Tensor]  # (N, L) for the groups that have label units


class Drive(NamedTuple):
    """What the visible units send upward. It is constant during inference."""

    factors: Tensor  # (N, F): v Wᵛ
    additive: dict[str, Tensor]  # (N, K): v P + b


class GroupWeights(nn.Module):
    """The parameters that belong to one group."""

    def __init__(
        self,
        group: Group,
        n_visible: int,
        n_factors: int,
        scale: float,
        generator: Generator | None,
    ) -> None:
        super().__init__()
        check_choice("kind of label unit", group.label_units, LABEL_UNITS)
        self.group = group
        self.label_units = LABEL_UNITS[group.label_units]
        gain = scale * (_INITIAL_FACTOR_GAIN if group.additive else 1.0)
        self.factors = _random(group.size, n_factors, generator, gain)  # W
        # P works in both directions, so it is scaled by the larger of its sides.
        gain = math.sqrt(scale * min(1.0, n_visible / group.size))
        self.additive = _random(n_visible, group.size, generator, gain) if group.additive else None
        resting = math.log(group.offset / (1 - group.offset)) if group.offset else 0.0
        self.bias = nn.Parameter(torch.full((group.size,), resting))  # b
        self.labels = _random(group.size, group.n_labels, generator, gain=0.1)  # U
        one_in_all = -math.log(max(1, group.n_labels - 1))
        self.label_bias = nn.Parameter(torch.full((group.n_labels,), one_in_all))  # d

    @torch.no_grad()
    def relabel(self, sources: Sequence[int | None]) -> None:
        """New label units, each with the weights of the old one at that place, or with none."""
        labels = self.labels.new_zeros(self.group.size, len(sources))
        bias = labels.new_full((len(sources),), -math.log(max(1, len(sources) - 1)))
        for new, old in enumerate(sources):
            if old is not None:
                labels[:, new], bias[new] = self.labels[:, old], self.label_bias[old]
        self.labels, self.label_bias = nn.Parameter(labels), nn.Parameter(bias)
        self.group = replace(self.group, n_labels=len(sources))


class DisentanglingMachine(nn.Module):
    """Groups of hidden units that interact multiplicatively to explain the visible units.

    ``n_factors=0`` is the two-way ablation. ``visible`` is ``"gaussian"`` or ``"binary"``.
    """

    def __init__(
        self,
        n_visible: int,
        groups: Sequence[Group],
        n_factors: int,
        *,
        visible: str = "gaussian",
        visible_offset: float = 0.0,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        check_choice("kind of visible unit", visible, VISIBLE_UNITS)
        if len({group.name for group in groups}) != len(groups) or not groups:
            raise InputError("A machine needs at least one group, each with a name of its own.")
        self.visible_units = VISIBLE_UNITS[visible]
        self.visible_offset = visible_offset
        self.n_factors = n_factors if len(groups) > 1 else 0
        self.visible_factors = _random(n_visible, self.n_factors, generator)  # Wᵛ
        self.visible_bias = nn.Parameter(torch.zeros(n_visible))  # c
        scale = min(1.0, 4 / len(groups))  # Or the product of many groups starts far from one.
        self.groups = {
            group.name: GroupWeights(group, n_visible, self.n_factors, scale, generator)
            for group in groups
        }
        # Registered by position: a group's name is the user's text, not a Python name.
        self.weights = nn.ModuleList(self.groups.values())

    @property
    def labelled(self) -> list[str]:
        """The groups that have label units."""
        return [name for name, weights in self.groups.items() if weights.group.n_labels]

    def energy(self, state: State) -> Tensor:
        """Eq. 1 and Eq. 10, (N,). On hidden probabilities it is the expected energy."""
        visible = _less(state.visible, self.visible_offset)
        harmony = (visible * self.visible_input(state.hidden)).sum(1)
        for name, weights in self.groups.items():
            harmony = harmony + self.centred(name, state.hidden[name]) @ weights.bias
        for name, labels in state.labels.items():
            harmony = harmony + (labels * self.label_input(name, state.hidden[name])).sum(1)
        return self.visible_units.self_energy(visible) - harmony

    def visible_input(self, hidden: Mapping[str, Tensor]) -> Tensor:
        """The total input to the visible units, (N, D): the argument of σ in Eq. 3."""
        total: Tensor = self.visible_bias
        if self.n_factors:
            responses = [self.response(name, hidden[name]) for name in self.groups]
            total = product(gate(responses), self.visible_factors.T, total)
        for name, weights in self.groups.items():
            if weights.additive is not None:
                total = product(self.centred(name, hidden[name]), weights.additive.T, total)
        return total.expand(len(next(iter(hidden.values()))), -1)

    def visible_mean(self, hidden: Mapping[str, Tensor]) -> Tensor:
        """``E[v | hidden]``, (N, D)."""
        return self.visible_units.mean(self.visible_input(hidden))

    def hidden_input(
        self, name: str, drive: Drive, responses: Mapping[str, Tensor], labels: Tensor | None
    ) -> Tensor:
        """The total input to one group, (N, K): the argument of σ in Eq. 4, 5 and 12."""
        weights = self.groups[name]
        total = drive.additive[name]
        if self.n_factors:
            slope = gate_slope(a for other, a in responses.items() if other != name)  # (N, F)
            total = product(drive.factors * slope, weights.factors.T, total)
        return total if labels is None else product(labels, weights.labels.T, total)

    def label_input(self, name: str, hidden: Tensor) -> Tensor:
        """The total input to one group's label units, (N, L): the exponent in Eq. 13."""
        weights = self.groups[name]
        return product(self.centred(name, hidden), weights.labels, weights.label_bias)

    def drive(self, visible: Tensor) -> Drive:
        """The terms that depend on the visible units alone."""
        visible = _less(visible, self.visible_offset)
        additive = {
            name: weights.bias.to(visible.dtype).expand(visible.shape[0], -1)
            if weights.additive is None
            else product(visible, weights.additive, weights.bias)
            for name, weights in self.groups.items()
        }
        return Drive(product(visible, self.visible_factors), additive)

    def response(self, name: str, hidden: Tensor) -> Tensor:
        """One group's factor responses ``a``, (N, F)."""
        return product(self.centred(name, hidden), self.groups[name].factors)

    def centred(self, name: str, hidden: Tensor) -> Tensor:
        """A group's units measured from their offset: its code."""
        return _less(hidden, self.groups[name].group.offset)


def gate(responses: Sequence[Tensor]) -> Tensor:
    """``Π (1 + a) − 1 − Σ a``, built up a group at a time so that nothing cancels."""
    total = responses[0] * responses[1]
    for count, a in enumerate(responses[2:], start=2):
        total = torch.addcmul(total, gate_slope(responses[:count]), a)
    return total


def gate_slope(others: Iterable[Tensor]) -> Tensor:
    """The gate's derivative by one group's response: ``Π (1 + a) − 1`` over the other groups."""
    slope, *remaining = others
    for a in remaining:
        slope = torch.addcmul(slope + a, slope, a)
    return slope


def _less(units: Tensor, offset: float) -> Tensor:
    return units - offset if offset else units


def _random(
    n_rows: int, n_columns: int, generator: Generator | None, gain: float = 1.0
) -> nn.Parameter:
    return nn.Parameter(torch.randn(n_rows, n_columns, generator=generator) * gain / n_rows**0.5)
