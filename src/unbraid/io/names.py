"""Finding the images that a table's cells name."""

import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from unbraid.errors import InputError, InputWarning, argument, listing
from unbraid.io.spelling import tidy

ABSENT, _SEVERAL = -1, -2


class NameIndex:
    """Finds the image that a table's cell names: the one spelled so, or the only one that fits.

    A cell fits if it is the end of the image's path, with or without its suffix and in any case,
    or if it ends in the path within the folder, as one from another computer does.
    """

    def __init__(
        self, names: Sequence[str], folder: Path | None = None, *, skip_absent: bool = False
    ) -> None:
        self._names, self._skip_absent = names, skip_absent
        self._root = "" if folder is None else _folded(os.path.abspath(folder))  # noqa: PTH100
        self.absent: dict[str, str] = {}  # the cells that were skipped, and why

    def rows(self, cells: Sequence[tuple[int, str]], table: Path) -> list[int]:
        """The image for each (row number, cell). If it is `ABSENT`, that may be an error."""
        found = {cell: self._find(cell) for _, cell in cells}
        found |= self._from_elsewhere([cell for cell in found if found[cell] == ABSENT], found)
        unclear, absent = (
            [f"row {number}: {cell}" for number, cell in cells if found[cell] == outcome]
            for outcome in (_SEVERAL, ABSENT)
        )
        if unclear:
            raise InputError(
                f"{table} has names that fit several images, or several that fit one: "
                f"{listing(unclear)}. Give the paths within the folder, such as {self._names[0]!r}."
            )
        message = f"{table} names images that are not in the data: {listing(absent)}."
        if absent and len(absent) == len(cells):
            raise InputError(f"{message} The data has {listing(self._names[:3])}.")
        if absent and not self._skip_absent:
            raise InputError(
                f"{message} To leave those rows out, use {argument('skip_bad', True)}."
            )
        if absent:
            n_rows = len({number for number, cell in cells if found[cell] == ABSENT})
            warnings.warn(f"Left out {n_rows} rows. {message}", InputWarning, stacklevel=2)
            self.absent |= {c: "in a table, but not in the data" for c in found if found[c] < 0}
        return [found[cell] for _, cell in cells]

    def nearest(self, cell: str, annotation: Path) -> str:
        """A cell that names the image of a file of annotations, which lies in or beside its folder.

        Such a file often has a bare name, or the one that the image had when it was labelled.
        """
        name, folder = _ends(_slashed(cell))[-1], _folded(os.path.abspath(annotation.parent))  # noqa: PTH100
        own = folder.removeprefix(self._root).replace("/labels", "/images").lstrip("/")
        tried = [f"{own}/{x}".lstrip("/") for x in (cell, name)] + [cell, name]
        tried += [f"{own}/{annotation.stem}".lstrip("/"), annotation.stem]
        tried += [f"{annotation.parent.name}/{name}"]
        return next((each for each in tried if self._find(each) >= 0), cell)

    def share_found(self, cells: Sequence[str]) -> float:
        some = cells[:: 1 + len(cells) // 50]
        ends = (_ends(_slashed(cell)) if cell else () for cell in some)
        return sum(any(self._find(end) != ABSENT for end in each) for each in ends) / (
            len(some) or 1
        )

    def _find(self, cell: str) -> int:
        for spelling in (cell, _slashed(cell)):
            if spelling in self._by_name:
                return self._by_name[spelling]
        path = re.sub(r"^(\d+)\.0$", r"\1", _folded(cell))  # pandas makes 7.0 of 7.
        return self._by_path.get(path, self._by_end.get(path, ABSENT))

    def _from_elsewhere(self, cells: list[str], found: dict[str, int]) -> dict[str, int]:
        """Of train/a.png and test/a.png, the folder train has only the first."""
        claims: dict[int, dict[str, int]] = defaultdict(dict)
        for cell in cells:
            path = _folded(cell)
            if within := next((end for end in _ends(path) if end in self._by_path), None):
                shared = {*_ends(path)} & {*_ends(f"{self._root}/{within}")}
                claims[self._by_path[within]][cell] = 0 if path in shared else -len(shared)
        taken, rows = {*found.values()}, dict[str, int]()
        for row, ranks in claims.items():
            if whole := [cell for cell in ranks if ranks[cell] == 0]:
                rows |= dict.fromkeys(whole, row)
            elif row not in taken:
                best = [cell for cell in ranks if ranks[cell] == min(ranks.values())]
                rows |= dict.fromkeys(best, row if len({*map(_folded, best)}) == 1 else _SEVERAL)
        return rows

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return _unique((name, row) for row, name in enumerate(self._names))

    @cached_property
    def _by_path(self) -> dict[str, int]:
        return _unique((_folded(name), row) for row, name in enumerate(self._names))

    @cached_property
    def _by_end(self) -> dict[str, int]:
        ends = [(end, row) for row, name in enumerate(self._names) for end in _ends(_folded(name))]
        stems = ((os.path.splitext(end)[0], row) for end, row in ends)  # noqa: PTH122
        return _unique(stems) | _unique(ends)


def portable_path(text: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    return _slashed(tidy(text))


def locate(name: str, folder: Path) -> Path:
    """The file that a table's cell names, however the disk spells its accents."""
    portable = portable_path(name)
    spellings = [folder / text for text in (name, portable, unicodedata.normalize("NFD", portable))]
    # Unlike Path.exists, this takes a name that is too long for one that is not there.
    return next((path for path in spellings if os.path.exists(path)), spellings[1])  # noqa: PTH110


def _slashed(text: str) -> str:
    return str(PurePosixPath(text.replace("\\", "/")))


def _folded(text: str) -> str:
    return portable_path(text).casefold()


def _ends(path: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _unique(keyed: Iterable[tuple[str, int]]) -> dict[str, int]:
    rows: dict[str, int] = {}
    for key, row in keyed:
        rows[key] = _SEVERAL if key in rows else row
    return rows
