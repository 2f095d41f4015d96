"""``F(v) = −log Σ exp(−E)`` over the hidden states, and the bound that mean field lowers."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.errors import InputError
from unbraid.machines.disentangling import DisentanglingMachine, State
from unbraid.machines.units import BINARY

_MAX_ENUMERATED_UNITS = 12


def variational_free_energy(
    machine: DisentanglingMachine, posterior: State, *, shared: str | None = None
) -> Tensor:
    """Expected energy less entropy: an upper bound on ``F``, (N,).

    With a ``shared`` group it is the bound for each pair under Eq. 14, (N/2,).
    """
    bound = machine.energy(posterior)
    for name, mean in posterior.hidden.items():
        copies = 2 if name == shared else 1
        bound = bound - BINARY.entropy(mean) / copies
    for name, mean in posterior.labels.items():
        bound = bound - machine.groups[name].label_units.entropy(mean)
    return bound if shared is None else bound.view(2, -1).sum(0)


def free_energy(machine: DisentanglingMachine, visible: Tensor) -> Tensor:
    """The exact free energy, (N,), of a machine without label units.

    The largest group is summed out in closed form and the others are enumerated, so they must be
    small. That covers an RBM, and a machine with a few gating units.
    """
    sizes = {name: weights.group.size for name, weights in machine.groups.items()}
    largest = max(sizes, key=sizes.__getitem__)
    others = {name: size for name, size in sizes.items() if name != largest}
    if machine.labelled or sum(others.values()) > _MAX_ENUMERATED_UNITS:
        raise InputError(
            f"The exact free energy needs a machine with no label units and at most "
            f"{_MAX_ENUMERATED_UNITS} units outside its largest group. Use variational_free_energy."
        )
    drive = machine.drive(visible)
    log_weights = []
    for bits in itertools.product((0, 1), repeat=sum(others.values())):
        parts = visible.new_tensor(bits).expand(len(visible), -1).split([*others.values()], dim=1)
        hidden = dict(zip(others, parts, strict=True))
        responses = {name: machine.response(name, units) for name, units in hidden.items()}
        total = machine.hidden_input(largest, drive, responses, None)
        all_off = State(visible, {**hidden, largest: torch.zeros_like(total)}, {})
        log_weights.append(functional.softplus(total).sum(1) - machine.energy(all_off))
    return -torch.logsumexp(torch.stack(log_weights), dim=0)
