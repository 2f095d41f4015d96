"""The one reader: a folder, an array file or a table, with its labels and pairs."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from unbraid.errors import InputError, InputWarning, check_choice, listing
from unbraid.io import arrays, cells, folders, pictures
from unbraid.io.annotations import CATEGORY, annotations_among, read_annotations
from unbraid.io.dataset import Dataset
from unbraid.io.decoding import Region, Rules
from unbraid.io.dividing import Processes, signature
from unbraid.io.label_files import INDIVIDUAL, read_labels, read_labels_in_order
from unbraid.io.labels import Label, check_placeholders, is_among
from unbraid.io.names import NameIndex
from unbraid.io.pair_files import read_pairs
from unbraid.io.regions import Cropping
from unbraid.io.spelling import one_spelling
from unbraid.io.vectors import read_vectors

FOLDER_FACTOR = "identity"
# The column of answers in the tables that we write, and the others by which each is known.
_REVIEWED = {"names": ("subject", "candidate"), "groups": ("group",)}
Unknown: TypeAlias = Label | Sequence[Label] | Mapping[str, Label | Sequence[Label]]


def read(
    source: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    pattern: str | None = None,
    pairs: str | os.PathLike[str] | None = None,
    factors: Sequence[str] | None = None,
    subject: str | None = None,
    skip_bad: bool = False,
    image_size: pictures.ImageSize | None = None,
    encoding: str | None = None,
    box: Sequence[str] | None = None,
    box_format: str | None = None,
    landmarks: Sequence[str] | None = None,
    margin: float = 0.0,
    pixel_range: Sequence[float] | None = None,
    pad: bool = False,
    box_unit: str | None = None,
    unknown: Unknown | None = None,
    columns: Sequence[str] | None = None,
    world: Processes | None = None,
) -> Dataset:
    """Read images and what is known about them.

    Parameters
    ----------
    source
        A folder of images, one image, an array file (``.npz``, ``.npy``, ``.mat`` or IDX), a
        folder of IDX files, or a table of vectors.
    labels
        A table with a column of file names and a column per factor, or one array of labels. Or
        annotations, as a file or a folder: COCO, MegaDetector, LabelMe, Pascal VOC or YOLO. By
        default a folder's ``metadata`` table or its annotations, or the IDX file of labels beside
        one of images.
    pattern
        The labels' places in each path, such as ``'{identity}/{_}_{pose}.png'``. Files that do
        not fit are left out, with a warning.
    pairs
        A table with two columns of file names, and optionally ``match`` and ``factor``; or LFW's
        ``pairs.txt``.
    factors
        The factors to keep; by default all. In a table of vectors, these columns are labels even
        if they hold numbers.
    subject
        The factor that sub-folders, unnamed arrays of labels and pairs with no ``factor`` stand
        for: ``identity`` unless given. Sub-folders count only when nothing else gives labels, and
        there are no pairs for that factor.
    skip_bad
        Whether to leave out images that are unreadable or absent, with their labels and pairs.
    image_size
        The size to read image files at. By default their median, at most 128 pixels a side.
    encoding
        The tables' text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    box, box_format
        Four columns of the labels that give a part of an image, a crop for each row: two corners
        (``"xyxy"``), the top left corner and the size (``"xywh"``), or the centre and the size
        (``"cxcywh"``). By default their names tell. Columns with a box's names, or one such as
        ``bbox`` with four numbers in each cell, are used unasked.
    landmarks
        Columns of x, y, x, y and so on. Each image is centred on these points, scaled by their
        spread, and turned so that the second lies straight to the right of the first.
    margin
        Added on every side of a box or of the landmarks' square, as a share of its size.
    pixel_range
        The values that stand for black and white in files of more than 8 bits. By default they
        are measured, once for the whole set.
    pad
        Whether a picture of another shape is padded with black, and not cropped.
    box_unit
        That of boxes and landmarks: ``"pixels"``, the default, or a ``"fraction"`` or ``"percent"``
        of the image's width and height.
    unknown
        Labels that mean that the value is not known: a list, or a list for each factor by name.
    columns
        The columns of a table that make the vector. They may have wildcards, as in ``"Cells_*"``,
        and ``"!dose"`` keeps one out.
    world
        What `distributed` gives, if every process makes this call. They then divide the decoding.
    """
    cropping = {"box": box, "box_format": box_format, "landmarks": landmarks, "box_unit": box_unit}
    size = None if image_size is None else pictures.height_and_width(image_size)
    ends = None if pixel_range is None else pictures.checked_range(pixel_range)
    data = survey(
        source,
        labels,
        pattern,
        pairs,
        factors,
        subject,
        encoding,
        columns=columns,
        skip_bad=skip_bad,
        unknown=[] if unknown is None else unknown,
        margin=margin,
        **cropping,
    )
    data = replace(data, rules=Rules(ends, bool(pad), data.rules.cropped))
    # Pixels come last, so that a mistake in a table shows before the slow part.
    return data if data.files is None else _with_pixels(data, size, skip_bad, world)


def survey(
    source: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    pattern: str | None = None,
    pairs: str | os.PathLike[str] | None = None,
    factors: Sequence[str] | None = None,
    subject: str | None = None,
    encoding: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    skip_bad: bool = False,
    unknown: Unknown | None = None,
    **regions: Any,
) -> Dataset:
    """`read`, but image files are only listed. Where there are ``files``, ``images`` is blank."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"read takes one path; got a {type(source).__name__}.")
    path, subject, cropping = Path(source), subject or FOLDER_FACTOR, Cropping.asked(**regions)
    factors = [factors] if isinstance(factors, str) else factors
    columns = [columns] if isinstance(columns, str) else columns
    find_labels = labels is None and pattern is None and (cropping.is_asked or factors != [])
    with cells.reading(path):
        data = _open(path, subject, factors or [], columns, encoding, find_labels)

    folder = None if data.files is None else path if path.is_dir() else path.parent
    if pattern is not None:
        if folder is None:
            raise InputError(f"A pattern names the parts of file paths, and {path} has none.")
        data = folders.labelled_by_pattern(data, pattern)
    index, table = NameIndex(data.names, folder, skip_absent=skip_bad), None
    marked = annotations_among(path, [*data.skipped], data.names) if path.is_dir() else []
    if labels is not None:
        table = _labels(data, Path(labels), index, subject, encoding, cropping.is_asked)
    elif (
        folder is not None and pattern is None and (find_labels or folders.has_boxes(data, folder))
    ):
        data, table = folders.metadata_of(
            data, folder, encoding, skip_absent=skip_bad, several=cropping.is_asked
        )
    if marked and table is None:
        table = read_annotations(marked, index, subject)
    elif marked and table is not None and not cropping.within([*table]):
        message = f"The boxes in {listing(map(str, marked), 3)} are not used, since a table is."
        warnings.warn(f"{message} To crop by them, use `unbraid crop`.", InputWarning, stacklevel=3)
    data = replace(data, skipped=data.skipped | index.absent)
    if table is not None:
        data = _labelled(*_as_reviewed(data, table, subject))
    if pairs is not None:
        index, known = NameIndex(data.names, folder, skip_absent=skip_bad), data.labels.columns
        usual = one_spelling([subject], [*known])[subject]
        listed = read_pairs(Path(pairs), index, [usual, *known], encoding)
        data = replace(data, pairs=listed, skipped=data.skipped | index.absent)
    if region := cropping.within([*data.labels] if folder else []):
        data = _cropped(data, region)
    says_nothing = find_labels if table is None else not {*data.labels} - {CATEGORY}
    if folder is not None and says_nothing and subject not in data.pairs:
        by_folder = folders.labelled_by_sub_folder(data, subject)
        is_told = subject in by_folder.labels and by_folder.labels[subject].nunique() > 1
        if region and not is_told:  # Each kind of box is then a subject.
            by_folder = replace(data, labels=data.labels.rename(columns={CATEGORY: subject}))
        data = by_folder
    data = data.with_factors(factors)
    return data if unknown is None else _with_unknown(data, unknown)


