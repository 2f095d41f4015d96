"""Finding the images that a table's cells name."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from unbraid.errors import InputError, listing


class NameIndex:
    """Finds the image that a table's cell names.

    A cell may hold the path within the folder, the path from the folder's parent, the absolute
    path, or a bare file name, with or without its suffix, that no other image has.
    """

    def __init__(self, names: Sequence[str], folder: Path | None = None) -> None:
        paths = [portable_path(name) for name in names]
        self._rows: dict[PurePosixPath, int] = {}
        for bare in ([path.stem for path in paths], [path.name for path in paths]):
            counts = Counter(bare)
            self._rows |= {PurePosixPath(b): row for row, b in enumerate(bare) if counts[b] == 1}
        roots = [] if folder is None else [folder.resolve().name, str(folder.absolute())]
        for root in map(portable_path, [*roots, ""]):
            self._rows.update({root / path: row for row, path in enumerate(paths)})

    def rows(self, cells: Sequence[tuple[int, str]], table: Path) -> list[int]:
        """The image for each (row number, cell); an error that names every row without one."""
        missing = [f"row {n}: {cell}" for n, cell in cells if portable_path(cell) not in self._rows]
        if missing:
            raise InputError(
                f"{table} names images that are not in the data, or that several share the name "
                f"of: {listing(missing)}."
            )
        return [self._rows[portable_path(cell)] for _, cell in cells]


def portable_path(text: str) -> PurePosixPath:
    """One spelling for a path, whichever system wrote it."""
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


def locate(name: str, folder: Path) -> Path:
    """The file that a table's cell names, however the disk spells its accents."""
    portable = str(portable_path(name))
    spellings = [folder / text for text in (name, portable, unicodedata.normalize("NFD", portable))]
    # Unlike Path.exists, this takes a name that is too long for one that is not there.
    return next((path for path in spellings if os.path.exists(path)), spellings[1])  # noqa: PTH110
