"""Whatever users pass as ``X``, to tensors and back to their own shape and range."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from sklearn.utils import check_array
from torch import Tensor
from torch.nn import functional

from unbraid.data import blocks
from unbraid.data.dataset import Dataset
from unbraid.data.pictures import (
    ImageSize,
    height_and_width,
    load_pictures,
    usual_range,
    usual_size,
)
from unbraid.decoding import Rules
from unbraid.errors import InputError, InputWarning, listing
from unbraid.opening import Picture

Inputs: TypeAlias = ArrayLike | Tensor | Dataset | Picture | Sequence[Picture]

_MAX_ROWS, _MIN_SPAN = 2048, 64
_PLAUSIBLE_PEAKS = (1 / 50, 4)  # as multiples of the training data's largest magnitude


@dataclass(frozen=True)
class InputFormat:
    """The shape and value range of one model's inputs.

    Images have one ``low`` and ``high``. Vectors have one for each column, since columns may be
    in different units. ``black`` and ``white`` are the values that an image file's 0 and 255
    stand for.
    """

    shape: tuple[int, ...]
    low: list[float]
    high: list[float]
    black: float
    white: float
    resizes: bool  # whether arrays of another size are resized, as files always are
    rules: Rules = field(default_factory=Rules)

    @classmethod
    def learn(cls, X: Inputs, image_size: ImageSize | None = None) -> tuple[Self, NDArray[Any]]:
        """The format of the training data, and that data as a checked array."""
        size = None if image_size is None else height_and_width(image_size)
        pictures = pictures_in(X, size)
        rules = X.rules if isinstance(X, Dataset) else Rules(usual_range(pictures or []))
        if pictures is not None:
            X = load_pictures(pictures, size or usual_size(pictures), None, rules)
        array = checked_array(X)
        if len(array) == 1:
            raise InputError("X has 1 sample, and fitting needs several.")
        if array.ndim == 4 and array.shape[3] > 4 >= array.shape[1]:
            raise InputError(
                f"X has shape {array.shape}, which looks like (N, C, H, W). "
                "Put the channels last: np.moveaxis(X, 1, -1)."
            )
        if array.ndim == 2 and size is not None:
            raise InputError(f"image_size is set, but X holds vectors: {array.shape}.")
        shape = array.shape[1:] if size is None else (*size, *array.shape[3:])
        axis = 0 if array.ndim == 2 else None
        low, high = (np.atleast_1d(end).astype(float) for end in blocks.extremes(array, axis))
        black, white = _black_and_white(array.dtype, low.min(), high.max())
        if array.ndim > 2 and array.dtype != np.uint8 and (black, white) != (0, 1):
            rules = replace(rules, pixel_range=(black, white))  # Deep files are in these units.
        return cls(shape, low.tolist(), high.tolist(), black, white, size is not None, rules), array

    def joined(self, other: Self) -> Self:
        """A format whose range covers that of ``other`` too, which has the same shape."""
        ratio = other._peak / self._peak if self._peak else 1.0
        if self.is_image and not _PLAUSIBLE_PEAKS[0] < ratio < 1 / _PLAUSIBLE_PEAKS[0]:
            raise InputError(
                f"The two sets of images reach {self._peak:g} and {other._peak:g}. "
                "Bring them to the same scale."
            )
        return replace(
            self,
            low=np.minimum(self.low, other.low).tolist(),
            high=np.maximum(self.high, other.high).tolist(),
            black=min(self.black, other.black),
            white=max(self.white, other.white),
        )

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1

    @property
    def is_picture(self) -> bool:
        """Whether inputs are grey or colour images, as a file can hold and a page can show."""
        return self.is_image and self.tensor_shape[0] in (1, 3)

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        """(D,) or (C, H, W)."""
        return (*(self.shape[2:] or (1,)), *self.shape[:2]) if self.is_image else self.shape

    def array(self, X: Inputs, owner: str = "the model") -> NDArray[Any]:
        """``X`` as a checked array in this format's range, with a batch axis."""
        if isinstance(X, Dataset) and self._is_read_alike(X):
            return self.from_bytes(X.images)
        pictures = X.files if isinstance(X, Dataset) else pictures_in(X)
        if pictures is not None:
            return self.from_bytes(load_pictures(pictures, *self.picture_kind(), self.rules))

        array = checked_array(X)
        if self.is_image and array.shape == self.shape:
            array = array[None]
        self._check_shape(array, owner)
        self.check_scale(array)
        return array

    @property
    def bounds(self) -> tuple[list[float], list[float]]:
        """``low`` and ``high``, in the units of `tensor`."""
        if not self.is_image:
            return self.low, self.high
        low, high = (
            (end[0] - self.black) / (self.white - self.black) for end in (self.low, self.high)
        )
        return [low], [high]

    def tensor(self, array: NDArray[Any], rows: slice | ArrayLike = slice(None)) -> Tensor:
        """Some rows as a model takes them: (n, D), or (n, C, H, W) with black 0 and white 1."""
        # So that a model scales it with one rounding, whatever range it came in.
        block = torch.from_numpy(blocks.take(array, rows).astype(np.float64))
        if not self.is_image:
            return block
        return _fitted(self.channels_first(block), self.shape[:2], self.rules.pad).contiguous()

    def channels_first(self, images: Tensor) -> Tensor:
        """(N, H, W) or (N, H, W, C) in this format's range, as (N, C, H, W) in 0..1."""
        images = (images - self.black) / (self.white - self.black)
        return images[:, None] if images.ndim == 3 else images.movedim(3, 1)

    def spans(self, array: NDArray[Any]) -> list[slice]:
        """The rows in runs that are worth handing to a process."""
        size = np.clip(blocks.rows_per_block(array), _MIN_SPAN, _MAX_ROWS)
        return blocks.spans(len(array), int(size))

    def restore(self, tensor: Tensor) -> NDArray[np.float32]:
        """The inverse of `tensor`. Images are clipped to the training range."""
        if self.is_image:
            tensor = tensor.movedim(1, 3).reshape(-1, *self.shape) * (self.white - self.black)
            tensor = (tensor + self.black).clamp(self.low[0], self.high[0])
        return tensor.float().numpy()

    def to_bytes(self, images: NDArray[Any]) -> NDArray[np.uint8]:
        """Images in this format as 8-bit pixels, for a file."""
        scaled = (images.astype(np.float32) - self.black) / (self.white - self.black)
        return np.asarray((scaled.clip(0, 1) * 255).round(), dtype=np.uint8)

    def from_bytes(self, images: NDArray[np.uint8]) -> NDArray[Any]:
        """The inverse of `to_bytes`."""
        images = images.reshape(-1, *self.shape)
        if (self.black, self.white) == (0, 255):
            return images
        step = (self.white - self.black) / 255
        parts = (part.astype(np.float32) * step + self.black for part in blocks.blocks(images))
        return blocks.concatenated(parts, len(images), spill=True)

    def picture_kind(self) -> tuple[tuple[int, int], bool]:
        """The size to decode files at, and whether in colour."""
        if not self.is_picture:
            raise InputError(f"This model takes arrays of shape {self.shape}, not image files.")
        return (self.shape[0], self.shape[1]), self.tensor_shape[0] == 3

    @property
    def _peak(self) -> float:
        return max(-min(self.low), max(self.high))

    def _is_read_alike(self, data: Dataset) -> bool:
        """Whether its files were decoded as this format would decode them."""
        own, other = self.rules, data.rules
        return (
            data.files is not None
            and data.images.shape[1:] == self.shape
            and other.pixel_range in (None, own.pixel_range)  # None if no file is deep
            and other.pad == own.pad
            and other.cropped >= own.cropped
        )

    def _check_shape(self, array: NDArray[Any], owner: str) -> None:
        found = array.shape[1:]
        resizable = self.resizes and len(found) > 1 and found[2:] == self.shape[2:]
        if found == self.shape or resizable:
            return
        if len(found) == len(self.shape) == 1:
            raise InputError(
                f"X has {found[0]} features, but {owner} is expecting {self.shape[0]} features "
                "as input."
            )
        wanted = ", ".join(map(str, self.shape))
        raise InputError(f"X has shape {array.shape}, but {owner} was fitted on (N, {wanted}).")

    def check_scale(self, array: NDArray[Any]) -> None:
        low, high = map(float, blocks.extremes(array))
        peak, usual = max(-low, high), self._peak
        if peak and not _PLAUSIBLE_PEAKS[0] * usual <= peak <= _PLAUSIBLE_PEAKS[1] * usual:
            warnings.warn(
                f"X runs from {low:g} to {high:g}, but the training data ran from "
                f"{min(self.low):g} to {max(self.high):g}. Bring it to the same scale.",
                InputWarning,
                stacklevel=2,
            )


