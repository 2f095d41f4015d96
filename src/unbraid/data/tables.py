"""Labels files and pairs files, as spreadsheets save them."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.data.pictures import SUFFIXES
from unbraid.errors import InputError, listing

FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath")
MATCH_FLAGS = {
    **dict.fromkeys(["1", "1.0", "true", "same", "yes"], True),
    **dict.fromkeys(["0", "0.0", "-1", "-1.0", "false", "different", "no"], False),
}
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Row(NamedTuple):
    """A row that is not empty, and its number as an editor or spreadsheet shows it."""

    number: int
    cells: list[str]


class Pair(NamedTuple):
    """A row of a pairs file. ``match`` and ``factor`` are None where it has no such column."""

    number: int
    first: str
    second: str
    match: bool | None
    factor: str | None


class NameIndex:
    """Finds the image that a table's cell names.

    A cell may hold the path within the folder, the path from the folder's parent, the absolute
    path, or a bare file name that no other image has.
    """

    def __init__(self, names: Sequence[str], folder: Path | None = None) -> None:
        paths = [portable_path(name) for name in names]
        counts = Counter(path.name for path in paths)
        self._rows = {
            PurePosixPath(path.name): row
            for row, path in enumerate(paths)
            if counts[path.name] == 1
        }
        roots = [] if folder is None else [folder.resolve().name, str(folder.absolute())]
        for root in map(portable_path, [*roots, ""]):
            self._rows.update({root / path: row for row, path in enumerate(paths)})

    def rows(self, cells: Sequence[tuple[int, str]], table: Path) -> list[int]:
        """The image for each (row number, cell); an error that names every row without one."""
        missing = [f"row {n}: {cell}" for n, cell in cells if portable_path(cell) not in self._rows]
        if missing:
            raise InputError(f"{table} names images that are not in the data: {listing(missing)}.")
        return [self._rows[portable_path(cell)] for _, cell in cells]


def portable_path(text: str) -> PurePosixPath:
    """One spelling for a path, whichever system wrote it."""
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


def locate(name: str, folder: Path) -> Path:
    """The file that a table's cell names, however the disk spells its accents."""
    portable = str(portable_path(name))
    spellings = [folder / text for text in (name, portable, unicodedata.normalize("NFD", portable))]
    return next((path for path in spellings if path.exists()), spellings[1])


def read_labels(path: Path, index: NameIndex, n_images: int, encoding: str | None) -> pd.DataFrame:
    """A row per image, joined by name. Cells stay text, and only empty ones are unknown."""
    rows = _read_rows(path, encoding, lambda cell: _key(cell) in FILE_COLUMNS)
    start = next((i for i, row in enumerate(rows) if _file_column(row) is not None), None)
    if start is None:
        raise InputError(
            f"{path} has no column of file names. Head it with one of {listing(FILE_COLUMNS)}."
        )
    header, body = rows[start], rows[start + 1 :]
    file_column = _file_column(header) or 0
    columns = _columns(path, header, body)
    del columns[header.cells[file_column]]
    if not columns or not body:
        raise InputError(f"{path} holds no labels. It needs a row per image, a column per factor.")

    labels = np.full((n_images, len(columns)), None, dtype=object)
    source: dict[int, int] = {}
    images = index.rows([(row.number, row.cells[file_column]) for row in body], path)
    for image, row in zip(images, body, strict=True):
        values = [row.cells[column] or None for column in columns.values()]
        if source.setdefault(image, row.number) != row.number and values != list(labels[image]):
            raise InputError(
                f"Rows {source[image]} and {row.number} of {path} give "
                f"{row.cells[file_column]} different labels."
            )
        labels[image] = values
    return pd.DataFrame(labels, columns=list(columns))


