"""AdamW over a module, whose parts may each have their own share of the learning rate."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_STATE = ("exp_avg", "exp_avg_sq", "step")


class Optimiser:
    """By PyTorch's function. Its class imports the compiler, which takes over a second."""

    def __init__(self, module: nn.Module, momentum: float, weight_decay: float) -> None:
        self.momentum, self.weight_decay = momentum, weight_decay
        scales: dict[Tensor, Any] = {
            each: part.learning_rate_scale
            for part in module.modules()
            if hasattr(part, "learning_rate_scale")
            for each in part.parameters()
        }
        self.groups: dict[float, list[nn.Parameter]] = {}
        for each in module.parameters():
            if each.requires_grad and each.numel():
                self.groups.setdefault(scales.get(each, 1.0), []).append(each)
        self.state: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {
            each: (torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(()).float())
            for members in self.groups.values()
            for each in members
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Follow the gradients, and clear them."""
        for scale, members in self.groups.items():
            gradients: dict[Tensor, Tensor] = {x: x.grad for x in members if x.grad is not None}
            means, squares, steps = ([self.state[x][i] for x in gradients] for i in range(3))
            adamw(
                [*gradients],
                [*gradients.values()],
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=self.momentum,
                beta2=0.999,
                lr=scale * rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )
            for each in members:
                each.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{place}.{name}": tensor
            for place, state in enumerate(self.state.values())
            for name, tensor in zip(_STATE, state, strict=True)
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        own = self.state_dict()
        for key, tensor in state.items():
            own[key].copy_(tensor)
