"""What `evaluate` returns, and every front end shows."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from unbraid.evaluation.exhibits import Exhibits
from unbraid.metrics import Retrieval, Roc, Separation
from unbraid.metrics.ranks import Ranking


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
class Verdict:
    """The figures in plain words. ``notes`` has any likely cause first, and then the caveats."""

    outcome: Literal["worked", "partly", "failed", "unknown"]
    headline: str
    notes: list[str]


@dataclass(frozen=True)
class Measurements:
    """A model's figures on one set of images.

    ``seen_subjects`` counts the subjects here with an image that was trained on. If there are
    any, the figures overstate what new subjects will give.
    """

    subject: str
    seen_subjects: int
    factors: dict[str, FactorEvaluation]
    separation: Separation
    model: str  # the name of its class
    verdict: Verdict
    exhibits: Exhibits = field(repr=False, compare=False)
    ranking: Ranking | None = None  # of the subject, if asked for

    @property
    def measure(self) -> str:
        """What the rows of ``separation`` are."""
        return "score" if self.model == "Matcher" else "code"

    def to_dict(self) -> dict[str, Any]:
        """The same figures in JSON's types, without the exhibits."""
        fields = asdict(self)
        del fields["exhibits"]
        return fields
