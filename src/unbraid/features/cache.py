"""Features on disk, so that a slow model meets each image once."""

import hashlib
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unbraid.errors import InputWarning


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
        path.parent.mkdir(parents=True, exist_ok=True)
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
    except (OSError, sqlite3.Error) as error:
        message = f"Features are not cached in {path}: {error}. Set UNBRAID_CACHE to a folder."
        warnings.warn(message, InputWarning, stacklevel=2)
        return compute(images)
    return torch.from_numpy(np.stack([np.frombuffer(rows[key], "<f4") for key in keys])).to(images)
