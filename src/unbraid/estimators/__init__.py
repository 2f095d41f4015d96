"""The estimators: validation, defaults and the verbs that users call."""

from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.loading import load
from unbraid.estimators.matching import Matcher
from unbraid.estimators.rbm import RBM
from unbraid.estimators.runs import Checkpoint
from unbraid.estimators.search import Gallery, Hit, Hits, NeighborsClassifier
from unbraid.estimators.verdicts import Verification

__all__ = [
    "RBM",
    "Checkpoint",
    "Disentangler",
    "Gallery",
    "Hit",
    "Hits",
    "Matcher",
    "NeighborsClassifier",
    "Verification",
    "load",
]
