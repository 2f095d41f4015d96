"""How well each group's code tells each factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from unbraid.data.factors import Factor, Rows
from unbraid.metrics.comparisons import Comparisons
from unbraid.metrics.intervals import auroc_interval, share_interval, subject_blocks
from unbraid.metrics.probes import Probe, linear_probe
from unbraid.metrics.roc import auroc

_MAX_PROBED_CLASSES = 200


@dataclass(frozen=True)
class Cell:
    """One group against one factor. Ideally at chance, unless the group is the factor's own.

    ``auroc`` is that of the codes' cosine, where chance is 0.5. ``accuracy`` is a linear probe's,
    and is None for the subject, whose values a probe has never met, and for unlabelled factors.
    ``low`` and ``high`` are a 95% interval over subjects for the `reading`, where one can be had.
    """

    auroc: float
    accuracy: float | None = None
    chance: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def measure(
        cls, scores: NDArray[Any], pairs: Comparisons, blocks: Rows, probe: Probe | None = None
    ) -> Self:
        area = auroc(scores, pairs.match)
        if probe is None:
            return cls(area, None, None, *auroc_interval(area, scores, pairs, blocks))
        interval = share_interval(probe.right, blocks[probe.rows])
        return cls(area, probe.accuracy, probe.chance, *interval)

    @property
    def reading(self) -> float:
        """The accuracy if there is one, and otherwise the AUROC."""
        return self.auroc if self.accuracy is None else self.accuracy

    @property
    def by_chance(self) -> float:
        """The `reading` of a code that tells nothing."""
        return 0.5 if self.chance is None else self.chance

    @property
    def strength(self) -> float:
        """How far the `reading` lies from chance, 0, towards perfection, 1."""
        return max(0.0, self.reading - self.by_chance) / (1 - self.by_chance or 1)

    def format(self, value: float) -> str:
        """An AUROC as a decimal and an accuracy as a percentage, so that the two never mix."""
        return f"{value:.3f}" if self.accuracy is None else f"{value:.1%}"


@dataclass(frozen=True)
class Separation:
    """``cells[group][factor]``, and what they were measured on."""

    cells: dict[str, dict[str, Cell]]
    n_images: int
    n_subjects: int


def separation(
    codes: Mapping[str, NDArray[Any]],
    factors: Mapping[str, Factor],
    pairs: Mapping[str, Comparisons],
    subject: str,
    splits: Sequence[tuple[Rows, Rows]],
) -> dict[str, dict[str, Cell]]:
    """A cell for each group and each factor in ``pairs``. Probes fit and score on ``splits``."""
    cells: dict[str, dict[str, Cell]] = {group: {} for group in codes}
    blocks = subject_blocks(factors.get(subject), len(next(iter(codes.values()))))
    for name, compared in pairs.items():
        factor = factors[name]
        probed = name != subject and len(factor.classes) <= _MAX_PROBED_CLASSES
        for group, code in codes.items():
            probe = linear_probe(code, factor.labels, splits) if probed else None
            cells[group][name] = Cell.measure(compared.cosines(code), compared, blocks, probe)
    return cells