def read_pair_rows(path: Path, encoding: str | None = None) -> list[Pair]:
    """Two columns of file names, and optionally ``match`` and ``factor`` under those headings."""
    # The images of an array file are named by their row numbers.
    rows = _read_rows(path, encoding, lambda cell: _is_file_name(cell) or cell.isdecimal())
    with_files = (i for i, row in enumerate(rows) if any(map(_is_file_name, row.cells)))
    with_numbers = (i for i, row in enumerate(rows) if sum(map(str.isdecimal, row.cells)) >= 2)
    start = next(chain(with_files, with_numbers), None)
    if start is None:
        raise InputError(f"{path} holds no pairs. Each row needs the names of two image files.")
    body = rows[start:]
    if start and sum(map(bool, rows[start - 1].cells)) >= 2:
        named = _columns(path, rows[start - 1], body)
    else:
        numbered = [f"column {i + 1}" if cell else "" for i, cell in enumerate(body[0].cells)]
        named = _columns(path, Row(0, numbered), body)
    columns = {name.casefold(): column for name, column in named.items()}
    match, factor = columns.pop("match", None), columns.pop("factor", None)
    if len(columns) != 2:
        raise InputError(
            f"{path} must have two columns of file names, and may have columns headed 'match' "
            f"and 'factor'. Its other columns are {listing(columns)}."
        )
    first, second = columns.values()
    return [
        Pair(
            number,
            cells[first],
            cells[second],
            None if match is None else _flag(cells[match], number, path),
            None if factor is None else cells[factor] or None,
        )
        for number, cells in body
    ]


def read_pairs(
    path: Path, index: NameIndex, default_factor: str, encoding: str | None
) -> dict[str, NDArray[np.int64]]:
    """For each factor, (n, 3): two row numbers and whether they match."""
    pairs = read_pair_rows(path, encoding)
    cells = [(pair.number, name) for pair in pairs for name in (pair.first, pair.second)]
    flags = [pair.match is not False for pair in pairs]
    table = np.column_stack([np.reshape(index.rows(cells, path), (-1, 2)), flags])
    factors = np.array([pair.factor or default_factor for pair in pairs])
    return {name: table[factors == name] for name in dict.fromkeys(factors.tolist())}


def _read_rows(path: Path, encoding: str | None, is_landmark: Callable[[str], bool]) -> list[Row]:
    """Trimmed cells, with every row as wide as the widest."""
    try:
        if path.suffix.lower() == ".xlsx":
            sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False)
            grid = sheet.to_numpy().tolist()
        else:
            grid = _split(_read_text(path, encoding), is_landmark)
    except (OSError, ValueError, LookupError, csv.Error, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from error
    width = max(map(len, grid), default=0)
    rows = [
        Row(number, [_clean(cell) for cell in cells] + [""] * (width - len(cells)))
        for number, cells in enumerate(grid, start=1)
    ]
    return [row for row in rows if any(row.cells)]


def _read_text(path: Path, encoding: str | None) -> str:
    # Left to guess from statistics, the library takes short UTF-8 tables for Korean or Cyrillic.
    # Shown one character, it goes by the byte-order mark, and then by what decodes.
    allowed = [encoding] if encoding else _USUAL_ENCODINGS
    text = charset_normalizer.from_path(path, steps=1, chunk_size=1, cp_isolation=allowed).best()
    if text is None:
        raise ValueError(f"it is not text in {' or '.join(allowed)}; give its encoding")
    return str(text)


def _split(text: str, is_landmark: Callable[[str], bool]) -> list[list[str]]:
    """Split at whichever separator sets a landmark cell apart in the widest row."""

    def width(grid: list[list[str]]) -> int:
        marked = (cells for cells in grid if any(is_landmark(_clean(cell)) for cell in cells))
        return len(next(marked, []))

    readers = (
        csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        for separator in ",;\t|"
    )
    return max(map(list, readers), key=width)


def _columns(path: Path, header: Row, body: Sequence[Row]) -> dict[str, int]:
    """The position of each heading. A cell under no heading would be lost, so it is an error."""
    headings = [cell for cell in header.cells if cell]
    if repeated := [name for name, count in Counter(headings).items() if count > 1]:
        raise InputError(f"{path} has more than one column headed {listing(repeated)}.")
    first = next(i for i, heading in enumerate(header.cells) if heading)  # After any row index.
    for number, cells in body:
        for heading, cell in zip(header.cells[first:], cells[first:], strict=True):
            if cell and not heading:
                raise InputError(f"Row {number} of {path} has {cell!r} under no heading.")
    return {heading: i for i, heading in enumerate(header.cells) if heading}


def _file_column(row: Row) -> int | None:
    return next((i for i, cell in enumerate(row.cells) if _key(cell) in FILE_COLUMNS), None)


def _is_file_name(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES


def _flag(cell: str, number: int, path: Path) -> bool:
    if cell.casefold() not in MATCH_FLAGS:
        raise InputError(
            f"Row {number} of {path} has the match flag {cell!r}. "
            "Use 1/0, 1/-1, true/false, yes/no or same/different."
        )
    return MATCH_FLAGS[cell.casefold()]


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip()


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.casefold())
