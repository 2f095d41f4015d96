"""A density of the inputs, which scores them, draws them and fills their gaps."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from unbraid.data import InputFormat
from unbraid.errors import InputError
from unbraid.imaging import reduced_shape, resize
from unbraid.io.blocks import Array, concatenated, spans, take
from unbraid.machines.mixture import Mixture
from unbraid.metrics.comparisons import at_most
from unbraid.models import Scaling

_SIDE = 48  # A few dozen components hold no finer detail.
_MAX_NUMBERS, _MIN_ROWS = 3_000_000, 200  # that it is fitted on
_MAX_ROWS = 10_000


@dataclass(frozen=True)
class Density:
    format: InputFormat
    mixture: Mixture

    @classmethod
    def fit(cls, given: InputFormat, array: NDArray[Any]) -> Self:
        unfitted = cls(given, Mixture())
        count = int(np.clip(_MAX_NUMBERS // np.prod(unfitted._shape), _MIN_ROWS, _MAX_ROWS))
        rows = at_most(np.arange(len(array)), count)
        parts = [unfitted._rows(take(array, rows[at])) for at in spans(len(rows), given.batch_size)]
        return cls(given, Mixture.fit(torch.cat(parts)))

    def score(self, array: NDArray[Any]) -> Array:
        parts = (take(array, rows) for rows in spans(len(array), self.format.batch_size))
        return concatenated(
            (self.mixture.log_density(self._rows(part)).numpy() for part in parts), len(array)
        )

    def sample(self, count: int, generator: Generator) -> Array:
        """A picture's noise stands for its detail, and is not drawn."""
        rows = self.mixture.sample(count, generator, noisy=not self.format.is_image)
        return self._inputs(rows, self.format.shape[:2]).astype(np.float32)

    def fill(self, array: NDArray[Any]) -> NDArray[Any]:
        height, width = (*self.format.shape, 0)[:2]
        if self.format.is_image and abs(array.shape[1] * width / array.shape[2] - height) >= 1:
            raise InputError(f"Pictures with gaps must have the proportions of {height}×{width}.")

        def filled(part: NDArray[Any]) -> NDArray[Any]:
            guess = self._inputs(self.mixture.fill(self._rows(part)), part.shape[1:3])
            return np.where(np.isnan(part), guess.astype(part.dtype), part)

        parts = (take(array, rows) for rows in spans(len(array), self.format.batch_size))
        return concatenated(map(filled, parts), len(array), spill=True)

    @property
    def _shape(self) -> tuple[int, ...]:
        return reduced_shape(self.format.tensor_shape, _SIDE)

    def _rows(self, part: NDArray[Any]) -> Tensor:
        scaled, gaps = self._scaled(np.nan_to_num(part)), np.isnan(part)
        if not self.format.is_image:
            return scaled.masked_fill(torch.from_numpy(gaps), torch.nan)
        reduced = resize(scaled, self._shape[1:], cubic=False)
        if gaps.any():
            marks = np.where(gaps, self.format.white, self.format.black)
            shares = resize(self.format.tensor(marks), self._shape[1:], cubic=False)
            held = self._scaled(np.zeros((1, *self.format.shape))).mean()  # what a gap holds
            reduced = _without_gaps(reduced, shares.float(), held)
        return reduced.flatten(1)

    def _scaled(self, part: NDArray[Any]) -> Tensor:
        return Scaling(*self.format.bounds).forward(self.format.tensor(part))

    def _inputs(self, rows: Tensor, size: tuple[int, ...]) -> NDArray[Any]:
        given, scaling = self.format, Scaling(*self.format.bounds)
        if not given.is_image:
            return scaling.inverse(rows).numpy()
        pictures = scaling.inverse(resize(rows.view(-1, *self._shape), size)).movedim(1, 3)
        values = (pictures * (given.white - given.black) + given.black).numpy()
        return np.reshape(np.clip(values, given.low, given.high), (-1, *size, *given.shape[2:]))


def _without_gaps(reduced: Tensor, shares: Tensor, zero: Tensor) -> Tensor:
    """The mean of the known pixels under each reduced one, or NaN if most were gaps."""
    return ((reduced - shares * zero) / (1 - shares)).masked_fill(shares > 0.5, torch.nan)
