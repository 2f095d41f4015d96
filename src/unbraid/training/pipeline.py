"""The steps that the fits of both models share."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from unbraid.data import Augmentation, Split, hold_out
from unbraid.data.factors import Rows
from unbraid.errors import DivergenceError, InputError, check_number
from unbraid.features import FirstLayer
from unbraid.io.blocks import short_digests, spans
from unbraid.metrics.comparisons import at_most
from unbraid.models import Backbone, Exposure, Scaling, Typicality
from unbraid.models.typicality import Summary
from unbraid.training import Stage, World, defaults, isolated, train
from unbraid.training.continuing import hold_out_unseen
from unbraid.training.preprocessed import Preprocessed
from unbraid.training.readout import Readout, classes_present
from unbraid.training.recipes import Recipe, choose_layer, make_recipe, with_defaults
from unbraid.training.run import Run
from unbraid.training.task import Context, Fitted, Task
from unbraid.training.world import using_world

_EXPOSURE_ROWS, _TYPICAL_ROWS = 64, 1000
_SENSOR_NOISE = 0.015  # of white


class Plan(NamedTuple):
    split: Split
    layer: type[FirstLayer]
    given: dict[str, Any]  # the arguments that the user set
    chosen: dict[str, Any]  # those, and the defaults for all others
    recipe: Recipe


def split_subjects(
    task: Task, previous: Fitted[Any] | None, fraction: float, rng: np.random.Generator
) -> Split:
    if task.subject not in task.factors:
        return Split(np.arange(len(task.arrays[0])), np.arange(0), by_subject=False)
    subject = task.factors[task.subject]
    if task.is_fixed or not previous:
        return hold_out(subject, fraction, rng, is_fixed=task.is_fixed)
    known, held = previous.readout.classes.get(task.subject, []), previous.readout.held_out_subjects
    return hold_out_unseen(subject, known, held, fraction, rng)


def make_plan(
    task: Task,
    arguments: Mapping[str, Any],
    presets: defaults.Defaults,
    seed: int,
    previous: Fitted[Any] | None,
    splitter: Callable[..., Split] = split_subjects,
) -> Plan:
    fraction = check_number("validation_fraction", arguments["validation_fraction"], below=1)
    check_number("false_accept_rate", arguments["false_accept_rate"], below=1)
    split = splitter(task, previous, fraction, np.random.default_rng(seed))
    given = {name: value for name, value in arguments.items() if value is not None}
    if previous:
        layer = type(previous.network.backbones[0].layer)
        seed = int(np.random.default_rng([seed, previous.settings["seed"]]).integers(2**31 - 1))
    else:
        has_matches = task.n_matched(split.train) > 0
        (layer,) = {choose_layer(given, presets, each, has_matches) for each in task.formats}
    chosen = with_defaults(presets, given, layer, len(split.train), previous is not None)
    if not task.factors:  # Then nothing says that two exposures show one thing.
        chosen["keep_intensity"] = True
    return Plan(split, layer, given, chosen, make_recipe(chosen, given, layer, task.formats, seed))


@contextmanager
def training(
    task: Task, plan: Plan, settings: Mapping[str, Any], run: Run, previous: Fitted[Any] | None
) -> Iterator[tuple[Context, Any]]:
    """Gives the context, and a copy of the ``previous`` network if there is one."""
    start = previous.network if previous else plan.chosen["features"]
    recorded = asdict(plan.recipe) | dict(settings)
    with run.training(recorded, [*task.arrays, plan.split.train], task.factors.values(), start):
        kept = copy.deepcopy(previous.network) if previous else None
        backbones = kept.backbones if kept else _new_backbones(task, plan)
        # A frozen layer does its work here, so it needs the device already.
        sides = [(task.formats[end], backbones[end].to(run.device)) for end in (0, -1)]
        inputs = [Preprocessed(x, *side) for x, side in zip(task.arrays, sides, strict=False)]
        for each in inputs:
            if ((sample := each.sample(plan.split.train, plan.recipe.seed)) == sample[0]).all():
                raise InputError("Every row of the data is the same, so there is nothing to learn.")
        yield Context(task, run, plan.split, plan.recipe, inputs), kept


def _new_backbones(task: Task, plan: Plan) -> list[Backbone]:
    backbones, rows = list[Backbone](), at_most(plan.split.train, _EXPOSURE_ROWS)
    for array, given, own in zip(task.arrays, task.formats, plan.recipe.layers, strict=False):
        with isolated(plan.recipe.seed + len(backbones)):
            layer = plan.layer.create(
                plan.chosen["features"], given.tensor_shape, own, given.resizes
            )
        scaling, exposure = Scaling(*given.bounds), None
        if plan.recipe.normalises_exposure:
            black = float(scaling(torch.zeros(1)))
            exposure = Exposure.fit(scaling(given.tensor(array, rows)), black)
        backbones.append(Backbone(scaling, layer, exposure))
    return backbones


def layer_sample(context: Context, side: int, generator: Generator) -> Tensor:
    """Rows of one array, as training will show them."""
    augmentation, rows = context.recipe.augmentation, context.split.train
    sample, _ = augmentation.flip(context.inputs[side].sample(rows, context.recipe.seed), generator)
    if augmentation.warps and len(sample) < defaults.LAYER_SAMPLE:
        sample = torch.cat([sample, augmentation.apply(sample, generator)])
    return sample


def fit_layer(backbone: Backbone, sample: Tensor, recipe: Recipe) -> Backbone:
    """On the CPU."""

    def pretrain(module: nn.Module, losses: Callable[[int], Mapping[str, Tensor]]) -> None:
        steps = min(recipe.schedule.steps or defaults.PRETRAINING.steps, defaults.PRETRAINING.steps)
        with using_world(World()):  # It is over too soon to be worth dividing.
            train(Stage(module, losses), replace(defaults.PRETRAINING, steps=steps))

    with isolated(recipe.seed):
        backbone.cpu().layer.fit(backbone.layer_input(sample), recipe.seed, pretrain)
    return backbone


def diverged(problem: str, recipe: Recipe) -> DivergenceError:
    """For a run that broke down although its losses stayed finite."""
    rate = recipe.schedule.learning_rate
    return DivergenceError(
        f"Training diverged: {problem}. Lower the learning rate (it was {rate:g})."
    )


def fit_typicality(
    context: Context, transformation: Augmentation, previous: Fitted[Any] | None
) -> list[Typicality]:
    """Inputs are typical as they are, and as training would have changed them.

    What was typical of an earlier fit stays so.
    """
    task, generator = context.task, torch.Generator().manual_seed(context.recipe.seed)
    change, earlier = context.recipe.augmentation, previous.typicality if previous else []
    summary = earlier[0].summary if earlier else Summary()

    def summaries(sides: list[Preprocessed], rows: Rows) -> Tensor:
        found, rows = [], at_most(rows, _TYPICAL_ROWS)
        for side in sides:
            for span in spans(len(rows), side.format.batch_size):
                x = side.format.tensor(side.array, rows[span])
                n_channels = x.shape[1]
                x = x.mean(1, keepdim=True) if side.format.is_image else x  # as a summary is
                changed = change.apply(transformation.warp(x, generator), generator)
                if change.camera:  # In a dark picture, a sensor's noise is much of the detail.
                    noise = torch.empty_like(changed).normal_(generator=generator)
                    changed = changed + _SENSOR_NOISE / n_channels**0.5 * noise
                found += [summary(each, side.backbone.scaling) for each in (x, changed)]
        return torch.cat(found) if found else torch.empty(0)

    by_format = [context.inputs] if len(task.formats) == 1 else [[x] for x in context.inputs]
    found = [[summaries(sides, rows) for rows in context.split[:2]] for sides in by_format]
    fitted = earlier or [
        Typicality.fit(summary, known, are_images=given.is_image)
        for given, (known, _) in zip(task.formats, found, strict=True)
    ]
    return [each.widened(*rows) for each, rows in zip(fitted, found, strict=True)]


def new_readout(context: Context, labelled: list[str], fitted_rows: Rows) -> Readout:
    """All but what is measured. ``labelled`` are the factors whose values it keeps."""
    task, split = context.task, context.split
    held = []
    if split.by_subject:
        held = classes_present(task.factors[task.subject].restricted_to(split.validation))
    factors = {name: task.factors[name] for name in labelled if name in task.factors}
    return Readout(
        task.subject,
        task.factor,
        {name: factor.classes for name, factor in factors.items() if factor.classes},
        held_out_subjects=held,
        continuous=[name for name, each in task.factors.items() if each.numbers is not None],
        digests=np.concatenate([short_digests(each)[fitted_rows] for each in task.arrays]),
        nuisances=[*task.nuisances],
        is_fixed=task.is_fixed,
        fitted_on_all=len(fitted_rows) > len(split.train),
    )
