"""The one training loop."""

from unbraid.training.devices import resolve_device
from unbraid.training.loop import Progress, Schedule, train

__all__ = ["Progress", "Schedule", "resolve_device", "train"]
