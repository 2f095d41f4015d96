"""Starting weights that are taken from the data. No labels are involved."""

import torch
from torch import Tensor

from unbraid.machines.disentangling import DisentanglingMachine
from unbraid.machines.units import BINARY


@torch.no_grad()
def initialise(machine: DisentanglingMachine, visible: Tensor) -> None:
    """Adapt a new machine to a sample of its visible units, (N, D).

    Binary visible units get the bias of their mean. A group without additive weights sees nothing
    until the groups that gate it carry information, and by then its own weights have learned to
    do without them. So in such a machine the other groups start on the principal directions.
    """
    is_binary = machine.visible_units is BINARY
    mean = visible.mean(0)
    if is_binary:
        machine.visible_bias.copy_(torch.logit(mean, eps=0.01))
    additive = [group.additive for group in machine.groups.values() if group.additive is not None]
    if len(additive) == len(machine.groups):
        return
    variances, directions = torch.linalg.eigh(
        torch.cov(visible.T, correction=0).view(len(mean), -1)
    )
    # A centred unit is ±½, and σ has slope ¼: so scaled, it moves v by one standard deviation.
    scaled = (directions * variances.clamp(min=0).sqrt()).flip(1) * (8 if is_binary else 2)
    for weights in additive:
        taken, scaled = scaled[:, : weights.shape[1]], scaled[:, weights.shape[1] :]
        weights[:, : taken.shape[1]] = taken
