"""Learn a separate code for each thing that varies in a set of images."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unbraid.errors import DivergenceError, InputError, InputWarning

if TYPE_CHECKING:
    from unbraid.catalogue import (
        Gallery,
        Hit,
        Hits,
        Identification,
        NeighborsClassifier,
        cluster,
        editing,
        load,
    )
    from unbraid.data import Dataset, read
    from unbraid.estimators import RBM, Checkpoint, Disentangler, Matcher, Verification
    from unbraid.evaluation import (
        Audit,
        Evaluation,
        Summary,
        audit,
        cluster_sheet,
        evaluate,
        identification_sheet,
        inspect,
        verification_sheet,
    )
    from unbraid.training import distributed

# PyTorch's threads would spin while they wait for one that another program has displaced, which
# makes a fit several times slower. OpenMP reads this when PyTorch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__version__ = "0.1.0"
__all__ = [
    "RBM",
    "Audit",
    "Checkpoint",
    "Dataset",
    "Disentangler",
    "DivergenceError",
    "Evaluation",
    "Gallery",
    "Hit",
    "Hits",
    "Identification",
    "InputError",
    "InputWarning",
    "Matcher",
    "NeighborsClassifier",
    "Summary",
    "Verification",
    "audit",
    "cluster",
    "cluster_sheet",
    "distributed",
    "editing",
    "evaluate",
    "identification_sheet",
    "inspect",
    "load",
    "read",
    "verification_sheet",
]

# Imported on first use: PyTorch takes seconds to load, and `unbraid --help` needs none of it.
_HOMES = ("data", "training", "estimators", "catalogue", "evaluation")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if name in (module := import_module(f"unbraid.{home}")).__all__:
            return getattr(module, name)
    raise AttributeError(f"module 'unbraid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
