"""Dividing a folder among the processes of a job, each of which has a copy of it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from unbraid.io.blocks import blocks
from unbraid.io.dataset import Dataset

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ENDS = 4096


class Processes(Protocol):
    """What `unbraid.distributed` gives."""

    @property
    def size(self) -> int: ...

    def map(
        self, work: Callable[[_Item], _Result], items: Sequence[_Item]
    ) -> Iterator[_Result]: ...

    def check_same(self, signature: Callable[[], object]) -> None: ...


def signature(data: Dataset) -> bytes:
    """Of its names and values, or of its files' lengths and their first and last bytes."""
    digest = hashlib.sha256(repr(data.names).encode(errors="backslashreplace"))
    for block in blocks(data.images) if data.files is None else ():
        digest.update(block.tobytes())
    for file in data.files or ():
        with suppress(OSError), open(file, "rb", buffering=0) as opened:  # noqa: PTH123 - quicker
            digest.update(opened.read(_ENDS))
            digest.update(b"%d" % opened.seek(max(0, opened.seek(0, os.SEEK_END) - _ENDS)))
            digest.update(opened.read(_ENDS))
    return digest.digest()
