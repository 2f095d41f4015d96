"""The training inputs as a first layer takes them, whether or not they fit in memory."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import InputFormat, blocks
from unbraid.data.factors import Rows
from unbraid.features import FirstLayer
from unbraid.training import current_team


class Prepared:
    """Rows are prepared once and kept if they are few or slow to prepare, and else when drawn."""

    def __init__(self, array: NDArray[Any], input_format: InputFormat, layer: FirstLayer) -> None:
        self.array, self.format, self.layer = array, input_format, layer
        self._kept: NDArray[Any] | None = None
        self._resident: Tensor | None = None
        self._is_small = len(array) * self[:1].nbytes <= blocks.MAX_HELD_BYTES
        if self._is_small or layer.is_slow:
            parts = current_team().map(lambda span: self[span].numpy(), input_format.spans(array))
            self._kept = blocks.piled(parts, len(array), spill=True)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Rows | slice) -> Tensor:
        """On the CPU."""
        if self._kept is not None:
            return torch.from_numpy(blocks.take(self._kept, rows))
        return torch.cat([*prepare(blocks.take(self.array, rows), self.format, self.layer)])

    def keep_on(self, device: torch.device) -> Self:
        """Hold every row on the device, if they are few enough."""
        if self._is_small and self._resident is None:
            self._resident = self[:].to(device)
        return self

    def batch(self, rows: Rows, device: torch.device) -> Tensor:
        if self._resident is None:
            return self[rows].to(device)
        return self._resident.index_select(0, torch.tensor(rows, device=device))


def prepare(array: NDArray[Any], input_format: InputFormat, layer: FirstLayer) -> Iterator[Tensor]:
    return map(layer.prepare, input_format.tensors(array))
