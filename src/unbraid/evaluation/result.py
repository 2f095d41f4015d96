"""What `evaluate` returns, and every front end shows."""

from dataclasses import asdict, dataclass
from typing import Any

from unbraid.metrics import Retrieval, Roc, Separation


@dataclass(frozen=True)
class FactorEvaluation:
    """How well one factor is told by its own code."""

    verification: Roc
    pixel_baseline: Roc  # the cosine of the raw inputs, on the same pairs
    retrieval: Retrieval
    threshold: float | None  # as stored in the model
    false_accepts: float | None  # at that threshold
    true_accepts: float | None
    accuracy: float | None  # of ``predict``, on the values that the model knows
    n_pairs: int
    sampled: bool  # whether the pairs come from a sample of the images
    mean_error: float | None = None  # of ``predict``, in a continuous factor's own units


@dataclass(frozen=True)
class Evaluation:
    """A model's figures on one set of images.

    ``seen_subjects`` counts the subjects here whose labels the model was trained on. If there are
    any, the figures overstate what new subjects will give.
    """

    subject: str
    seen_subjects: int
    factors: dict[str, FactorEvaluation]
    separation: Separation

    def to_dict(self) -> dict[str, Any]:
        """The same figures in JSON's types."""
        return asdict(self)
