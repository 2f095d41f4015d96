"""Labels files: a column of file names, and a column for each factor."""

from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data.grids import Row, columns_of, heading_key, read_rows
from unbraid.data.names import NameIndex
from unbraid.errors import InputError, listing

FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath")


def read_labels(
    path: Path, index: NameIndex, n_images: int, encoding: str | None, *, nameless: bool = False
) -> pd.DataFrame:
    """A row per image, joined by name. Cells stay text, and only empty ones are unknown.

    The rows of a ``nameless`` array may instead be given in order, all of them.
    """
    rows = read_rows(path, encoding, bool if nameless else _names_files)
    start = next((i for i, row in enumerate(rows) if file_column(row) is not None), None)
    if start is None and nameless:
        return _in_order(path, rows, n_images)
    if start is None:
        raise InputError(
            f"{path} has no column of file names. Head it with one of {listing(FILE_COLUMNS)}."
        )
    header, body = rows[start], rows[start + 1 :]
    files = file_column(header) or 0
    columns = columns_of(path, header, body)
    del columns[header.cells[files]]
    if not columns or not body:
        raise InputError(f"{path} holds no labels. It needs a row per image, a column per factor.")

    labels = np.full((n_images, len(columns)), None, dtype=object)
    source: dict[int, int] = {}
    images = index.rows([(row.number, row.cells[files]) for row in body], path)
    for image, row in zip(images, body, strict=True):
        values = [row.cells[column] or None for column in columns.values()]
        if source.setdefault(image, row.number) != row.number and values != list(labels[image]):
            raise InputError(
                f"Rows {source[image]} and {row.number} of {path} give "
                f"{row.cells[files]} different labels."
            )
        labels[image] = values
    return pd.DataFrame(labels, columns=list(columns))


def file_column(header: Row) -> int | None:
    return next((i for i, cell in enumerate(header.cells) if _names_files(cell)), None)


def _names_files(heading: str) -> bool:
    return heading_key(heading) in FILE_COLUMNS


def _in_order(path: Path, rows: list[Row], n_images: int) -> pd.DataFrame:
    if len(rows) != n_images + 1:
        raise InputError(
            f"{path} has {len(rows)} rows that are not empty. It needs a header and a row for "
            f"each of the {n_images} images, or a column headed 'file' with row numbers from 0."
        )
    columns = columns_of(path, rows[0], rows[1:])
    return pd.DataFrame({n: [row.cells[i] or None for row in rows[1:]] for n, i in columns.items()})
