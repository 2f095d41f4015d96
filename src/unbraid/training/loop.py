"""Gradient descent on any sum of named losses."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from unbraid.errors import DivergenceError
from unbraid.training.batch_norm import synchronised_batch_norm
from unbraid.training.checkpoints import Checkpoints, deferred_signals
from unbraid.training.devices import isolated, keep_freed_memory, without_tf32
from unbraid.training.optimiser import Optimiser
from unbraid.training.world import World, current_world, using_world

_HISTORY_LENGTH = 100
_VALIDATIONS = 10  # in a run
_GAIN, _PATIENCE = 0.002, 2  # A run is learning still if it gains so much in so many of those.
_COOLING = 0.25  # of the steps that were taken


class Progress(NamedTuple):
    """The state of a run after one step."""

    step: int  # counted from 1
    steps: int  # It falls once, if the run is going to stop early.
    losses: dict[str, float]
    stage: str = "Training"  # then "Drawing", counted anew, if the model has a painter
    validation: float | None = None  # the AUROC on held-out rows, after each tenth of the steps


@dataclass(frozen=True)
class Schedule:
    """AdamW, at a rate that rises to ``learning_rate`` for a tenth of the steps, then falls."""

    steps: int
    learning_rate: float
    weight_decay: float
    momentum: float = 0.9

    def end(self, learned_at: int | None) -> int:
        """A run that has learned what it can takes a few more steps, for its rate to fall."""
        return min(self.steps, math.ceil((1 + _COOLING) * (learned_at or self.steps)))

    def rate(self, step: int, learned_at: int | None = None) -> float:
        if learned_at:
            end = self.end(learned_at)
            return self.rate(learned_at) * (end - step) / (end - learned_at)
        warm_up = math.ceil(0.1 * self.steps)
        if step < warm_up:
            return self.learning_rate * (step + 1) / warm_up
        done = (step - warm_up) / (self.steps - warm_up)
        return self.learning_rate * (1 + math.cos(math.pi * done)) / 2


class Stage(NamedTuple):
    """What one run of the loop lowers, and all that a step hands to the next."""

    module: nn.Module  # A part of it may set its own ``learning_rate_scale``.
    losses: Callable[[int], Mapping[str, Tensor]]  # at each step
    generator: Generator | None = None
    chains: Any = None  # with a ``state_dict``, of which each process has its own
    constrain: Callable[[], None] | None = None  # called after each update
    name: str = "Training"
    validate: Callable[[], float] | None = None  # called in evaluation mode; 1 is its best
    stops_early: bool = False  # once that figure has stopped rising
    untrained: float = 0.0  # the figure that is to be had with no training


def train(
    stage: Stage,
    schedule: Schedule,
    seed: int = 0,
    callback: Callable[[Progress], None] | None = None,
    checkpoints: Checkpoints | None = None,
) -> list[dict[str, float]]:
    """Lower the sum of the losses, and return each one's mean over about a hundred stretches.

    Raises `DivergenceError` as soon as one is not finite. All processes start from the weights of
    rank 0 and lower the mean of their losses, so they keep the same weights.
    """
    keep_freed_memory()
    world, module = current_world(), stage.module
    world.broadcast(module)
    optimiser = Optimiser(module, schedule.momentum, schedule.weight_decay)
    device = next(module.parameters()).device
    state: dict[str, Any] = {"step": 0, "history": [], "recent": []}
    if checkpoints:
        state = checkpoints.restore(stage, optimiser) or state
    history, recent = [*state["history"]], [*state["recent"]]
    figures, learned_at = [*state.get("figures", [stage.untrained])], state.get("learned_at")
    with deferred_signals(checkpoints is not None) as signals:
        for step in range(state["step"], schedule.steps):
            if step == (end := schedule.end(learned_at)):
                break
            is_last, own_seed = step + 1 == end, seed + (step * world.size + world.rank)
            with without_tf32(), torch.enable_grad():
                with isolated(own_seed, device), synchronised_batch_norm(module):
                    losses = stage.losses(step)
                stacked = torch.stack(list(losses.values()))
                stacked.sum().backward()
            is_stopping = bool(signals)
            is_due = is_last or is_stopping or bool(checkpoints and checkpoints.is_due)
            means, votes = stacked.detach(), stacked.new_tensor([is_due])
            world.average(
                [means, votes, *(p.grad for p in module.parameters() if p.grad is not None)]
            )
            values = dict(zip(losses, means.tolist(), strict=True))
            if not math.isfinite(sum(values.values())):
                raise DivergenceError(
                    f"Training diverged at step {step + 1}: the loss is no longer finite. "
                    f"Lower the learning rate (it was {schedule.learning_rate:g})."
                )
            optimiser.step(schedule.rate(step, learned_at))
            if stage.constrain:
                stage.constrain()

            ends_a_part = (step + 1) * _VALIDATIONS % schedule.steps < _VALIDATIONS
            is_watched = callback is not None or stage.stops_early
            figure = _validated(stage, device) if ends_a_part and is_watched else None
            if stage.stops_early and figure is not None and not learned_at:
                figures.append(world.all_gather(figure)[0])
                if _has_learned(figures) and schedule.end(step + 1) < end:
                    learned_at = step + 1

            recent.append(values)
            if is_last or len(recent) == math.ceil(schedule.steps / _HISTORY_LENGTH):
                usual = {name: sum(past[name] for past in recent) / len(recent) for name in values}
                history, recent = [*history, {"step": step + 1, **usual}], []
            if checkpoints and votes:
                state = {"step": step + 1, "history": history, "recent": [*recent]}
                state |= {"figures": [*figures], "learned_at": learned_at}
                checkpoints.save(stage, optimiser, state)
            if is_stopping:
                signals.deliver()
            if callback is not None:
                callback(Progress(step + 1, schedule.end(learned_at), values, stage.name, figure))
    return history


def _has_learned(figures: list[float]) -> bool:
    earlier, recent = figures[:-_PATIENCE], figures[-_PATIENCE:]
    return bool(earlier) and max(recent) < max(earlier) + _GAIN


def _validated(stage: Stage, device: torch.device) -> float | None:
    """Without a trace on the run, and on this process alone: the others may have no callback."""
    if stage.validate is None:
        return None
    modes = {part: part.training for part in stage.module.modules()}
    stage.module.eval()
    with isolated(0, device), torch.no_grad(), using_world(World()):
        figure = stage.validate()
    for part, mode in modes.items():
        part.training = mode
    return figure
