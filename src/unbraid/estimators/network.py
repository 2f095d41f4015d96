"""A first layer and a machine, joined: arrays to codes and back."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.data import InputFormat
from unbraid.data.factors import Label
from unbraid.features import Commission, Convolutional, FirstLayer, Painter, build_layer
from unbraid.machines import DisentanglingMachine, Group, State, mean_field

Array: TypeAlias = NDArray[np.float32]
Codes: TypeAlias = dict[str, Array]

_BLOCK = 512
_PAINTING_BLOCK = 64


class Sitter(NamedTuple):
    """Images to be redrawn, and their codes."""

    images: NDArray[Any]
    codes: Codes

    def repeated(self) -> Self:
        """With any code that has a single row repeated for each image."""
        rows = len(self.images)
        codes = {name: np.broadcast_to(c, (rows, c.shape[1])) for name, c in self.codes.items()}
        return self._replace(codes=codes)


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
        self.painter: Painter | None = None
        self.painted = ""  # the group whose code comes with the painter's source picture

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
        """Each group's code, for an array that the format has checked."""
        blocks = [
            self.codes(self.visible(self.layer.prepare(block)))
            for block in self.format.tensors(array)
        ]
        return {name: np.concatenate([block[name] for block in blocks]) for name in self.sizes}

    @torch.no_grad()
    def visible(self, prepared: Tensor) -> Tensor:
        return torch.cat([self.layer.encode(block) for block in prepared.split(_BLOCK)])

    @torch.no_grad()
    def codes(self, visible: Tensor) -> Codes:
        """Each group's posterior, less its offset."""
        blocks = [self.infer(block).hidden for block in visible.split(_BLOCK)]
        return {
            name: self.machine.centred(name, torch.cat([block[name] for block in blocks])).numpy()
            for name in self.sizes
        }

    def decode(self, codes: Mapping[str, Array]) -> Array:
        """The expected input given every group's code."""
        starts = range(0, len(next(iter(codes.values()))), _BLOCK)
        blocks = (self.sketch(_rows(codes, slice(start, start + _BLOCK))) for start in starts)
        return np.concatenate([self.format.restore(block) for block in blocks])

    @torch.no_grad()
    def redraw(
        self, array: NDArray[Any], before: Mapping[str, Array], after: Mapping[str, Array]
    ) -> Array:
        """The images, whose codes are ``before``, drawn with the codes ``after``."""
        if self.painter is None:
            return self.decode(after)
        blocks = []
        for start in range(0, len(array), _PAINTING_BLOCK):
            at = slice(start, start + _PAINTING_BLOCK)
            source = torch.cat([*self.format.tensors(array[at])])
            visible = self.visible(self.layer.prepare(source))
            job = self.commission(source, visible, _rows(before, at), _rows(after, at))
            blocks.append(self.format.restore(self.painter(job).picture))
        return np.concatenate(blocks)

    @torch.no_grad()
    def sketch(self, codes: Mapping[str, Tensor]) -> Tensor:
        """The expected input, in 0..1."""
        groups = self.machine.groups
        hidden = {name: codes[name] + weights.group.offset for name, weights in groups.items()}
        return self.layer.decode(self.machine.visible_mean(hidden))

    def commission(
        self,
        source: Tensor,
        visible: Tensor,
        before: Mapping[str, Tensor],
        after: Mapping[str, Tensor],
    ) -> Commission:
        """What the painter needs to redraw a source, which has these visible units."""
        assert isinstance(self.layer, Convolutional)
        changes = (
            torch.cat([codes[name] for name in self.sizes if name != self.painted], dim=1)
            for codes in (before, after)
        )
        return Commission(source, self.layer.components(visible), self.sketch(after), *changes)

    def relabelled(self, old: Mapping[str, list[Label]], new: Mapping[str, list[Label]]) -> Self:
        """A copy, whose label units stand for the ``new`` classes. Known ones keep weights."""
        network = copy.deepcopy(self)
        for name, weights in network.machine.groups.items():
            known = old.get(name, []) if weights.group.n_labels else []
            places = {str(label): i for i, label in enumerate(known)}
            weights.relabel([places.get(str(label)) for label in new.get(name, [])])
        return network

    def config(self) -> dict[str, Any]:
        """What `from_config` needs, as JSON."""
        painter = self.painter and {"painter": self.painter.config(), "painted": self.painted}
        return (painter or {}) | {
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
    def from_config(cls, config: Mapping[str, Any], module: nn.Module | None = None) -> Self:
        """A network of the stored shape, ready for ``load_state_dict``."""
        input_format = InputFormat.from_dict(config["format"])
        layer = build_layer(config["layer_kind"], config["layer"], module)
        machine = DisentanglingMachine(
            layer.n_visible,
            [Group(**group) for group in config["groups"]],
            config["n_factors"],
            visible=layer.units,
            visible_offset=config["visible_offset"],
        )
        network = cls(input_format, layer, machine, config["sweeps"], config["from_zero"])
        if "painter" in config:
            network.painter, network.painted = Painter(**config["painter"]), config["painted"]
        return network


def _rows(codes: Mapping[str, Array], at: slice) -> dict[str, Tensor]:
    return {name: torch.from_numpy(code[at].copy()) for name, code in codes.items()}
