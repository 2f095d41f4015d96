"""Items as points, for work that needs their means.

A score is then a constant less half the squared distance. That is exact for a cosine, and for any
other score as near as points in space allow.
"""

from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.catalogue.candidates import sample
from unbraid.catalogue.graph import graph_of
from unbraid.catalogue.indexes import CosineIndex, Index, joined
from unbraid.data import Dataset, Inputs
from unbraid.estimators.scorer import Scorer, checked_scorer

_LANDMARKS = 1000
_MAX_DIMENSIONS = 128


class Landmarks(NamedTuple):
    """A sample of the items, scored against all of them."""

    rows: Tensor
    scores: Tensor  # (items, landmarks)

    @classmethod
    def of(cls, index: Index) -> Self:
        rows = sample(torch.arange(len(index)), _LANDMARKS)
        tables = ([index.table(part, rows)] for part in index.codes.split(_LANDMARKS))
        return cls(rows, *joined(tables, len(index)))

    def points(self) -> Tensor:
        """By landmark multidimensional scaling."""
        rows, scores = self
        among = scores[rows].double()
        means = among.mean(0)
        variances, axes = torch.linalg.eigh(among - means - means[:, None] + means.mean())
        kept = torch.where(variances > 1e-5 * variances.abs().max())[0][-_MAX_DIMENSIONS:]
        basis = (axes[:, kept] / variances[kept].sqrt()).float()
        return torch.addmm(-means.float() @ basis, scores, basis)


def as_points(index: Index, landmarks: Landmarks | None = None) -> Tensor:
    if isinstance(index, CosineIndex):
        return index.codes
    if graph := graph_of(index):
        return graph.points()
    return (landmarks or Landmarks.of(index)).points()


def checked_set(verb: str, model: Scorer[Any], X: Inputs) -> Dataset | NDArray[Any]:
    """Images that are to be compared with each other, as the model reads them."""
    checked_scorer(verb, model).require_symmetric(verb)
    return model.loaded(X)
