"""How well each group's code tells each factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from unbraid.data.factors import Factor, Rows
from unbraid.metrics.comparisons import Comparisons
from unbraid.metrics.probes import probe_accuracy
from unbraid.metrics.roc import auroc

_MAX_PROBED_CLASSES = 200


@dataclass(frozen=True)
class Cell:
    """One group against one factor. Ideally at chance, unless the group is the factor's own.

    ``auroc`` is that of the codes' cosine, where chance is 0.5. ``accuracy`` is a linear probe's,
    and is None for the subject, whose values a probe has never met, and for unlabelled factors.
    """

    auroc: float
    accuracy: float | None = None
    chance: float | None = None


@dataclass(frozen=True)
class Separation:
    """``cells[group][factor]``, and what they were measured on."""

    cells: dict[str, dict[str, Cell]]
    n_images: int
    n_subjects: int

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        cells = {
            group: {factor: Cell(**cell) for factor, cell in row.items()}
            for group, row in stored["cells"].items()
        }
        return cls(cells, stored["n_images"], stored["n_subjects"])


def separation(
    codes: Mapping[str, NDArray[Any]],
    factors: Mapping[str, Factor],
    pairs: Mapping[str, Comparisons],
    subject: str,
    splits: Sequence[tuple[Rows, Rows]],
) -> dict[str, dict[str, Cell]]:
    """A cell for each group and each factor in ``pairs``. Probes fit and score on ``splits``."""
    cells: dict[str, dict[str, Cell]] = {group: {} for group in codes}
    for name, compared in pairs.items():
        factor = factors[name]
        probed = name != subject and len(factor.classes) <= _MAX_PROBED_CLASSES
        for group, code in codes.items():
            probe = probe_accuracy(code, factor.labels, splits) if probed else None
            cells[group][name] = Cell(auroc(compared.cosines(code), compared.match), *probe or ())
    return cells
