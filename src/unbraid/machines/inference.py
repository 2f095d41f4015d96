"""Mean field and block Gibbs sampling.

Both visit the groups in turn and compute the same conditional. Mean field keeps the
probabilities, and Gibbs sampling draws from them.

Two arguments recur. ``evidence`` holds the label units that are known, (N, L) per group, with
NaN for those that are not. ``shared`` names a group that is clamped to one value for row ``i``
and row ``i + N/2`` (Eq. 14).
"""

from collections.abc import Callable, Mapping

import torch
from torch import Generator, Tensor

from unbraid.machines.disentangling import DisentanglingMachine, Drive, State
from unbraid.machines.units import BINARY, Units

Evidence = Mapping[str, Tensor]
_Settle = Callable[[Units, Tensor], Tensor]


def mean_field(
    machine: DisentanglingMachine,
    visible: Tensor,
    sweeps: int = 2,
    *,
    evidence: Evidence | None = None,
    shared: str | None = None,
    from_zero: bool = False,
) -> State:
    """The factorised posterior after some sweeps of Eq. 6–7, 11–13 and 15. Differentiable.

    It starts from each group's additive input, which is most of the way there. The paper starts
    ``from_zero``.
    """
    drive = machine.drive(visible)
    hidden = {
        name: torch.zeros_like(total) if from_zero else BINARY.mean(total)
        for name, total in drive.additive.items()
    }
    labels = {
        name: _update_labels(machine, name, hidden[name], evidence, _keep_mean)
        for name in machine.labelled
    }
    state = State(visible, hidden, labels)
    if not machine.n_factors and not labels:
        if not from_zero and shared is None:
            return state  # Nothing couples the groups, so the start is the exact posterior.
        sweeps = 1
    return _sweep(machine, drive, state, sweeps, evidence, shared, _keep_mean)


@torch.no_grad()
def gibbs_sweep(
    machine: DisentanglingMachine,
    state: State,
    generator: Generator | None = None,
    *,
    evidence: Evidence | None = None,
    shared: str | None = None,
) -> State:
    """Draw the visible units, then each group and its label units in turn (Eq. 3–5)."""

    def draw(units: Units, mean: Tensor) -> Tensor:
        return units.sample(mean, generator)

    state = state._replace(visible=sample_visible(machine, state, generator))
    return _sweep(machine, machine.drive(state.visible), state, 1, evidence, shared, draw)


@torch.no_grad()
def sample_visible(
    machine: DisentanglingMachine, state: State, generator: Generator | None = None
) -> Tensor:
    """Draw the visible units given the hidden ones (Eq. 3)."""
    return machine.visible_units.sample(machine.visible_mean(state.hidden), generator)


@torch.no_grad()
def sample_hidden(
    machine: DisentanglingMachine,
    posterior: State,
    generator: Generator | None = None,
    *,
    shared: str | None = None,
) -> State:
    """Draw a state from a factorised posterior, to start a chain."""
    hidden = {name: BINARY.sample(mean, generator) for name, mean in posterior.hidden.items()}
    if shared is not None:
        hidden[shared] = hidden[shared].chunk(2)[0].repeat(2, 1)
    labels = {
        name: machine.groups[name].label_units.sample(mean, generator)
        for name, mean in posterior.labels.items()
    }
    return State(posterior.visible.detach(), hidden, labels)


def _sweep(
    machine: DisentanglingMachine,
    drive: Drive,
    state: State,
    sweeps: int,
    evidence: Evidence | None,
    shared: str | None,
    settle: _Settle,
) -> State:
    # In turn, not all at once as in Eq. 9: only then is the free energy sure not to rise.
    hidden, labels = dict(state.hidden), dict(state.labels)
    responses: dict[str, Tensor] = {}
    for _ in range(sweeps):
        for name in machine.groups:
            for other in machine.groups if machine.n_factors else ():
                if other != name and other not in responses:
                    responses[other] = machine.response(other, hidden[other])
            total = machine.hidden_input(name, drive, responses, labels.get(name))
            if name == shared:
                first, second = total.chunk(2)  # Eq. 15; the bias counts once for each image.
                hidden[name] = settle(BINARY, BINARY.mean(first + second)).repeat(2, 1)
            else:
                hidden[name] = settle(BINARY, BINARY.mean(total))
            responses.pop(name, None)  # Stale now; recomputed only if another group needs it.
            if name in labels:
                labels[name] = _update_labels(machine, name, hidden[name], evidence, settle)
    return State(state.visible, hidden, labels)


def _update_labels(
    machine: DisentanglingMachine,
    name: str,
    hidden: Tensor,
    evidence: Evidence | None,
    settle: _Settle,
) -> Tensor:
    units = machine.groups[name].label_units
    inferred = settle(units, units.mean(machine.label_input(name, hidden)))
    if evidence is None or name not in evidence:
        return inferred
    return torch.where(evidence[name].isnan(), inferred, evidence[name].to(inferred.dtype))


def _keep_mean(units: Units, mean: Tensor) -> Tensor:
    return mean
