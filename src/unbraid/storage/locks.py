"""One writer at a time for a file that several processes may change."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from unbraid.storage.atomic import check_writable


@contextmanager
def locked(
    path: str | os.PathLike[str], on_wait: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Wait for other threads and processes. The lock ends with its process, however that ends."""
    check_writable(path)
    target = Path(path).resolve()
    # Saving replaces the file, so the lock is on another. As a singleton, it can be re-entered.
    lock = FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        held = lock.acquire()
    with held:
        yield
