"""What searching needs of a gallery, as it was at one moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unbraid.catalogue.candidates import Owners
from unbraid.catalogue.decisions import Decisions
from unbraid.catalogue.entries import Entries, Entry
from unbraid.catalogue.indexes import Index
from unbraid.catalogue.open_set import OpenSet, trained_rows
from unbraid.catalogue.subjects import Numbered
from unbraid.data.factors import UNKNOWN
from unbraid.errors import InputError
from unbraid.io.labels import Label
from unbraid.storage import Database


class _Register:
    """Entries by row. It only grows, so earlier contents can share it."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.labels: list[Label | None] = []
        self.subjects, self.encounters = Numbered(), Numbered()
        self.open_set: OpenSet | None = None  # the last that was fitted

    def extend(self, entries: Sequence[Entry], decisions: Decisions) -> None:
        self.entries += entries
        self.labels += (labels := [*map(decisions.subject, entries)])
        self.subjects.extend(labels)
        self.encounters.extend([entry.encounter for entry in entries])


@dataclass(frozen=True, eq=False)
class Contents:
    """Never changes. Following an addition takes time for the new images alone."""

    index: Index
    _register: _Register  # whose first rows are these contents'
    _state: tuple[object, object] | None = None  # the database's revision, and its last rewriting

    @classmethod
    def empty(cls, index: Index) -> Self:
        return cls(index, _Register())

    def of(self, database: Database) -> "Contents":
        """What the database holds now."""
        with database.reading():
            state, tables = (database.revision, database.fact("rewritten")), Entries(database)
            if state == self._state:
                return self
            kept, register = None, self._register
            if self._state and state[1] == self._state[1] and len(register.entries) == len(self):
                entries = tables.searched("id > ?", last := self[len(self) - 1].id if self else 0)
            else:
                register, entries = _Register(), tables.searched()
                now, before = (np.array([x.id for x in each], int) for each in (entries, self))
                kept = np.isin(before, now)
                # An old entry may have come back among the others.
                kept &= np.array_equal(before[kept], now[: kept.sum()])
                last = int(before[kept].max(initial=0))
            new = self.index.from_bytes(tables.codes(last))
            register.extend(entries, Decisions.read(database))
        mask = None if kept is None or kept.all() else torch.from_numpy(kept)
        return Contents(self.index.changed(mask, new), register, state)

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[Entry]:
        return islice(self._register.entries, len(self))

    def __getitem__(self, row: int) -> Entry:
        return self._register.entries[row]

    @property
    def labels(self) -> list[Label | None]:
        """Each row's subject."""
        return self._register.labels[: len(self)]

    @property
    def subjects(self) -> list[Label]:
        """By number. They may go on past these contents' last row."""
        return self._register.subjects.labels

    @property
    def owners(self) -> Owners:
        numbered = self._register.subjects, self._register.encounters
        return Owners(*(each.numbers.rows[: len(self)] for each in numbered))

    @property
    def open_set(self) -> OpenSet:
        """Fitted again once the gallery has changed enough to matter."""
        found, owners = self._register.open_set, self.owners
        if found is None or not found.suits(len(self), len(self.subjects)):
            if not (owners.subjects != UNKNOWN).any():
                raise InputError(
                    "The gallery has no subjects to name. Index a folder that has a sub-folder for "
                    "each, or give their labels."
                )
            found = self._register.open_set = OpenSet.fit(self.index, owners, self._trained)
        return found

    @property
    def _trained(self) -> Tensor:
        digests = np.frombuffer(b"".join(entry.digest[:8] for entry in self), "<i8")
        return trained_rows(self.index, self.owners.subjects, self.subjects, digests)
