"""What people have decided, as a log. A picture's subject is its label, as the log amends it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, Self, TypeAlias

from unbraid.catalogue.entries import Entries, Entry, raw
from unbraid.errors import InputError, counted, listing
from unbraid.io.labels import Label
from unbraid.storage import Database

Kind: TypeAlias = Literal["assign", "merge", "remove", "erase", "keep"]


@dataclass(frozen=True)
class Decision:
    """One act of a person's. A renaming is a merge of one subject, and ``erase`` removes some."""

    kind: Kind
    subject: Label | None = None  # that was assigned, or merged into
    others: list[str] = field(default_factory=list)  # the subjects that were merged
    entries: list[int] = field(default_factory=list)
    time: str = ""
    id: int = 0

    def describe(self, names: Sequence[str]) -> str:
        """With the names of its entries."""
        pictures = listing(names, limit=3)
        match self.kind:
            case "assign" if self.subject is None:
                return f"Took the name from {pictures}"
            case "assign":
                return f"Named {pictures} as {str(self.subject)!r}"
            case "merge":
                verb = "Renamed {} to {!r}" if len(self.others) == 1 else "Merged {} into {!r}"
                return verb.format(listing(self.others), str(self.subject))
            case "remove":
                return f"Removed {pictures}"
            case "keep":
                return f"Left {pictures} as they were"
        return f"Removed {counted(len(self.entries), 'images')} with their subjects"


class Decisions:
    """The log, and what it comes to."""

    def __init__(self, log: Sequence[Decision]) -> None:
        self.log, self.removed = log, set[int]()
        self.assigned: dict[int, Label | None] = {}
        self.renamed: dict[str, Label | None] = {}
        # From the last one back, so that each name is looked up once, as later merges leave it.
        for each in reversed(log):
            if each.kind == "merge":
                self.renamed |= dict.fromkeys(each.others, self._now(each.subject))
            elif each.kind == "assign":
                for id in each.entries:
                    self.assigned.setdefault(id, self._now(each.subject))
            elif each.kind != "keep":
                self.removed.update(each.entries)

    @classmethod
    def read(cls, database: Database) -> Self:
        rows = database.rows("SELECT kind, subject, others, entries, time, id FROM decisions")
        return cls(
            [
                Decision(kind, json.loads(subject), json.loads(others), json.loads(ids), time, id)
                for kind, subject, others, ids, time, id in rows
            ]
        )

    def subject(self, entry: Entry) -> Label | None:
        return self.assigned[entry.id] if entry.id in self.assigned else self._now(entry.label)

    def is_confirmed(self, entry: Entry) -> bool:
        return self.assigned.get(entry.id) is not None

    def is_decided(self, entry: Entry) -> bool:
        return entry.id in self.assigned or entry.id in self.removed

    def entries_of(self, subject: str, entries: Entries) -> list[Entry]:
        labels = [label for label, now in self.renamed.items() if str(now) == subject]
        found = [
            x for each in {subject, *labels} for x in entries.searched("label_text = ?", raw(each))
        ]
        ids = [id for id, now in self.assigned.items() if now is not None and str(now) == subject]
        found += entries.searched("id IN (SELECT value FROM json_each(?))", json.dumps(ids))
        own = {
            x.id: x for x in found if (now := self.subject(x)) is not None and str(now) == subject
        }
        return [*own.values()]

    def require(self, subjects: Iterable[str], entries: Entries) -> list[Entry]:
        """The pictures of subjects that must all be there."""
        found = {subject: self.entries_of(subject, entries) for subject in subjects}
        if unknown := sorted(subject for subject, own in found.items() if not own):
            raise InputError(f"The gallery has no subject called {listing(unknown)}.")
        return [entry for own in found.values() for entry in own]

    def naming(self, subjects: set[str]) -> list[Decision]:
        """Those that hold one of these subjects' names, or a name that it once had."""
        later, found = dict[str, str](), []
        for each in reversed(self.log):
            now = later.get(str(each.subject), str(each.subject))
            later |= dict.fromkeys(each.others, now)
            if each.subject is not None and now in subjects:
                found.append(each)
        return found

    def _now(self, label: Label | None) -> Label | None:
        return None if label is None else self.renamed.get(str(label), label)


def record(database: Database, decision: Decision) -> Decision:
    """As the latest, or in its old place if it has one. It needs a transaction."""
    time = decision.time or datetime.now().astimezone().isoformat(timespec="seconds")
    texts = map(json.dumps, (decision.subject, decision.others, decision.entries))
    row = decision.id or None, decision.kind, time, *texts
    database.write("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?)", [row])
    id = decision.id or database.rows("SELECT max(id) FROM decisions")[0][0]
    Entries(database).mark_rewritten()
    return replace(decision, time=time, id=id)


def strike(database: Database, decisions: Iterable[Decision]) -> None:
    database.write("DELETE FROM decisions WHERE id = ?", ((each.id,) for each in decisions))
    Entries(database).mark_rewritten()
