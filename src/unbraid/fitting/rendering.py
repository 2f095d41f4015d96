"""Fitting a renderer, once the codes are final."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.data import Partners
from unbraid.data.blocks import take
from unbraid.data.factors import Rows
from unbraid.fitting import defaults
from unbraid.fitting.task import Context, Fitted, Task
from unbraid.renderers import RENDERERS, Decoder, Examples, Renderer
from unbraid.training import CPU, Stage, isolated


def fit_renderer(
    task: Task[Any],
    network: Any,
    context: Context,
    settings: Mapping[str, Any],
    previous: Fitted[Any] | None,
) -> Renderer:
    """It learns from the training rows alone. With nothing to learn from, an earlier one stays."""
    run, split, recipe, _ = context
    earlier = copy.deepcopy(previous.renderer) if previous else Decoder()
    if not settings.get("drawing_steps"):
        return earlier
    partners = {name: Partners(f.restricted_to(split.train)) for name, f in task.factors.items()}
    # MPS has no gradient for grid_sample.
    model = copy.deepcopy(network).cpu() if run.device.type == "mps" else network
    device = CPU if run.device.type == "mps" else run.device

    def codes(rows: Rows) -> dict[str, Tensor]:
        return {
            name: torch.tensor(take(code, rows), device=device) for name, code in task.codes.items()
        }

    def train(module: nn.Module, losses: Callable[[int], Mapping[str, Tensor]]) -> None:
        schedule = replace(defaults.PAINTING, steps=settings["drawing_steps"])
        run.train(Stage(module.to(device).train(), losses, name="Drawing"), schedule, recipe.seed)

    examples = Examples(
        model=model,
        pictures=lambda rows: model.scaling(task.formats[0].tensor(task.arrays[0], rows)),
        visible=lambda rows: torch.tensor(take(task.visible, rows), device=device),
        codes=codes,
        rows=partners[task.subject].rows,
        subject=task.subject,
        partners={name: each.draw for name, each in partners.items()},
        steps=settings["drawing_steps"],
        max_side=recipe.layers[0].max_side,
        seed=recipe.seed,
        shard=run.world.shard,
        isolated=lambda: isolated(recipe.seed),
        train=train,
    )
    fitted = (
        each.fit(examples, earlier if earlier.kind == kind else None)
        for kind, each in RENDERERS.items()
    )
    return next(each for each in fitted if each is not None).eval()
