"""The images below a folder, and the labels that their paths or metadata give."""

import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data.dataset import Dataset
from unbraid.data.label_files import read_labels
from unbraid.data.names import NameIndex
from unbraid.data.patterns import PathPattern
from unbraid.data.pictures import HEIF_SUFFIXES, SUFFIXES
from unbraid.decoding import Files
from unbraid.errors import InputError, InputWarning, listing
from unbraid.opening import heif_format

METADATA = "metadata.csv"
_NOT_AN_IMAGE = "not an image, by its name"
_UNREAD_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".jxl", ".psd", ".dds"),
    *(".exr", ".hdr", ".dcm", ".nii", ".nii.gz", ".czi", ".nd2", ".lif", ".lsm", ".svs", ".fits"),
    *(".eps", ".svg", ".ras", ".xbm", ".xpm"),
)


def list_images(path: Path) -> Dataset:
    """The names and files of a folder or one image, with no pixels yet."""
    folder, names = (path, _names_below(path)) if path.is_dir() else (path.parent, [path.name])
    images, skipped = [], {}
    for name in names:
        if name[name.rfind(".") :].lower() in SUFFIXES:
            images.append(name)
        else:
            skipped[name] = _NOT_AN_IMAGE
    if photos := [name for name in skipped if name.lower().endswith(_UNREAD_SUFFIXES)]:
        message = f"Left out {listing(photos, limit=3)}. Convert them to JPEG, PNG or TIFF."
        warnings.warn(message, InputWarning, stacklevel=3)
        skipped |= dict.fromkeys(photos, "a format that is not read")
    if heic := [name for name in images if name.lower().endswith(HEIF_SUFFIXES)]:
        try:
            heif_format()
        except InputError as error:
            warnings.warn(f"Left out {listing(heic, limit=3)}. {error}", InputWarning, stacklevel=3)
            skipped |= dict.fromkeys(heic, "needs the heic extra")
            images = [name for name in images if name not in skipped]
    labels = pd.DataFrame(index=range(len(images)))
    return Dataset(np.empty(len(images)), labels, images, {}, Files(folder, images), skipped)


def labelled_by_pattern(data: Dataset, pattern: str) -> Dataset:
    """The images that fit."""
    parsed = PathPattern(pattern)
    rows = {name: parsed.labels(name) for name in data.names}
    if not (fitting := [row for row in rows.values() if row is not None]):
        raise InputError(
            f"No image fits the pattern {pattern!r}. "
            f"Their paths look like {listing(data.names, limit=3)}."
        )
    data = data.without({n: "does not fit the pattern" for n, row in rows.items() if row is None})
    return replace(data, labels=pd.DataFrame(fitting, columns=parsed.factors))


def labelled_by_metadata(data: Dataset, folder: Path, encoding: str | None) -> Dataset | None:
    """Hugging Face keeps a table in the folder, or in that of each split, with paths from there."""
    paths = [Path(name) for name in data.skipped if Path(name).name == METADATA]
    tables = []
    for path in paths:
        below = {row: Path(name) for row, name in enumerate(data.names)}
        below = {row: name for row, name in below.items() if name.is_relative_to(path.parent)}
        if below:
            names = [name.relative_to(path.parent).as_posix() for name in below.values()]
            index = NameIndex(names, folder / path.parent)
            table = read_labels(folder / path, index, len(below), encoding).set_axis([*below])
            tables.append(table[table.notna().any(axis=1)])
    if not tables:
        return None
    if not (labels := pd.concat(tables)).index.is_unique:
        twice = [data.names[row] for row in labels.index[labels.index.duplicated()]]
        raise InputError(f"More than one {METADATA} in {folder} labels {listing(twice, limit=3)}.")
    skipped = {name: why for name, why in data.skipped.items() if Path(name) not in paths}
    return replace(data, labels=labels.reindex(range(len(data))), skipped=skipped)


def labelled_by_sub_folder(data: Dataset, factor: str) -> Dataset:
    tops = [sys.intern(name.partition("/")[0]) if "/" in name else None for name in data.names]
    return replace(data, labels=pd.DataFrame({factor: tops})) if any(tops) else data


def _names_below(folder: Path, prefix: str = "") -> Iterator[str]:
    """Sorted, and without what operating systems and editors hide there."""
    try:
        with os.scandir(folder) as found:
            entries = sorted((entry.name, entry.is_dir(), entry.is_symlink()) for entry in found)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    for name, is_folder, is_link in entries:
        if name.startswith((".", "__MACOSX") if is_folder else "."):
            continue
        if not is_folder:
            yield prefix + name
        elif not (is_link and folder.resolve().is_relative_to((folder / name).resolve())):
            yield from _names_below(folder / name, f"{prefix}{name}/")  # A link back up would loop.
