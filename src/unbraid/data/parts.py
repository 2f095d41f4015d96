"""A folder or an array, as one model reads it, a part at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.data.factors import Rows
from unbraid.data.inputs import InputFormat
from unbraid.io.blocks import dealt_spans, take
from unbraid.io.dataset import Dataset, warn_of_left_out
from unbraid.io.dividing import signature
from unbraid.io.pictures import decode_pictures, part_size, unreadable


class Part(NamedTuple):
    """The images of some rows, and why any others in their span could not be read."""

    rows: Rows
    data: Dataset | NDArray[Any]  # as `InputFormat.loaded` gives it
    reasons: dict[int, str]


class Parts:
    """``data`` is what `survey` found. A file is decoded only when its part is loaded."""

    def __init__(self, data: Dataset, input_format: InputFormat, *, skip_bad: bool) -> None:
        self.data, self.format, self.skip_bad = data, input_format, skip_bad
        self._array = input_format.array(data) if data.files is None else np.empty(0)

    def spans(self, n_processes: int) -> list[slice]:
        shape = self._array.shape[1:] if self._array.size else self.format.shape
        return dealt_spans(len(self.data), part_size(shape), n_processes)

    def signature(self) -> bytes:
        return signature(self.data)

    def load(self, rows: Rows) -> Part:
        if self.data.files is None:
            return Part(rows, take(self._array, rows), {})
        files = [self.data.files[row] for row in rows.tolist()]
        pixels, reasons = decode_pictures(files, *self.format.picture_kind(), self.format.rules)
        if reasons and not self.skip_bad:
            raise unreadable(files, reasons, can_skip=len(reasons) < len(self.data))
        read = [file for place, file in enumerate(files) if place not in reasons]
        why = {int(rows[place]): each for place, each in reasons.items()}
        return Part(np.delete(rows, [*reasons]), self.format.holding(pixels, read), why)

    def report(self, reasons: dict[int, str]) -> None:
        """Say what all the parts left out, which must not be everything."""
        if len(reasons) == len(self.data):
            raise unreadable(self.data.files or [], reasons, can_skip=False)
        names = self.data.names
        warn_of_left_out({names[row]: why for row, why in reasons.items()}, len(self.data))
