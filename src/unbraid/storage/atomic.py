"""Replace a file all at once, or not at all."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from unbraid.errors import InputError


def check_writable(path: str | os.PathLike[str], size: int = 0) -> None:
    """Raise now if ``size`` bytes could not be written to ``path`` once the work is done."""
    path = Path(path)
    with _reporting(path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        # Not tempfile, which on Windows tries a folder that it may not write to almost for ever.
        trial = _draft_beside(path.resolve())
        try:
            trial.write_bytes(bytes(size))  # Only a write meets quotas as well as a full disk.
        finally:
            trial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file beside ``path`` that takes its place only if the block finishes."""
    with drafting(path) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def drafting(path: str | os.PathLike[str]) -> Iterator[Path]:
    """`atomic_write`, for a writer that wants the name of a file."""
    check_writable(path)
    target = Path(path).resolve()  # Through a link, so that the link survives.
    draft = _draft_beside(target)
    try:
        with _reporting(Path(path)):
            draft.touch(exist_ok=False)
            mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
            if target.exists() and not mode & 0o222:
                raise InputError(f"Cannot write {path}: it is read-only.")
            draft.unlink()
            draft.touch(0o600, exist_ok=False)  # Nobody else may open it before it has that mode.
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
