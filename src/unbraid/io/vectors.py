"""Tables in which each row is a vector, with any name and labels beside it."""

import fnmatch
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.errors import InputError, InputWarning, argument, listing
from unbraid.io import frames
from unbraid.io.cells import Row, columns_of, read_rows
from unbraid.io.dataset import Dataset
from unbraid.io.label_files import names_files
from unbraid.io.spelling import loose, respelled, tidy

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_NUMBERED = re.compile(r"(.*\D|)\d+", re.DOTALL)
_METADATA = re.compile(r"(image[ _.])?metadata[ _.]", re.IGNORECASE)  # as CellProfiler heads it
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null")
_MAX_LABEL_VALUES = 12
_LONG_VECTOR = 8  # So many numbered columns are a vector, whatever stands beside them.


def read_vectors(
    path: Path, factors: Collection[str], columns: Sequence[str] | None, encoding: str | None
) -> Dataset:
    """``factors`` are labels even if they hold numbers. ``columns`` is as for `unbraid.read`."""
    table, is_headed = _table(path, encoding)
    if table.empty:
        raise InputError(f"{path} holds no rows of numbers.")
    names = [str(row) for row in range(len(table))]
    if naming := [name for name in table.columns if names_files(name) or not name]:
        names = [*map(frames.as_text, table[max(naming, key=bool)])]
        table = table.drop(columns=[max(naming, key=bool), ""], errors="ignore")
    barred = [name[1:] for name in columns or [] if name[:1] == "!" and name not in table]
    columns = [name for name in columns or [] if name[:1] != "!" or name in table]
    labelled = {*map(loose, [*factors, *barred])}
    labelled |= {loose(name) for each in barred for name in fnmatch.filter(table.columns, each)}
    free = [name for name in table.columns if loose(name) not in labelled]
    if not columns or not (is_headed or {*columns} & {*table.columns}):
        parts = _vector_columns(path, table[free])
    else:
        parts = _chosen(path, columns, [*table.columns], free)
    vectors = np.column_stack([_numbers(path, name, table[name]) for name in parts])
    rest = table.drop(columns=parts)
    cells = {name: [tidy(frames.as_text(cell)) or None for cell in rest[name]] for name in rest}
    labels = pd.DataFrame(cells, index=range(len(table)))
    data = Dataset(vectors, labels, names, columns=parts if is_headed else None, others=labels)
    if _ends_in_totals(vectors, [names[-1], *labels.iloc[-1].dropna()]):
        warnings.warn(f"Left out the row of totals that ends {path}.", InputWarning, stacklevel=2)
        return data[:-1]
    return data


def _ends_in_totals(vectors: NDArray[np.float64], words: list[str]) -> bool:
    """By its name and its numbers, which a spreadsheet may have rounded."""
    if len(vectors) < 3 or not any(loose(word) in _TOTALS for word in words):
        return False
    known = np.ma.masked_invalid(vectors)
    sums = known[:-1].sum(0), known[:-1].mean(0)
    return any(np.ma.allclose(known[-1], each, rtol=0.02, atol=0.05) for each in sums)


def _table(path: Path, encoding: str | None) -> tuple[pd.DataFrame, bool]:
    """Indexed by row number, and whether the file has headings."""
    if path.suffix.lower() in frames.SUFFIXES:
        frame = frames.read_frame(path, encoding)
        return _with_lists_spread(path, frame.set_axis(frame.index + 1)), True
    rows = read_rows(path, encoding, lambda x: _looks_numeric(x) or _is_list(x), n_landmarks=2)
    has_lists = len(rows) > 1 and any(map(_is_list, rows[1].cells))
    header, body = (rows[0], rows[1:]) if has_lists else _header_and_body(rows)
    if not body:
        return pd.DataFrame(), False
    places = ({} if header.cells[0] else {"": 0}) | columns_of(path, header, body)
    cells = {name: [row.cells[i] for row in body] for name, i in places.items()}
    if not any(cells.get("", "?")):  # A margin, and not pandas' index.
        del cells[""]
    table = pd.DataFrame(cells, [row.number for row in body], dtype=object)
    if has_lists:
        table = table.map(
            lambda x: [*map(float, x[1:-1].replace(",", " ").split())] if _is_list(x) else x
        )
    return _with_lists_spread(path, table) if has_lists else table, header.number > 0


def _is_list(cell: Any) -> bool:
    return cell[:1] + cell[-1:] == "[]" and all(
        map(_NUMBER.fullmatch, cell[1:-1].replace(",", " ").split() or [""])
    )


