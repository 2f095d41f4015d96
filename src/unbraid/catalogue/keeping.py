"""A gallery's file, with its model: every change that is made to them."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from unbraid.catalogue.decisions import Decision, Decisions, record, strike
from unbraid.catalogue.entries import Entries, Entry, Kept, raw
from unbraid.catalogue.indexes import Index
from unbraid.catalogue.originals import Original, Originals, encoded
from unbraid.errors import InputError, InputWarning, listing
from unbraid.estimators.scorer import Scorer
from unbraid.io.blocks import digests, spans
from unbraid.io.labels import Label
from unbraid.storage import Database, archive_bytes

_BATCH = 256


class _Removed(NamedTuple):
    """What a removal took from the file."""

    entries: list[Entry]
    kept: list[Kept]
    decisions: list[Decision]


class Keeper:
    """Each method is one transaction."""

    def __init__(self, database: Database, index: Index) -> None:
        self.database, self.tables, self.index = database, Entries(database), index
        self.originals = Originals(index.item_format)
        # Not stored. It lets this process undo a removal even if the pictures have no files.
        self.removals: dict[tuple[int, str], _Removed] = {}

    @property
    def keeps_pictures(self) -> bool:
        return bool(self.database.fact("pictures"))

    @property
    def decisions(self) -> Decisions:
        return Decisions.read(self.database)

    @property
    def latest(self) -> str | None:
        """The last decision, in words."""
        return next(map(self.describe, self.decisions.log[-1:]), None)

    def describe(self, decision: Decision) -> str:
        return decision.describe([x.name for x in self.tables.with_ids(decision.entries)])

    def store_model(self, model: Scorer[Any]) -> None:
        """Once anyone has been removed, it is without all that draws or names a subject."""
        if any(each.kind == "erase" for each in self.decisions.log):
            known = {str(x) for x in map(self.decisions.subject, self.tables.searched())}
            model.forget_subjects(but=known)
        content = archive_bytes(model.to_archive())
        self.database.write("INSERT OR REPLACE INTO model VALUES (0, ?)", [(content,)])

    def originals_of(self, entries: Sequence[Entry]) -> list[Original | None]:
        return [*self.originals.find((entry, self.tables.copy(entry)) for entry in entries)]

    def assign(self, entries: Sequence[Entry], subject: Label | None) -> None:
        with self.database.transaction():
            record(self.database, Decision("assign", subject, entries=[x.id for x in entries]))
            if subject is not None and self.keeps_pictures:
                bare = [entry for entry in entries if not self.tables.copy(entry)]
                found = zip(bare, self.originals_of(bare), strict=True)
                copy_of = self.originals.copy_of
                self.tables.keep_copies((x.id, copy_of(own)) for x, own in found if own is not None)

    def confirm(self, before: dict[int, Entry], ids: dict[int, int]) -> None:
        """Takes as decisions the labels that a reviewed table gives, where those are new."""
        old, by_label = {entry.id: entry for entry in before.values()}, defaultdict(list)
        for entry in self.tables.with_ids(ids.values()):
            was = old[entry.id].label if entry.id in old and old[entry.id].is_listed else None
            if entry.is_listed and str(entry.label) != str(was):
                by_label[entry.label].append(entry)
        for label, entries in by_label.items():
            self.assign(entries, label)

    def merge(self, subjects: Sequence[str], into: Label) -> None:
        with self.database.transaction():
            self.decisions.require(subjects, self.tables)
            record(self.database, Decision("merge", into, [*subjects]))

    def remove(self, entries: Sequence[Entry]) -> None:
        with self.database.transaction():
            kept = [*map(self.tables.kept, entries)]
            self.tables.forget(entries)
            made = record(self.database, Decision("remove", entries=[x.id for x in entries]))
        self.removals[made.id, made.time] = _Removed([*entries], kept, [])

    def erase(self, subjects: Sequence[str]) -> None:
        """Of these subjects, only the digests of their pictures stay."""
        with self.database.transaction():
            decisions = self.decisions
            entries = decisions.require(subjects, self.tables)
            kept, naming = [*map(self.tables.kept, entries)], decisions.naming({*subjects})
            own = [x for x in self.tables.remembered() if str(decisions.subject(x)) in subjects]
            own = [entry for entry in own if decisions.subject(entry) is not None]
            self.tables.forget(own)
            self.tables.rewrite([Entry("", x.digest, x.file_digest, id=x.id) for x in own])
            strike(self.database, naming)
            labels = {raw(x.label) for x in own}
            aliases = self.database.rows("SELECT label, known_as ->> '$' FROM aliases")
            stale = [(key,) for key, label in aliases if raw(label) in labels]
            self.database.write("DELETE FROM aliases WHERE label = ?", stale)
            ids = [x.id for x in own if x.id not in decisions.removed]
            made = record(self.database, Decision("erase", entries=ids))
            self.store_model(self.index.model)
        others = [x for x in own if x.id not in {entry.id for entry in entries}]
        self.removals[made.id, made.time] = _Removed([*entries, *others], kept, naming)

    def undo(self) -> tuple[Decision, list[Entry]]:
        """Gives the decision, and any entries that a scan must find again."""
        with self.database.transaction():
            if not (log := self.decisions.log):
                raise InputError("There is no decision to undo.")
            strike(self.database, [last := log[-1]])
            if last.kind not in ("remove", "erase"):
                return last, []
            entries, kept, struck = self.removals.get((last.id, last.time)) or ([], [], [])
            self.tables.rewrite(entries[len(kept) :])
            self.tables.rewrite([*map(self.with_free_name, entries[: len(kept)])], kept)
            for each in struck:
                record(self.database, each)
            return last, [] if kept else self.encode_again(self.tables.with_ids(last.entries), self)

    def encode_again(self, entries: Sequence[Entry], source: "Keeper") -> list[Entry]:
        """From the pictures that ``source`` can find. Gives the entries that it cannot."""
        lost = []
        for span in spans(len(entries), _BATCH):
            pairs = [*zip(entries[span], source.originals_of(entries[span]), strict=True)]
            lost += [entry for entry, original in pairs if original is None]
            if not (found := [(x, original) for x, original in pairs if original is not None]):
                continue
            inputs = source.originals.as_inputs([original for _, original in found])
            data = self.index.model.loaded(inputs, second=True)
            kept = encoded(self.index, data, thumbnails=self.keeps_pictures)
            own = zip(found, digests(self.index.item_format.array(data)), kept, strict=True)
            for (entry, _), digest, each in own:
                entry = self.with_free_name(replace(entry, digest=digest))
                self.tables.rewrite([entry], [each._replace(copy=source.tables.copy(entry))])
        return lost

    def drop_pictures(self) -> None:
        with self.database.transaction():
            self.database.write("DELETE FROM pictures")
            self.database.set_fact("pictures", False)
            self.removals.clear()

    @property
    def roots(self) -> list[Path]:
        """The folders and files that were scanned, and are still there."""
        found = {entry.root for entry in self.tables.searched()}
        return [Path(root) for root in sorted(filter(None, found)) if Path(root).exists()]

    def with_free_name(self, entry: Entry) -> Entry:
        names = (entry.name + f" ({count})" * (count > 1) for count in range(1, 2**62))
        free = (name for name in names if (self.tables.find(name) or entry).id == entry.id)
        return replace(entry, name=next(free))


def warn_of_lost(entries: Sequence[Entry]) -> None:
    if entries:
        names = [entry.name for entry in entries if entry.name]
        message = (
            f"Cannot find {len(entries)} of the gallery's pictures"
            + f" ({listing(names)})" * bool(names)
            + ". They are left out until their folder is indexed again."
        )
        warnings.warn(message, InputWarning, stacklevel=3)
