"""The fit of a `Disentangler`, and so of an `RBM`."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Augmentation, Factor, InputFormat
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.data.splits import halves
from unbraid.io.blocks import Array, Codes
from unbraid.machines.gaussian import Affine
from unbraid.machines.initialise import initialise
from unbraid.metrics import nearest, unit_rows
from unbraid.metrics.comparisons import at_most
from unbraid.models import Encoder
from unbraid.models.coder import Coder
from unbraid.objectives.combined import Objective
from unbraid.renderers import Decoder, Examples, Renderer
from unbraid.training import CPU, Stage, defaults, isolated, pipeline
from unbraid.training.batches import Batches
from unbraid.training.coding import Coding
from unbraid.training.completing import completed
from unbraid.training.disentangler_settings import Settings, make_settings
from unbraid.training.inference import batched, read
from unbraid.training.linking import link
from unbraid.training.readout import Readout, class_means
from unbraid.training.recognising import recognise
from unbraid.training.rendering import Teaching, fit_renderer, renderer_bytes
from unbraid.training.run import Run
from unbraid.training.supervision import FREE_GROUP, Supervision
from unbraid.training.task import Context, Fitted, Task
from unbraid.training.watching import Watched

# A machine that works draws its inputs with less than their variance as error.
_MAX_RELATIVE_ERROR = 1000
_CARRIED_ROWS, _UNLABELLED_ROWS, _DESCRIBED_ROWS, _CHECKED_ROWS = 2000, 150, 64, 1000


def make_task(
    array: NDArray[Any], input_format: InputFormat, supervision: Supervision, *, completes: bool
) -> Task:
    """Links stand in for the subjects that a nuisance, or a gap in the labels, leaves unknown."""
    given, _, subject, nuisances, is_fixed, photographs = supervision
    factors = dict(given)
    if nuisances:
        others = [each for name, each in given.items() if name not in nuisances]
        sets = link(array, input_format, [given[name] for name in nuisances], others)
        factors[FREE_GROUP] = Factor(FREE_GROUP, [], sets, np.empty((0, 2), dtype=np.int64))
    if completes and input_format.is_image and subject in given and not is_fixed:
        others = [each for name, each in given.items() if name != subject]
        factors[subject] = completed(array, input_format, given[subject], others)
    task = Task([array], [input_format], factors, given, subject, subject)
    return replace(task, is_fixed=is_fixed, nuisances=nuisances, photographs=photographs)


def fit_disentangler(
    task: Task,
    sizes: Mapping[str, int],
    arguments: Mapping[str, Any],
    run: Run,
    previous: Fitted[Encoder] | None,
) -> Fitted[Encoder]:
    """Fit afresh, or go on from a ``previous`` fit, which is left as it is."""
    is_linked = task.nuisances and not task.formats[0].is_image
    presets = defaults.LINKED_VECTORS if is_linked else defaults.DISENTANGLER
    plan = pipeline.make_plan(task, arguments, presets, run.seed, previous)
    settings, split, recipe = make_settings(task, sizes, plan), plan.split, plan.recipe
    recorded = asdict(recipe) | asdict(settings.network) | asdict(settings)
    del recorded["network"], recorded["coder"]
    is_trained = recipe.schedule.steps > 0 or bool(previous and previous.readout.is_trained)
    may_stop = plan.chosen.get("stops_early") and split.by_subject and "max_steps" not in plan.given
    held_out = split.validation[:0], split.validation
    if settings.erase or may_stop:
        held_out = halves(split, task.factors[task.subject])
    renderer = copy.deepcopy(previous.renderer) if previous else Decoder()
    typicality, distances = previous.typicality if previous else [], dict[str, float]()
    keypoints = None

    with pipeline.training(task, plan, recorded, run, previous) as (context, kept):
        network = (
            _continued(kept, task, previous, settings) if previous else _new(context, settings)
        )
        run.check_room(network.to(run.device), renderer_bytes(task, settings.drawing_steps))
        coding = (
            Coding(network, context, previous, plan.chosen["flattening"]) if task.factors else None
        )
        stage = _stage(network, context, settings)
        stage = stage._replace(stops_early=bool(may_stop and len(held_out[0])))
        if stage.stops_early or run.callback:
            rows = held_out[0] if len(held_out[0]) else held_out[1]
            is_described = coding and settings.erase and network.descriptors
            watched = (
                coding.watched(rows) if coding and is_described else Watched.among(context, rows)
            )
            stage = watched.validating(stage, network, context) if watched else stage
        history = run.train(stage, recipe.schedule, recipe.seed)
        _check_healthy(network.eval(), context)

        fitted_rows = np.arange(len(task.arrays[0])) if settings.erase else split.train
        readout = replace(
            pipeline.new_readout(context, [*sizes], fitted_rows), is_trained=is_trained
        )
        if coding:
            solved = coding.after_training(
                held_out,
                plan.chosen["false_accept_rate"],
                erase=settings.erase,
                is_trained=is_trained,
            )
            network.coder = solved.coder
            run.world.broadcast(network.to(run.device))
            known, own = solved.sample.rows, solved.unseen.get(task.factor)
            codes, posteriors = read(
                network, task.formats[0], task.arrays[0], run.bfloat16, solved.sample
            )
            readout = replace(readout, **solved.measured, **_class_means(task, codes, posteriors))
            typicality = pipeline.fit_typicality(context, Augmentation(), previous)
        else:
            known, own = at_most(split.train, _UNLABELLED_ROWS), None
            if task.photographs:
                own = read(network, task.formats[0], task.arrays[0][known], False)[0][task.factor]
        if own is not None:
            table = partial(_cosines, unit_rows(own), known)
            keypoints, readout = recognise(context, table, known, readout, plan.chosen, previous)
        if coding:
            # A painter needs aligned pictures, and keypoints are kept where they are not.
            steps = (
                0
                if keypoints
                else min(plan.given.get("max_steps", np.inf), defaults.PAINTING.steps)
            )
            factors = _with_predictions(task, readout, codes)
            teaching = Teaching(factors, split, posteriors, settings.drawing_steps, steps, _swap)
            renderer, distances = fit_renderer(network, context, teaching, renderer)
    readout = readout.after(_carried(previous, network, context)) if previous else readout
    readout = replace(readout, mean_codes=readout.mean_codes | _value_codes(network))
    recorded |= run.settings | {"renderer": renderer.kind, "renderer_distances": distances}
    return Fitted(
        task.formats, network, renderer, readout, typicality, recorded, history, keypoints
    )


def _cosines(codes: Array, known: Rows, first: Rows, second: Rows) -> Array:
    return codes[known.searchsorted(first)] @ codes[known.searchsorted(second)].T


def _new(context: Context, settings: Settings) -> Encoder:
    task, _, split, recipe, (inputs,) = context
    generator = torch.Generator().manual_seed(recipe.seed)
    sample = pipeline.layer_sample(context, 0, generator)
    backbone = pipeline.fit_layer(inputs.backbone, sample, recipe)
    with isolated(recipe.seed):
        network = Encoder([backbone], settings.network, generator).eval()
    if network.layer.units == "binary" or not all(g.additive for g in settings.network.groups):
        initialise(network.machine, torch.from_numpy(batched(network.visible, sample)))
    for descriptor in network.descriptors.values():
        pictures = task.pictures(at_most(split.train, _DESCRIBED_ROWS))
        descriptor.fit(network.normalised(network.scaling(pictures)), generator)
    return network


def _continued(
    network: Encoder, task: Task, previous: Fitted[Encoder], settings: Settings
) -> Encoder:
    """Label units stand for this data's classes. Known ones keep their weights."""
    for name, weights in network.machine.groups.items():
        known = previous.readout.classes.get(name, []) if weights.group.n_labels else []
        places = {str(label): i for i, label in enumerate(known)}
        classes = (
            task.factors[name].classes
            if name in settings.objective.per_group.get("labels", {})
            else []
        )
        weights.relabel([places.get(str(label)) for label in classes])
    return network.eval()


