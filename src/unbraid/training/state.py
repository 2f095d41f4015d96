"""All that one step of training hands to the next, as named tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Generator, Tensor, nn

from unbraid.storage import under
from unbraid.training.devices import CPU, random_state, set_random_state
from unbraid.training.team import current_team


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], /) -> Any: ...


class Carried(NamedTuple):
    """What the losses change as they are computed, besides the global random state."""

    generator: Generator | None = None
    chains: Stateful | None = None


def capture(module: nn.Module, optimiser: Stateful, carried: Carried) -> dict[str, Tensor]:
    """The weights and the optimiser, which a team has in common, and what each member carries."""
    random = {each.type: random_state(each) for each in (CPU, _device_of(module))}
    random |= {"own": carried.generator.get_state()} if carried.generator else {}
    chains = carried.chains.state_dict() if carried.chains else {}
    own = {"random": random, "chains": {key: tensor.cpu() for key, tensor in chains.items()}}
    parts: dict[str, Mapping[str, Tensor]] = {"weights": module.state_dict()}
    for rank, theirs in enumerate(current_team().collect(own)):
        parts |= {f"{part}.{rank}": tensors for part, tensors in theirs.items()}
    parts["optimiser"] = optimiser.state_dict()
    return {f"{part}.{key}": t for part, tensors in parts.items() for key, t in tensors.items()}


def restore(
    module: nn.Module,
    optimiser: Stateful,
    carried: Carried,
    tensors: Mapping[str, Tensor],
) -> None:
    module.load_state_dict(under("weights.", tensors))
    rank = current_team().rank
    for device in (CPU, _device_of(module)):
        set_random_state(device, tensors[f"random.{rank}.{device.type}"])
    if carried.generator:
        carried.generator.set_state(tensors[f"random.{rank}.own"])
    if carried.chains:
        carried.chains.load_state_dict(under(f"chains.{rank}.", tensors))
    optimiser.load_state_dict(under("optimiser.", tensors))


def _device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device
