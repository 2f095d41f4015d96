"""Fits a first layer, then a machine on top of it, then any painter."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Augmentation, InputFormat
from unbraid.data.blocks import piled, take
from unbraid.data.factors import Rows
from unbraid.errors import DivergenceError, InputError
from unbraid.estimators.base import as_json
from unbraid.estimators.batches import Batches
from unbraid.estimators.erasure import erase_leaks
from unbraid.estimators.layers import Features, fit_layer, make_layer
from unbraid.estimators.network import Array, Codes, Network
from unbraid.estimators.painting import fit_painter
from unbraid.estimators.prepared import Prepared
from unbraid.estimators.recipes import Recipe
from unbraid.estimators.runs import Run
from unbraid.estimators.supervision import Supervision
from unbraid.machines import DisentanglingMachine, initialise
from unbraid.objectives import Objective
from unbraid.training import CPU, Carried, current_team, resolve_precision, train

_SAMPLE_SIZE = 4000
_MAX_ERASING_ROWS = 8000
# A machine that works draws its inputs with less than their variance as error.
_MAX_RELATIVE_ERROR = 1000


class Fitted(NamedTuple):
    """What training leaves, on the CPU."""

    network: Network
    history: list[dict[str, float]]
    codes: Codes  # of every row, if anything is known about them


def fit_network(
    array: NDArray[Any],
    input_format: InputFormat,
    rows: Rows,
    supervision: Supervision,
    recipe: Recipe,
    run: Run,
    start: Features | Network,
) -> Fitted:
    """Train on ``rows`` of the array: a new network on this first layer, or this network."""
    factors, _, subject = supervision
    with run.training(as_json(recipe), [array, rows], factors.values(), start):
        if isinstance(start, Network):
            network, prepared = start, Prepared(array, input_format, start.layer)
            _check_varied(prepared[_some(rows, _SAMPLE_SIZE, recipe.seed)])
        else:
            prepared = Prepared(array, input_format, make_layer(recipe.layer, start, input_format))
            network = _new_network(prepared, rows, recipe)

        painter, network.painter = network.painter, None  # It has no part in this stage.
        network.to(run.device).train()
        batches = Batches(network, prepared, rows, factors, subject, recipe, run)
        objective = Objective(
            network.machine, network.infer, recipe.objective, batches.generator, run.team.share
        )
        history = train(
            network,
            lambda step: objective(batches.at(step)),
            recipe.schedule,
            run.watchers,
            Carried(batches.generator, objective),
        )
        network.cpu().eval()
        dtype = resolve_precision(run.precision, CPU)
        some = _some(rows, _MAX_ERASING_ROWS, recipe.seed)
        if not factors:  # Then no code is needed.
            _check_health(network, network.visible(prepared[some[:_SAMPLE_SIZE]]), recipe)
            return Fitted(network, history, {})

        visible = _visible(network, prepared, dtype)
        sample = torch.from_numpy(take(visible, some))
        _check_health(network, sample[:_SAMPLE_SIZE], recipe)
        if recipe.erase and len(factors) > 1:
            erase_leaks(network, sample, some, factors, subject, dtype)
            run.team.follow(network.machine)
        codes = _codes(network, visible, dtype)
        if recipe.drawing_steps:
            fit_painter(network, array, visible, codes, supervision, recipe, run, painter)
    return Fitted(network, history, codes)


def _visible(network: Network, prepared: Prepared, dtype: torch.dtype) -> Array:
    def visible(span: slice) -> Array:
        return network.visible(prepared[span], dtype).numpy()

    parts = current_team().map(visible, prepared.format.spans(prepared.array))
    return piled(parts, len(prepared), spill=True)


def _codes(network: Network, visible: Array, dtype: torch.dtype) -> Codes:
    def codes(span: slice) -> Array:
        return network.codes(torch.from_numpy(take(visible, span)), dtype).numpy()

    parts = current_team().map(codes, network.format.spans(visible))
    return network.by_group(parts, len(visible), spill=True)


def _new_network(prepared: Prepared, rows: Rows, recipe: Recipe) -> Network:
    layer, generator = prepared.layer, torch.Generator().manual_seed(recipe.seed)
    sample = sample_inputs(prepared, rows, recipe.augmentation, recipe.seed, generator)
    fit_layer(layer, sample, recipe.seed, recipe.schedule.steps)
    machine = DisentanglingMachine(
        layer.n_visible,
        recipe.groups,
        recipe.n_factors,
        visible=layer.units,
        visible_offset=0.5 if layer.units == "binary" and recipe.centred else 0.0,
        generator=generator,
    )
    network = Network(prepared.format, layer, machine, recipe.sweeps, not recipe.centred)
    if layer.units == "binary" or not all(group.additive for group in recipe.groups):
        initialise(machine, network.eval().visible(sample))
    return network


def sample_inputs(
    prepared: Prepared,
    rows: Rows,
    augmentation: Augmentation,
    seed: int,
    generator: torch.Generator,
) -> Tensor:
    """Training rows as the first layer will meet them: augmented."""
    sample = prepared[_some(rows, _SAMPLE_SIZE, seed)]
    _check_varied(sample)
    sample, _ = augmentation.flip(sample, generator)
    if augmentation.warps and len(sample) < _SAMPLE_SIZE:
        sample = torch.cat([sample, augmentation.warp(sample, generator)])
    return sample


def _check_varied(sample: Tensor) -> None:
    if (sample == sample[0]).all():
        raise InputError("Every row of X is the same, so there is nothing to learn.")


def _some(rows: Rows, count: int, seed: int) -> Rows:
    return np.random.default_rng(seed).permutation(rows)[:count].copy()


@torch.no_grad()
def _check_health(network: Network, visible: Tensor, recipe: Recipe) -> None:
    """A run can break down while its losses stay finite."""
    hidden = network.infer(visible).hidden
    units = torch.cat(list(hidden.values()), dim=1)
    error = (network.machine.visible_mean(hidden) - visible).square().mean()
    if not error < _MAX_RELATIVE_ERROR * visible.square().mean():
        problem = "the weights grew without bound"
    elif (torch.minimum(units, 1 - units) < 1e-6).float().mean() > 0.99:
        problem = "the hidden units are all saturated"
    elif (units == units[0]).all():
        problem = "every input gets the same code"
    else:
        return
    raise DivergenceError(
        f"Training diverged: {problem}. "
        f"Lower the learning rate (it was {recipe.schedule.learning_rate:g})."
    )