def _stage(network: Encoder, context: Context, settings: Settings) -> Stage:
    batches = Batches(network.train(), context, settings)
    objective = Objective(
        network.machine,
        network.infer,
        settings.objective,
        batches.generator,
        context.run.world.shard,
    )
    return Stage(network, lambda step: objective(batches.at(step)), batches.generator, objective)


@torch.no_grad()
def _check_healthy(network: Encoder, context: Context) -> None:
    sample = context.inputs[0].sample(context.split.train, context.recipe.seed)[:_CHECKED_ROWS]
    device = context.run.device
    visible = torch.tensor(batched(lambda x: network.visible(x.to(device)), sample), device=device)
    hidden = network.infer(visible).hidden
    units = torch.cat([*hidden.values()], dim=1)
    error = (network.machine.visible_mean(hidden) - visible).square().mean()
    if not error < _MAX_RELATIVE_ERROR * visible.square().mean():
        raise pipeline.diverged("the weights grew without bound", context.recipe)
    if (torch.minimum(units, 1 - units) < 1e-6).float().mean() > 0.99:
        raise pipeline.diverged("the hidden units are all saturated", context.recipe)
    if (units == units[0]).all():
        raise pipeline.diverged("every input gets the same code", context.recipe)


def _class_means(task: Task, codes: Codes, posteriors: Codes) -> dict[str, Any]:
    labelled = [name for name in codes if name in task.factors and task.factors[name].classes]
    return {
        field: {name: class_means(rows[name], task.factors[name]) for name in labelled}
        for field, rows in (("mean_codes", codes), ("mean_posteriors", posteriors))
    }


