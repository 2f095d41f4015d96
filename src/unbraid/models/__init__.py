"""The modules that inference, training and export all run."""

from unbraid.models.backbone import Backbone, Scaling
from unbraid.models.encoder import Encoder, EncoderConfig
from unbraid.models.projection import Projection
from unbraid.models.scorer import PairScorer, ScorerConfig

__all__ = [
    "Backbone",
    "Encoder",
    "EncoderConfig",
    "PairScorer",
    "Projection",
    "Scaling",
    "ScorerConfig",
]
