"""What a report shows beside its figures, gathered so that it outlives the model and the data."""

from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from unbraid.data import Factor
from unbraid.data.factors import Mask, Rows
from unbraid.evaluation.examples import drawings, evidence, one_of_each, redrawn, row_name
from unbraid.evaluation.grids import Grid
from unbraid.evaluation.redrawing import Trial
from unbraid.evaluation.scoring import ScoredData
from unbraid.evaluation.suspects import find_suspects
from unbraid.io.blocks import Array, Codes, take
from unbraid.io.labels import Label
from unbraid.metrics import explained_variance, sample_rows
from unbraid.metrics.comparisons import at_most

FALSE_ACCEPTS = np.geomspace(1e-3, 1, 200)
_MAPPED_ROWS = 600
_VALUES_COMPARED, _ROWS_PER_VALUE = 10, 8


class Curves(NamedTuple):
    """The true accepts at each of `FALSE_ACCEPTS`."""

    model: NDArray[np.float64]
    pixels: NDArray[np.float64]


class Mapped(NamedTuple):
    """Some rows' codes, and by factor each one's set and the names of the labelled sets."""

    codes: Codes
    sets: dict[str, Rows]
    classes: dict[str, list[Label]]


@dataclass(frozen=True, eq=False)
class Exhibits:
    """Curves, pictures and the record of the fit."""

    curves: dict[str, Curves]
    similarities: dict[str, Array]  # scores among some images, sorted by that factor
    sensitivities: dict[str, dict[str, NDArray[np.float64]]]  # [factor][group][unit]
    mapped: Mapped
    grids: dict[str, Grid]
    has_pictures: bool  # Grids of vectors have only captions.
    history: list[dict[str, float]]
    settings: dict[str, Any]
    random_state: int | None  # as given; ``settings`` has the seed that was drawn from it
    noun: str  # "images" or "rows"
    folder: str | None  # the name of the one that the images were read from
    measured_on: date
    doubted: dict[str, list[str]]  # by factor

    def suspects(self, factor: str) -> list[str]:
        """The names of the images whose label `audit` would doubt, worst first."""
        return self.doubted.get(factor, [])


def gather_exhibits(scored: ScoredData, trials: dict[str, list[Trial]]) -> Exhibits:
    model, curves = scored.model, {}
    for name, scorer in scored.scorers.items():
        pairs = scored.pairs[name]
        both = scorer.scores, pairs.cosines(scored.array)
        curves[name] = Curves(*(_true_accepts(scores, pairs.match) for scores in both))
    suspects = {name: find_suspects(scored, name) for name in scored.scorers}
    grids, has_pictures = dict(evidence(scored, suspects)), model.input_format_.is_picture
    if has_pictures and model.draws_:
        grids |= {f"redrawn/{name}": redrawn(scored, name, each) for name, each in trials.items()}
        grids |= drawings(scored)
    return Exhibits(
        curves,
        {name: _similarities(scored, scored.factors[name]) for name in scored.scorers},
        {
            name: {
                g: explained_variance(code, scored.factors[name])
                for g, code in scored.codes.items()
            }
            for name in scored.pairs
            if scored.codes
        },
        _mapped(scored),
        grids,
        has_pictures,
        model.history_,
        model.settings_,
        model.fitted_with_["random_state"],
        scored.noun,
        scored.folder,
        date.today(),
        {name: [row_name(scored, row) for row in rows] for name, rows in suspects.items()},
    )


def _mapped(scored: ScoredData) -> Mapped:
    rows = at_most(np.arange(len(scored.array)), _MAPPED_ROWS)
    return Mapped(
        {group: take(code, rows) for group, code in scored.codes.items()},
        {name: scored.factors[name].sets[rows] for name in scored.pairs},
        {name: scored.factors[name].classes for name in scored.pairs},
    )


def _true_accepts(scores: Array, match: Mask) -> NDArray[np.float64]:
    false_accepts, true_accepts, _ = roc_curve(match, scores, drop_intermediate=False)
    return np.asarray(true_accepts[false_accepts.searchsorted(FALSE_ACCEPTS, side="right") - 1])


def _similarities(scored: ScoredData, factor: Factor) -> Array:
    known = np.random.default_rng(0).permutation(sample_rows(factor))
    values = factor.sets[one_of_each(factor, _VALUES_COMPARED)]
    rows = np.concatenate([known[factor.sets[known] == v][:_ROWS_PER_VALUE] for v in values])
    return scored.scorers[factor.name].table(rows, rows)
