"""The one training loop, and the devices and processes that it runs on."""

from unbraid.training.checkpoints import Checkpoints
from unbraid.training.devices import (
    CPU,
    keep_freed_memory,
    resolve_device,
    resolve_precision,
    seeded,
)
from unbraid.training.joining import distributed
from unbraid.training.loop import Progress, Watchers, train
from unbraid.training.optimiser import Schedule
from unbraid.training.state import Carried
from unbraid.training.team import ALONE, Team, current_team, working_as

__all__ = [
    "ALONE",
    "CPU",
    "Carried",
    "Checkpoints",
    "Progress",
    "Schedule",
    "Team",
    "Watchers",
    "current_team",
    "distributed",
    "keep_freed_memory",
    "resolve_device",
    "resolve_precision",
    "seeded",
    "train",
    "working_as",
]