def _with_lists_spread(path: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that lists gave are named in its ``attrs``."""
    parts = [_spread(path, name, frame[name]).set_axis(frame.index) for name in frame.columns]
    table = pd.concat(parts or [frame], axis=1)
    table.attrs["lists"] = {*table.columns} - {*frame.columns}
    return table


def _spread(path: Path, name: str, column: "pd.Series[Any]") -> pd.DataFrame:
    """A column of lists of numbers, as a column for each place."""
    first = next(iter(column), None)
    if isinstance(first, dict) and "bytes" in first:
        raise InputError(
            f"{path} holds image files in {name!r}. Save them in a folder, or in Python pass the "
            "dataset that Hugging Face's library loads from it."
        )
    if not (isinstance(first, list | np.ndarray) and np.asarray(first).dtype.kind in "fiu"):
        return column.to_frame()
    if wrong := [row + 1 for row, cell in enumerate(column) if np.shape(cell) != (len(first),)]:
        raise InputError(f"In {path}, {name!r} has another length in row {listing(wrong)}.")
    return pd.DataFrame(np.stack([*column])).add_prefix(f"{name}_")


def _header_and_body(rows: list[Row]) -> tuple[Row, list[Row]]:
    """Data starts at the first row with about as many numbers as most. Titles are skipped."""
    counts = [sum(map(_looks_numeric, row.cells)) for row in rows[:100]]
    if not any(counts):
        return (rows[0], rows[1:]) if rows else (Row(0, []), [])
    usual = median_high(filter(None, counts))
    start = next(i for i, count in enumerate(counts) if 2 * count > usual)
    first, widths = rows[start], [sum(map(bool, row.cells)) for row in rows[:start]]
    numbers = [cell for cell in first.cells if _looks_numeric(cell)]
    counting = [str(i) for i in range(len(numbers) + 1)]
    if max(widths, default=0) > max(1, len(numbers) / 2):
        header = widths.index(max(widths))  # The first, so that a row of units is refused as data.
        return rows[header], rows[header + 1 :]
    if (len(numbers) > 1 and numbers == counting[:-1]) or (
        len(numbers) > 4 and numbers == counting[1:]
    ):
        return first, rows[start + 1 :]
    while start and counts[start - 1] == widths[start - 1]:  # Data with gaps, and not a title.
        start -= 1
    kinds = ["value {}" if _looks_numeric(c) else "column {}" if c else "" for c in first.cells]
    return Row(0, [kind.format(i) for i, kind in enumerate(kinds, start=1)]), rows[start:]


def _chosen(path: Path, wanted: Sequence[str], headings: list[str], free: list[str]) -> list[str]:
    spelled = zip(wanted, respelled(wanted, headings), strict=True)
    found = {
        name: [heading] if heading else [h for h in free if fnmatch.fnmatchcase(h, name)]
        for name, heading in spelled
    }
    if missing := [name for name in found if not found[name]]:
        raise InputError(f"{path} has no column {listing(missing)}. It has {listing(headings)}.")
    return [*dict.fromkeys(heading for each in found.values() for heading in each)]


def _vector_columns(path: Path, table: pd.DataFrame) -> list[str]:
    """Columns numbered alike, such as x0, x1 and x2; or if there are none, those of numbers."""
    headings = [name for name in table.columns if not _METADATA.match(name)]
    numeric = [name for name in headings if any(_looks_numeric(str(c)) for c in table[name])]
    stems = {name: match[1] for name in headings if (match := _NUMBERED.fullmatch(name))}
    counts = Counter(stems[name] for name in numeric if name in stems)
    chosen = [name for name, stem in stems.items() if counts[stem] > 1]
    others = [name for name in numeric if name not in chosen]
    if spread := [name for name in chosen if name in table.attrs.get("lists", ())]:
        return spread
    if 2 * len(chosen) > len(numeric):
        starts = {re.split(r"[\W_]", name)[0] for name in chosen if re.search(r"[\W_]", name)}
        kin = [name for name in others if re.split(r"[\W_]", name)[0] in starts]
        others = [x for x in others if x not in kin and not _is_whole(table[x])]
        if not others or max(counts.values()) >= _LONG_VECTOR:
            return [name for name in headings if name in chosen or name in kin]
        raise InputError(
            f"In {path}, is the vector {listing(chosen, 4)} alone, or {listing(others, 4)} too? "
            f"Choose it with {argument('columns', ...)}."
        )
    if len(numeric) < 2:
        raise InputError(
            f"{path} has fewer than two columns of numbers, so it is not a table of vectors. If "
            "it lists images, give their folder, and this file as its labels."
        )
    if suspects := [name for name in numeric if _is_like_a_label(table[name])]:
        warnings.warn(
            f"In {path}, {listing(suspects, limit=5)} is read as part of the vectors. If it is a "
            f"label, name it with {argument('factors', ...)}, or choose the vector with "
            f"{argument('columns', ...)}.",
            InputWarning,
            stacklevel=2,
        )
    return numeric


def _is_whole(column: "pd.Series[Any]") -> bool:
    return all(
        not _looks_numeric(x) or x.lstrip("-").isdecimal() for x in map(frames.as_text, column)
    )


def _is_like_a_label(column: "pd.Series[Any]") -> bool:
    """Whether it repeats whole numbers or a few others, or counts the rows."""
    values = [*map(frames.as_text, column.unique())]
    is_whole = all(map(str.isdecimal, values))
    if 2 * len(values) <= len(column):
        return is_whole or len(values) <= _MAX_LABEL_VALUES
    return is_whole and len(values) > 3 and bool((np.diff(np.array(values, float)) == 1).all())


def _numbers(path: Path, name: str, column: "pd.Series[Any]") -> NDArray[np.float64]:
    if pd.api.types.is_numeric_dtype(column):
        wrong = column.index[np.isinf(column.to_numpy(float, na_value=np.nan))].tolist()
    else:
        column = column.mask(column.map(lambda x: frames.as_text(x).casefold() in _GAPS))
        wrong = [row for row, x in column.dropna().items() if not _NUMBER.fullmatch(str(x))]
    if wrong:
        raise InputError(
            f"Row {wrong[0]} of {path} has {frames.as_text(column[wrong[0]])!r} under {name!r}. "
            "Vectors take numbers, with a point for decimals. If that column is a label, name it "
            f"with {argument('factors', ...)}, or choose the vector with "
            f"{argument('columns', ...)}."
        )
    return column.to_numpy(float, na_value=np.nan)


def _looks_numeric(cell: str) -> bool:
    """With a decimal comma too, so that such a cell is refused and not taken for a label."""
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))
