"""A first layer and a machine, joined: arrays to codes and back."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.data import InputFormat
from unbraid.data.blocks import Pile, piled, take
from unbraid.data.factors import Label
from unbraid.estimators.prepared import prepare
from unbraid.features import Commission, Convolutional, FirstLayer, Painter, build_layer
from unbraid.machines import DisentanglingMachine, Group, State, mean_field
from unbraid.training import current_team, keep_freed_memory

Array: TypeAlias = NDArray[np.float32]
Codes: TypeAlias = dict[str, Array]

# As many rows as keep what they need in a processor's cache.
_BLOCK, _IMAGE_BLOCK = 512, 64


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

    def encode(
        self, array: NDArray[Any], dtype: torch.dtype = torch.float32, *, spill: bool = False
    ) -> Codes:
        """Each group's code, for an array that the format has checked. ``spill`` is `Pile`'s."""
        return self.by_group(self._encoded(array, dtype), len(array), spill=spill)

    def transform(self, array: NDArray[Any], dtype: torch.dtype) -> Array:
        """The codes side by side."""
        return piled(self._encoded(array, dtype), len(array))

    def by_group(self, parts: Iterable[Array], n_rows: int, *, spill: bool = False) -> Codes:
        """Runs of codes that are side by side, as one array for each group."""
        piles = {name: Pile(n_rows, spill=spill) for name in self.sizes}
        ends = np.cumsum([*self.sizes.values()])[:-1]
        for part in parts:
            for pile, code in zip(piles.values(), np.hsplit(part, ends), strict=True):
                pile.add(code)
        return {name: pile.finish() for name, pile in piles.items()}

    @torch.no_grad()
    def visible(self, prepared: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        size = _IMAGE_BLOCK if prepared.ndim > 2 else _BLOCK
        return _in_blocks(lambda rows: self.layer.encode_in(rows, dtype), prepared, size, dtype)

    @torch.no_grad()
    def codes(self, visible: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Each group's posterior, less its offset, side by side."""

        def codes(rows: Tensor) -> Tensor:
            hidden = self.infer(rows.to(dtype)).hidden
            return torch.cat([self.machine.centred(g, hidden[g].float()) for g in self.sizes], 1)

        return _in_blocks(codes, visible, _BLOCK, dtype)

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
        for start in range(0, len(array), _IMAGE_BLOCK):
            at = slice(start, start + _IMAGE_BLOCK)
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

    def _encoded(self, array: NDArray[Any], dtype: torch.dtype) -> Iterator[Array]:
        def encode(span: slice) -> Array:
            prepared = torch.cat([*prepare(take(array, span), self.format, self.layer)])
            return self.codes(self.visible(prepared, dtype), dtype).numpy()

        keep_freed_memory()
        return current_team().map(encode, self.format.spans(array))


def _in_blocks(
    compute: Callable[[Tensor], Tensor], rows: Tensor, size: int, dtype: torch.dtype
) -> Tensor:
    """In bfloat16 the last block is filled up, so that a row's code never depends on the others.

    A product of another height sums in another order, and rounding to so few digits would show it.
    """
    blocks = [*rows.split(size)]
    if dtype == torch.bfloat16 and (missing := -len(rows) % size):
        blocks[-1] = torch.cat([blocks[-1], rows[-1:].expand(missing, *rows.shape[1:])])
    return torch.cat([compute(block) for block in blocks])[: len(rows)]


def _rows(codes: Mapping[str, Array], at: slice) -> dict[str, Tensor]:
    return {name: torch.from_numpy(code[at].copy()) for name, code in codes.items()}
