"""The fit of a `Matcher`."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from unbraid.data import Augmentation, Factor, PairSampler, Split
from unbraid.data.factors import Rows
from unbraid.data.splits import within_budget
from unbraid.errors import InputError, argument, check_count, check_number
from unbraid.io.blocks import Array
from unbraid.metrics import Cell, Comparisons, Separation, auroc
from unbraid.models import PairScorer, ScorerConfig
from unbraid.objectives.pairs import PAIR_TERMS, PairBatch, PairObjective, PairSettings
from unbraid.renderers import Decoder, Examples, Renderer
from unbraid.training import Stage, defaults, isolated, pipeline
from unbraid.training.inference import analogy, batched, score_table
from unbraid.training.recipes import (
    AugmentArgument,
    check_terms,
    check_unwarped,
    named_amounts,
    sampling,
)
from unbraid.training.recognising import recognise
from unbraid.training.rendering import Teaching, fit_renderer, renderer_bytes
from unbraid.training.run import Run
from unbraid.training.task import MAX_HELD_OUT_PAIRS, Context, Fitted, Task
from unbraid.training.validating import calibrations, impostors
from unbraid.training.watching import watcher

_MAX_STACKING_BATCHES = 300


@dataclass(frozen=True)
class _Settings:
    network: ScorerConfig
    objective: PairSettings
    transformation: Augmentation
    stacked_units: int


def fit_matcher(
    task: Task, arguments: Mapping[str, Any], run: Run, previous: Fitted[PairScorer] | None
) -> tuple[Fitted[PairScorer], Tensor]:
    """The fit, and some relation codes for a second layer to learn from."""
    plan = pipeline.make_plan(task, arguments, defaults.MATCHER, run.seed, previous, _split)
    settings, split, recipe = _settings(task, plan), plan.split, plan.recipe
    recorded = asdict(recipe) | asdict(settings.network) | asdict(settings)
    del recorded["network"]
    drawing_steps = plan.chosen.get("drawing_steps")

    with pipeline.training(task, plan, recorded, run, previous) as (context, kept):
        network = kept or _new(context, settings)
        run.check_room(network.to(run.device), renderer_bytes(task, drawing_steps))
        generator = run.generator(recipe.seed)
        batch_at = _batches(network, context, settings.transformation, generator)
        scores = partial(_scores, network, context, settings.transformation)
        objective = PairObjective(network.score, settings.objective, generator, run.world.shard)
        stage = Stage(
            nn.ModuleList([network.train(), objective.to(run.device, torch.float32)]),
            lambda step: objective(batch_at(step)),
            generator,
            constrain=network.machine.renormalise,
            validate=watcher(task, split.validation, scores),
        )
        history = run.train(stage, recipe.schedule, recipe.seed)
        count = min(recipe.schedule.steps, _MAX_STACKING_BATCHES) if settings.stacked_units else 1
        relations = _relations(network.eval(), context, batch_at, count)
        teaching = Teaching(
            *_in_one_array(task, split), {}, drawing_steps, 0, partial(_draw, network)
        )
        earlier = copy.deepcopy(previous.renderer) if previous else Decoder()
        renderer, distances = fit_renderer(network, context, teaching, earlier)

    more = impostors(task, split.validation, split.train, scores) if split.by_subject else []
    readout = replace(
        pipeline.new_readout(context, [task.subject], split.train),
        calibration=calibrations(
            task, split.validation, split.by_subject, scores, more, plan.chosen["false_accept_rate"]
        ),
    )
    if (pairs := task.comparisons(task.factor, split.validation)).usable:
        cells = {task.factor: {task.factor: Cell(auroc(scores(task.factor, pairs), pairs.match))}}
        count = task.factors[task.subject].restricted_to(split.validation).n_values
        validation = Separation(cells, len(split.validation), count * split.by_subject)
        readout = replace(readout, validation=validation)
    table, every = partial(_table, network, context), np.arange(len(task.arrays[0]))
    keypoints, readout = recognise(context, table, every, readout, plan.chosen, previous)
    readout = readout.after(previous.readout) if previous else readout
    typicality = pipeline.fit_typicality(context, settings.transformation, previous)
    recorded |= run.settings | {"renderer": renderer.kind, "renderer_distances": distances}
    parts = network, renderer, readout, typicality, recorded, history, keypoints
    return Fitted(task.formats, *parts), relations


def _split(
    task: Task, previous: Fitted[Any] | None, fraction: float, rng: np.random.Generator
) -> Split:
    """Where each row is a pair, even a subject that has one row can be held out."""
    if not task.same_row:
        split = pipeline.split_subjects(task, previous, fraction, rng)
        if not task.n_matched(split.train):
            raise InputError(
                f"All images that match in {task.factor!r} were held out for validation. Lower "
                f"{argument('validation_fraction')}."
            )
        return split
    sets, sizes = task.factors[task.factor].sets, task.factors[task.factor].set_sizes
    count = min(round(fraction * len(sizes)), MAX_HELD_OUT_PAIRS, len(sizes) - 2)
    drawn = rng.permutation(len(sizes))[: count if count > 1 else 0]
    aside = np.isin(sets, within_budget(drawn, np.arange(len(sizes)), sizes, rng))
    return Split(np.flatnonzero(~aside), np.flatnonzero(aside), by_subject=True)


def _settings(task: Task, plan: pipeline.Plan) -> _Settings:
    chosen = plan.chosen
    check_count("max_steps", plan.recipe.schedule.steps)  # It has no closed form.
    n_hidden, n_factors = (check_count(name, chosen[name]) for name in ("n_hidden", "n_factors"))
    if chosen["symmetric"] and len(task.formats) > 1:
        shapes = " and ".join(str(each.shape) for each in task.formats)
        raise InputError(f"A symmetric Matcher needs inputs of one size; got {shapes}.")
    if chosen["symmetric"] and (n_hidden % 2 or n_factors % 2):
        raise InputError(
            f"A symmetric Matcher needs even numbers for {argument('n_hidden')} and "
            f"{argument('n_factors')}."
        )
    transformation = _transformation(plan.given.get("transformation"), task.formats[-1].is_image)
    check_unwarped(plan.layer, transformation)
    check_terms(weights := chosen["objectives"], PAIR_TERMS)
    checked: dict[str, Any] = {
        term: check_number(f"The weight of {term!r}", weights.get(term, 0)) for term in PAIR_TERMS
    }
    if not (checked["likelihood"] or checked["pair"]):
        raise InputError(
            f"{argument('objectives')} needs a weight above zero for 'likelihood' or 'pair'."
        )
    return _Settings(
        ScorerConfig(n_hidden, n_factors, bool(chosen["symmetric"]), chosen["offset"]),
        PairSettings(**checked, **sampling(chosen)),
        transformation,
        check_count("stacked_units", chosen["stacked_units"], minimum=0),
    )


def _transformation(transformation: AugmentArgument, is_image: bool) -> Augmentation:
    """Only the changes that are named. ``affine`` stands for all three."""
    if not transformation:
        return Augmentation()
    if not is_image:
        raise InputError(
            f"{argument('transformation')} moves pixels about, but the data holds vectors. Leave "
            "it out."
        )
    named = "affine" if transformation is True else transformation
    amounts = named_amounts("transformation", named, {"affine": True, **defaults.AFFINE})
    chosen: dict[str, Any] = (defaults.AFFINE if amounts.pop("affine", False) else {}) | amounts
    if not (result := Augmentation(**chosen)).warps:
        raise InputError(f"{argument('transformation', transformation)} changes nothing.")
    return result


def _new(context: Context, settings: _Settings) -> PairScorer:
    task, _, _, recipe, inputs = context
    generator = torch.Generator().manual_seed(recipe.seed)
    samples = [pipeline.layer_sample(context, 0, generator)]
    if len(inputs) > 1 or settings.transformation.warps:
        second = pipeline.layer_sample(context, -1, generator)
        samples.append(settings.transformation.warp(second, generator))
    samples = samples if len(task.formats) > 1 else [torch.cat(samples)]
    sides = zip(inputs, samples, strict=False)
    backbones = [pipeline.fit_layer(side.backbone, sample, recipe) for side, sample in sides]
    with isolated(recipe.seed):
        return PairScorer(backbones, settings.network, generator)


def _batches(
    network: PairScorer, context: Context, transformation: Augmentation, generator: Generator
) -> Callable[[int], PairBatch]:
    task, run, split, recipe, inputs = context
    factor, subject = (
        task.factors[task.factor].restricted_to(split.train),
        task.factors[task.subject],
    )
    sampler = PairSampler(factor, recipe.batch_size, same_row=task.same_row, subject=subject)
    augmentation = recipe.augmentation

    def at(step: int) -> PairBatch:
        pairs = sampler.draw(np.random.default_rng([recipe.seed, step]))
        shard = run.world.shard(len(pairs.first))
        x = inputs[0].batch(pairs.first[shard.own], run.device)
        y = inputs[-1].batch(pairs.second[shard.own], run.device)
        x, mirrored = augmentation.flip(x, generator)
        # A mirror keeps the subject. Other relations survive only if both images are mirrored.
        if augmentation.mirror and (task.same_row or task.factor != task.subject):
            y = torch.where(mirrored[:, None, None, None], y.flip(3), y)
        else:
            y, _ = augmentation.flip(y, generator)
        sides, y = [], transformation.warp(y, generator)
        for side, images in ((network.x_side, x), (network.y_side, y)):
            visible = side.visible(augmentation.apply(images, generator), run.bfloat16)
            if recipe.noise:
                noise = torch.empty_like(visible).normal_(generator=generator)
                visible = visible + recipe.noise * noise
            sides.append(shard.gather(visible).to(run.dtype))
        return PairBatch(*sides, *(torch.tensor(mask, device=run.device) for mask in pairs[2:]))

    return at


@torch.no_grad()
def _relations(
    network: PairScorer, context: Context, batch_at: Callable[[int], PairBatch], count: int
) -> Tensor:
    batches = map(batch_at, range(count))
    found = [network.machine.hidden_mean(b.x.float(), b.y.float())[b.match] for b in batches]
    relations = context.run.world.all_gather(torch.cat(found).cpu())[0]
    if not (torch.minimum(relations, 1 - relations) > 1e-6).float().mean() > 0.01:
        raise pipeline.diverged("the hidden units are all saturated", context.recipe)
    return relations


def _scores(
    network: PairScorer, context: Context, change: Augmentation, name: str, pairs: Comparisons
) -> Array:
    _, run, _, recipe, inputs = context
    used, pairs = pairs.renumbered()
    second = change.warp(inputs[-1][used], torch.Generator().manual_seed(recipe.seed))
    x = batched(lambda rows: network.x_side.visible(rows.to(run.device)), inputs[0][used])
    y = batched(lambda rows: network.y_side.visible(rows.to(run.device)), second)
    return pairs.scores(lambda a, b: score_table(network.score, x[a], y[b]))


def _table(network: PairScorer, context: Context, first: Rows, second: Rows) -> Array:
    def visible(rows: Rows) -> Array:
        return batched(lambda x: network.x_side.visible(x.to(context.run.device)), inputs[rows])

    (inputs,) = context.inputs
    return score_table(network.score, visible(first), visible(second))


def _in_one_array(task: Task, split: Split) -> tuple[dict[str, Factor], Split]:
    """Two arrays are one after the other, and the side of a pair is then a factor."""
    if len(task.arrays) == 1:
        return task.factors, split
    pairs = task.factors[task.factor]
    count, none = len(task.arrays[0]), pairs.non_matches[:0]
    sides = Factor("side", ["first", "second"], np.repeat([0, 1], count), none)
    factors = {
        task.subject: Factor(task.subject, [], np.tile(pairs.sets, 2), none),
        f"side of {task.subject}": sides,
    }
    train, validation = (np.concatenate([rows, rows + count]) for rows in split[:2])
    return factors, Split(train, validation, split.by_subject)


def _draw(network: PairScorer, examples: Examples, renderer: Renderer, *rows: Rows) -> Tensor:
    return analogy(network, renderer, *(examples.pictures(rows[i]) for i in (2, 3, 0)))
