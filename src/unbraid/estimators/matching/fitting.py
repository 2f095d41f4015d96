"""Fits the first layers, then the matching machine, then any layer stacked on its relations."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unbraid.data.factors import Rows
from unbraid.errors import DivergenceError, InputError
from unbraid.estimators.fitting import sample_inputs
from unbraid.estimators.layers import Features, fit_layer, make_layer
from unbraid.estimators.matching.batches import PairBatches
from unbraid.estimators.matching.network import PairNetwork, Side
from unbraid.estimators.matching.recipes import PairRecipe
from unbraid.estimators.matching.sources import PairSource
from unbraid.estimators.prepared import Prepared
from unbraid.estimators.rbm import RBM
from unbraid.estimators.runs import Run
from unbraid.machines import MatchingMachine
from unbraid.objectives import PairObjective
from unbraid.training import Carried, current_team, train

_MAX_STACKING_BATCHES = 300


class Fitted(NamedTuple):
    """What training leaves, on the CPU."""

    network: PairNetwork
    history: list[dict[str, float]]
    stacked: RBM | None


def fit_pair_network(
    source: PairSource,
    rows: Rows,
    recipe: PairRecipe,
    run: Run,
    start: Features | PairNetwork,
) -> Fitted:
    """Train on pairs from ``rows``: a new network on this first layer, or this network."""
    if not source.same_row:
        _check_pairs_remain(source, rows)
    if isinstance(start, PairNetwork):
        network, prepared = start, _prepare(source, start.x_side, start.y_side)
    else:
        network, prepared = _new_network(source, rows, recipe, start)
    machine, device = network.to(run.device).train().machine, run.device
    batches = PairBatches(network, prepared, source, rows, recipe, run)
    generator = batches.generator
    objective = PairObjective(network.score, recipe.objective, generator, run.team.share).to(device)
    history = train(
        torch.nn.ModuleList([network, objective]),
        lambda step: objective(batches.at(step)),
        recipe.schedule,
        run.watchers,
        Carried(generator),
        constrain=machine.renormalise,
    )
    network.eval()
    _check_health(_relations(machine, batches, 1), recipe)
    stacked = None
    if recipe.stacked_units:
        relations = _relations(machine, batches, min(recipe.schedule.steps, _MAX_STACKING_BATCHES))
        stacked = RBM(
            recipe.stacked_units,
            max_steps=recipe.schedule.steps,
            device=str(device),
            precision=run.precision,
            random_state=recipe.seed,
        ).fit(relations)
    return Fitted(network.cpu(), history, stacked)


def _check_pairs_remain(source: PairSource, rows: Rows) -> None:
    if not (source.factor.restricted_to(rows).set_sizes > 1).any():
        raise InputError(
            f"All images that match in {source.factor.name!r} were held out for validation. "
            "Lower validation_fraction."
        )


def _prepare(source: PairSource, x_side: Side, y_side: Side) -> tuple[Prepared, Prepared]:
    x = Prepared(source.x, x_side.format, x_side.layer)
    return x, x if source.y is source.x else Prepared(source.y, y_side.format, y_side.layer)


def _new_network(
    source: PairSource, rows: Rows, recipe: PairRecipe, features: Features
) -> tuple[PairNetwork, tuple[Prepared, Prepared]]:
    """With its sides fitted, and each side's prepared inputs."""
    generator = torch.Generator().manual_seed(recipe.seed)
    sides = [
        Side(each, make_layer(layer, features, each))
        for each, layer in zip(source.formats, recipe.layers, strict=True)
    ]
    x, y = _prepare(source, sides[0], sides[-1])
    samples = [sample_inputs(x, rows, recipe.augmentation, recipe.seed, generator)]
    if y is not x or recipe.transformation.warps:
        sample = sample_inputs(y, rows, recipe.augmentation, recipe.seed, generator)
        samples.append(recipe.transformation.warp(sample, generator))
    for side, sample in zip(sides, samples if sides[1:] else [torch.cat(samples)], strict=True):
        fit_layer(side.layer, sample, recipe.seed, recipe.schedule.steps)
    machine = MatchingMachine(
        sides[0].n_visible,
        sides[-1].n_visible,
        recipe.n_hidden,
        recipe.n_factors,
        symmetric=recipe.symmetric,
        offset=recipe.offset,
        generator=generator,
    )
    return PairNetwork(sides, machine), (x, y)


@torch.no_grad()
def _relations(machine: MatchingMachine, batches: PairBatches, n_batches: int) -> Tensor:
    drawn = (batches.at(step) for step in range(n_batches))
    found = [machine.hidden_mean(b.x.float(), b.y.float())[b.match] for b in drawn]
    return current_team().collect(torch.cat(found).cpu())[0]


def _check_health(relations: Tensor, recipe: PairRecipe) -> None:
    """A run can break down while its losses stay finite."""
    if not np.mean(torch.minimum(relations, 1 - relations).numpy() > 1e-6) > 0.01:
        raise DivergenceError(
            "Training diverged: the hidden units are all saturated. "
            f"Lower the learning rate (it was {recipe.schedule.learning_rate:g})."
        )
