"""What `evaluate` returns, and every front end shows."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from unbraid.evaluation.baselines import Neighbourhood
from unbraid.evaluation.exhibits import Exhibits
from unbraid.evaluation.redrawing import Redrawing
from unbraid.metrics import Retrieval, Roc, Separation
from unbraid.metrics.naming import Naming
from unbraid.metrics.ranks import Ranking

Outcome: TypeAlias = Literal["worked", "partly", "failed", "unknown"]
OUTCOMES = {
    "worked": "worked",
    "partly": "worked only in part",
    "failed": "did not work",
    "unknown": "was not measured",
}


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
class Job:
    """How one of the model's jobs went."""

    outcome: Outcome
    finding: str
    advice: str  # what to do next

    def line(self, name: str) -> str:
        return f"{name.capitalize()} {OUTCOMES[self.outcome]}: {self.finding} {self.advice}".strip()


@dataclass(frozen=True)
class Verdict:
    """The figures in plain words. ``notes`` has a line for each of ``jobs``, and then caveats."""

    outcome: Outcome
    headline: str
    notes: list[str]
    jobs: dict[str, Job]  # matching, separating and redrawing


@dataclass(frozen=True)
class Figures:
    """A model's figures on one set of images.

    ``seen_subjects`` counts the subjects here with an image that was trained on. If there are
    any, the figures overstate what new subjects will give.
    """

    subject: str
    seen_subjects: int
    factors: dict[str, FactorEvaluation]
    unlearned: float | None  # the subject's AUROC with no learning
    separation: Separation
    neighbourhoods: dict[str, Neighbourhood]  # if the model takes out a nuisance
    redrawing: dict[str, Redrawing]
    naming: Naming | None  # by `Gallery.identify`, with half of each subject's encounters enrolled
    naming_retaken: Naming | None  # the same, with the queries as another camera would take them


@dataclass(frozen=True)
class Measurements(Figures):
    """The figures, with their verdict and all that a report shows."""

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
