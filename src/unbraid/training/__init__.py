"""The one training loop."""

from unbraid.training.checkpoints import Checkpoints
from unbraid.training.devices import resolve_device
from unbraid.training.loop import Progress, Schedule, Watchers, train
from unbraid.training.state import Carried

__all__ = ["Carried", "Checkpoints", "Progress", "Schedule", "Watchers", "resolve_device", "train"]
