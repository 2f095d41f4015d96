"""Training objectives: functions from tensors to a loss, and their weighted sum."""

from unbraid.objectives.batch import Batch, Relation, Shard
from unbraid.objectives.combined import GROUP_TERMS, TERMS, Objective, ObjectiveSettings
from unbraid.objectives.correspondence import contrastive_loss, manifold_loss
from unbraid.objectives.labels import label_loss
from unbraid.objectives.likelihood import Likelihood
from unbraid.objectives.pairs import (
    PAIR_TERMS,
    PairBatch,
    PairObjective,
    PairSettings,
    pair_loss,
    three_way_divergence,
)
from unbraid.objectives.pictures import picture_loss
from unbraid.objectives.sparsity import sparsity_loss
from unbraid.objectives.swap import swap_loss

Share = Shard  # its released name

__all__ = [
    "GROUP_TERMS",
    "PAIR_TERMS",
    "TERMS",
    "Batch",
    "Likelihood",
    "Objective",
    "ObjectiveSettings",
    "PairBatch",
    "PairObjective",
    "PairSettings",
    "Relation",
    "Shard",
    "Share",
    "contrastive_loss",
    "label_loss",
    "manifold_loss",
    "pair_loss",
    "picture_loss",
    "sparsity_loss",
    "swap_loss",
    "three_way_divergence",
]
