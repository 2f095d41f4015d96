"""Whatever users pass as ``X``, to tensors and back to their own shape and range."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from unbraid.data.gaps import check_columns, check_values, gaps_error, has_gaps
from unbraid.errors import FLAGS, InputError, InputWarning, argument, listing
from unbraid.io import blocks
from unbraid.io.dataset import Dataset
from unbraid.io.decoding import Rules
from unbraid.io.holders import ItemPictures, unpacked
from unbraid.io.images import Picture
from unbraid.io.labels import as_numbers
from unbraid.io.limits import MAX_ARRAY_BYTES, check_limit
from unbraid.io.pictures import (
    MAX_SIDE,
    ImageSize,
    height_and_width,
    load_pictures,
    usual_range,
    usual_size,
)
from unbraid.io.spelling import respelled

Inputs: TypeAlias = (
    ArrayLike | Tensor | Dataset | Picture | Iterable[Any] | torch.utils.data.Dataset[Any]
)

# A smaller picture has no room for a learned layer or histograms, and no camera took it.
MIN_PHOTOGRAPH_SIDE = 16
_MAX_ROWS = 2048
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as files are made grey
_PLAUSIBLE_PEAKS = (1 / 50, 4)  # as multiples of the training data's largest magnitude


class _WrongTypeError(InputError, TypeError):
    """scikit-learn's contract asks for a TypeError where an array holds other objects."""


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
    columns: list[str] | None = None  # the names of a vector's parts, if it came from a table

    @classmethod
    def learn(
        cls,
        X: Inputs,
        image_size: ImageSize | None = None,
        max_side: int | None = None,
        *,
        gaps: bool = False,
    ) -> tuple[Self, NDArray[Any]]:
        """The format of the training data, and that data as a checked array.

        Files that were reduced to the usual size are read again, if a ``max_side`` is larger. NaN
        is refused unless the model infers ``gaps``.
        """
        size = None if image_size is None else height_and_width(image_size)
        X, _ = unpacked(X, in_order=False)
        files, read_at = X.files if isinstance(X, Dataset) else pictures_in(X), size
        was_reduced = not isinstance(X, Dataset) or max(X.images.shape[1:3]) == MAX_SIDE
        if files and was_reduced and not size and (max_side or 0) > MAX_SIDE:
            read_at = usual_size(files, max_side or MAX_SIDE)
        pictures, columns = pictures_in(X, read_at), _column_names(X)
        rules = X.rules if isinstance(X, Dataset) else Rules(usual_range(pictures or []))
        if pictures is not None:
            X = load_pictures(pictures, read_at or usual_size(pictures), None, rules)
        array = _channels_last(checked_array(X))
        if len(array) == 1:
            raise InputError("The data has 1 sample, and fitting needs several.")
        if has_gaps(array):
            if not gaps:
                raise gaps_error(array)
            check_columns(array, columns)
        if array.ndim == 2 and size is not None:
            raise InputError(
                f"{argument('image_size')} is set, but the data holds vectors: {array.shape}."
            )
        shape = array.shape[1:] if size is None else (*size, *array.shape[3:])
        axis = 0 if array.ndim == 2 else None
        low, high = (np.atleast_1d(end).astype(float) for end in blocks.extremes(array, axis))
        black, white = _black_and_white(array.dtype, low.min(), high.max())
        if array.ndim > 2 and array.dtype != np.uint8 and (black, white) != (0, 1):
            rules = replace(rules, pixel_range=(black, white))  # Deep files are in these units.
        return cls(
            shape, low.tolist(), high.tolist(), black, white, size is not None, rules, columns
        ), array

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
    def is_photograph(self) -> bool:
        return self.is_picture and min(self.shape[:2]) >= MIN_PHOTOGRAPH_SIDE

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        """(D,) or (C, H, W)."""
        return (*(self.shape[2:] or (1,)), *self.shape[:2]) if self.is_image else self.shape

    def array(self, X: Inputs, owner: str = "the model") -> NDArray[Any]:
        """``X`` as a checked array in this format's range, with a batch axis."""
        X, _ = unpacked(X)
        if isinstance(X, Dataset) and self._is_read_alike(X):
            return self.from_bytes(X.images)
        pictures = X.files if isinstance(X, Dataset) else pictures_in(X)
        if pictures is not None:
            return self.from_bytes(load_pictures(pictures, *self.picture_kind(), self.rules))

        array = self.batch(checked_array(self._by_name(X, owner)))
        if self.is_picture and array.shape[3:] in ((), (1,), (3,)) and array.ndim > 2:
            array = self._in_own_channels(array)
        self._check_shape(array, owner)
        self.check_scale(array)
        return array

    def loaded(self, X: Inputs, owner: str = "the model") -> Dataset | NDArray[Any]:
        """``X`` with its files decoded once, but not forgotten as they are by `array`."""
        X, _ = unpacked(X)
        files = X.files if isinstance(X, Dataset) else pictures_in(X)
        if files is None:
            return self.array(X, owner)
        if isinstance(X, Dataset) and self._is_read_alike(X):
            return X
        return self.holding(load_pictures(files, *self.picture_kind(), self.rules), files)

    def holding(self, pixels: NDArray[np.uint8], files: Sequence[Any]) -> Dataset:
        """Files with the pixels that this format has made of them."""
        labels, names = pd.DataFrame(index=range(len(files))), [*map(str, range(len(files)))]
        images = pixels.reshape(-1, *self.shape)
        return Dataset(images, labels, names, files=files, rules=self.rules)

    def batch(self, array: NDArray[Any]) -> NDArray[Any]:
        """Images with a batch axis first and any channels last, however they came."""
        if not self.is_image or array.shape[1:] == self.shape:
            return array
        # No images are as narrow as a pixel has channels, unless the model's are.
        has_channels = array.ndim == 3 and (
            (array.shape[2] in (1, 3, 4) and array.shape[2] != self.shape[1])
            or len(array) == self.tensor_shape[0] > 1
        )
        if array.shape == self.shape or has_channels or (array.ndim == 2 and self.resizes):
            array = array[None]
        if array.shape[1:] == self.tensor_shape != self.shape:
            return np.moveaxis(array, 1, 3)
        return array if array.shape[1:] == self.shape else _channels_last(array)

    @property
    def batch_size(self) -> int:
        """The rows that a model draws at once."""
        return blocks.images_per_batch(self.shape)

    @property
    def noun(self) -> str:
        """What messages call the inputs."""
        return "images" if self.is_image else "rows"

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
        block = blocks.take(array, rows)
        if not self.is_image:  # A column may lie far from zero.
            return torch.from_numpy(block.astype(np.float64))
        planes = block[:, None] if block.ndim == 3 else np.moveaxis(block, 3, 1)
        # A picture is rounded once, whatever range it came in: here, unless the model scales it.
        is_scaled = block.dtype != np.uint8 or self.bounds != ([0], [1])
        images = torch.from_numpy(planes.astype(np.float64 if is_scaled else np.float32, order="C"))
        images = (images.sub_(self.black) if self.black else images).div_(self.white - self.black)
        return _fitted(images, self.shape[:2], self.rules.pad).contiguous()

    def spans(self, array: NDArray[Any]) -> list[slice]:
        """The rows in runs that are worth handing to a process."""
        size = min(max(blocks.rows_per_block(array), self.batch_size), _MAX_ROWS)
        return blocks.spans(len(array), size)

    def restore(self, tensor: Tensor) -> NDArray[np.float32]:
        """The inverse of `tensor`. Images are clipped to the training range."""
        if self.is_image:
            tensor = tensor.movedim(1, 3).reshape(-1, *self.shape) * (self.white - self.black)
            tensor = (tensor + self.black).clamp(self.low[0], self.high[0])
        return tensor.float().numpy()

    def to_bytes(self, images: NDArray[Any]) -> NDArray[np.uint8]:
        """Images in this format as 8-bit pixels, for a file."""
        scaled = (images.astype(np.float32) - self.black) / (self.white - self.black)
        return np.asarray((scaled.clip(0, 1) * 255).round(), np.uint8)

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

    def _by_name(self, X: Inputs, owner: str) -> Inputs:
        """A table's columns in the order of training, without any others."""
        if self.columns is None or _column_names(X) in (None, self.columns):
            return X
        table: Any = X
        if isinstance(X, Dataset):
            table = pd.DataFrame(X.images, columns=X.columns, copy=False)
            table = table if X.others is None else table.join(X.others.reset_index(drop=True))
        found = respelled(self.columns, table.columns)
        if missing := [name for name, own in zip(self.columns, found, strict=True) if own is None]:
            raise InputError(
                f"The data has no column {listing(missing)}, which {owner} was fitted on. It has "
                f"{listing(table.columns)}."
            )
        is_number = pd.api.types.is_numeric_dtype
        columns = (table[name] for name in found)
        return np.column_stack([c if is_number(c) else as_numbers(c.name, c) for c in columns])

    def _in_own_channels(self, array: NDArray[Any]) -> NDArray[Any]:
        """Colour for a grey model is made grey, as a file would be."""
        if self.tensor_shape[0] == 3 or not (self.resizes or array.shape[1:3] == self.shape[:2]):
            return array
        if array.shape[3:] == (3,):
            array = blocks.concatenated((b @ LUMA for b in blocks.blocks(array)), len(array))
        return array.reshape(*array.shape[:3], *self.shape[2:])

    def _is_read_alike(self, data: Dataset) -> bool:
        """Whether its files were decoded as this format would decode them."""
        own, other = self.rules, data.rules
        return (
            data.files is not None
            and data.images.shape[1:] == self.shape
            and other.pixel_range in (None, own.pixel_range)  # None if no file is deep
            and (other.pad, other.reduces) == (own.pad, own.reduces)
            and other.cropped >= own.cropped
        )

    def _check_shape(self, array: NDArray[Any], owner: str) -> None:
        found = array.shape[1:]
        resizable = self.resizes and len(found) > 1 and found[2:] == self.shape[2:]
        if found == self.shape or resizable:
            return
        if len(found) == len(self.shape) == 1:
            raise InputError(
                f"{'The data' if FLAGS else 'X'} has {found[0]} features, but {owner} is expecting "
                f"{self.shape[0]} features as input."
            )
        wanted = ", ".join(map(str, self.shape))
        raise InputError(
            f"The data has shape {array.shape}, but {owner} was fitted on (N, {wanted})."
        )

    def check_scale(self, array: NDArray[Any]) -> None:
        low, high = map(float, blocks.extremes(array))
        peak, usual = max(-low, high), self._peak
        if peak and not _PLAUSIBLE_PEAKS[0] * usual <= peak <= _PLAUSIBLE_PEAKS[1] * usual:
            warnings.warn(
                f"The data runs from {low:g} to {high:g}, but the training data ran from "
                f"{min(self.low):g} to {max(self.high):g}. Bring it to the same scale.",
                InputWarning,
                stacklevel=2,
            )


