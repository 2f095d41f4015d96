"""Features on disk, so that a slow model meets each image once."""

import hashlib
import os
import re
import sqlite3
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unbraid.errors import InputWarning

MAX_BYTES = 2**30  # for all models together


def fingerprint(tensors: Iterable[Tensor], salt: str = "") -> str:
    digest = hashlib.blake2b(salt.encode(), digest_size=16)
    for tensor in tensors:
        digest.update(repr(tuple(tensor.shape)).encode() + tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


def cached(compute: Callable[[Tensor], Tensor], images: Tensor, model: str) -> Tensor:
    """``compute(images)``, with any rows that ``model``, a fingerprint, has given before reused.

    ``UNBRAID_CACHE`` names the folder, and turns the cache off if it is empty.
    """
    if not (folder := os.environ.get("UNBRAID_CACHE", "~/.cache/unbraid")):
        return compute(images)
    path, keys = Path(folder).expanduser() / f"{model}.sqlite", [fingerprint([i]) for i in images]
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)  # It also marks the file as in use.
        path.chmod(0o600)
        with closing(sqlite3.connect(path, timeout=60)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, row BLOB)")
            query = "SELECT image, row FROM features WHERE image = ?"
            rows = dict(row for key in keys for row in store.execute(query, [key]))
            if new := {key: i for i, key in enumerate(keys) if key not in rows}:
                computed = compute(images[list(new.values())]).numpy(force=True).astype("<f4")
                fresh = dict(zip(new, map(np.ndarray.tobytes, computed), strict=True))
                with store:
                    store.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", fresh.items())
                rows |= fresh
                _trim(store, path)
    except (OSError, sqlite3.Error) as error:
        message = f"Features are not cached in {path}: {error}. Set UNBRAID_CACHE to a folder."
        warnings.warn(message, InputWarning, stacklevel=2)
        return compute(images)
    return torch.from_numpy(np.stack([np.frombuffer(rows[key], "<f4") for key in keys])).to(images)


def _trim(store: sqlite3.Connection, path: Path) -> None:
    """Other models' files go first, the least lately used before the rest; then the oldest rows."""
    files = [x for x in path.parent.glob("*.sqlite") if re.fullmatch(r"[0-9a-f]{32}", x.stem)]
    others = sorted({*files} - {path}, key=lambda each: each.stat().st_mtime)
    while others and sum(each.stat().st_size for each in [path, *others]) > MAX_BYTES:
        others.pop(0).unlink()
    if path.stat().st_size > MAX_BYTES:
        with store:
            middle = "(SELECT (min(rowid) + max(rowid)) / 2 FROM features)"
            store.execute(f"DELETE FROM features WHERE rowid <= {middle}")
        store.execute("VACUUM")
