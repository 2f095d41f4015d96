"""Fitting the renderers once the codes are final, and choosing one on held-out subjects."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.data import Factor, Partners, Split
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.errors import InputWarning
from unbraid.io.blocks import Codes, take
from unbraid.metrics.pictures import picture_distance
from unbraid.renderers import RENDERERS, Column, Decoder, Examples, Renderer
from unbraid.training import CPU, Stage, defaults, isolated
from unbraid.training.task import Context, Task

_HANDICAPS = {Decoder.kind: defaults.DECODER_HANDICAP}


class Teaching(NamedTuple):
    """What a model gives a renderer to learn from. Rows are those of `Task.pictures`."""

    factors: Mapping[str, Factor]
    split: Split
    posteriors: Codes
    steps: int | None  # of a painter, as asked for. None leaves the renderer open; 0 fits none.
    default_steps: int
    # From rows A, T, B and C: A drawn as T, which differs from it as C does from B.
    redraw: Callable[..., Tensor]


def fit_renderer(
    network: Any, context: Context, teaching: Teaching, earlier: Renderer
) -> tuple[Renderer, dict[str, float]]:
    """The renderer, and the held-out distance of each that it was compared with.

    They learn from the training rows alone. With nothing to learn from, the ``earlier`` one stays.
    """
    formats = context.task.formats
    may_draw = teaching.steps != 0 and len(formats) == 1 and formats[0].is_image
    if not (may_draw and (examples := _examples(network, context, teaching))):
        return earlier, {}
    if earlier.kind != Decoder.kind and not teaching.steps:
        return earlier.fit(examples, earlier) or earlier, {}
    found: list[Renderer] = []
    is_trained = context.recipe.schedule.steps > 0
    for kind, renderer in RENDERERS.items():
        is_unwanted = found or not (teaching.steps or teaching.default_steps)
        if (is_unwanted and renderer.is_slow) or (renderer.needs_machine and not is_trained):
            continue
        if fitted := renderer.fit(examples, earlier if earlier.kind == kind else None):
            if renderer.is_slow:  # It was asked for, or nothing else can draw.
                return fitted.eval(), {}
            found.append(fitted.eval())
    if len(found) < 2 or (trials := _trials(examples)).shape[1] < 2:
        return next(iter(found), earlier), {}
    real, distances = examples.pictures(trials[1]).numpy(force=True), {}
    # Filters on warnings are global too, so threads must take turns.
    with isolated(0), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        for each in found:
            drawn = teaching.redraw(examples, each, *trials).clamp(0, 1)
            distances[each.kind] = picture_distance(drawn.numpy(force=True), real)
    counted = {kind: x * _HANDICAPS.get(kind, 1) for kind, x in distances.items()}
    return min(found, key=lambda each: counted[each.kind]), distances


def renderer_bytes(task: Task, drawing_steps: int | None) -> int:
    shape, n_rows = task.formats[0].tensor_shape, len(task.arrays[0])
    sizes = (each.expected_bytes(shape, n_rows) for each in RENDERERS.values())
    return max(sizes) if task.factors and drawing_steps != 0 else 0


def _examples(network: Any, context: Context, teaching: Teaching) -> Examples | None:
    task, run, _, recipe, _ = context
    factors, split = teaching.factors, teaching.split
    if task.subject not in factors:
        return None
    partners = {name: Partners(each.restricted_to(split.train)) for name, each in factors.items()}
    if not len(partners[task.subject].rows):
        return None
    device = CPU if run.device.type == "mps" else run.device  # It has no gradient for grid_sample.
    model = (network if device == run.device else copy.deepcopy(network).cpu()).backbones[0]

    def train(module: nn.Module, losses: Callable[[int], Mapping[str, Tensor]]) -> None:
        steps = teaching.steps or teaching.default_steps
        stage = Stage(module.to(device).train(), losses, name="Drawing")
        run.train(stage, replace(defaults.PAINTING, steps=steps), recipe.seed)

    return Examples(
        model=model,
        layer=model.layer,
        pictures=lambda rows: model.scaling(task.pictures(rows)),
        codes=lambda rows: {
            n: torch.tensor(take(c, rows), device=device) for n, c in teaching.posteriors.items()
        },
        rows=partners[task.subject].rows,
        held_out=split.validation,
        subject=task.subject,
        subjects=factors[task.subject].sets,
        columns={
            name: Column(each.labels, each.classes, each.numbers is not None)
            for name, each in factors.items()
            if name != task.subject and each.classes
        },
        partners={name: each.draw for name, each in partners.items()},
        steps=teaching.steps,
        max_side=recipe.layers[0].max_side,
        seed=recipe.seed,
        shard=run.world.shard,
        isolated=lambda: isolated(recipe.seed),
        train=train,
    )


def _trials(examples: Examples) -> Rows:
    """(4, n): two rows of a held-out subject, and two of another subject in the same conditions."""
    rng, subjects, trials = np.random.default_rng(examples.seed), examples.subjects, []
    rows = rng.permutation(examples.held_out[subjects[examples.held_out] != UNKNOWN])[:5000]
    columns = [column.labels[rows] for column in examples.columns.values()]
    # Without labels, a picture is the only one known to be in its own condition.
    conditions = np.unique(columns or [rows], axis=1, return_inverse=True)[1]
    for source in range(len(rows)):
        own = subjects[rows] == subjects[rows[source]]
        if len(targets := np.flatnonzero(own & (conditions != conditions[source]))):
            pair = [source, rng.choice(targets)]
            alike = [np.flatnonzero(~own & (conditions == conditions[at])) for at in pair]
            owners, *places = np.intersect1d(
                *(subjects[rows[at]] for at in alike), return_indices=True
            )
            lent = pair
            if len(owners):
                owner = rng.integers(len(owners))
                lent = [each[at[owner]] for each, at in zip(alike, places, strict=True)]
            trials.append(rows[[*pair, *lent]])
        if len(trials) == defaults.RENDERER_TRIALS:
            break
    return np.array(trials, dtype=np.int64).reshape(-1, 4).T
