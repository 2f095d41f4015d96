"""Going through a folder or an array file for a gallery, a part at a time."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.catalogue.entries import Entry, absolute, check_distinct, digests
from unbraid.data import Parts
from unbraid.data.blocks import ArrayBuilder
from unbraid.training import current_world


class Encoded(NamedTuple):
    """Images as a gallery keeps them."""

    entries: list[Entry]
    codes: Tensor
    thumbnails: Tensor


NOTHING = Encoded([], torch.empty(0).float(), torch.empty(0))


def scan(
    parts: Parts,
    source: str,
    known: Mapping[str, Entry],
    encode: Callable[[list[Entry], NDArray[Any]], Encoded],
) -> tuple[list[Entry], Encoded]:
    """An entry for every image that can be read, and those encoded that are new or changed."""
    names, files, world = parts.data.names, parts.data.files, current_world()
    check_distinct(names)

    def is_new(entry: Entry) -> bool:
        return entry.name not in known or known[entry.name].digest != entry.digest

    def work(span: slice) -> tuple[list[Entry], Encoded, dict[int, str]]:
        rows, array, reasons = parts.load(span)
        entries = [
            Entry.of(names[row], digest, source if files is None else str(absolute(files[row])))
            for row, digest in zip(rows.tolist(), digests(array), strict=True)
        ]
        new = [place for place, entry in enumerate(entries) if is_new(entry)]
        return entries, encode([entries[i] for i in new], array[new]) if new else NOTHING, reasons

    found, fresh = [], []
    unread: dict[int, str] = {}
    codes, thumbnails = ArrayBuilder(len(names)), ArrayBuilder(len(names))
    for entries, encoded, reasons in world.map(work, parts.spans(world.size)):
        found += entries
        fresh += encoded.entries
        unread |= reasons
        codes.add(encoded.codes.numpy())
        thumbnails.add(encoded.thumbnails.numpy())
    parts.report(unread)
    return found, Encoded(fresh, *(torch.from_numpy(p.finish()) for p in (codes, thumbnails)))
