"""Finding the images that a table's cells name."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from unbraid.errors import InputError, listing


class NameIndex:
    """Finds the image that a table's cell names.

    A cell may hold the path within the folder, the path from the folder's parent, the absolute
    path, or a bare file name, with or without its suffix, that no other image has.
    """

    def __init__(self, names: Sequence[str], folder: Path | None = None) -> None:
        self._names = names
        roots = [] if folder is None else [str(folder.absolute()), folder.resolve().name]
        self._prefixes = ["", *(portable_path(root).rstrip("/") + "/" for root in roots)]

    def rows(self, cells: Sequence[tuple[int, str]], table: Path) -> list[int]:
        """The image for each (row number, cell); an error that names every row without one."""
        found = [self._find(portable_path(cell)) for _, cell in cells]
        if None in found:
            missing = (
                f"row {n}: {c}" for (n, c), at in zip(cells, found, strict=True) if at is None
            )
            raise InputError(
                f"{table} names images that are not in the data, or that several share the name "
                f"of: {listing(missing)}."
            )
        return [row for row in found if row is not None]

    def _find(self, path: str) -> int | None:
        for prefix in self._prefixes:
            if path.startswith(prefix) and (within := path[len(prefix) :]) in self._by_path:
                return self._by_path[within]
        return self._by_bare_name.get(path)

    @cached_property
    def _by_path(self) -> dict[str, int]:
        return {portable_path(name): row for row, name in enumerate(self._names)}

    @cached_property
    def _by_bare_name(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for part in ("stem", "name"):
            bare = [getattr(PurePosixPath(portable_path(name)), part) for name in self._names]
            counts = Counter(bare)
            rows |= {name: row for row, name in enumerate(bare) if counts[name] == 1}
        return rows


def portable_path(text: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    return str(PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/")))


def locate(name: str, folder: Path) -> Path:
    """The file that a table's cell names, however the disk spells its accents."""
    portable = portable_path(name)
    spellings = [folder / text for text in (name, portable, unicodedata.normalize("NFD", portable))]
    # Unlike Path.exists, this takes a name that is too long for one that is not there.
    return next((path for path in spellings if os.path.exists(path)), spellings[1])  # noqa: PTH110
