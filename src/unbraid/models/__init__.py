"""The modules that inference, training and export all run."""

from unbraid.models.backbone import Backbone, Scaling
from unbraid.models.encoder import Encoder, EncoderConfig
from unbraid.models.joining import Joining
from unbraid.models.projection import Projection
from unbraid.models.scorer import PairScorer, ScorerConfig

__all__ = [
    "Backbone",
    "Encoder",
    "EncoderConfig",
    "Joining",
    "PairScorer",
    "Projection",
    "Scaling",
    "ScorerConfig",
]