def is_data(file: Path) -> bool:
    """Whether `read` takes a file of this name."""
    return arrays.is_array_file(file) or file.suffix.lower() in {
        *cells.SUFFIXES,
        *pictures.SUFFIXES,
    }


def _open(
    path: Path,
    subject: str,
    factors: Sequence[str],
    columns: Sequence[str] | None,
    encoding: str | None,
    find_labels: bool,
) -> Dataset:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_file() and arrays.is_array_file(path):
        return arrays.read_array_file(path, subject, find_labels=find_labels)
    if path.is_file() and path.suffix.lower() in cells.SUFFIXES:
        return read_vectors(path, [*factors, subject], columns, encoding)
    if data := folders.list_images(path):
        return data
    if not path.is_dir():
        raise InputError(
            f"{path} is not a folder, an image, an array file (.npz, .npy, .mat or IDX) or a "
            "table. If it is an archive, unpack it."
        )
    others = [path / name for name in data.skipped]
    if idx := [file for file in others if arrays.is_idx(file) and "images" in file.name]:
        idx = [file for file in idx if file.suffix != ".gz" or file.with_suffix("") not in idx]
        return _joined({f: arrays.read_array_file(f, subject, find_labels=True) for f in idx})
    raise InputError(
        f"{path} holds no images. Looked for {', '.join(sorted(pictures.SUFFIXES))}"
        + (f", and found {listing(data.skipped, limit=3)}." if others else ".")
    )


def _joined(parts: dict[Path, Dataset]) -> Dataset:
    """The largest part comes first, which puts a training file before its test file."""
    if len({part.images.shape[1:] for part in parts.values()}) > 1:
        raise InputError(f"{listing(map(str, parts))} differ in image size. Give one of them.")
    files = sorted(parts, key=lambda file: -len(parts[file]))
    return Dataset(
        np.concatenate([parts[file].images for file in files]),
        pd.concat([parts[file].labels for file in files], ignore_index=True),
        [f"{file.name}/{row}" for file in files for row in parts[file].names],
    )


