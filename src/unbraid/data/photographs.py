"""Pictures whole and in their own proportions, which the model's array of one shape is not."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from unbraid.data.factors import Rows
from unbraid.data.inputs import InputFormat, Inputs, pictures_in
from unbraid.io import decoding
from unbraid.io.blocks import spans, take
from unbraid.io.dataset import Dataset
from unbraid.io.images import Picture
from unbraid.io.pictures import measured, read_one, stored_sizes

_Result = TypeVar("_Result")
_SAMPLE, _BATCH = 64, 64


class Photographs:
    """The files behind ``array``, or if there are none its own rows."""

    def __init__(self, X: Inputs, array: NDArray[Any], input_format: InputFormat) -> None:
        self.files = X.files if isinstance(X, Dataset) else pictures_in(X)
        self.array, self.format = array, input_format

    @property
    def usual_side(self) -> float:
        """The root of the median area."""
        sizes = [*stored_sizes(self._some_files).elements()]
        return float(np.median(np.sqrt(np.prod(sizes or [self.array.shape[1:3]], axis=1))))

    def times(self) -> NDArray[np.float64]:
        """When each was taken, in seconds; NaN if its file does not say."""
        if not (self.files and any(measured(self._some_files, decoding.capture_time))):
            return np.full(len(self.array), np.nan)
        return np.array(measured(self.files, decoding.capture_time), dtype=float)

    def map(
        self, use: Callable[[NDArray[np.uint8]], _Result], side: int, rows: Rows | None = None
    ) -> Iterator[_Result]:
        """``use`` on each, as (H, W, 3) of about ``side`` squared."""
        rows = np.arange(len(self.array)) if rows is None else rows
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, decoding.trusting_our_limit():
            for span in spans(len(rows), _BATCH):
                pictures = [*map(self._picture, rows[span].tolist())]
                yield from pool.map(lambda each: use(self._read(each, side)), pictures)

    @property
    def _some_files(self) -> Sequence[Picture]:
        return (self.files or [])[:: 1 + len(self.array) // _SAMPLE]

    def _picture(self, row: int) -> Picture:
        if not self.files:
            pixels = self.format.to_bytes(take(self.array, [row])[0])
            return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        found = self.files[row]  # An open image may be listed twice, and two threads cannot share.
        return found.copy() if isinstance(found, Image.Image) else found

    def _read(self, picture: Picture, side: int) -> NDArray[np.uint8]:
        return read_one(picture, partial(decoding.of_area, side=side, rules=self.format.rules))


def photographs_of(X: Inputs, array: NDArray[Any], input_format: InputFormat) -> Photographs | None:
    return Photographs(X, array, input_format) if input_format.is_photograph else None
