"""The `Matcher`, and the steps of its fit."""

from unbraid.estimators.matching.matcher import Matcher

__all__ = ["Matcher"]