def _labels(
    data: Dataset, path: Path, index: NameIndex, subject: str, encoding: str | None, several: bool
) -> pd.DataFrame:
    """Indexed by row of the data."""
    table, inside = None, sorted(path.rglob("*.*")) if path.is_dir() else [path]
    if data.files and (marked := annotations_among(Path(), [*map(str, inside)], data.names)):
        return read_annotations(marked, index, subject)
    if arrays.is_single_array(path):
        if data.files is not None:
            raise InputError(f"{path} does not say which file each label is of. Give a table.")
        column = arrays.label_column(path, subject, arrays.read_array(path), len(data))
        table = pd.DataFrame({subject: column})
    elif all(name == str(row) for row, name in enumerate(data.names)):
        table = read_labels_in_order(path, len(data), subject, encoding)
    table = read_labels(path, index, encoding, several=several) if table is None else table
    table = table.rename(columns={INDIVIDUAL: subject})
    if both := [name for name in table if name in data.labels]:
        raise InputError(f"{path} gives {listing(both)}, which the data already has.")
    return table


def _as_reviewed(data: Dataset, table: pd.DataFrame, subject: str) -> tuple[Dataset, pd.DataFrame]:
    """Of a table that ``identify`` or ``cluster`` wrote, only the answers are labels."""
    for kind, (answer, *marks) in _REVIEWED.items():
        others = {*table} - {answer, "encounter"}
        if answer in table and (others >= {*marks} if marks else not others):
            kept = table.loc[:, table.columns.isin([answer, "encounter"])]
            return replace(data, reviewed=kind), kept.rename(columns={answer: subject})
    return data, table


def _labelled(data: Dataset, table: pd.DataFrame) -> Dataset:
    """An image with several rows is there once for each: a.png#1, a.png#2 and so on."""
    labels = data.labels.join(table)
    data = replace(data, listed=data.labels.index.isin(table.index))
    if not labels.index.is_unique:
        seen, counts = Counter[int](), Counter(labels.index)
        data, names = data[labels.index.to_numpy()], []
        for row, name in zip(labels.index, data.names, strict=True):
            seen[row] += 1
            names.append(f"{name}#{seen[row]}" if counts[row] > 1 else name)
        data = replace(data, names=names)
    return replace(data, labels=labels.reset_index(drop=True))


def _with_unknown(data: Dataset, unknown: Unknown) -> Dataset:
    """With those labels missing, and a warning of any others that seem to stand for none."""
    labels, n_found = data.labels.copy(), 0
    by_factor = unknown if isinstance(unknown, Mapping) else dict.fromkeys(labels.columns, unknown)
    for name, values in by_factor.items():
        check_choice("factor", name, list(labels))
        if len(listed := np.atleast_1d(np.asarray(values, dtype=object))):
            found = is_among(labels[name], listed)
            labels[name], n_found = labels[name].astype(object).mask(found), n_found + found.sum()
    if np.size(np.asarray(unknown, dtype=object)) and not n_found:
        warnings.warn(f"No label is among the unknown ones, {unknown}.", InputWarning, stacklevel=3)
    for name in labels.columns:
        check_placeholders(name, labels[name])
    return replace(data, labels=labels)


def _cropped(data: Dataset, cropping: Cropping) -> Dataset:
    """With regions for its files, and without the columns that gave them."""
    if data.files is None:
        raise InputError("Boxes and landmarks crop image files, and this is an array file.")
    regions = cropping.regions(data.labels, [Path(file) for file in data.files])
    if not (found := [region for region in regions if isinstance(region, Region)]):
        raise InputError(f"No image has values for {listing(cropping.columns)}.")
    data = data.without(
        {n: x for n, x in zip(data.names, regions, strict=True) if isinstance(x, str)}
    )
    unused = [
        name for name in data.labels.columns if name.casefold() in ("confidence", "conf", "score")
    ]
    labels = data.labels.drop(columns=[*cropping.used(data.labels.columns), *unused])
    return replace(data, labels=labels, files=found, rules=Rules(cropped=True))


def _with_pixels(
    data: Dataset, size: tuple[int, int] | None, skip_bad: bool, world: Processes | None
) -> Dataset:
    if world:
        world.check_same(partial(signature, data))
    files = data.files or []
    chosen = size or pictures.usual_size(files)
    rules = replace(data.rules, pixel_range=data.rules.pixel_range or pictures.usual_range(files))
    pixels, reasons = pictures.decode_pictures(files, chosen, None, rules, world)
    if reasons:
        if len(reasons) == len(data) or not skip_bad:
            raise pictures.unreadable(files, reasons, can_skip=len(reasons) < len(data))
        data = data.without({data.names[row]: why for row, why in reasons.items()})
        if size is None and pictures.usual_size(data.files or []) != chosen:
            # The bad files had a say in the size.
            return _with_pixels(data, size, skip_bad, world)
    return replace(data, images=pixels, rules=rules)
