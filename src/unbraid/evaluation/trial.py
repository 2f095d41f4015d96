"""A fitted model set against labelled images, with one face for both kinds of model."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.data import Dataset, Factor, Inputs, make_factors
from unbraid.data.blocks import take
from unbraid.data.factors import Rows
from unbraid.errors import InputError, InputWarning, listing
from unbraid.estimators import Disentangler, Matcher
from unbraid.estimators.network import Array, Codes
from unbraid.estimators.supervision import known_about
from unbraid.metrics import Calibration, Comparisons, Table, comparisons, unit_rows


@dataclass(frozen=True)
class Judge:
    """How the model scores one of the data's factors."""

    table: Table
    scores: Array  # of that factor's pairs
    calibration: Calibration | None


@dataclass(frozen=True)
class Trial:
    """What the figures, the verdict and the pictures are all taken from."""

    model: Disentangler | Matcher
    array: NDArray[Any]
    names: list[str] | None
    factors: dict[str, Factor]
    pairs: dict[str, Comparisons]  # for the factors that can be measured
    judges: dict[str, Judge]  # for those of them that the model scores
    codes: Codes  # a Matcher has none

    @property
    def subject(self) -> Factor | None:
        return self.factors.get(self.model.subject_)


def make_trial(model: Disentangler | Matcher, X: Inputs, y: Any, pairs: Any) -> Trial:
    """Read the inputs as ``fit`` does, and score the pairs that are known to match or differ."""
    if not isinstance(model, Disentangler | Matcher):
        raise InputError(f"evaluate takes a Disentangler or a Matcher; got {type(model).__name__}.")
    if isinstance(model, Matcher):
        model._require_one_size("evaluate")
    array = model.as_array(X)
    columns, tables = known_about(X, y, pairs, len(array), model._factor(None))
    continuous = model.continuous_ if isinstance(model, Disentangler) else []
    factors = make_factors(columns, tables, len(array), continuous)
    compared = _comparisons(factors, tables, factors.get(model.subject_))

    codes, judges = {}, {}
    if isinstance(model, Disentangler):
        codes = model.network_.encode(array, model._dtype, spill=True)
        for name in (name for name in compared if name in codes):
            table, scores = partial(_cosines, codes[name]), compared[name].cosines(codes[name])
            judges[name] = Judge(table, scores, model.calibration_.get(name))
    elif (name := model.factor_ if len(factors) > 1 else next(iter(factors))) in compared:
        judges[name] = _matcher_as_judge(model, array, compared[name])
    if model.calibration_ and not judges:
        raise InputError(
            f"The model's factors are {listing(model.calibration_)}, "
            f"but this data has labels or pairs for {listing(compared)}."
        )
    names = X.names if isinstance(X, Dataset) else None
    return Trial(model, array, names, factors, compared, judges, codes)


def _cosines(codes: Array, rows: Rows, columns: Rows) -> Array:
    return unit_rows(take(codes, rows)) @ unit_rows(take(codes, columns)).T


def _matcher_as_judge(model: Matcher, array: NDArray[Any], pairs: Comparisons) -> Judge:
    visible = model.network_.x_side.units(array, spill=True)

    def table(rows: Rows, columns: Rows) -> Array:
        return model.network_.table(
            *(torch.from_numpy(take(visible, at)) for at in (rows, columns))
        )

    return Judge(table, pairs.scores(table), model.calibration_.get(model.factor_))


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
