"""A queue of questions for a person, each of which ends in a decision in the gallery."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from unbraid.catalogue.auditing import find_faults
from unbraid.catalogue.candidates import SubjectScorer
from unbraid.catalogue.clustering import groups_of
from unbraid.catalogue.decisions import Decision, record
from unbraid.catalogue.entries import Entry, Kept, absolute
from unbraid.catalogue.gallery import Gallery
from unbraid.catalogue.identification import Identification, identify
from unbraid.catalogue.indexes import empty_index
from unbraid.catalogue.open_set import OpenSet
from unbraid.catalogue.originals import encoded, located
from unbraid.catalogue.subjects import as_subject
from unbraid.data import Dataset
from unbraid.errors import InputError, InputWarning
from unbraid.io.blocks import digests

Kind = Literal["encounter", "group", "wrong label", "same subject", "duplicate"]
_RATE, _CANDIDATES = 0.05, 3


@dataclass(frozen=True)
class Question:
    """Its pictures are entries of the gallery by id, or new ones by minus one less their row."""

    kind: Kind
    pictures: tuple[int, ...]
    other: int | None = None  # the entry that a finding sets them against


class Review:
    """All that has been decided is in the gallery, so two pages, or two runs, see the same."""

    def __init__(self, gallery: Gallery, new: Dataset | None, when: list[str | None]) -> None:
        self.gallery, self.keeper, self.tables = gallery, gallery.keeper, gallery.keeper.tables
        self._new, self._when = new, when
        self.questions: list[Question] = []
        self._added: dict[int, list[int]] = {}  # by decision, the entries that it brought

    def queue(self, findings: bool) -> list[int]:
        """The numbers of the questions that are open, most useful first."""
        numbers, decided = self._findings if findings else self._unnamed, self._decided()
        return [n for n in numbers if self._open(self.questions[n], decided)]

    def show(self, number: int) -> dict[str, Any]:
        question, subject_of = self._question(number), self.keeper.decisions.subject
        shown: dict[str, Any] = {
            "number": number,
            "kind": question.kind,
            "subject": None,
            "candidates": [],
        }
        if question.other is not None:
            own, other = map(self.entry, (question.pictures[0], question.other))
            candidate = {"subject": subject_of(other), "picture": other.id, "probability": None}
            shown |= {"subject": subject_of(own), "candidates": [candidate]}
        elif found := self._identified([question.pictures]):
            (verdict, *_), ids = found.to_dicts(), self.tables.called(found.images[0].tolist())
            rows = zip(verdict["candidates"], ids, strict=True)
            candidates = [each | {"picture": entry.id} for each, entry in rows]
            shown |= {"subject": verdict["subject"], "candidates": candidates}
        names = [{"picture": x, "name": self.entry(x).name} for x in question.pictures]
        return shown | {"pictures": names}

    def decide(self, number: int, action: str, subject: str | None, left_out: list[int]) -> None:
        """It is on disk when this returns."""
        keeper = self.keeper
        with keeper.database.transaction():
            question, is_new = self._question(number), action == "new"
            if is_new and keeper.decisions.entries_of(str(as_subject(subject)), self.tables):
                raise InputError(f"There is a subject called {subject!r} already.")
            if not (chosen := [x for x in question.pictures if x not in left_out]):
                raise InputError("Every picture is left out, so there is nothing to decide.")
            entries, added = self._enrolled(chosen)
            if action == "keep":
                ids = [entry.id for entry in entries] + [question.other or 0]
                record(keeper.database, Decision("keep", entries=[*filter(None, ids)]))
            elif action == "remove":
                keeper.remove(entries)
            elif action == "merge":
                keeper.merge([str(keeper.decisions.subject(entries[0]))], as_subject(subject))
            else:
                keeper.assign(entries, as_subject(subject))
            self._added[keeper.decisions.log[-1].id] = added

    def undo(self, decision: int) -> None:
        """Only if it is still the latest, since another page or a command may have decided."""
        with self.keeper.database.transaction():
            if (self.latest or {}).get("id") != decision:
                raise InputError("Something else has been decided since. Look again, then undo.")
            self.gallery.undo()
            self.tables.forget(self.tables.with_ids(self._added.pop(decision, [])), wholly=True)

    @property
    def latest(self) -> dict[str, Any] | None:
        log = self.keeper.decisions.log
        return {"id": log[-1].id, "text": self.keeper.describe(log[-1])} if log else None

    def entry(self, picture: int) -> Entry:
        found = self.tables.with_ids([picture]) if picture > 0 else self._arrivals[0][~picture:]
        if not found:
            raise InputError("That picture is no longer in the gallery.")
        return found[0]

    def pixels(self, picture: int) -> NDArray[np.uint8]:
        name = self.entry(picture).name
        if picture > 0:
            return self.gallery.picture(name)
        assert self._new
        own = self._new.files[~picture] if self._new.files else self._new.images[~picture]
        return self.keeper.originals.pixels(own)

    def _question(self, number: int) -> Question:
        known = 0 <= number < len(self.questions)
        if not (known and (question := self._open(self.questions[number], self._decided()))):
            raise InputError("That has been decided meanwhile.")
        return question

    def _decided(self) -> tuple[set[Any], dict[int, Any], set[frozenset[int]]]:
        """Ids and digests that need no name; each entry's subject; the findings that were kept."""
        contents, decisions = self.gallery.contents, self.keeper.decisions
        subjects = dict(zip((entry.id for entry in contents), contents.labels, strict=True))
        done = [
            x
            for x in self.tables.remembered()
            if decisions.is_decided(x) or subjects.get(x.id) is not None
        ]
        kept = {frozenset(each.entries) for each in decisions.log if each.kind == "keep"}
        marks = {mark for x in done for mark in (x.id, x.digest, x.file_digest) if mark}
        return marks, subjects, kept

    def _open(self, question: Question, decided: Any) -> Question | None:
        """With the pictures that it is still about."""
        (done, subjects, kept), first, other = decided, question.pictures[0], question.other
        if other is None:
            marks = (
                {x} if x > 0 else {(e := self.entry(x)).digest, e.file_digest}
                for x in question.pictures
            )
            left = [x for x, own in zip(question.pictures, marks, strict=True) if not own & done]
            left = [x for x in left if x < 0 or x in subjects]
            return replace(question, pictures=tuple(left)) if left else None
        if frozenset((first, other)) in kept or not {first, other} <= subjects.keys():
            return None
        is_moot = question.kind != "duplicate" and subjects[first] in (
            None,
            subjects[other],
            *self._relabelled(first, subjects),
        )
        return None if is_moot else question

    def _relabelled(self, id: int, subjects: dict[int, object]) -> list[object]:
        return [subjects[id]] if subjects[id] != self._audited[id] else []

    @cached_property
    def _arrivals(self) -> tuple[list[Entry], list[Kept], NDArray[np.bool_]]:
        """The new pictures as they would be kept, and whether each is familiar."""
        if (new := self._new) is None:
            return [], [], np.empty(0, dtype=bool)
        model, keeper = self.gallery.model, self.keeper
        files: Sequence[object]
        data, files = model.loaded(new), new.files or [None] * len(new)
        rows = zip(new.names, digests(model.as_array(data)), self._when, files, strict=True)
        entries = [
            located(Entry(name, digest, encounter=at), file) for name, digest, at, file in rows
        ]
        # The root lets a later `index` of their folder know them for its own.
        entries = [
            replace(x, root=x.source and absolute(x.source.removesuffix(x.name))) for x in entries
        ]
        return (
            entries,
            encoded(keeper.index, data, thumbnails=keeper.keeps_pictures),
            model.familiar(data, self.gallery.factor),
        )

    @cached_property
    def _unnamed(self) -> list[int]:
        """Encounters that a name would settle most of, and then strangers that look alike."""
        contents, arrivals = self.gallery.contents, self._arrivals[0]
        known = {entry.digest for entry in contents}
        encounters = [
            (~row, self._when[row]) for row, x in enumerate(arrivals) if x.digest not in known
        ]
        encounters += [
            (x.id, None) for x, own in zip(contents, contents.labels, strict=True) if own is None
        ]
        sets: dict[object, list[int]] = {}
        for picture, key in encounters:
            sets.setdefault(picture if key is None else key, []).append(picture)
        groups = [tuple(each) for each in sets.values()]
        worth = np.zeros(len(groups))
        if found := self._identified(groups):
            firsts, sizes = np.cumsum([0, *map(len, groups)])[:-1], [*map(len, groups)]
            is_named = pd.notna(found.subject[firsts])
            worth = is_named * np.nan_to_num(found.probability[firsts], nan=1.0) * sizes
        asked = [Question("encounter", groups[at]) for at in np.argsort(-worth) if worth[at]]
        rest = [group for group, own in zip(groups, worth, strict=True) if not own]
        alone = [group[0] for group in rest if len(group) == 1]
        strangers = [Question("encounter", group) for group in rest if len(group) > 1]
        if alone:
            index = empty_index(self.gallery.model, self.gallery.factor)
            numbers = groups_of(index.changed(None, self._codes(alone)), None)
            for members in pd.Series(alone).groupby(numbers).agg(tuple):
                strangers.append(Question("group" if len(members) > 1 else "encounter", members))
        return self._numbered(asked + sorted(strangers, key=lambda each: -len(each.pictures)))

    @cached_property
    def _findings(self) -> list[int]:
        contents, is_confirmed = self.gallery.contents, self.keeper.decisions.is_confirmed
        self._audited = {x.id: own for x, own in zip(contents, contents.labels, strict=True)}
        if not (len(contents) and self.gallery.has_thumbnails):
            return []
        small = self.gallery.thumbnails(entry.name for entry in contents)
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            table = find_faults(contents.index, small, contents.labels, None).to_frame()
        questions = []
        for kind, *rows in table[["finding", "row", "other_row"]].to_numpy().tolist():
            own, other = (contents[row] for row in (rows[::-1] if kind == "duplicate" else rows))
            if not (kind == "wrong label" and is_confirmed(own)):
                questions.append(Question(kind, (own.id,), other.id))
        return self._numbered(questions)

    def _numbered(self, questions: list[Question]) -> list[int]:
        self.questions += questions
        return [*range(len(self.questions) - len(questions), len(self.questions))]

    def _codes(self, pictures: list[int]) -> torch.Tensor:
        kept = (
            self.tables.kept(self.entry(x)) if x > 0 else self._arrivals[1][~x] for x in pictures
        )
        return self.keeper.index.from_bytes([[each.code for each in kept]])

    def _identified(self, groups: list[tuple[int, ...]]) -> Identification | None:
        contents, pictures = self.gallery.contents, [x for group in groups for x in group]
        if not pictures or all(label is None for label in contents.labels):
            return None
        familiar = np.array([x > 0 or self._arrivals[2][~x] for x in pictures])
        keys: list[str | None] = [str(at) for at, group in enumerate(groups) for _ in group]
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            open_set = self._open_set()
            threshold = open_set.threshold(_RATE, self.gallery.factor)
            return identify(
                contents, open_set, self._codes(pictures), familiar, keys, threshold, _CANDIDATES
            )

    def _open_set(self) -> OpenSet:
        """With keypoints it takes seconds, so one serves until the gallery has grown by a tenth."""
        contents, last = self.gallery.contents, vars(self).get("_calibrated")
        if not (self.gallery.model.keypoints_ and last and 1 <= len(contents) / last.n_rows < 1.1):
            self._calibrated = last = contents.open_set
        return replace(last, scorer=SubjectScorer.fit(contents.index, contents.owners.subjects))

    def _enrolled(self, pictures: list[int]) -> tuple[list[Entry], list[int]]:
        """Their entries, and the ids of those that had none."""
        ids, added, keeper = [x for x in pictures if x > 0], [], self.keeper
        for picture in (x for x in pictures if x < 0):
            entry, kept = self.entry(picture), self._arrivals[1][~picture]
            if same := self.tables.searched("digest = ?", entry.digest):  # `index` has met it.
                ids.append(same[0].id)
                continue
            if keeper.keeps_pictures and not entry.source:
                kept = kept._replace(copy=keeper.originals.copy_of(self.pixels(picture)))
            added += self.tables.append([keeper.with_free_name(entry)], [kept])
        return self.tables.with_ids(ids + added), added
