"""AdamW, and the rate that it runs at."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_WARM_UP = 0.1


@dataclass(frozen=True)
class Schedule:
    """AdamW for ``steps`` steps, at a rate that rises to ``learning_rate`` and falls to zero."""

    steps: int
    learning_rate: float
    weight_decay: float
    momentum: float = 0.9

    def rate(self, step: int) -> float:
        warm_up = math.ceil(_WARM_UP * self.steps)
        if step < warm_up:
            return self.learning_rate * (step + 1) / warm_up
        done = (step - warm_up) / (self.steps - warm_up)
        return self.learning_rate * (1 + math.cos(math.pi * done)) / 2


class Optimiser:
    """The state for PyTorch's ``adamw``. Its own class spends seconds on importing a compiler."""

    def __init__(self, module: nn.Module, schedule: Schedule) -> None:
        self.schedule = schedule
        self.parameters = [p for p in module.parameters() if p.requires_grad and p.numel()]
        self._state = [
            {
                "mean": torch.zeros_like(each),
                "square": torch.zeros_like(each),
                "steps": torch.zeros((), device=each.device),
            }
            for each in self.parameters
        ]

    @property
    def gradients(self) -> list[Tensor]:
        return [each.grad for each in self.parameters if each.grad is not None]

    def forget_gradients(self) -> None:
        for each in self.parameters:
            each.grad = None

    @torch.no_grad()
    def update(self, step: int) -> None:
        moved = [i for i, each in enumerate(self.parameters) if each.grad is not None]
        means, squares, steps = (
            [self._state[i][key] for i in moved] for key in ("mean", "square", "steps")
        )
        adamw(
            [self.parameters[i] for i in moved],
            self.gradients,
            means,
            squares,
            max_exp_avg_sqs=[],
            state_steps=steps,
            fused=True,
            amsgrad=False,
            beta1=self.schedule.momentum,
            beta2=0.999,
            lr=self.schedule.rate(step),
            weight_decay=self.schedule.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Tensor]:
        return {f"{i}.{key}": t for i, state in enumerate(self._state) for key, t in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in self.state_dict().items():
            tensor.copy_(state[key])
