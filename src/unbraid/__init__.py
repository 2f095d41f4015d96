"""Learn a separate code for each thing that varies in a set of images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unbraid.errors import DivergenceError, InputError, InputWarning

if TYPE_CHECKING:
    from unbraid.data import Dataset, read
    from unbraid.estimators import (
        RBM,
        Checkpoint,
        Disentangler,
        Gallery,
        Hit,
        Hits,
        Matcher,
        NeighborsClassifier,
        Verification,
        load,
    )
    from unbraid.evaluation import Evaluation, Summary, evaluate, inspect
    from unbraid.training import distributed

__version__ = "0.1.0"
__all__ = [
    "RBM",
    "Checkpoint",
    "Dataset",
    "Disentangler",
    "DivergenceError",
    "Evaluation",
    "Gallery",
    "Hit",
    "Hits",
    "InputError",
    "InputWarning",
    "Matcher",
    "NeighborsClassifier",
    "Summary",
    "Verification",
    "distributed",
    "evaluate",
    "inspect",
    "load",
    "read",
]

# Imported on first use: PyTorch takes seconds to load, and `unbraid --help` needs none of it.
_HOMES = dict.fromkeys(["Dataset", "read"], "data") | {"distributed": "training"}
_HOMES |= dict.fromkeys(["Evaluation", "Summary", "evaluate", "inspect"], "evaluation")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'unbraid' has no attribute {name!r}")
    return getattr(import_module(f"unbraid.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
