"""Searching a gallery by a model's own measure of likeness."""

from unbraid.estimators.search.gallery import Gallery
from unbraid.estimators.search.hits import Hit, Hits
from unbraid.estimators.search.neighbours import NeighborsClassifier

__all__ = ["Gallery", "Hit", "Hits", "NeighborsClassifier"]
