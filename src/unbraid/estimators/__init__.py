"""The estimators: validation, defaults and the verbs that users call."""

from unbraid.estimators.disentangler import Disentangler, Verification
from unbraid.estimators.loading import load
from unbraid.estimators.rbm import RBM

__all__ = ["RBM", "Disentangler", "Verification", "load"]
