"""Labels files: a column of file names, and a column for each factor."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.errors import InputError, listing
from unbraid.io.cells import Row, columns_of, heading_key, read_rows
from unbraid.io.names import ABSENT, NameIndex
from unbraid.io.spelling import tidy

FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "query")


def read_labels(
    path: Path, index: NameIndex, encoding: str | None, *, several: bool = False
) -> pd.DataFrame:
    """Indexed by the image that each row names. Cells stay text, and only empty ones are unknown.

    An image may have ``several`` rows that differ, as it does where each has a box.
    """
    rows = read_rows(path, encoding, names_files)
    start = next((i for i, row in enumerate(rows) if any(map(names_files, row.cells))), None)
    if start is None:
        raise InputError(
            f"{path} has no column of file names. Head it with one of {listing(FILE_COLUMNS)}."
        )
    header, body = rows[start], rows[start + 1 :]
    columns = columns_of(path, header, body)
    files = columns.pop(next(filter(names_files, columns)))
    if not columns or not body:
        raise InputError(f"{path} holds no labels. It needs a row per image, a column per factor.")

    images = index.rows([(row.number, row.cells[files]) for row in body], path)
    cells = np.empty((len(body), len(columns)), dtype=object)
    for place, column in enumerate(columns.values()):
        cells[:, place] = [tidy(row.cells[column]) or None for row in body]
    table = pd.DataFrame(cells, columns=list(columns)).set_axis(images)
    is_copy = table.set_axis(range(len(columns)), axis=1).reset_index().duplicated().to_numpy()
    kept = np.flatnonzero((table.index != ABSENT) & ~is_copy)
    if not several and len(again := kept[table.index[kept].duplicated()]):
        first, second = body[images.index(images[again[0]])], body[again[0]]
        raise InputError(
            f"Rows {first.number} and {second.number} of {path} give {second.cells[files]} "
            "different labels. If they are of different parts of it, give box=[...]."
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
