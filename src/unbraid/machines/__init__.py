"""Energies, conditionals and inference, on plain tensors. Usable in any PyTorch loop."""

from unbraid.machines.annealing import log_partition
from unbraid.machines.disentangling import DisentanglingMachine, Group
from unbraid.machines.inference import mean_field

__all__ = ["DisentanglingMachine", "Group", "log_partition", "mean_field"]
