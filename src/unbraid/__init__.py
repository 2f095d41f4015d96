"""Learn a separate code for each thing that varies in a set of images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unbraid.errors import DivergenceError, InputError, InputWarning

if TYPE_CHECKING:
    from unbraid.data import Dataset, read
    from unbraid.estimators import RBM, Disentangler, Verification, load
    from unbraid.evaluation import Evaluation, evaluate

__version__ = "0.1.0"
__all__ = [
    "RBM",
    "Dataset",
    "Disentangler",
    "DivergenceError",
    "Evaluation",
    "InputError",
    "InputWarning",
    "Verification",
    "evaluate",
    "load",
    "read",
]

# Imported on first use: PyTorch takes seconds to load, and `unbraid --help` needs none of it.
_HOMES = {
    "data": ("Dataset", "read"),
    "estimators": ("RBM", "Disentangler", "Verification", "load"),
    "evaluation": ("Evaluation", "evaluate"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"unbraid.{home}"), name)
    raise AttributeError(f"module 'unbraid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
