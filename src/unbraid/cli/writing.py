"""Arrays with a row for each name, as a file."""

import csv
import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Not np.savez, whose own arguments (file, allow_pickle) could be the name of an array."""
    import numpy as np

    from unbraid.storage import atomic_write

    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    from unbraid.storage import atomic_write

    with (
        atomic_write(path) as file,
        io.TextIOWrapper(file, "utf-8", errors="surrogateescape", newline="") as text,
    ):
        writer = csv.writer(text)
        writer.writerow(map(_as_text, headings))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, unless it is a number."""
    if not (isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)):
        return cell
    return cell if cell[0] == "-" and cell[1:].replace(".", "", 1).isdecimal() else f"'{cell}"
