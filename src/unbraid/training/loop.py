"""Gradient descent on any sum of named losses."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.errors import DivergenceError
from unbraid.training.checkpoints import Checkpoints, Snapshot
from unbraid.training.state import Carried, capture, restore

_WARM_UP = 0.1
_HISTORY_LENGTH = 100


@dataclass(frozen=True)
class Schedule:
    """AdamW for ``steps`` steps, at a rate that rises to ``learning_rate`` and falls to zero."""

    steps: int
    learning_rate: float
    weight_decay: float

    def rate(self, step: int) -> float:
        warm_up = math.ceil(_WARM_UP * self.steps)
        if step < warm_up:
            return self.learning_rate * (step + 1) / warm_up
        done = (step - warm_up) / (self.steps - warm_up)
        return self.learning_rate * (1 + math.cos(math.pi * done)) / 2


class Progress(NamedTuple):
    """The state of a run after one step."""

    step: int  # counted from 1
    steps: int
    losses: dict[str, float]
    stage: str = "Training"  # then "Drawing", counted anew, if the model has a painter


class Watchers(NamedTuple):
    """Who is told of each step."""

    callback: Callable[[Progress], None] | None = None
    checkpoints: Checkpoints | None = None


def train(
    module: nn.Module,
    losses_at: Callable[[int], Mapping[str, Tensor]],
    schedule: Schedule,
    watchers: Watchers | None = None,
    carried: Carried | None = None,
    constrain: Callable[[], None] | None = None,
    stage: str = "Training",
) -> list[dict[str, float]]:
    """Lower the sum of ``losses_at(step)`` by changing the module's parameters.

    ``constrain`` is called after each update. Returns each loss averaged over about a hundred
    stretches of the run. Raises `DivergenceError` as soon as one is not finite.
    """
    parameters = [each for each in module.parameters() if each.requires_grad and each.numel()]
    optimizer = torch.optim.AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)
    stretch = math.ceil(schedule.steps / _HISTORY_LENGTH)
    history: list[dict[str, float]] = []
    recent: list[dict[str, float]] = []
    (callback, checkpoints), carried, start = watchers or Watchers(), carried or Carried(), 0
    if checkpoints and stage in checkpoints.stages:
        progress, tensors = checkpoints.stages[stage]
        restore(module, optimizer, carried, tensors)
        start, history, recent = progress["step"], [*progress["history"]], [*progress["recent"]]
    for step in range(start, schedule.steps):
        with torch.enable_grad():
            losses = losses_at(step)
            stacked = torch.stack(list(losses.values()))
            optimizer.zero_grad()
            stacked.sum().backward()
        values = dict(zip(losses, stacked.tolist(), strict=True))
        if not math.isfinite(sum(values.values())):
            raise DivergenceError(
                f"Training diverged at step {step + 1}: the loss is no longer finite. "
                f"Lower the learning rate (it was {schedule.learning_rate:g})."
            )
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.step()
        if constrain is not None:
            constrain()

        recent.append(values)
        if len(recent) == stretch or step + 1 == schedule.steps:
            means = {name: sum(past[name] for past in recent) / len(recent) for name in values}
            history.append({"step": step + 1, **means})
            recent = []
        if checkpoints and (checkpoints.is_due or step + 1 == schedule.steps):
            progress = {"step": step + 1, "history": [*history], "recent": [*recent]}
            checkpoints.save(stage, Snapshot(progress, capture(module, optimizer, carried)))
        if callback is not None:
            callback(Progress(step + 1, schedule.steps, values, stage))
    optimizer.zero_grad()
    return history
