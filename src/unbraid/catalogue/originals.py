"""The pictures behind a gallery's entries: their own files, or the copies that it keeps."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.catalogue.entries import Entry, Kept, absolute
from unbraid.catalogue.indexes import Index
from unbraid.data import Dataset, InputFormat, survey
from unbraid.errors import InputError
from unbraid.imaging import resize
from unbraid.io import decoding
from unbraid.io.blocks import digests, take
from unbraid.io.decoding import CROP_MARK, Region
from unbraid.io.images import Picture
from unbraid.io.pictures import SUFFIXES, as_png

Original: TypeAlias = Picture | NDArray[Any]

_THUMBNAIL_SIDE = 64
_COPY_SIDE, _QUALITY = 640, 95  # enough for keypoints, and for a pretrained layer
_NPY = b"\x93NUMPY"


def file_digest(file: str | os.PathLike[str]) -> bytes | None:
    """Of its bytes, and of any region. Unlike that of its pixels, it is the same for any model."""
    try:
        with Path(file).open("rb") as opened:
            found = hashlib.file_digest(opened, "sha256")
    except OSError:
        return None
    found.update((part_of(file) or "").encode())
    return found.digest()[:16]


def part_of(file: object) -> str | None:
    return json.dumps(astuple(file)[1:]) if isinstance(file, Region) else None


def located(entry: Entry, file: object) -> Entry:
    """With this file as its source, if it is one."""
    if not isinstance(file, str | os.PathLike):
        return entry
    return replace(entry, source=absolute(file), part=part_of(file), file_digest=file_digest(file))


def file_of(entry: Entry) -> Path | Region | None:
    """None for a row of an array."""
    if entry.source is None or Path(entry.source).suffix.lower() not in SUFFIXES:
        return None
    return Region(Path(entry.source), *json.loads(entry.part)) if entry.part else Path(entry.source)


class Originals:
    """Finds pictures by what the entries say, and checks that they are still the same."""

    def __init__(self, input_format: InputFormat) -> None:
        self.format = input_format
        self._checked: dict[tuple[object, ...], bool] = {}

    def outdated(self, entries: Iterable[Entry]) -> list[str]:
        """The names of those whose files have changed or gone."""
        return [*dict.fromkeys(x.name for x in entries if file_of(x) and not self.is_current(x))]

    def is_current(self, entry: Entry) -> bool:
        """A file is read again only if it was touched."""
        if (file := file_of(entry)) is None:
            return False
        try:
            status = Path(file).stat()
            key = file, entry.digest, status.st_mtime_ns, status.st_ctime_ns, status.st_size
            if key not in self._checked:
                self._checked[key] = file_digest(file) == entry.file_digest or (
                    next(digests(self.format.array([file]))) == entry.digest
                )
        except (OSError, InputError):
            return False
        return self._checked[key]

    def find(self, entries: Iterable[tuple[Entry, bytes | None]]) -> Iterator[Original | None]:
        """For entries with their copies: each one's own file or row, or else its copy."""
        rows_of = lru_cache(1)(self._rows_of)
        for entry, copy in entries:
            if self.is_current(entry):
                yield file_of(entry)
            elif copy:
                content = io.BytesIO(copy)
                yield np.load(content) if copy.startswith(_NPY) else _as_crop(Image.open(content))
            elif entry.source and not file_of(entry):
                array, rows = rows_of(entry.source)
                yield take(array, [rows[entry.digest]])[0] if entry.digest in rows else None
            else:
                yield None

    def copy_of(self, original: Original) -> bytes:
        """Exact, unless it is a large photograph."""
        buffer = io.BytesIO()
        if isinstance(original, np.ndarray):
            if original.dtype == np.uint8 and self.format.is_picture:
                return as_png(original)
            np.save(buffer, original)
            return buffer.getvalue()
        image = Image.fromarray(self.pixels(original))
        if max(image.size) <= max(_COPY_SIDE // 2, *self.format.shape):
            return as_png(np.asarray(image))
        image.thumbnail((side := max(_COPY_SIDE, *self.format.shape), side))
        image.save(buffer, "jpeg", quality=_QUALITY, subsampling=0)
        return buffer.getvalue()

    def pixels(self, original: Original) -> NDArray[np.uint8]:
        """Whole, and at its own size."""
        if isinstance(original, np.ndarray):
            return self.format.to_bytes(original)
        with decoding.trusting_our_limit():
            found, why = decoding.each([original], partial(decoding.whole, rules=self.format.rules))
        if why:
            raise InputError(f"Cannot read {original}: {why[0]}.")
        return found[0]

    def as_inputs(self, originals: Sequence[Original]) -> Any:
        """As any model can take them: pictures of any size, or one array."""
        are_pictures = [not isinstance(x, np.ndarray) or x.dtype == np.uint8 for x in originals]
        if not (self.format.is_picture and any(are_pictures)):
            return np.stack([np.asarray(each) for each in originals])
        return [
            _as_crop(Image.fromarray(self.pixels(x).squeeze())) if isinstance(x, np.ndarray) else x
            for x in originals
        ]

    def _rows_of(self, source: str) -> tuple[NDArray[Any], dict[bytes, int]]:
        try:
            array = self.format.array(survey(source, columns=self.format.columns))
        except InputError:
            return np.empty(0), {}
        return array, {digest: row for row, digest in enumerate(digests(array))}


def _as_crop(image: Image.Image) -> Image.Image:
    """A copy is cut as its picture was, so a model of crops need not warn of it."""
    image.info[CROP_MARK] = ""
    return image


def encoded(index: Index, data: Dataset | NDArray[Any], *, thumbnails: bool) -> list[Kept]:
    """For what `Estimator.loaded` gave."""
    codes, given = index.encode(data).numpy(), index.item_format
    if not (thumbnails and given.is_picture):
        return [Kept(code.tobytes(), None) for code in codes]
    array, shape, small = given.array(data), thumbnail_shape(given), list[bytes]()
    for span in given.spans(array):
        resized = resize(given.tensor(array, span), shape[:2], cubic=False)
        small += map(
            np.ndarray.tobytes, (255 * resized.clamp(0, 1)).round().byte().movedim(1, -1).numpy()
        )
    return [Kept(code.tobytes(), each) for code, each in zip(codes, small, strict=True)]


def thumbnail_shape(input_format: InputFormat) -> tuple[int, ...]:
    """(H, W) or (H, W, C)."""
    ratio = min(1.0, _THUMBNAIL_SIDE / max(input_format.shape[:2]))
    sides = (max(1, round(side * ratio)) for side in input_format.shape[:2])
    return (*sides, *input_format.shape[2:])