def pictures_in(X: Inputs, size: tuple[int, int] | None = None) -> Sequence[Picture] | None:
    """The files or PIL images that ``X`` stands for, if they have yet to be read at this size."""
    if isinstance(X, Dataset):
        return None if size in (None, X.images.shape[1:3]) else X.files
    kinds = (str, os.PathLike, Image.Image)
    if isinstance(X, str | os.PathLike) and Path(X).is_dir():
        raise InputError(f"{X} is a folder. Pass unbraid.read({str(X)!r}) in its place.")
    if isinstance(X, kinds):
        return [X]
    items: Any = X if isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1 else []
    return list(items) if len(items) and all(isinstance(item, kinds) for item in items) else None


def checked_array(X: Inputs) -> NDArray[Any]:
    source: Any = X.images if isinstance(X, Dataset) else X
    if isinstance(source, Tensor):
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    try:
        array: NDArray[Any] = check_array(
            source, ensure_2d=False, allow_nd=True, ensure_all_finite=False
        )
    except ValueError as error:
        raise InputError(f"Cannot use X: {str(error).splitlines()[0]}") from error
    if not 2 <= array.ndim <= 4 or not array.size:
        raise InputError(
            f"X has shape {array.shape}. Reshape your data to (N, D), (N, H, W) or (N, H, W, C)."
        )
    if array.dtype.kind == "f" and not np.isfinite(blocks.extremes(array)).all():
        finite = [np.isfinite(part).reshape(len(part), -1).all(1) for part in blocks.blocks(array)]
        rows = np.flatnonzero(~np.concatenate(finite))
        raise InputError(f"X has NaN or infinity in row {listing(rows.tolist())}.")
    return array


def _black_and_white(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    for white in (255.0,) if dtype == np.uint8 else (1.0, 255.0):
        if low >= 0 and high <= white:
            return 0.0, white
    return float(low), float(high if high > low else low + 1)


def _fitted(images: Tensor, size: tuple[int, ...], pad: bool) -> Tensor:
    """Scaled, and then cropped or padded about the centre, as is done to files."""
    if images.shape[2:] == size:
        return images
    scale = (min if pad else max)(size[0] / images.shape[2], size[1] / images.shape[3])
    sides = [max(1, round(side * scale)) for side in images.shape[2:]]
    scaled = functional.interpolate(images, sides, mode="bilinear", antialias=True)
    down, across = size[0] - sides[0], size[1] - sides[1]  # Padding by less than zero crops.
    top, left = int(down / 2), int(across / 2)
    return functional.pad(scaled, (left, across - left, top, down - top))