def pictures_in(X: Inputs, size: tuple[int, int] | None = None) -> Sequence[Picture] | None:
    """The files or PIL images that ``X`` stands for, if they have yet to be read at this size."""
    if isinstance(X, Dataset):
        return None if size in (None, X.images.shape[1:3]) else X.files
    if isinstance(X, ItemPictures):
        return X
    kinds = (str, os.PathLike, Image.Image)
    if isinstance(X, str | os.PathLike) and Path(X).is_dir():
        instead = f"Pass unbraid.read({str(X)!r}) in its place"
        raise InputError(f"{X} is a folder. {'Give one image file' if FLAGS else instead}.")
    if isinstance(X, kinds):
        return [X]
    items: Any = X if isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1 else []
    if len(items) and all(getattr(item, "dtype", None) == np.uint8 for item in items):
        shapes = {item.shape for item in items}
        if len(shapes) > 1 and all(len(s) == 2 or s[2:] == (3,) for s in shapes):
            return [*map(Image.fromarray, items)]
    return list(items) if len(items) and all(isinstance(item, kinds) for item in items) else None


def checked_array(X: Inputs) -> NDArray[Any]:
    source: Any = X.images if isinstance(X, Dataset) else X
    if isinstance(source, Tensor):
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    if np.ma.is_masked(source):
        source = source.astype(np.result_type(source, np.float32)).filled(np.nan)
    if scipy.sparse.issparse(source):
        size = math.prod(source.shape) * source.dtype.itemsize
        check_limit("Made dense, X", size, MAX_ARRAY_BYTES, "bytes")
        source = source.toarray()
    if isinstance(source, pd.Series):  # of vectors, as a table holds embeddings
        source = source.tolist()
    if isinstance(source, Mapping):
        raise InputError(f"X is a dict of {listing(source)}. Pass one of them, or a DataFrame.")
    if isinstance(source, pd.DataFrame):
        _check_numbers(source)
    is_plain = type(source) is np.ndarray and source.dtype.kind in "buif" and source.ndim > 1
    array: NDArray[Any] = source if is_plain and source.size else _converted(source)
    if not 2 <= array.ndim <= 4 or not array.size:
        raise InputError(
            f"X has shape {array.shape}. Reshape your data to (N, D), (N, H, W) or (N, H, W, C)."
        )
    check_values(array)
    return array