def _with_predictions(task: Task, readout: Readout, codes: Codes) -> dict[str, Factor]:
    """The factors, with any condition that has no label as `predict` would give it."""
    factors = dict(task.factors)
    for name in readout.classes.keys() - {task.subject}:
        sets = factors[name].labels.copy()
        if len(missing := np.flatnonzero(sets == UNKNOWN)):
            sets[missing] = nearest(codes[name][missing], readout.mean_codes[name])
            factors[name] = replace(factors[name], sets=sets)
    return factors


def _carried(previous: Fitted[Encoder], network: Encoder, context: Context) -> Readout:
    """The earlier readout, with its mean codes moved as the codes of this data have moved."""
    task, bfloat16 = context.task, context.run.bfloat16
    some = task.arrays[0][at_most(np.arange(len(task.arrays[0])), _CARRIED_ROWS)]
    old, new = (read(x, task.formats[0], some, bfloat16)[0] for x in (previous.network, network))
    moved = {}
    for name, means in previous.readout.mean_codes.items():
        change = Affine.regression(torch.tensor(old[name]), torch.tensor(new[name] - old[name]))
        moved[name] = means + change(torch.tensor(means)).numpy()
    return replace(previous.readout, mean_codes=moved)


def _value_codes(network: Encoder) -> Codes:
    """Each condition's values have exact codes, whose nearest is then the likeliest value."""
    if not isinstance(coder := network.coder, Coder):
        return {}
    found = {name: coder.parts[name].codes.numpy(force=True) for name in coder.config.conditions}
    return {n: np.pad(x, ((0, 0), (0, network.sizes[n] - x.shape[1]))) for n, x in found.items()}


def _swap(examples: Examples, renderer: Renderer, *rows: Rows) -> Tensor:
    device = CPU if renderer.needs_cpu else examples.pictures(rows[0][:1]).device
    source, donor = (examples.pictures(rows[i]).to(device) for i in (0, 3))
    before = renderer.locate(examples.model, source, examples.codes(rows[0]))
    after = dict(renderer.locate(examples.model, donor, examples.codes(rows[3])))
    after |= {name: before[name] for name in before.keys() & {examples.subject}}
    return renderer.draw(examples.model, source, before, after)
