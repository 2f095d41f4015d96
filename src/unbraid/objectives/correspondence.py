"""Losses that pull one group's codes together where rows match, and apart where they differ."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.objectives.batch import Relation

# Keeps the square root's gradient finite where two codes coincide.
_MIN_SQUARED_DISTANCE = 1e-12
_NEAR = 0.25  # in standard deviations of a factor that is a number


def manifold_loss(codes: Tensor, relation: Relation, margin: float) -> Tensor:
    """Eq. 16, each of its terms averaged over all the pairs in the batch that it applies to."""
    lengths = codes.square().sum(1)
    squared = (lengths[:, None] + lengths - 2 * codes @ codes.T).clamp(min=_MIN_SQUARED_DISTANCE)
    shortfall = functional.relu(margin - squared.sqrt())
    return _mean_over(squared, relation.match) + _mean_over(shortfall.square(), relation.differ)


def contrastive_loss(codes: Tensor, relation: Relation, temperature: float) -> Tensor:
    """Supervised contrastive loss on cosines: each row must pick its matches out of the batch.

    Where the factor is a number, rows match as far as they are near, so codes lie along a curve.
    """
    unit = functional.normalize(codes, dim=1)
    unknown = ~(relation.match | relation.differ)
    # Finite, so that a row with no known partner gives zeros and not NaN.
    logits = (unit @ unit.T / temperature).masked_fill(unknown, torch.finfo(codes.dtype).min / 2)
    matches = relation.match
    if relation.gaps is not None:
        matches = (-(relation.gaps / _NEAR).square() / 2).exp() * ~unknown
    n_matches = matches.sum(1)
    per_row = -(logits.log_softmax(1) * matches).sum(1) / n_matches.clamp(min=1)
    return _mean_over(per_row, n_matches > 0)


def _mean_over(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
