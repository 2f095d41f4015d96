"""The images below a folder, and the labels that their paths or metadata give."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unbraid.errors import InputError, InputWarning, listing
from unbraid.io import layouts
from unbraid.io.boxes import box_columns
from unbraid.io.dataset import Dataset
from unbraid.io.decoding import Files
from unbraid.io.images import heif_format
from unbraid.io.label_files import read_labels
from unbraid.io.names import NameIndex
from unbraid.io.patterns import PathPattern
from unbraid.io.pictures import HEIF_SUFFIXES, SUFFIXES
from unbraid.io.spelling import tidy

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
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
    data = Dataset(np.empty(len(images)), labels, images, {}, Files(folder, images), skipped)
    return data.without(layouts.copies_among(images))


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


def metadata_of(
    data: Dataset, folder: Path, encoding: str | None, *, skip_absent: bool, several: bool
) -> tuple[Dataset, pd.DataFrame | None]:
    """Hugging Face keeps a table in the folder, or in that of each split, with paths from there.

    Gives the data with what is now ``skipped``, and the tables as `read_labels` gives one.
    """
    paths = [Path(name) for name in data.skipped if Path(name).name in METADATA]
    skipped = {name: why for name, why in data.skipped.items() if Path(name) not in paths}
    tables, labelled = [], set[int]()
    for path in paths:
        below = {row: Path(name) for row, name in enumerate(data.names)}
        below = {row: name for row, name in below.items() if name.is_relative_to(path.parent)}
        if not below:
            continue
        names = [name.relative_to(path.parent).as_posix() for name in below.values()]
        index = NameIndex(names, folder / path.parent, skip_absent=skip_absent)
        table = read_labels(folder / path, index, encoding, several=several)
        tables.append(table.set_axis(np.array([*below])[table.index]).dropna(how="all"))
        if twice := [data.names[row] for row in sorted(labelled & {*tables[-1].index})]:
            raise InputError(f"More than one metadata file in {folder} labels {listing(twice, 3)}.")
        labelled |= {*tables[-1].index}
        skipped |= index.absent
    return (replace(data, skipped=skipped), pd.concat(tables)) if tables else (data, None)


def has_boxes(data: Dataset, folder: Path) -> bool:
    """Whether a table of metadata starts by naming some."""
    for path in (folder / name for name in data.skipped if Path(name).name in METADATA[:2]):
        with path.open(errors="ignore") as file:
            if box_columns(re.findall(r"\w+", file.readline(4096))):
                return True
    return False


def labelled_by_sub_folder(data: Dataset, factor: str) -> Dataset:
    depth = layouts.labelling_depth(data.names, factor)
    levels = (name.split("/")[depth:-1] for name in data.names)
    labels: Any = [tidy(level[0]) if level else None for level in levels]
    return (
        replace(data, labels=data.labels.assign(**{factor: labels}), listed=None)
        if any(labels)
        else data
    )


def _names_below(folder: Path, prefix: str = "") -> Iterator[str]:
    """Sorted, and without what operating systems, servers and editors leave there."""
    try:
        with os.scandir(folder) as found:
            entries = sorted((entry.name, entry.is_dir(), entry.is_symlink()) for entry in found)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    for name, is_folder, is_link in entries:
        if name.startswith(".") or (is_folder and layouts.is_clutter(name)):
            continue
        if not is_folder:
            yield prefix + name
        elif not (is_link and folder.resolve().is_relative_to((folder / name).resolve())):
            yield from _names_below(folder / name, f"{prefix}{name}/")  # A link back up would loop.
