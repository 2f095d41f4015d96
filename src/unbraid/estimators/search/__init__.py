"""Searching a gallery by a model's own measure of likeness."""

from unbraid.estimators.search.gallery import Changes, Gallery
from unbraid.estimators.search.hits import Hit, Hits
from unbraid.estimators.search.neighbours import NeighborsClassifier

__all__ = ["Changes", "Gallery", "Hit", "Hits", "NeighborsClassifier"]
