"""Arrays that may be larger than memory: reading a part of one, and making one part by part."""

import hashlib
import math
import mmap
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.errors import InputError

Array: TypeAlias = NDArray[np.float32]
Codes: TypeAlias = dict[str, Array]

MAX_HELD_BYTES = 256 * 2**20  # A working array that is larger goes to disk.
_VALUES_PER_BLOCK = 1 << 22
_MAX_BATCH = 64
_HUGE_PAGE, _MAX_PAGES = 2 * 2**20, 32


def spans(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def dealt_spans(n_rows: int, most: int, n_processes: int) -> list[slice]:
    """Spans of at most so many rows. Each process gets as many, if there are enough."""
    count = n_processes * max(1, math.ceil(n_rows / most / n_processes))
    return spans(n_rows, max(1, math.ceil(n_rows / count)))


def rows_of_shape(shape: Sequence[int]) -> int:
    """In a block. A power of two, so that it divides evenly into smaller ones."""
    return 1 << max(1, _VALUES_PER_BLOCK // max(1, math.prod(shape))).bit_length() - 1


def rows_per_block(array: NDArray[Any]) -> int:
    return rows_of_shape(array.shape[1:])


def images_per_batch(shape: Sequence[int]) -> int:
    """As many as keep what drawing needs in a processor's cache."""
    return min(_MAX_BATCH, max(1, rows_of_shape(shape) // 2))


def blocks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Every row in turn, a bounded number at a time."""
    return (take(array, span) for span in spans(len(array), rows_per_block(array)))


def take(array: NDArray[Any], rows: slice | ArrayLike) -> NDArray[Any]:
    """``array[rows]``. If the array maps a file, the pages that were read are handed back."""
    index = rows if isinstance(rows, slice) else np.asarray(rows)
    if (pages := _pages_of(array)) is None:
        return np.asarray(array[index])
    if isinstance(index, slice):
        taken = np.array(array[index])
        pages.madvise(mmap.MADV_DONTNEED)
        return taken
    index = np.flatnonzero(index) if index.dtype == bool else index
    taken = np.empty((len(index), *array.shape[1:]), array.dtype)
    # Reading a row can bring in a huge page, so scattered rows are read a few pages at a time.
    turns = np.unique(index * array.strides[0] // _HUGE_PAGE, return_inverse=True)[1] // _MAX_PAGES
    for turn in np.unique(turns):
        taken[turns == turn] = array[index[turns == turn]]
        pages.madvise(mmap.MADV_DONTNEED)
    return taken


def extremes(array: NDArray[Any], axis: int | None = None) -> tuple[Any, Any]:
    """The least and the greatest value, of the whole or with ``axis=0`` of each column, but NaN."""
    ends = ((np.fmin.reduce(block, axis), np.fmax.reduce(block, axis)) for block in blocks(array))
    low, high = next(ends)
    for least, greatest in ends:
        low, high = np.fmin(low, least), np.fmax(high, greatest)
    return low, high


def digests(array: NDArray[Any]) -> Iterator[bytes]:
    """Of each row's values, whatever their type."""
    for block in blocks(array):
        for image in block.astype("<f4"):
            yield hashlib.blake2b(image.tobytes(), digest_size=12).digest()


def short_digests(array: NDArray[Any]) -> NDArray[np.int64]:
    """The first 64 bits of each of `digests`."""
    return np.frombuffer(b"".join(each[:8] for each in digests(array)), "<i8").astype(np.int64)


class ArrayBuilder:
    """An array of at most ``n_rows`` rows, filled in order without ever being held twice.

    With ``spill``, a large one lies in a temporary file, which goes when the array does.
    """

    def __init__(self, n_rows: int, *, spill: bool = False) -> None:
        self.n_rows, self.spill, self.n_filled = n_rows, spill, 0
        self._array: NDArray[Any] = np.empty(0)
        self._file: IO[bytes] | None = None

    def add(self, block: NDArray[Any]) -> None:
        if not len(block):
            return
        if not self.n_filled:
            if self.spill and (size := self.n_rows * block[0].nbytes) > MAX_HELD_BYTES:
                self._file = _temporary_file(size)
            self._array = np.empty(
                (0 if self._file else self.n_rows, *block.shape[1:]), block.dtype
            )
        if self._file:  # Not through a map, on which a full disk would kill the process.
            self._file.write(np.ascontiguousarray(block, self._array.dtype).data)
        else:
            self._array[self.n_filled : self.n_filled + len(block)] = block
        self.n_filled += len(block)

    def finish(self) -> NDArray[Any]:
        """All that was added."""
        if not self._file:
            return self._array[: self.n_filled]
        with self._file:
            self._file.flush()
            shape = (self.n_filled, *self._array.shape[1:])
            return np.asarray(np.memmap(self._file, self._array.dtype, "r+", shape=shape))


def concatenated(
    parts: Iterable[NDArray[Any]], n_rows: int, *, spill: bool = False
) -> NDArray[Any]:
    """The parts, joined by an `ArrayBuilder`."""
    builder = ArrayBuilder(n_rows, spill=spill)
    for part in parts:
        builder.add(part)
    return builder.finish()


def each_concatenated(
    runs: Iterable[Iterable[NDArray[Any]]], n_rows: int, *, spill: bool = False
) -> list[NDArray[Any]]:
    """`concatenated`, for several arrays. Each run holds the next part of each."""
    builders = defaultdict[int, ArrayBuilder](lambda: ArrayBuilder(n_rows, spill=spill))
    for run in runs:
        for place, part in enumerate(run):
            builders[place].add(part)
    return [each.finish() for each in builders.values()]


def align_rows(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
    """Arrays of equal length, repeating any that has a single row."""
    lengths = [len(array) for array in arrays]
    if len(set(lengths) - {1}) > 1:
        raise InputError(
            f"The inputs have {' and '.join(map(str, lengths))} rows. They are taken row by row, "
            "so give as many of each, or a single one."
        )
    return [np.broadcast_to(array, (max(lengths), *array.shape[1:])) for array in arrays]


def selected(array: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
    """``array[rows]``, on disk if it is large."""
    if len(rows) * array[:1].nbytes <= MAX_HELD_BYTES:
        return take(array, rows)
    parts = (take(array, rows[span]) for span in spans(len(rows), rows_per_block(array)))
    return concatenated(parts, len(rows), spill=True)


def _pages_of(array: NDArray[Any]) -> mmap.mmap | None:
    """The map behind the array, if its pages can be dropped and read again."""
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    # A copy-on-write map holds changes that its file does not.
    is_safe = getattr(owner, "mode", "c") != "c" and hasattr(mmap, "MADV_DONTNEED")
    return owner.base if is_safe and isinstance(owner.base, mmap.mmap) else None


def _temporary_file(size: int) -> IO[bytes]:
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"This needs {size / 1e9:.1f} GB of temporary space, and {folder} has {free / 1e9:.1f} "
            "GB. Set TMPDIR to a larger disk, or use a smaller image size."
        )
    return tempfile.TemporaryFile()
