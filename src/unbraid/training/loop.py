"""Gradient descent on any sum of named losses."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.errors import DivergenceError
from unbraid.training.checkpoints import Checkpoints, Snapshot
from unbraid.training.devices import keep_freed_memory
from unbraid.training.normalising import normalising_together
from unbraid.training.optimiser import Optimiser, Schedule
from unbraid.training.state import Carried, capture, restore
from unbraid.training.team import Team, current_team

_HISTORY_LENGTH = 100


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
    stretches of the run. Raises `DivergenceError` as soon as one is not finite. A team starts from
    its leader's weights and lowers the mean of its members' losses, so all keep the same weights.
    """
    keep_freed_memory()
    team = current_team()
    team.follow(module)
    optimiser = Optimiser(module, schedule)
    stretch = math.ceil(schedule.steps / _HISTORY_LENGTH)
    history: list[dict[str, float]] = []
    recent: list[dict[str, float]] = []
    (callback, checkpoints), carried, start = watchers or Watchers(), carried or Carried(), 0
    if checkpoints and stage in checkpoints.stages:
        progress, tensors = checkpoints.stages[stage]
        restore(module, optimiser, carried, tensors)
        start, history, recent = progress["step"], [*progress["history"]], [*progress["recent"]]
    for step in range(start, schedule.steps):
        optimiser.forget_gradients()
        with torch.enable_grad(), normalising_together(module, team):
            losses = losses_at(step)
            stacked = torch.stack(list(losses.values()))
            stacked.sum().backward()
        is_due = bool(checkpoints and checkpoints.is_due)
        means, is_due = _agree(team, optimiser, stacked.detach(), is_due)
        values = dict(zip(losses, means, strict=True))
        if not math.isfinite(sum(values.values())):
            raise DivergenceError(
                f"Training diverged at step {step + 1}: the loss is no longer finite. "
                f"Lower the learning rate (it was {schedule.learning_rate:g})."
            )
        optimiser.update(step)
        if constrain is not None:
            constrain()

        recent.append(values)
        if len(recent) == stretch or step + 1 == schedule.steps:
            usual = {name: sum(past[name] for past in recent) / len(recent) for name in values}
            history.append({"step": step + 1, **usual})
            recent = []
        if checkpoints and (is_due or step + 1 == schedule.steps):
            progress = {"step": step + 1, "history": [*history], "recent": [*recent]}
            checkpoints.save(stage, Snapshot(progress, capture(module, optimiser, carried)))
        if callback is not None:
            callback(Progress(step + 1, schedule.steps, values, stage))
    optimiser.forget_gradients()
    return history


def _agree(
    team: Team, optimiser: Optimiser, losses: Tensor, is_due: bool
) -> tuple[list[float], bool]:
    """Average the gradients and the losses, and go by the leader's clock for checkpoints."""
    if team.size > 1:
        vote = losses.new_tensor([is_due and team.leads])
        team.average([losses, vote, *optimiser.gradients])
        is_due = bool(vote)
    return losses.tolist(), is_due
