"""An RBM's partition function, by annealed importance sampling (Salakhutdinov and Murray 2008)."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.errors import InputError
from unbraid.machines.disentangling import DisentanglingMachine
from unbraid.machines.units import BINARY, softplus_sum


@torch.no_grad()
def log_partition(
    machine: DisentanglingMachine,
    rates: Tensor,
    n_steps: int = 10_000,
    n_chains: int = 100,
    generator: Generator | None = None,
) -> Tensor:
    """``log Z``, from independent visible units that are on at these ``rates``.

    Too few steps make it too low, and so make a likelihood too high.
    """
    (name, weights), *others = machine.groups.items()
    if others or machine.labelled or machine.visible_units is not BINARY:
        raise InputError("Annealing needs an RBM: binary visible units, and one group.")
    start, offset = torch.logit(rates, 1e-3), weights.group.offset

    def log_weight(visible: Tensor, total: Tensor, beta: float) -> Tensor:
        own = (visible - machine.visible_offset) @ machine.visible_bias - offset * total.sum(1)
        return (1 - beta) * (visible @ start) + beta * own + softplus_sum(beta * total)

    visible = BINARY.sample(start.sigmoid().expand(n_chains, -1), generator)
    log_ratio = torch.zeros(n_chains, dtype=torch.float64)
    for step in range(n_steps):
        total, beta = machine.drive(visible).additive[name], (step + 1) / n_steps
        log_ratio += log_weight(visible, total, beta) - log_weight(visible, total, step / n_steps)
        hidden = BINARY.sample((beta * total).sigmoid(), generator)
        mean = start.lerp(machine.visible_input({name: hidden}), beta).sigmoid()
        visible = BINARY.sample(mean, generator)
    at_start = functional.softplus(start).sum() + weights.group.size * math.log(2)
    return at_start + log_ratio.logsumexp(0) - math.log(n_chains)
