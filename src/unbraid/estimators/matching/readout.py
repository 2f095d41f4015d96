"""What is measured on a `Matcher`'s scores once training ends."""

from typing import NamedTuple

import numpy as np
import torch

from unbraid.data import Split
from unbraid.data.blocks import take
from unbraid.data.factors import Label, Rows
from unbraid.estimators.continuing import hold_out_unseen
from unbraid.estimators.matching.network import PairNetwork
from unbraid.estimators.matching.recipes import PairRecipe
from unbraid.estimators.matching.sources import PairSource
from unbraid.estimators.network import Array
from unbraid.estimators.readout import classes_present
from unbraid.metrics import (
    Calibration,
    Cell,
    Comparisons,
    Separation,
    auroc,
    calibrate,
    comparisons,
)

_MAX_HELD_OUT_PAIRS = 500


class PairReadout(NamedTuple):
    """Ties scores to verdicts."""

    calibration: dict[str, Calibration]
    validation: Separation | None
    held_out_subjects: list[Label]


def split_source(
    source: PairSource, known: list[Label], held: list[Label], fraction: float, seed: int
) -> Split:
    """Set aside whole subjects. Where each row is a pair, so is each subject that has one row."""
    rng, subject = np.random.default_rng(seed), source.subject
    if not source.same_row:
        return hold_out_unseen(subject, known, held, fraction, rng)
    count = min(round(fraction * subject.n_values), _MAX_HELD_OUT_PAIRS, subject.n_values - 2)
    aside = np.isin(subject.sets, rng.permutation(subject.n_values)[: count if count > 1 else 0])
    return Split(np.flatnonzero(~aside), np.flatnonzero(aside), by_subject=True)


def read_out_pairs(
    network: PairNetwork, source: PairSource, split: Split, recipe: PairRecipe, rate: float
) -> PairReadout:
    """Calibrate for ``rate`` false accepts, on the validation rows if they allow."""
    name, pairs = source.factor.name, _comparisons(source, split.validation)
    if not (held_out := pairs.usable):
        pairs = _comparisons(source, np.arange(len(source.x)))
    subject = source.subject.restricted_to(split.validation)
    subjects = classes_present(subject) if split.by_subject else []
    if not pairs.usable:
        return PairReadout({}, None, subjects)
    scores = _scores(network, source, pairs, recipe)
    cells = {name: {name: Cell(auroc(scores, pairs.match))}}
    validation = Separation(cells, len(split.validation), subject.n_values * split.by_subject)
    calibration = calibrate(scores, pairs.match, rate, held_out)
    return PairReadout({name: calibration}, validation if held_out else None, subjects)


def _comparisons(source: PairSource, rows: Rows) -> Comparisons:
    if not source.same_row:
        return comparisons(source.factor.restricted_to(rows), source.subject)
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_HELD_OUT_PAIRS]
    first, second = np.repeat(rows, len(rows)), np.tile(rows, len(rows))
    keep = (first == second) | source.factor.relate(first, second)[1]
    return Comparisons(first[keep], second[keep], (first == second)[keep])


@torch.no_grad()
def _scores(
    network: PairNetwork, source: PairSource, pairs: Comparisons, recipe: PairRecipe
) -> Array:
    used = np.union1d(pairs.first, pairs.second)
    x = network.x_side.encode(take(source.x, used))
    generator = torch.Generator().manual_seed(recipe.seed)
    prepared = recipe.transformation.warp(network.y_side.prepare(take(source.y, used)), generator)
    y = torch.cat([network.y_side.visible(block) for block in prepared.split(128)])
    return pairs.scores(
        lambda a, b: network.table(x[used.searchsorted(a)], y[used.searchsorted(b)])
    )
