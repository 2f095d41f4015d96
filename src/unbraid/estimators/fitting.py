"""Fits a first layer, then a machine on top of it, then any painter."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Augmentation, InputFormat
from unbraid.data.factors import Rows
from unbraid.errors import DivergenceError, InputError
from unbraid.estimators.base import as_json
from unbraid.estimators.batches import Batches
from unbraid.estimators.erasure import erase_leaks
from unbraid.estimators.layers import Features, fit_layer, make_layer, seeded
from unbraid.estimators.network import Network
from unbraid.estimators.painting import fit_painter
from unbraid.estimators.recipes import Recipe
from unbraid.estimators.runs import Run
from unbraid.estimators.supervision import Supervision
from unbraid.features import FirstLayer
from unbraid.machines import DisentanglingMachine, initialise
from unbraid.objectives import Objective
from unbraid.training import Carried, train

_SAMPLE_SIZE = 4000
_MAX_ERASING_ROWS = 8000
# A machine that works draws its inputs with less than their variance as error.
_MAX_RELATIVE_ERROR = 1000


class Fitted(NamedTuple):
    """What training leaves, on the CPU."""

    network: Network
    history: list[dict[str, float]]
    prepared: Tensor  # every row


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
    device = run.device
    with (
        run.training(as_json(recipe), [array, rows], factors.values(), start),
        seeded(recipe.seed, device),
    ):
        layer = (
            start.layer
            if isinstance(start, Network)
            else make_layer(recipe.layer, start, input_format)
        )
        prepared = torch.cat([layer.prepare(block) for block in input_format.tensors(array)])
        setup = torch.Generator().manual_seed(recipe.seed)
        sample = sample_inputs(prepared, rows, recipe.augmentation, recipe.seed, setup)
        network = (
            start
            if isinstance(start, Network)
            else _new_network(input_format, layer, sample, recipe, setup)
        )
        machine = network.machine

        painter, network.painter = network.painter, None  # It has no part in this stage.
        generator = torch.Generator(device).manual_seed(recipe.seed + 1)
        network.to(device).train()
        batches = Batches(network, prepared, rows, factors, subject, recipe, generator)
        objective = Objective(machine, network.infer, recipe.objective, generator)
        carried = Carried(generator, objective)
        history = train(
            network,
            lambda step: objective(batches.at(step)),
            recipe.schedule,
            run.watchers,
            carried,
        )
        _check_health(network, network.cpu().eval().visible(sample), recipe)

        if recipe.erase and len(factors) > 1:
            some = np.random.default_rng(recipe.seed).permutation(rows)[:_MAX_ERASING_ROWS]
            erase_leaks(network, network.visible(prepared[some]), some, factors, subject)
        if recipe.drawing_steps:
            visible = network.visible(prepared)
            fit_painter(network, array, visible, supervision, recipe, run, painter)
    return Fitted(network, history, prepared)


def _new_network(
    input_format: InputFormat,
    layer: FirstLayer,
    sample: Tensor,
    recipe: Recipe,
    generator: torch.Generator,
) -> Network:
    fit_layer(layer, sample, recipe.seed, recipe.schedule.steps)
    machine = DisentanglingMachine(
        layer.n_visible,
        recipe.groups,
        recipe.n_factors,
        visible=layer.units,
        visible_offset=0.5 if layer.units == "binary" and recipe.centred else 0.0,
        generator=generator,
    )
    network = Network(input_format, layer, machine, recipe.sweeps, not recipe.centred)
    initialise(machine, network.eval().visible(sample))
    return network


def sample_inputs(
    prepared: Tensor, rows: Rows, augmentation: Augmentation, seed: int, generator: torch.Generator
) -> Tensor:
    """Training rows as the first layer will meet them: augmented."""
    chosen = np.random.default_rng(seed).permutation(rows)[:_SAMPLE_SIZE]
    sample = prepared[torch.from_numpy(chosen)]
    if (sample == sample[0]).all():
        raise InputError("Every row of X is the same, so there is nothing to learn.")
    sample, _ = augmentation.flip(sample, generator)
    if augmentation.warps and len(sample) < _SAMPLE_SIZE:
        sample = torch.cat([sample, augmentation.warp(sample, generator)])
    return sample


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
