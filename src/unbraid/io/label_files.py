"""Labels files: a column of file names, and a column for each factor."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.errors import InputError, argument, listing
from unbraid.io.boxes import box_columns
from unbraid.io.cells import Row, columns_of, heading_key, read_rows
from unbraid.io.names import ABSENT, NameIndex
from unbraid.io.pictures import SUFFIXES
from unbraid.io.spelling import tidy

FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "query")
INDIVIDUAL = "MarkedIndividual.individualID"  # as Wildbook heads it
_FILE_HEADING = re.compile(r"(img|image|photo|picture|file)(file)?(path|name|id)?|.*mediaasset\d+")


def read_labels(
    path: Path, index: NameIndex, encoding: str | None, *, several: bool = False
) -> pd.DataFrame:
    """Indexed by the image that each row names. Cells stay text, and only empty ones are unknown.

    An image may have ``several`` rows that differ, as it does where each has a box.
    """
    rows = read_rows(path, encoding, lambda cell: _may_name_files(cell) or _is_picture(cell))
    headed = (i for i, row in enumerate(rows) if any(map(_may_name_files, row.cells)))
    above = (i - 1 for i, row in enumerate(rows) if i and any(map(_is_picture, row.cells)))
    if (start := next(headed, next(above, None))) is None or any(
        map(_is_picture, rows[start].cells)
    ):
        raise InputError(
            f"{path} has no column of file names. Head it with one of {listing(FILE_COLUMNS)}."
        )
    header, body = _from_wildbook(rows[start], rows[start + 1 :])
    columns = columns_of(path, header, body)
    # Of those whose headings might name files, or else of all, it is the one whose cells do.
    likely = [name for name in columns if _may_name_files(name)] or [*columns]
    shares = {
        name: index.share_found([row.cells[columns[name]] for row in body]) for name in likely
    }
    suffixed = {
        name: any(_is_picture(row.cells[columns[name]]) for row in body[:5]) for name in likely
    }
    files = columns.pop(
        max(likely, key=lambda x: (shares[x] > 0, suffixed[x], shares[x], names_files(x)))
    )
    is_wildlife = {"image_id", "identity"} <= {*columns}
    for name in filter(_may_name_files, likely):
        if name in columns and len({row.cells[columns[name]] for row in body}) == len(body) > 1:
            del columns[name]  # Another name for the file.
    if is_wildlife:
        columns, body = _from_wildlife_datasets(columns, body)
    if not columns or not body:
        raise InputError(f"{path} holds no labels. It needs a row per image, a column per factor.")

    images = index.rows([(row.number, row.cells[files]) for row in body], path)
    cells = np.empty((len(body), len(columns)), dtype=object)
    for place, column in enumerate(columns.values()):
        cells[:, place] = [tidy(row.cells[column]) or None for row in body]
    table = pd.DataFrame(cells, columns=list(columns)).set_axis(images)
    is_copy = table.set_axis(range(len(columns)), axis=1).reset_index().duplicated().to_numpy()
    kept = np.flatnonzero((table.index != ABSENT) & ~is_copy)
    if not (several or box_columns(columns)) and len(again := kept[table.index[kept].duplicated()]):
        first, second = body[images.index(images[again[0]])], body[again[0]]
        raise InputError(
            f"Rows {first.number} and {second.number} of {path} give {second.cells[files]} "
            f"different labels. If they are of different parts of it, give {argument('box', ...)}."
        )
    return table.iloc[kept]


def read_labels_in_order(
    path: Path, n_rows: int, subject: str, encoding: str | None
) -> pd.DataFrame | None:
    """For an array with no names. None if the table has a column of row numbers to join by."""
    rows = read_rows(path, encoding, bool, spaces=False)
    headings = (part for row in rows for cell in row.cells for part in (cell, cell.split(" ")[0]))
    if any(map(names_files, headings)):
        return None
    if len(rows) == n_rows and all(re.fullmatch(r"-?[\d.]+", " ".join(r.cells)) for r in rows):
        rows = [Row(0, [subject]), *rows]  # As numpy.savetxt writes labels.
    if len(rows) != n_rows + 1:
        raise InputError(
            f"{path} has {len(rows)} rows that are not empty. It needs a header and a row for "
            f"each of the array's {n_rows} rows, or a column headed 'file' with row numbers from 0."
        )
    columns = columns_of(path, rows[0], rows[1:])
    cells = {name: [tidy(row.cells[i]) or None for row in rows[1:]] for name, i in columns.items()}
    return pd.DataFrame(cells)


def names_files(heading: str) -> bool:
    return heading_key(heading) in FILE_COLUMNS


def _may_name_files(heading: str) -> bool:
    return names_files(heading) or bool(_FILE_HEADING.fullmatch(heading_key(heading)))


def _is_picture(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES and not re.search(r"[,;|\t]", cell)


def _from_wildbook(header: Row, body: list[Row]) -> tuple[Row, list[Row]]:
    """Its sheets have a row for each encounter, with a column for each of its pictures."""
    assets = [
        at for at, x in enumerate(header.cells) if re.fullmatch(r"Encounter\.mediaAsset\d+", x)
    ]
    if not assets:
        return header, body
    who = [at for at, x in enumerate(header.cells) if x.endswith(".individualID")][:1]
    rows = [
        Row(number, [cells[asset], str(number), *(cells[at] for at in who)])
        for number, cells in body
        for asset in assets
        if cells[asset]
    ]
    return Row(header.number, ["file", "encounter", *[INDIVIDUAL] * len(who)]), rows


def _from_wildlife_datasets(
    columns: dict[str, int], body: list[Row]
) -> tuple[dict[str, int], list[Row]]:
    """Its tables call an animal with no name "unknown", and hold much that is no label."""
    for _, cells in body:
        if cells[columns["identity"]] == "unknown":
            cells[columns["identity"]] = ""
    counts = {name: len({row.cells[at] for row in body} - {""}) for name, at in columns.items()}
    kept = [
        x for x in columns if x in ("identity", "bbox", "date") or 1 < counts[x] <= len(body) / 2
    ]
    return {name: columns[name] for name in kept if name not in ("keypoints", "segmentation")}, body
