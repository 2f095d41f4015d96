"""Items as points, for work that needs their means.

A score is then a constant less half the squared distance. That is exact for a cosine, and for any
other score as near as points in space allow.
"""

from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.catalogue.candidates import sample
from unbraid.catalogue.indexes import CosineIndex, Index
from unbraid.data import Inputs
from unbraid.errors import InputError
from unbraid.estimators import Disentangler, Matcher

_LANDMARKS = 1000
_MAX_DIMENSIONS = 128


class Landmarks(NamedTuple):
    """A sample of the items, scored against all of them."""

    rows: Tensor
    scores: Tensor  # (items, landmarks)

    @classmethod
    def of(cls, index: Index) -> Self:
        rows = sample(torch.arange(len(index)), _LANDMARKS)
        return cls(rows, index.table(index.codes, rows).contiguous())


def as_points(index: Index, landmarks: Landmarks | None = None) -> Tensor:
    """The codes themselves, or else by landmark multidimensional scaling."""
    if isinstance(index, CosineIndex):
        return index.codes
    rows, scores = landmarks or Landmarks.of(index)
    among = scores[rows].double()
    means = among.mean(0)
    variances, axes = torch.linalg.eigh(among - means - means[:, None] + means.mean())
    kept = torch.where(variances > 1e-5 * variances.abs().max())[0][-_MAX_DIMENSIONS:]
    basis = (axes[:, kept] / variances[kept].sqrt()).float()
    return torch.addmm(-means.float() @ basis, scores, basis)


def checked_set(verb: str, model: Disentangler | Matcher, X: Inputs) -> NDArray[Any]:
    """Images that are to be compared with each other, as the model reads them."""
    if not isinstance(model, Disentangler | Matcher):
        raise InputError(f"{verb} takes a Disentangler or a Matcher; got {type(model).__name__}.")
    if isinstance(model, Matcher):
        model._require_one_size(verb)
    return model.as_array(X)
