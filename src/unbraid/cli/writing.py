"""Arrays with a row for each name, as a file."""

import csv
import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from unbraid.io.formulas import guarded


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
        writer.writerow(map(guarded, headings))
        writer.writerows(map(guarded, row) for row in rows)
