"""What a gallery remembers of each image besides its code."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Dataset, InputFormat, Inputs
from unbraid.data.blocks import ArrayBuilder, blocks
from unbraid.errors import InputError, listing
from unbraid.imaging import resize

_THUMBNAIL_SIDE = 64


@dataclass(frozen=True, slots=True)
class Entry:
    """One image. There may be millions, so those of one folder share the start of their path."""

    name: str
    digest: bytes  # of its pixels as the model read them
    start: str | None  # its source, without the name if that follows
    name_follows: bool

    @classmethod
    def of(cls, name: str, digest: bytes, source: str | None) -> Self:
        start = source and sys.intern(source.removesuffix(name))
        return cls(name, digest, start, start != source)

    @classmethod
    def from_json(cls, name: str, digest: str, source: str | None) -> Self:
        return cls.of(name, bytes.fromhex(digest), source)

    def to_json(self) -> list[str | None]:
        return [self.name, self.digest.hex(), self.source]

    @property
    def source(self) -> str | None:
        """The absolute path of its file, or of the array file that held it."""
        return f"{self.start}{self.name}" if self.name_follows else self.start


def describe(X: Inputs, array: NDArray[Any], names: Iterable[object] | None) -> list[Entry]:
    """An entry for each row. By default the names are those of a `Dataset`, or the paths."""
    files = X.files if isinstance(X, Dataset) else _paths(X)
    if names is None:
        if not (isinstance(X, Dataset) or files):
            raise InputError("Give a name for each image: gallery.add(X, names).")
        names = X.names if isinstance(X, Dataset) else files
    checked = as_names(names)
    if len(checked) != len(array):
        raise InputError(f"There are {len(array)} images, but {len(checked)} names.")
    check_distinct(checked)
    # A region of a file is not the file, and could never be found up to date with it.
    whole: Iterable[object] = files or [None] * len(array)
    sources = [str(absolute(file)) if isinstance(file, Path) else None for file in whole]
    return [Entry.of(*parts) for parts in zip(checked, digests(array), sources, strict=True)]


def check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Each image needs a name of its own; {listing(repeated)} repeat.")


def as_names(names: object) -> list[str]:
    """One name or several, as text."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [str(name) for name in names]
    return [str(names)]


def absolute(path: str | os.PathLike[str]) -> Path:
    """With links left as they are, so that a linked image still lies in its folder."""
    return Path(os.path.normpath(Path(path).absolute()))


def digests(array: NDArray[Any]) -> Iterator[bytes]:
    for block in blocks(array):
        for image in block.astype("<f4"):
            yield hashlib.blake2b(image.tobytes(), digest_size=12).digest()


def thumbnail_shape(input_format: InputFormat) -> tuple[int, ...]:
    """(H, W) or (H, W, C), or (0,) for inputs that cannot be shown."""
    if not input_format.is_picture:
        return (0,)
    ratio = min(1.0, _THUMBNAIL_SIDE / max(input_format.shape[:2]))
    sides = (max(1, round(side * ratio)) for side in input_format.shape[:2])
    return (*sides, *input_format.shape[2:])


def make_thumbnails(array: NDArray[Any], input_format: InputFormat, shape: torch.Size) -> Tensor:
    """8-bit pictures, each of this shape."""
    if not shape.numel():
        return torch.empty(len(array), *shape, dtype=torch.uint8)
    builder = ArrayBuilder(len(array))
    for span in input_format.spans(array):
        small = resize(input_format.tensor(array, span), shape[:2], cubic=False)
        builder.add(
            (255 * small.clamp(0, 1)).round().byte().movedim(1, -1).reshape(-1, *shape).numpy()
        )
    return torch.from_numpy(builder.finish())


def _paths(X: Inputs) -> list[Path] | None:
    items: Any = [X] if isinstance(X, str | os.PathLike) else X
    if not (isinstance(items, list | tuple) or getattr(items, "ndim", None) == 1):
        return None
    is_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return [Path(item) for item in items] if is_paths else None
