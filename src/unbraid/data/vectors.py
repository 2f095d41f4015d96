"""Tables in which each row is a vector, with any name and labels beside it."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data.dataset import Dataset
from unbraid.data.grids import Row, columns_of, read_rows
from unbraid.data.label_files import file_column
from unbraid.errors import InputError, InputWarning, listing

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_NUMBERED = re.compile(r"(.*\D|)\d+", re.DOTALL)


def read_vectors(path: Path, factors: Collection[str], encoding: str | None) -> Dataset:
    """``factors`` names columns that are labels even though they hold numbers."""
    header, body = _header_and_body(read_rows(path, encoding, _looks_numeric))
    if not body:
        raise InputError(f"{path} holds no rows of numbers.")
    columns = columns_of(path, header, body)
    names = [str(row) for row in range(len(body))]
    if (files := file_column(header)) is not None or not header.cells[0]:
        columns.pop(header.cells[files or 0], None)
        names = [row.cells[files or 0] for row in body]
    cells = {name: [row.cells[i] for row in body] for name, i in columns.items()}
    parts = _vector_columns(path, {n: column for n, column in cells.items() if n not in factors})
    vectors = np.column_stack([_numbers(path, name, cells.pop(name), body) for name in parts])
    labels = {name: [cell or None for cell in column] for name, column in cells.items()}
    return Dataset(vectors, pd.DataFrame(labels, index=range(len(body))), names)


def _header_and_body(rows: list[Row]) -> tuple[Row, list[Row]]:
    """Titles are skipped. A first row with a number is data, unless it numbers the columns."""
    start = next((i for i, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), 0)
    if not (rows := rows[start:]):
        return Row(0, []), []
    numbers = [cell for cell in rows[0].cells if _looks_numeric(cell)]
    counting = [str(i) for i in range(len(numbers) + 1)]
    if (
        not numbers
        or (len(numbers) > 1 and numbers == counting[:-1])
        or (len(numbers) > 4 and numbers == counting[1:])
    ):
        return rows[0], rows[1:]
    kinds = ["value {}" if _looks_numeric(cell) else "column {}" for cell in rows[0].cells]
    return Row(0, [kind.format(i) for i, kind in enumerate(kinds, start=1)]), rows


def _vector_columns(path: Path, cells: dict[str, list[str]]) -> list[str]:
    """Columns numbered alike, such as x0, x1 and x2; or if there are none, those of numbers."""
    numeric = [name for name, column in cells.items() if any(map(_looks_numeric, column))]
    stems = {name: match[1] for name in cells if (match := _NUMBERED.fullmatch(name))}
    counts = Counter(stems[name] for name in numeric if name in stems)
    chosen = [name for name, stem in stems.items() if counts[stem] > 1]
    if 2 * len(chosen) > len(numeric):
        return chosen
    if len(numeric) < 2:
        raise InputError(
            f"{path} has fewer than two columns of numbers, so it is not a table of vectors. If "
            "it lists images, give their folder, and this file as its labels."
        )
    whole = [name for name in numeric if all(map(str.isdecimal, cells[name]))]
    if suspects := [name for name in whole if 2 * len(set(cells[name])) <= len(cells[name])]:
        warnings.warn(
            f"In {path}, {listing(suspects, limit=5)} is read as part of the vectors. If it is a "
            "label, name it in factors.",
            InputWarning,
            stacklevel=2,
        )
    return numeric


def _numbers(path: Path, name: str, cells: list[str], body: list[Row]) -> np.ndarray:
    for cell, row in zip(cells, body, strict=True):
        if not _is_number(cell):
            raise InputError(
                f"Row {row.number} of {path} has {cell!r} under {name!r}. Vectors take numbers, "
                "with a point for decimals. If that column is a label, name it in factors."
            )
    return np.array(cells, dtype=float)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _looks_numeric(cell: str) -> bool:
    """With a decimal comma too, so that such a cell is refused and not taken for a label."""
    return _is_number(cell.replace(",", "."))
