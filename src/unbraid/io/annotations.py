"""What labelling tools and detectors write: COCO, MegaDetector, LabelMe, Pascal VOC and YOLO."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from unbraid.errors import InputError
from unbraid.io.cells import reading
from unbraid.io.frames import as_text
from unbraid.io.limits import MAX_TABLE_BYTES, check_limit
from unbraid.io.names import ABSENT, NameIndex
from unbraid.io.spelling import tidy

CATEGORY = "category"
_CONFIDENT = 0.2  # MegaDetector's makers suggest it.
_INDIVIDUALS = ("identity", "individual", "individual_id", "name")
_CLASS_LISTS = ("classes.txt", "obj.names", "labels.txt")
_YOLO_ROW = re.compile(r"\d+(\s+-?[\d.]+(e-?\d+)?){4,}")
_PEEK = 4096


class Box(NamedTuple):
    """Its corners are in a picture of ``width`` and ``height``, or else in pixels."""

    file: str
    xmin: Any
    ymin: Any
    xmax: Any
    ymax: Any
    width: Any = None
    height: Any = None
    category: Any = None
    individual: Any = None


def is_annotation(path: Path) -> bool:
    """By its name and its start. A file that cannot be read is none."""
    if path.suffix.lower() not in _READERS:
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_PEEK).decode("utf-8-sig", "ignore").strip()
        if path.suffix.lower() == ".json" and start[:1] == "{":
            found = _parsed(path)
            return "shapes" in found or isinstance(found.get("images"), list)
    except (OSError, ValueError):
        return False
    if path.suffix.lower() == ".txt":
        return bool(_YOLO_ROW.fullmatch(start.partition("\n")[0].strip()))
    return "<annotation" in start and "<object" in start


def annotations_among(folder: Path, others: Sequence[str], images: Sequence[str]) -> list[Path]:
    """Of the files below a folder that are no images. YOLO's must have a picture's name."""
    stems = {PurePosixPath(name).stem for name in images}
    paths = (folder / name for name in others)
    return [x for x in paths if (x.suffix != ".txt" or x.stem in stems) and is_annotation(x)]


def read_annotations(paths: Sequence[Path], index: NameIndex, subject: str) -> pd.DataFrame:
    """As `read_labels` gives a table, with a row for each box."""
    boxes = []
    for path in paths:
        with reading(path, AttributeError):
            check_limit(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
            found = _READERS[path.suffix.lower()](path)
            boxes += [each._replace(file=index.nearest(each.file, path)) for each in found]
    if not boxes:
        raise InputError(f"{paths[0]} holds no boxes.")
    rows = index.rows([*enumerate((box.file for box in boxes), start=1)], paths[0])
    table = (
        pd.DataFrame(boxes, rows, dtype=object).drop(columns="file").drop(ABSENT, errors="ignore")
    )
    table = table.map(lambda cell: tidy(as_text(cell)) or None).dropna(axis=1, how="all")
    if CATEGORY in table and table[CATEGORY].nunique() < 2:
        del table[CATEGORY]  # It says what kind of thing they all are.
    return table.rename(columns={"individual": subject})


def _parsed(path: Path) -> Any:
    check_limit(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    return json.loads(path.read_bytes())


def _json(path: Path) -> Iterator[Box]:
    found = _parsed(path)
    if "shapes" in found:
        return _labelme(found, path)
    return _coco(found) if "annotations" in found else _megadetector(found)


def _coco(found: dict[str, Any]) -> Iterator[Box]:
    images = {each["id"]: each for each in found["images"]}
    names = {each["id"]: each["name"] for each in found.get("categories", [])}
    for each in found["annotations"]:
        if each.get("bbox") and not each.get("iscrowd"):
            image, (x, y, width, height) = images[each["image_id"]], each["bbox"]
            about = each | (each.get("attributes") or {})
            who = next((about[key] for key in _INDIVIDUALS if key in about), None)
            size, kind = (image.get("width"), image.get("height")), each.get("category_id")
            corners = x, y, x + width, y + height
            yield Box(image["file_name"], *corners, *size, names.get(kind, kind), who)


def _megadetector(found: dict[str, Any]) -> Iterator[Box]:
    """Its animals. The people and vehicles that it finds are there to be left out."""
    names = found.get("detection_categories", {"1": "animal"})
    for image in found["images"]:
        for each in image.get("detections") or []:
            if each["conf"] >= _CONFIDENT and names.get(each["category"]) == "animal":
                x, y, width, height = each["bbox"]
                yield Box(image["file"], x, y, x + width, y + height, 1, 1)


def _labelme(found: dict[str, Any], path: Path) -> Iterator[Box]:
    for shape in found["shapes"]:
        xs, ys = zip(*shape["points"], strict=True)
        if shape.get("shape_type") == "circle":  # Its centre, and a point on it.
            radius = abs(complex(xs[1] - xs[0], ys[1] - ys[0]))
            xs, ys = ((each[0] - radius, each[0] + radius) for each in (xs, ys))
        if shape.get("shape_type") not in ("point", "line"):
            size = found.get("imageWidth"), found.get("imageHeight")
            name = found.get("imagePath") or path.stem
            yield Box(name, min(xs), min(ys), max(xs), max(ys), *size, shape.get("label"))


def _voc(path: Path) -> Iterator[Box]:
    root = ElementTree.parse(path).getroot()
    size = root.findtext("size/width"), root.findtext("size/height")
    for each in root.iterfind("object"):
        left, top, right, bottom = (each.findtext(f"bndbox/{name}") for name in Box._fields[1:5])
        name = root.findtext("filename") or path.stem
        yield Box(name, left, top, right, bottom, *size, each.findtext("name"))


def _yolo(path: Path) -> Iterator[Box]:
    """A class, and then a centre and a size with perhaps a confidence, or an outline."""
    lists = (folder / name for folder in [*path.parents][:3] for name in _CLASS_LISTS)
    listed = next((x.read_text("utf-8-sig").splitlines() for x in lists if x.is_file()), [])
    for kind, *cells in filter(None, map(str.split, path.read_text("utf-8-sig").splitlines())):
        values = [*map(float, cells)]
        xs, ys = values[::2], values[1::2]
        if len(values) < 6:
            xs, ys = ([at[0] - at[1] / 2, at[0] + at[1] / 2] for at in (xs, ys))
        name = listed[int(kind)] if int(kind) < len(listed) else kind
        yield Box(path.stem, min(xs), min(ys), max(xs), max(ys), 1, 1, name)


_READERS: dict[str, Callable[[Path], Iterator[Box]]] = {".json": _json, ".xml": _voc, ".txt": _yolo}
