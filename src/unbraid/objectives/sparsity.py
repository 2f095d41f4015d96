"""The sparsity penalty (§3.3)."""

from torch import Tensor


def sparsity_loss(hidden: Tensor, target: float) -> Tensor:
    """Cross-entropy from ``target`` to each unit's mean activity in the batch, per unit."""
    activity = hidden.mean(0).clamp(1e-6, 1 - 1e-6)
    return -(target * activity.log() + (1 - target) * (1 - activity).log()).mean()
