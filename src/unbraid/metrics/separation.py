"""How well each group's code tells each factor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from unbraid.data.factors import Factor, Rows
from unbraid.metrics.comparisons import Comparisons
from unbraid.metrics.intervals import auroc_interval, share_interval, subject_blocks
from unbraid.metrics.leaks import Reading, TrainedProbes, best_readings
from unbraid.metrics.roc import auroc

_MINOR_PAIRS = 20_000  # for an AUROC that stands beside a probe, and is then good to 0.005


@dataclass(frozen=True)
class Cell:
    """One group against one factor. Ideally at chance, unless the group is the factor's own.

    ``auroc`` is that of the codes' cosine, where chance is 0.5. ``accuracy`` is the best
    probe's. It is None for the subject's own code, and where no probe could be scored.
    ``low`` and ``high`` are a 95% interval over subjects for the `reading`, where one can be had.
    """

    auroc: float
    accuracy: float | None = None
    chance: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def measure(
        cls, scores: NDArray[Any], pairs: Comparisons, blocks: Rows, probe: Reading | None = None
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

    def by_chance(self, factor: str) -> str:
        """What a code that tells nothing would show in this column, for each kind of figure."""
        column = (row[factor] for row in self.cells.values())
        kinds = {cell.accuracy is None: cell.format(cell.by_chance) for cell in column}
        return " or ".join(kinds.values())


def separation(
    codes: Mapping[str, NDArray[Any]],
    factors: Mapping[str, Factor],
    pairs: Mapping[str, Comparisons],
    subject: str | None,
    rows: Rows,
    trained: TrainedProbes,
) -> dict[str, dict[str, Cell]]:
    """A cell for each group and each factor in ``pairs``. Probes are scored on ``rows``."""
    cells: dict[str, dict[str, Cell]] = {group: {} for group in codes}
    blocks = subject_blocks(factors.get(subject or ""), len(next(iter(codes.values()))))
    readings = best_readings(codes, factors, subject, rows, trained)
    for name, every in pairs.items():
        some = every.thinned(_MINOR_PAIRS)
        for group, code in codes.items():
            probe = readings[group].get(name)
            compared = some if probe and group != name else every
            cells[group][name] = Cell.measure(compared.cosines(code), compared, blocks, probe)
    return cells
