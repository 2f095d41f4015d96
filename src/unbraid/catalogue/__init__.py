"""Searching, identifying, clustering and auditing, by a model's own measure of likeness."""

from unbraid.catalogue.clustering import cluster
from unbraid.catalogue.gallery import Gallery
from unbraid.catalogue.hits import Hit, Hits
from unbraid.catalogue.identification import Identification
from unbraid.catalogue.loading import editing, load
from unbraid.catalogue.neighbours import NeighborsClassifier

__all__ = [
    "Gallery",
    "Hit",
    "Hits",
    "Identification",
    "NeighborsClassifier",
    "cluster",
    "editing",
    "load",
]
