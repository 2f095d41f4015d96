"""Energies, conditionals and inference, on plain tensors. Usable in any PyTorch loop."""

from unbraid.machines.disentangling import DisentanglingMachine, Group, State
from unbraid.machines.free_energy import free_energy, variational_free_energy
from unbraid.machines.gradients import weighted_energy, weighted_free_energy
from unbraid.machines.inference import gibbs_sweep, mean_field, sample_hidden, sample_visible
from unbraid.machines.initialise import initialise
from unbraid.machines.matching import Images, MatchingMachine
from unbraid.machines.scores import Half, PairScore

__all__ = [
    "DisentanglingMachine",
    "Group",
    "Half",
    "Images",
    "MatchingMachine",
    "PairScore",
    "State",
    "free_energy",
    "gibbs_sweep",
    "initialise",
    "mean_field",
    "sample_hidden",
    "sample_visible",
    "variational_free_energy",
    "weighted_energy",
    "weighted_free_energy",
]
