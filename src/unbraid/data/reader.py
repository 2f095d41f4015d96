"""The one reader: a folder or an array file, with its labels and pairs."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data.dataset import Dataset
from unbraid.data.patterns import PathPattern
from unbraid.data.pictures import (
    SUFFIXES,
    ImageSize,
    find_pictures,
    height_and_width,
    load_pictures,
)
from unbraid.data.regions import Cropping
from unbraid.data.tables import NameIndex, read_labels, read_pairs
from unbraid.errors import InputError, InputWarning, listing

FOLDER_FACTOR = "identity"


def read(
    source: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    pattern: str | None = None,
    pairs: str | os.PathLike[str] | None = None,
    subject: str | None = None,
    image_size: ImageSize | None = None,
    encoding: str | None = None,
    box: Sequence[str] | None = None,
    box_format: str | None = None,
    landmarks: Sequence[str] | None = None,
    margin: float = 0.0,
) -> Dataset:
    """Read images and what is known about them.

    Parameters
    ----------
    source
        A folder of images, one image, or an ``.npz`` with ``images`` and an array per factor.
    labels
        A table with a column of file names and a column per factor.
    pattern
        The labels' places in each path, such as ``'{identity}/{_}_{pose}.png'``. Files that do
        not fit are left out, with a warning.
    pairs
        A table with two columns of file names, and optionally ``match`` and ``factor``.
    subject
        The factor that sub-folders, and pairs with no ``factor``, stand for: ``identity`` unless
        given. Sub-folders count only when there is no ``labels`` or ``pattern``, and no pairs for
        that factor.
    image_size
        The size to read image files at. By default their median, at most 128 pixels a side.
    encoding
        The tables' text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    box, box_format
        Four columns of the labels that give the part of each image to keep, in pixels: two corners
        (``"xyxy"``), the top left corner and the size (``"xywh"``), or the centre and the size
        (``"cxcywh"``). By default ``"xywh"`` if the third is a width by its name, else ``"xyxy"``.
    landmarks
        Columns of x, y, x, y and so on. Each image is centred on these points, scaled by their
        spread, and turned so that the second lies straight to the right of the first.
    margin
        Added on every side of a box or of the landmarks' square, as a share of its size.
    """
    cropping = Cropping.asked(box, box_format, landmarks, margin)
    path, subject = Path(source), subject or FOLDER_FACTOR
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_file() and path.suffix.lower() == ".npz":
        if pattern is not None:
            raise InputError(f"A pattern names the parts of file paths, and {path} has none.")
        data, folder = _read_npz(path), None
    else:
        data, folder = _list_files(path, pattern), path if path.is_dir() else path.parent

    if labels is not None:
        table = read_labels(Path(labels), NameIndex(data.names, folder), len(data), encoding)
        if both := [name for name in table if name in data.labels]:
            raise InputError(f"{labels} gives {listing(both)}, which the data already has.")
        data = replace(data, labels=data.labels.join(table))
    if pairs is not None:
        index = NameIndex(data.names, folder)
        data = replace(data, pairs=read_pairs(Path(pairs), index, subject, encoding))
    if cropping is not None:
        data = _cropped(data, cropping)
    if data.files is None:
        return data

    sub_folders = [name.partition("/")[0] if "/" in name else None for name in data.names]
    if labels is None and pattern is None and subject not in data.pairs and any(sub_folders):
        data = replace(data, labels=pd.DataFrame({subject: sub_folders}))
    size = None if image_size is None else height_and_width(image_size)
    return replace(data, images=load_pictures(data.files or [], size))


def _list_files(path: Path, pattern: str | None) -> Dataset:
    """Everything but the pixels, so that a mistake in a table shows before the slow part."""
    if path.is_file() and path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is not a folder, an image or an .npz file.")
    folder, files = (path, find_pictures(path)) if path.is_dir() else (path.parent, [path])
    if not files:
        raise InputError(f"{path} holds no images. Looked for {', '.join(sorted(SUFFIXES))}.")
    names = [file.relative_to(folder).as_posix() for file in files]
    labels = pd.DataFrame(index=range(len(names)))
    if pattern is not None:
        parsed = PathPattern(pattern)
        fitting = {name: row for name in names if (row := parsed.labels(name)) is not None}
        if not fitting:
            raise InputError(
                f"No image in {path} fits the pattern {pattern!r}. "
                f"Their paths look like {listing(names, limit=3)}."
            )
        if left_out := [name for name in names if name not in fitting]:
            message = f"Left out images that do not fit the pattern: {listing(left_out, limit=3)}."
            warnings.warn(message, InputWarning, stacklevel=3)
        names, labels = list(fitting), pd.DataFrame(list(fitting.values()), columns=parsed.factors)
    return Dataset(np.empty(len(names)), labels, names, files=[folder / name for name in names])


def _cropped(data: Dataset, cropping: Cropping) -> Dataset:
    """With regions for its files, and without the columns that gave them."""
    if data.files is None:
        raise InputError("Boxes and landmarks crop image files, and this is an array file.")
    regions = cropping.regions(data.labels, [Path(file) for file in data.files])
    if not (found := [region for region in regions if region]):
        raise InputError(f"No image has values for {listing(cropping.columns)}.")
    if left_out := [name for name, region in zip(data.names, regions, strict=True) if not region]:
        message = f"Left out images that have no box or landmarks: {listing(left_out, limit=3)}."
        warnings.warn(message, InputWarning, stacklevel=3)
    data = data[[region is not None for region in regions]]
    return replace(data, labels=data.labels.drop(columns=list(cropping.columns)), files=found)


def _read_npz(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if "images" not in arrays or arrays["images"].ndim < 2:
        raise InputError(
            f"{path} needs an array called 'images', with a row for each image. "
            f"It holds {listing(arrays)}."
        )
    images = arrays.pop("images")
    for name, array in arrays.items():
        if array.shape != (len(images),):
            raise InputError(
                f"In {path}, {name!r} has shape {array.shape}, but there are {len(images)} "
                "images. Each factor needs one label for each image."
            )
    names = arrays.pop("names", np.arange(len(images))).astype(str).tolist()
    return Dataset(images, pd.DataFrame(arrays, index=range(len(images))), names)
