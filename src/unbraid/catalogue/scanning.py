"""Bringing a gallery up to date with a folder or an array file. A picture is known by content."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unbraid.catalogue.decisions import Decisions
from unbraid.catalogue.entries import Entries, Entry, Kept, are_row_numbers, raw
from unbraid.catalogue.indexes import Index
from unbraid.catalogue.originals import Originals, encoded, file_of, located
from unbraid.data import Parts
from unbraid.io.blocks import digests
from unbraid.training import current_world


class Changes(NamedTuple):
    """The names that `Gallery.update` touched. One that has a new label has ``changed``."""

    added: list[str]
    changed: list[str]
    removed: list[str]


class Found(NamedTuple):
    row: int  # of the data
    entry: Entry
    kept: Kept | None  # None if the gallery had its code


def scan(
    parts: Parts, blanks: Sequence[Entry], index: Index, tables: Entries, *, thumbnails: bool
) -> list[Found]:
    """Each image that can be read. ``blanks`` are their entries, but for digests and places.

    Only new files are decoded, and only new pictures encoded.
    """
    searched, world, files = tables.searched(), current_world(), parts.data.files
    by_file, known = {x.file_digest: x.digest for x in searched}, {x.digest for x in searched}
    by_file.pop(None, None)
    world.check_same(parts.signature)

    def work(span: slice) -> tuple[list[Found], dict[int, str]]:
        rows = range(span.start, span.stop)
        entries = {row: located(blanks[row], files and files[row]) for row in rows}
        found = [
            Found(row, replace(x, digest=by_file[x.file_digest]), None)
            for row, x in entries.items()
            if x.file_digest in by_file
        ]
        if not len(unread := np.setdiff1d(rows, [each.row for each in found])):
            return found, {}
        read, data, reasons = parts.load(unread)
        own = [*digests(parts.format.array(data))] if len(read) else []
        new = [place for place, digest in enumerate(own) if digest not in known]
        kept = dict(
            zip(new, encoded(index, data[new], thumbnails=thumbnails) if new else [], strict=True)
        )
        for place, (row, digest) in enumerate(zip(read.tolist(), own, strict=True)):
            found.append(Found(row, replace(entries[row], digest=digest), kept.get(place)))
        return sorted(found, key=lambda each: each.row), reasons

    found, unread = [], dict[int, str]()
    for some, reasons in world.map(work, parts.spans(world.size)):
        found += some
        unread |= reasons
    parts.report(unread)
    return found


class Update:
    """Sets what a scan found against what is there. It needs a transaction."""

    def __init__(self, tables: Entries, originals: Originals, root: str) -> None:
        self.tables, self.originals, self.root = tables, originals, root
        self.decisions, self.old = Decisions.read(tables.database), tables.remembered()
        self.searched = {entry.id: entry for entry in tables.searched()}
        self.before: dict[int, Entry] = {}  # by row of the data: the entry that it had
        self.ids: dict[int, int] = {}  # and the one that it has
        self.names: dict[int, str] = {}  # by id

    def apply(self, found: list[Found]) -> Changes:
        by_digest = {entry.digest: entry for entry in self.searched.values()}
        found = self._matched(found)
        found = [
            each._replace(kept=self.tables.kept(by_digest[each.entry.digest])._replace(copy=None))
            if not (each.kept or self._is_searched(each.row)) and each.entry.digest in by_digest
            else each
            for each in found
        ]
        found = self._labelled([each for each in found if each.kept or self._is_searched(each.row)])
        dropped = self._drop(found)
        changed = self._rewrite([each for each in found if each.row in self.before])
        fresh = self._named([each for each in found if each.row not in self.before])
        ids = self.tables.append([x.entry for x in fresh], [x.kept for x in fresh if x.kept])
        self.ids |= zip((each.row for each in fresh), ids, strict=True)
        self.names |= zip(ids, (each.entry.name for each in fresh), strict=True)

        back = [name for id, name in sorted(self.names.items()) if id not in self.searched]
        gone, returned = {entry.name for entry in dropped}, {*back}
        return Changes(
            [name for name in back if name not in gone],
            [*changed, *(name for name in back if name in gone)],
            [entry.name for entry in dropped if entry.name not in returned],
        )

    def _is_searched(self, row: int) -> bool:
        return row in self.before and self.before[row].id in self.searched

    def _matched(self, found: list[Found]) -> list[Found]:
        """Fills ``before``. Leaves out what was removed, and copies of what lies elsewhere."""
        alike = defaultdict[bytes | None, list[Entry]](list)
        for entry in self.old:
            for digest in {entry.digest, entry.file_digest} - {None}:
                alike[digest].append(entry)
        taken = set(self.decisions.removed)

        def others(entry: Entry) -> list[Entry]:
            return [*alike.get(entry.digest, ()), *alike.get(entry.file_digest, ())]

        def match(fits: Callable[[Entry, Entry], bool]) -> None:
            for row, entry, _ in (each for each in found if each.row not in self.before):
                free = (x for x in others(entry) if x.id not in taken and fits(x, entry))
                if old := next(free, None):
                    self.before[row] = old
                    taken.add(old.id)

        match(lambda old, new: (old.source, old.part) == (new.source, new.part))
        match(lambda old, new: old.source == new.source or self._has_left(old))
        own, kept = {entry.id for entry in self.before.values()}, []
        for each in found:
            twins = [] if each.row in self.before else others(each.entry)
            if any(twin.id in self.decisions.removed for twin in twins):
                continue
            far = [x for x in twins if x.id not in own and file_of(x) and file_of(each.entry)]
            if far:  # A label for the copy is one for the picture.
                self.before[each.row] = old = far[0]
                own.add(old.id)
                place = {name: getattr(old, name) for name in ("source", "part", "file_digest")}
                each = each._replace(entry=replace(each.entry, **place))
            kept.append(each)
        return kept

    def _has_left(self, old: Entry) -> bool:
        """Whether it is no longer where it was."""
        if file_of(old):
            return not self.originals.is_current(old)
        if old.source is None:
            return old.root is not None or old.id not in self.searched
        return old.source == self.root or not Path(old.source).exists()

    def _labelled(self, found: list[Found]) -> list[Found]:
        """A folder's name never displaces a stated label, nor labels what a table left out."""
        is_tabled = any(x.is_listed and x.root for x in self.before.values())
        aliases = self._aliases(found)

        def labelled(new: Entry, old: Entry | None) -> Entry:
            if new.is_listed:
                return new
            if old and (old.is_listed or new.label is None):
                return replace(new, label=old.label, is_listed=old.is_listed)
            label = None if is_tabled else new.label
            return replace(new, label=aliases.get(raw(label), label))

        return [x._replace(entry=labelled(x.entry, self.before.get(x.row))) for x in found]

    def _aliases(self, found: list[Found]) -> dict[bytes | None, Any]:
        """A subject that a person has renamed keeps that name when its folder gets another."""
        database, became = self.tables.database, defaultdict[object, set[object]](set)
        aliases = {key: json.loads(x) for key, x in database.rows("SELECT * FROM aliases")}
        for row, entry, _ in found:
            if (old := self.before.get(row)) and not (old.is_listed or entry.is_listed):
                became[old.label].add(entry.label)
        in_use = {raw(entry.label) for entry in self.old} | {None, *aliases}
        new = {
            raw(*labels): old
            for old, labels in became.items()
            if len(labels) == 1
            and str(old) in self.decisions.renamed
            and raw(*labels) not in in_use
        }
        rows = ((key, json.dumps(label)) for key, label in new.items())
        database.write("INSERT INTO aliases VALUES (?, ?)", rows)
        return aliases | new

    def _drop(self, found: list[Found]) -> list[Entry]:
        """What has gone from here, or from where some of these have moved."""
        pairs = [(self.before[x.row], x.entry) for x in found if x.row in self.before]
        roots = {self.root} | {old.root for old, new in pairs if old.source != new.source}
        matched, within = (
            {old.id for old, _ in pairs},
            tuple(f"{Path(x, '_')}"[:-1] for x in roots if x),
        )
        gone = [
            entry
            for entry in self.searched.values()
            if entry.id not in matched
            and ((entry.root and entry.root in roots) or (entry.source or "").startswith(within))
            and self._has_left(entry)
        ]
        stays = [entry for entry in gone if self.decisions.is_confirmed(entry)]
        self.tables.rewrite([replace(x, source=None, part=None) for x in stays if x.source])
        dropped = [entry for entry in gone if not self.decisions.is_confirmed(entry)]
        for wholly in (False, True):
            some = [x for x in dropped if self.decisions.is_decided(x) != wholly]
            self.tables.forget(some, wholly=wholly)
        return dropped

    def _rewrite(self, found: list[Found]) -> list[str]:
        """Gives the names of those whose label is new."""
        names, relabelled = {entry.name for entry in self.tables.searched()}, []
        for row, new, kept in found:
            old = self.before[row]
            is_searched = old.id in self.searched
            name, root = old.name, old.root or new.root
            if (old.source, old.part) != (new.source, new.part) or not is_searched:
                names -= {old.name} if is_searched else set()
                is_renamed = file_of(new) and new.name not in names
                name = next(x for x in _names(new if is_renamed else old) if x not in names)
                names.add(name)
                root = new.root
            new = replace(new, name=name, root=root, id=old.id)
            new = replace(new, encounter=new.encounter or old.encounter)
            if not is_searched and kept:
                self.tables.rewrite([new], [kept._replace(copy=self.tables.copy(old))])
            elif new != old:
                self.tables.rewrite([new])
            relabelled += [name] if is_searched and str(new.label) != str(old.label) else []
            self.ids[row], self.names[old.id] = old.id, name
        return relabelled

    def _named(self, found: list[Found]) -> list[Found]:
        """An array's rows go by their numbers, after the name of their file if those are taken."""
        searched = self.tables.searched() if found else []
        names = {entry.name for entry in searched}
        if found and not file_of(found[0].entry):
            own = (x for x in self.old if x.source == self.root and x.name.endswith(x.part or "/"))
            starts = [x.name.removesuffix(x.part or "") for x in own][:1]
            starts += ["", f"{Path(self.root).name}/", f"{self.root}/"]
            free = (s for s in starts if not any(s + x.entry.name in names for x in found))
            start = next(free, starts[0])
            found = [x._replace(entry=replace(x.entry, name=start + x.entry.name)) for x in found]
        named = []
        for each in found:
            names.add(name := next(x for x in _names(each.entry) if x not in names))
            named.append(each._replace(entry=replace(each.entry, name=name)))
        return named


def _names(entry: Entry) -> Iterator[str]:
    """Two folders may each hold a ``1.png``, and so may one inbox on two days."""
    yield entry.name
    if entry.root:
        yield f"{Path(entry.root).name}/{entry.name}"
    yield from (f"{entry.name} ({count})" for count in range(2, 2**62))


def renumbered(entries: list[Entry], tables: Entries) -> list[Entry]:
    """Where another array's rows have these numbers for names, the next that are free."""
    if not are_row_numbers(entry.name for entry in entries):
        return entries
    others = ((tables.find(entry.name), entry) for entry in entries)
    if all(old is None or old.digest == entry.digest for old, entry in others):
        return entries
    start = len(tables.searched())
    free: Iterable[str] = (str(n) for n in range(start, 2**62) if not tables.find(str(n)))
    return [replace(entry, name=name) for entry, name in zip(entries, free, strict=False)]