def _converted(source: Any) -> Any:
    from sklearn.utils import check_array

    try:
        return check_array(source, ensure_2d=False, allow_nd=True, ensure_all_finite=False)
    except (ValueError, TypeError, RuntimeError) as error:
        kind = _WrongTypeError if isinstance(error, TypeError) else InputError
        raise kind(
            f"Cannot use X: {str(error).splitlines()[0].rstrip('.')}. Pass images or vectors of "
            "one shape, or image files, and pass any labels as y."
        ) from error


def _check_numbers(table: pd.DataFrame) -> None:
    objects = table.select_dtypes(exclude=["number", "bool"])
    if text := [n for n, c in objects.items() if pd.to_numeric(c, errors="coerce").isna().any()]:
        raise InputError(
            f"The data has more than numbers in {listing(text)}. Leave those columns out, and "
            "pass any labels as y."
        )


def _column_names(X: Inputs) -> list[str] | None:
    if isinstance(X, Dataset):
        return X.columns
    if not isinstance(X, pd.DataFrame) or not all(isinstance(n, str) for n in X.columns):
        return None
    if not X.columns.is_unique:
        raise InputError(
            f"The data has two columns called {listing(X.columns[X.columns.duplicated()])}."
        )
    return [*X.columns]


def _channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """PyTorch's (N, C, H, W) is told by its few channels, or by its square images."""
    if array.ndim != 4:
        return array
    _, first, middle, last = array.shape
    is_first = last > 4 and (first <= 4 or first < middle == last)
    return np.moveaxis(array, 1, 3) if is_first else array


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
