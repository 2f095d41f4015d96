"""The cells of a table, as people and spreadsheets save it."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bs4.dammit import UnicodeDammit

from unbraid.errors import InputError, InputWarning, argument, listing
from unbraid.io import frames
from unbraid.io.formulas import unguarded
from unbraid.io.limits import MAX_CELLS, MAX_ROWS, MAX_TABLE_BYTES, check_limit
from unbraid.io.spelling import tidy

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", *frames.SUFFIXES)
_SAVETXT = re.compile(r"-?\d\.\d{18}e[+-]\d+")
_ROWS_TRIED = 100  # in choosing a sheet or a separator
# What the libraries that unpack and parse files raise on a damaged one.
_DAMAGE = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, SyntaxError, RuntimeError),
    *(csv.Error, zipfile.BadZipFile, zlib.error),
)


class Row(NamedTuple):
    """A row that is not empty, and its number as an editor or spreadsheet shows it."""

    number: int
    cells: list[str]


@contextmanager
def reading(path: Path, *more_errors: type[Exception]) -> Iterator[None]:
    """Reports a missing or damaged file as the user's to mend."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *more_errors)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path}: {reason}.") from error


def read_rows(
    path: Path,
    encoding: str | None,
    is_landmark: Callable[[str], bool],
    *,
    n_landmarks: int = 1,
    spaces: bool = True,
) -> list[Row]:
    """Trimmed cells, with every row as wide as the widest.

    The separator is the one that sets most landmarks, cells that the table must hold, apart. The
    sheet is the first that has ``n_landmarks`` in a row. ``spaces`` may be the separator.
    """
    rows, width = [], 0
    with reading(path):
        check_limit(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
        grid: Iterable[list[str]]
        if path.suffix.lower() == ".xlsx":
            grid = _sheet(path, lambda rows: _landmarks(rows, is_landmark) >= n_landmarks)
        elif path.suffix.lower() in frames.SUFFIXES:
            frame = frames.read_frame(path, encoding)
            check_limit(str(path), frame.size, MAX_CELLS, "cells")
            grid = [[*frame.columns], *frame.astype(object).map(frames.as_text).to_numpy().tolist()]
        else:
            _check_size(path)
            grid = _split(_text(path, encoding), is_landmark, spaces)
        for number, cells in enumerate(grid, start=1):
            width = max(width, len(cells), 1)
            check_limit(str(path), number * width, MAX_CELLS, "cells or more")
            if any(cleaned := [_clean(cell) for cell in cells]):
                rows.append(Row(number, cleaned))
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    return rows


def columns_of(path: Path, header: Row, body: Sequence[Row]) -> dict[str, int]:
    """The position of each heading. A cell under no heading would be lost, so it is an error."""
    header = Row(header.number, [*map(tidy, header.cells)])
    headings = [cell for cell in header.cells if cell]
    if repeated := [name for name, count in Counter(headings).items() if count > 1]:
        raise InputError(f"{path} has more than one column headed {listing(repeated)}.")
    first = header.cells.index(headings[0])  # After any row index.
    bare = [i for i, heading in enumerate(header.cells) if i > first and not heading]
    for number, cells in body:
        if stray := [cells[i] for i in bare if cells[i]]:
            raise InputError(f"Row {number} of {path} has {stray[0]!r} under no heading.")
    return {heading: i for i, heading in enumerate(header.cells) if heading}


def heading_key(heading: str) -> str:
    """One spelling for ``File Name``, ``file_name`` and the like."""
    return re.sub(r"[\s_-]", "", tidy(heading).casefold())


def _sheet(path: Path, fits: Callable[[Iterable[list[str]]], bool]) -> Iterator[list[str]]:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(f"Unpacked, {path}", unpacked, MAX_TABLE_BYTES, "bytes")
        sheets = [archive.read(x) for x in archive.namelist() if x.startswith("xl/worksheets/s")]
    import openpyxl  # It is slow to import, and few commands meet a workbook.

    # Only its slow way of reading knows which cells are merged.
    is_plain = not any(b"mergeCell " in each for each in sheets)
    with closing(openpyxl.load_workbook(path, read_only=is_plain, data_only=True)) as workbook:
        shown = [each for each in workbook.worksheets if each.sheet_state == "visible"]
        sheet, *others = [each for each in shown if fits(_cells(each))] or workbook.worksheets[:1]
        if others:
            left = listing(each.title for each in others)
            message = f"Of {path}, the sheet {sheet.title!r} is read, and not {left}."
            warnings.warn(message, InputWarning, stacklevel=2)
        if any(b"<f>" in each or b"<f " in each or b't="e"' in each for each in sheets):
            with closing(openpyxl.load_workbook(path, read_only=True)) as formulas:
                _check_values(sheet, formulas[sheet.title])
        yield from _cells(sheet)


def _cells(sheet: Any) -> Iterator[list[str]]:
    """A cell that is merged down a column has its value in each row."""
    above: dict[tuple[int, int], Any] = {}
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
    else:
        for block in sheet.merged_cells.ranges:
            value = sheet.cell(block.min_row, block.min_col).value
            above |= dict.fromkeys(block.left, value)
    for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        values = (above.get((number, at), cell) for at, cell in enumerate(row, start=1))
        yield ["" if cell is None else str(cell) for cell in values]


def _check_values(sheet: Any, formulas: Any) -> None:
    formulas.reset_dimensions()
    for shown, written in zip(sheet.iter_rows(), formulas.iter_rows(), strict=False):
        for cell, formula in zip(shown, written, strict=False):
            if cell.data_type == "e":
                raise ValueError(f"cell {cell.coordinate} holds the error {cell.value}")
            if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise ValueError(
                    f"cell {formula.coordinate} has a formula with no stored value; open it in a "
                    "spreadsheet, and save it again"
                )


def _check_size(path: Path) -> None:
    """By counting line ends and separators, which takes no memory."""
    counts = np.zeros(256, np.int64)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            counts += np.bincount(np.frombuffer(block, np.uint8), minlength=256)
    n_rows = int(counts[[*b"\n\r"]].max())
    check_limit(str(path), n_rows, MAX_ROWS, "rows")
    check_limit(str(path), n_rows + int(counts[[*b",;\t|"]].max()), MAX_CELLS, "cells")


def _text(path: Path, encoding: str | None) -> str:
    if encoding:
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    # By a byte-order mark, or else the first that decodes: statistics misread short tables.
    found = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    text, used = found.unicode_markup or "", found.original_encoding or ""
    if text and (found.contains_replacement_characters or not used.startswith(("utf", "cp1252"))):
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; give its encoding")
    if used == "cp1252":
        words = (word for word in re.split(r"[\s,;|]", text) if not word.isascii())
        warnings.warn(
            f"{path} is not UTF-8. As Windows-1252 it holds {listing(dict.fromkeys(words), 3)}. "
            f"If that is garbled, give its encoding, as in {argument('encoding', 'cp1250')}.",
            InputWarning,
            stacklevel=2,
        )
    return text


def _split(text: str, is_landmark: Callable[[str], bool], spaces: bool) -> Iterable[list[str]]:
    # numpy.savetxt writes the header as the last line of a comment.
    comment = [*takewhile(lambda line: line.startswith("# "), io.StringIO(text, newline=""))]
    if comment:
        text = "\n" * (len(comment) - 1) + text[sum(map(len, comment[:-1])) + 2 :]

    lines = io.StringIO(text, newline="")

    def rows(separator: str) -> Iterable[list[str]]:
        lines.seek(0)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def landmarks(separator: str) -> int:
        return _landmarks(rows(separator), is_landmark)

    # The comma loses a tie, since it also occurs within numbers and names.
    best = max((each for each in "\t;|," if each in text), key=landmarks, default=",")
    widths = [len(row) for row in islice(rows(best), _ROWS_TRIED) if row]
    if spaces and 2 * widths.count(1) >= len(widths):
        best = max(best, " ", key=landmarks)
    return _closed(rows(best), best)


def _closed(rows: Iterable[list[str]], separator: str) -> Iterator[list[str]]:
    """A quote that is never closed takes the rows after it for part of its cell."""
    for number, row in enumerate(rows, start=1):
        lines = (line for cell in row if "\n" in cell for line in cell.splitlines()[1:])
        if any(line.count(separator) >= len(row) - 1 > 0 for line in lines):
            raise ValueError(f"row {number} opens a quote that takes in the rows after it")
        yield row


def _landmarks(rows: Iterable[list[str]], is_landmark: Callable[[str], bool]) -> int:
    """The most in one row."""
    tried = islice(filter(any, rows), _ROWS_TRIED)
    return max((sum(is_landmark(_clean(cell)) for cell in row) for row in tried), default=0)


@lru_cache(maxsize=1024)  # So that a label is held once, and not once for each row.
def _clean(cell: str) -> str:
    """Fixed-width exports pad with NULs."""
    cell = unguarded(cell.strip().strip("\0"))
    return repr(float(cell)) if _SAVETXT.fullmatch(cell) else cell
