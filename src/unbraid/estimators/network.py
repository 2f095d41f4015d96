"""A first layer and a machine, joined: arrays to codes and back."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.data import InputFormat
from unbraid.features import FirstLayer, build_layer
from unbraid.machines import DisentanglingMachine, Group, State, mean_field

Array: TypeAlias = NDArray[np.float32]
Codes: TypeAlias = dict[str, Array]

_DECODING_BLOCK = 512


class Network(nn.Module):
    """All that a fitted estimator computes with."""

    def __init__(
        self,
        input_format: InputFormat,
        layer: FirstLayer,
        machine: DisentanglingMachine,
        sweeps: int,
        from_zero: bool,
    ) -> None:
        super().__init__()
        self.format = input_format
        self.layer = layer
        self.machine = machine
        self.sweeps = sweeps
        self.from_zero = from_zero

    @property
    def sizes(self) -> dict[str, int]:
        """The number of units in each group."""
        return {name: weights.group.size for name, weights in self.machine.groups.items()}

    def infer(self, visible: Tensor, **conditions: Any) -> State:
        """`mean_field`, run the same way in training and in use."""
        return mean_field(
            self.machine, visible, self.sweeps, from_zero=self.from_zero, **conditions
        )

    @torch.no_grad()
    def encode(self, array: NDArray[Any]) -> Codes:
        """Each group's posterior, less its offset, for an array that the format has checked."""
        blocks = [
            self.infer(self.layer.encode(self.layer.prepare(block))).hidden
            for block in self.format.tensors(array)
        ]
        return {
            name: self.machine.centred(name, torch.cat([block[name] for block in blocks])).numpy()
            for name in self.sizes
        }

    @torch.no_grad()
    def decode(self, codes: Mapping[str, Array]) -> Array:
        """The expected input given every group's code."""
        blocks = []
        for start in range(0, len(next(iter(codes.values()))), _DECODING_BLOCK):
            hidden = {
                name: torch.tensor(codes[name][start : start + _DECODING_BLOCK].copy())
                + weights.group.offset
                for name, weights in self.machine.groups.items()
            }
            blocks.append(self.format.restore(self.layer.decode(self.machine.visible_mean(hidden))))
        return np.concatenate(blocks)

    def config(self) -> dict[str, Any]:
        """What `from_config` needs, as JSON."""
        return {
            "format": asdict(self.format),
            "layer_kind": self.layer.kind,
            "layer": self.layer.config(),
            "groups": [asdict(weights.group) for weights in self.machine.groups.values()],
            "n_factors": self.machine.n_factors,
            "visible_offset": self.machine.visible_offset,
            "sweeps": self.sweeps,
            "from_zero": self.from_zero,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """A network of the stored shape, ready for ``load_state_dict``."""
        input_format = InputFormat.from_dict(config["format"])
        layer = build_layer(config["layer_kind"], config["layer"])
        machine = DisentanglingMachine(
            layer.n_visible,
            [Group(**group) for group in config["groups"]],
            config["n_factors"],
            visible=layer.units,
            visible_offset=config["visible_offset"],
            generator=torch.Generator(),  # Loading must not draw on the global one.
        )
        return cls(input_format, layer, machine, config["sweeps"], config["from_zero"])
