"""A folder or an array, as one model reads it, a part at a time."""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.data.factors import Rows
from unbraid.data.inputs import InputFormat
from unbraid.io.blocks import blocks, spans, take
from unbraid.io.dataset import Dataset, warn_of_left_out
from unbraid.io.pictures import MANY, decode_pictures, unreadable

_MAX_VALUES = 1 << 26  # in one part
_ENDS = 4096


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
        """Runs that cover every row once. Each process gets as many, if there are enough."""
        values = self._array[0].size if self._array.size else np.prod(self.format.shape)
        size = int(np.clip(_MAX_VALUES // values, 1, 2 * MANY))
        turns = math.ceil(len(self.data) / size / n_processes)
        return spans(len(self.data), math.ceil(len(self.data) / turns / n_processes))

    def signature(self) -> bytes:
        """Of its names and values, or of its files' lengths and their first and last bytes."""
        digest = hashlib.sha256(repr(self.data.names).encode(errors="backslashreplace"))
        for block in blocks(self._array):
            digest.update(block.tobytes())
        for file in self.data.files or ():
            with suppress(OSError), Path(file).open("rb") as opened:
                digest.update(opened.read(_ENDS))
                digest.update(b"%d" % opened.seek(max(0, opened.seek(0, os.SEEK_END) - _ENDS)))
                digest.update(opened.read())
        return digest.digest()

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
