"""A fitted model set against labelled images, with one face for both kinds of model."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.catalogue.indexes import Index, empty_index, index_of
from unbraid.data import Dataset, Factor, Inputs, make_factors
from unbraid.data.encounters import separate_encounters, with_encounters
from unbraid.data.factors import Rows
from unbraid.data.photographs import photographs_of
from unbraid.errors import InputError, InputWarning, listing
from unbraid.estimators import Disentangler, Matcher
from unbraid.estimators.scorer import checked_scorer
from unbraid.evaluation.summary import confounds
from unbraid.io.blocks import Array, Codes, take
from unbraid.io.decoding import Files
from unbraid.metrics import Calibration, Comparisons, Table, comparisons, unit_rows
from unbraid.training.supervision import known_about

_PAIRS_OF_POINTS = 4000  # of each kind: every pair needs its own warp


@dataclass(frozen=True)
class Scores:
    """How the model scores one of the data's factors."""

    table: Table
    scores: Array  # of that factor's pairs
    calibration: Calibration | None


@dataclass(frozen=True)
class ScoredData:
    """What the figures, the verdict and the pictures are all taken from."""

    model: Disentangler | Matcher
    data: Dataset | NDArray[Any]  # with any files
    array: NDArray[Any]
    names: list[str] | None
    factors: dict[str, Factor]
    pairs: dict[str, Comparisons]  # for the factors that can be measured
    scorers: dict[str, Scores]  # for those of them that the model scores
    codes: Codes  # a Matcher has none
    index: Index | None  # by the model's own factor, if that can be measured
    folder: str | None = None  # the name of the one that the images were read from

    @property
    def subject(self) -> Factor | None:
        return self.factors.get(self.model.subject_)

    @property
    def main(self) -> str | None:
        """The factor that the model is for matching, if this data lets it be measured."""
        name = self.model.subject_ if self.codes else next(iter(self.scorers), None)
        return name if name in self.scorers else None

    @cached_property
    def confounded(self) -> list[tuple[str, str]]:
        """The pairs of factors that go together here."""
        return [each.factors for each in confounds(self.factors)]

    @property
    def noun(self) -> str:
        return self.model.input_format_.noun


def score_data(
    model: Disentangler | Matcher, X: Inputs, y: Any, pairs: Any, encounter: str | None
) -> ScoredData:
    """Read the inputs as ``fit`` does, and score the pairs that are known to match or differ."""
    checked_scorer("evaluate", model).require_symmetric("evaluate")
    array = model.as_array(data := model.loaded(X))
    known, own = [model.subject_, *model.classes_, *model.calibration_], model.factor_name(None)
    columns, tables = known_about(X, y, pairs, len(array), own, known)
    encounter = encounter or (model.encounter if model.encounter in columns else None)
    columns, when = separate_encounters(columns, encounter, [*known, *tables])
    continuous = model.continuous_ if isinstance(model, Disentangler) else []
    factors = make_factors(columns, tables, len(array), continuous)
    is_open = not model.fitted.readout.is_fixed
    photographs = photographs_of(data, array, model.input_format_) if is_open else None
    factors = with_encounters(factors, model.subject_, when, photographs)
    compared = _comparisons(factors, tables, factors.get(model.subject_))

    codes, scorers, index, main = {}, {}, None, own
    if isinstance(model, Disentangler):
        codes = model.encode(array, spill=True)
        for name in (name for name in compared if name in codes):
            table, scores = partial(_cosines, codes[name]), compared[name].cosines(codes[name])
            scorers[name] = Scores(table, scores, model.calibration_.get(name))
    elif len(factors) == 1:
        (main,) = factors
    if main in compared and codes and not model.keypoints_of(own):
        rows = unit_rows(codes[own][:, : model.code_size(own)])
        index = empty_index(model, own).changed(None, torch.from_numpy(rows))
    elif main in compared:
        index = index_of(model, own, data)
        if model.keypoints_of(own):
            compared[main] = compared[main].thinned(_PAIRS_OF_POINTS)
        scorers[main] = _indexed(index, compared[main])
    if model.calibration_ and not (scorers or model.fitted.readout.nuisances):
        raise InputError(
            f"The model's factors are {listing(model.calibration_)}, "
            f"but this data has labels or pairs for {listing(compared)}."
        )
    names = X.names if isinstance(X, Dataset) else None
    files = X.files if isinstance(X, Dataset) else None
    folder = files.folder.resolve().name if isinstance(files, Files) else None
    return ScoredData(model, data, array, names, factors, compared, scorers, codes, index, folder)


def _cosines(codes: Array, rows: Rows, columns: Rows) -> Array:
    return unit_rows(take(codes, rows)) @ unit_rows(take(codes, columns)).T


def _indexed(index: Index, pairs: Comparisons) -> Scores:
    calibration = index.model.calibration_.get(index.factor)

    def table(rows: Rows, columns: Rows) -> Array:
        return index.table(index.codes[rows], torch.tensor(columns)).numpy()

    if not index.model.keypoints_of(index.factor):
        return Scores(table, pairs.scores(table), calibration)
    others = torch.tensor(pairs.second)
    scores = torch.zeros(len(others))
    for row in np.unique(pairs.first):
        own = torch.from_numpy(pairs.first == row)
        scores[own] = index.exact(index.codes[[row]], others[own][None], scores[own][None])[0]
    line = cache(lambda row: table(np.array([row]), np.arange(len(index)))[0])
    return Scores(lambda a, b: np.stack([line(row)[b] for row in a]), scores.numpy(), calibration)


def _comparisons(
    factors: dict[str, Factor], tables: dict[str, Rows], subject: Factor | None
) -> dict[str, Comparisons]:
    usable = {}
    for name, factor in factors.items():
        first, second, flags = tables.get(name, np.empty((0, 3), dtype=np.int64)).T
        compared = Comparisons(first, second, flags == 1)
        if factor.classes or not compared.usable:
            compared = comparisons(factor, subject)
        if compared.usable:
            usable[name] = compared
    if not usable:
        raise InputError(
            "Evaluation needs labels or pairs by which some images match and others differ."
        )
    if skipped := [name for name in factors if name not in usable]:
        message = f"Cannot measure {listing(skipped)}: no two images match, or none differ."
        warnings.warn(message, InputWarning, stacklevel=4)
    return usable
