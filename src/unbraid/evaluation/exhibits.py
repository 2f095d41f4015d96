"""What a report shows beside its figures, gathered so that it outlives the model and the data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from unbraid.data import Factor
from unbraid.data.factors import Mask
from unbraid.estimators.network import Array
from unbraid.evaluation.examples import drawings, evidence, one_of_each
from unbraid.evaluation.plates import Plate
from unbraid.evaluation.trial import Trial
from unbraid.metrics import explained_variance, sample_rows

FALSE_ACCEPTS = np.geomspace(1e-3, 1, 200)
_VALUES_COMPARED, _ROWS_PER_VALUE = 10, 8


class Curves(NamedTuple):
    """The true accepts at each of `FALSE_ACCEPTS`."""

    model: NDArray[np.float64]
    pixels: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Exhibits:
    """Curves, pictures and the record of the fit."""

    curves: dict[str, Curves]
    similarities: dict[str, Array]  # scores among some images, sorted by that factor
    sensitivities: dict[str, dict[str, NDArray[np.float64]]]  # [factor][group][unit]
    plates: dict[str, Plate]
    has_pictures: bool  # Plates of vectors have only captions.
    history: list[dict[str, float]]
    settings: dict[str, Any]
    random_state: int | None  # as given; ``settings`` has the seed that was drawn from it


def gather_exhibits(trial: Trial) -> Exhibits:
    model, curves = trial.model, {}
    for name, judge in trial.judges.items():
        pairs = trial.pairs[name]
        both = judge.scores, pairs.cosines(trial.array)
        curves[name] = Curves(*(_true_accepts(scores, pairs.match) for scores in both))
    plates, has_pictures = dict(evidence(trial)), model.input_format_.is_picture
    if has_pictures and model.draws_:
        plates |= drawings(trial)
    return Exhibits(
        curves,
        {name: _similarities(trial, trial.factors[name]) for name in trial.judges},
        {
            name: {
                g: explained_variance(code, trial.factors[name]) for g, code in trial.codes.items()
            }
            for name in trial.pairs
            if trial.codes
        },
        plates,
        has_pictures,
        model.history_,
        model.settings_,
        model._fitted_with["random_state"],
    )


def _true_accepts(scores: Array, match: Mask) -> NDArray[np.float64]:
    false_accepts, true_accepts, _ = roc_curve(match, scores, drop_intermediate=False)
    return np.asarray(true_accepts[false_accepts.searchsorted(FALSE_ACCEPTS, side="right") - 1])


def _similarities(trial: Trial, factor: Factor) -> Array:
    known = np.random.default_rng(0).permutation(sample_rows(factor))
    values = factor.sets[one_of_each(factor, _VALUES_COMPARED)]
    rows = np.concatenate([known[factor.sets[known] == v][:_ROWS_PER_VALUE] for v in values])
    return trial.judges[factor.name].table(rows, rows)
