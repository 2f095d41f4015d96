"""All that one step of training hands to the next, as named tensors."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Generator, Tensor, nn

from unbraid.storage import under


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], /) -> Any: ...


class Carried(NamedTuple):
    """What the losses change as they are computed, besides the global random state."""

    generator: Generator | None = None
    chains: Stateful | None = None


def capture(
    module: nn.Module, optimizer: torch.optim.Optimizer, carried: Carried
) -> dict[str, Tensor]:
    parts: dict[str, Mapping[str, Tensor]] = {
        "weights": module.state_dict(),
        "chains": carried.chains.state_dict() if carried.chains else {},
        "random": {"global": torch.get_rng_state()}
        | ({"own": carried.generator.get_state()} if carried.generator else {}),
    }
    parts |= {f"optimizer.{i}": state for i, state in optimizer.state_dict()["state"].items()}
    return {f"{part}.{key}": t for part, tensors in parts.items() for key, t in tensors.items()}


def restore(
    module: nn.Module,
    optimizer: torch.optim.Optimizer,
    carried: Carried,
    tensors: Mapping[str, Tensor],
) -> None:
    module.load_state_dict(under("weights.", tensors))
    torch.set_rng_state(tensors["random.global"])
    if carried.generator:
        carried.generator.set_state(tensors["random.own"])
    if carried.chains:
        carried.chains.load_state_dict(under("chains.", tensors))
    state: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in under("optimizer.", tensors).items():
        index, name = key.split(".")
        state[int(index)][name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})
