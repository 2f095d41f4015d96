"""The data sets and loaders of PyTorch and Hugging Face, as inputs and labels."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import scipy
import torch
from PIL import Image
from torch import Tensor

from unbraid.errors import InputError, listing
from unbraid.io.dataset import Dataset
from unbraid.io.images import Picture

_PLAIN = (Dataset, list, tuple, str, bytes, os.PathLike, Mapping)


@dataclass(frozen=True)
class ItemPictures(Sequence[Picture]):
    """The pictures of a data set, which decodes each when asked. Together they may not fit."""

    items: Any
    key: int | str | None
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, row: int) -> Picture: ...
    @overload
    def __getitem__(self, row: slice) -> "ItemPictures": ...
    def __getitem__(self, row: int | slice) -> "Picture | ItemPictures":
        if isinstance(row, slice):
            return ItemPictures(self.items, self.key, self.rows[row])
        picture: Picture = _fields(self.items[self.rows[row]])[self.key]
        return picture


def unpacked(X: Any, y: Any = None, *, in_order: bool = True) -> tuple[Any, Any]:
    """``X`` as an array or as pictures, and ``y`` or else the labels that its items carry.

    An item is an input, a tuple of an input and its labels, or a dict of them. ``in_order`` is
    whether the caller relies on the order of the rows.
    """
    X = X.to_dataset() if hasattr(X, "to_dataset") and hasattr(X, "identify") else X  # a Gallery
    is_indexed = hasattr(X, "__len__") and hasattr(X, "__getitem__")
    is_array = hasattr(X, "__array__") or scipy.sparse.issparse(X)
    if (
        isinstance(X, (*_PLAIN, ItemPictures))
        or is_array
        or not (is_indexed or isinstance(X, Iterable))
    ):
        return X, y
    is_batched = isinstance(X, torch.utils.data.DataLoader) and X.batch_sampler is not None
    if in_order and "Random" in type(getattr(X, "sampler", None)).__name__:
        raise InputError(
            "This DataLoader shuffles, so nothing could be matched to its rows. Pass one with "
            "shuffle=False, or its dataset."
        )
    is_indexed &= not isinstance(X, torch.utils.data.IterableDataset)
    items = (X[row] for row in range(len(X))) if is_indexed else X
    columns: dict[Any, list[Any]] = {}
    key, is_lazy, n_items = None, False, 0
    for fields in map(_fields, items):
        if not n_items:
            key = _input_among(fields, is_batched)
            is_lazy = is_indexed and isinstance(fields[key], Image.Image)
        n_items += 1
        for name in fields.keys() - {key} if is_lazy else fields:
            rows = fields[name] if is_batched else [fields[name]]
            columns.setdefault(name, []).extend(map(_plain, rows))
    inputs = ItemPictures(X, key, range(n_items)) if is_lazy else columns.pop(key, [])
    labels = {
        name: columns[name] for name in sorted(columns, key=str) if _is_label(columns[name][0])
    }
    if y is not None or not labels:
        return inputs, y
    return inputs, labels[1] if [*labels] == [1] else {_heading(n): labels[n] for n in labels}


def _fields(item: Any) -> dict[Any, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    if not isinstance(item, tuple | list) or (len(item) and all(map(_is_label, item))):
        return {None: item}
    named = [each if isinstance(each, Mapping) else {i: each} for i, each in enumerate(item)]
    return {name: value for each in named for name, value in each.items()}


def _input_among(fields: dict[Any, Any], is_batched: bool) -> Any:
    firsts = {name: each[0] if is_batched else each for name, each in fields.items()}
    pictures = [name for name in firsts if isinstance(firsts[name], Image.Image)]
    found = pictures or [name for name in firsts if not _is_label(_plain(firsts[name]))]
    if len(fields) > 1 and len(found) != 1:
        raise InputError(
            f"Each item needs one image or vector, beside any labels, and these hold "
            f"{listing(fields)}. Pass the inputs as X and their labels as y."
        )
    return next(iter(found or fields), None)


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return value.item() if isinstance(value, np.ndarray) and value.shape in ((), (1,)) else value


def _is_label(value: Any) -> bool:
    return value is None or np.isscalar(value)


def _heading(name: int | str) -> str:
    return name if isinstance(name, str) else f"label_{name}"
