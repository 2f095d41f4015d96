"""`Gallery`: named images, searched by what a model has learned, and what people decide of them."""

import copy
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from unbraid.catalogue.contents import Contents
from unbraid.catalogue.entries import (
    SCHEMA,
    Entry,
    absolute,
    as_names,
    check_distinct,
    files_of,
    names_of,
)
from unbraid.catalogue.hits import Hits
from unbraid.catalogue.identification import Identification, identify
from unbraid.catalogue.indexes import empty_index
from unbraid.catalogue.keeping import Keeper, warn_of_lost
from unbraid.catalogue.originals import encoded, located, thumbnail_shape
from unbraid.catalogue.scanning import Changes, Update, renumbered, scan
from unbraid.catalogue.subjects import as_subject, encounters_of, subjects_of
from unbraid.catalogue.surveying import surveyed
from unbraid.data import Dataset, InputFormat, Inputs, Parts
from unbraid.data.inputs import pictures_in
from unbraid.errors import InputError, InputWarning, check_count, listing
from unbraid.estimators.scorer import Scorer, checked_scorer
from unbraid.estimators.verdicts import choose_threshold
from unbraid.io.blocks import blocks, digests
from unbraid.io.holders import unpacked
from unbraid.io.labels import Label
from unbraid.io.reader import Unknown
from unbraid.storage import Database


class Gallery:
    """Images to search, under a fitted `Disentangler` or `Matcher`.

    ``factor`` is what hits share with the query; by default the model's own. The gallery keeps
    the model as it is now, whatever is fitted later. Unless ``thumbnails`` is false it keeps a
    small copy of each image, and one that can be encoded again of each that has no file or that
    a person has named. A call that fails changes nothing, and threads may share a gallery.
    """

    kind = "gallery"

    def __init__(
        self, model: Scorer[Any], factor: str | None = None, *, thumbnails: bool = True
    ) -> None:
        factor = checked_scorer("A Gallery", model).factor_name(factor)
        # Enough of a copy: a fit replaces attributes, and alters none.
        self._attach(database := Database.new(SCHEMA), copy.copy(model), factor)
        with database.transaction():
            database.set_fact("factor", factor)
            database.set_fact("pictures", thumbnails)
            self.keeper.store_model(self.model)

    @classmethod
    def of(cls, database: Database, model: Scorer[Any]) -> Self:
        """Over a database that holds this model's codes."""
        (self := cls.__new__(cls))._attach(database, model, database.fact("factor"))
        return self

    def _attach(self, database: Database, model: Scorer[Any], factor: str) -> None:
        self.model, self.factor, index = model, factor, empty_index(model, factor)
        self.keeper, self._contents = Keeper(database, index), Contents.empty(index)

    def __copy__(self) -> Self:
        return self.of(self.keeper.database.copy(), copy.copy(self.model))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.keeper.database, self.model)

    @property
    def contents(self) -> Contents:
        """As they are now. Later changes leave the result as it is."""
        with self.keeper.database.lock:
            self._contents = self._contents.of(self.keeper.database)
            return self._contents

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.contents]

    @property
    def subjects(self) -> list[Label | None]:
        """Each image's subject, in the order of `names`. None where it is unknown."""
        return self.contents.labels

    @property
    def encounters(self) -> list[str | None]:
        return [entry.encounter for entry in self.contents]

    @property
    def decisions(self) -> pd.DataFrame:
        """The ``time`` of each ``decision`` that stands, the latest last."""
        texts = [*map(self.keeper.describe, log := self.keeper.decisions.log)]
        return pd.DataFrame({"time": [each.time for each in log], "decision": texts}, dtype=object)

    @property
    def has_thumbnails(self) -> bool:
        return self.keeper.keeps_pictures and self.keeper.index.item_format.is_picture

    def __len__(self) -> int:
        return len(self.contents)

    def __contains__(self, name: object) -> bool:
        return self.keeper.tables.find(str(name)) is not None

    def __repr__(self) -> str:
        return f"Gallery({len(self)} images, {type(self.model).__name__}, factor={self.factor!r})"

    def add(
        self,
        X: Inputs,
        names: Iterable[object] | None = None,
        *,
        subjects: ArrayLike | None = None,
        encounters: ArrayLike | None = None,
        replace: bool = False,
    ) -> Self:
        """Add images. Files and a `Dataset` have their own ``names``; any others need them.

        Names are kept as text. One that is already here is an error, unless ``replace``.
        ``subjects`` has one for each image, or is one for all, and so are ``encounters``: a
        subject's images that share one were taken together. A `Dataset` brings its own.
        """
        keeper, data = self.keeper, self.model.loaded(X := unpacked(X)[0], second=True)
        entries = self._described(X, data, names, subjects, encounters)
        kept = encoded(keeper.index, data, thumbnails=keeper.keeps_pictures)
        with keeper.database.transaction():
            if names is None and not replace:
                entries = renumbered(entries, keeper.tables)
            taken = [old for entry in entries if (old := keeper.tables.find(entry.name))]
            if taken and not replace:
                held = listing(entry.name for entry in taken)
                raise InputError(
                    f"The gallery already has {held}. Use replace=True, or other names."
                )
            keeper.tables.forget(taken, wholly=True)
            ids = keeper.tables.append(entries, kept)
            if keeper.keeps_pictures and not files_of(X):
                rows = (
                    (row for block in blocks(data) for row in block)
                    if isinstance(data, np.ndarray)
                    else pictures_in(X)
                )
                keeper.tables.keep_copies(
                    zip(ids, map(keeper.originals.copy_of, rows or ()), strict=True)
                )
        return self

    def update(
        self,
        source: str | os.PathLike[str],
        pattern: str | None = None,
        *,
        labels: str | os.PathLike[str] | None = None,
        unknown: Unknown | None = None,
        encounter: str | None = None,
        encoding: str | None = None,
        skip_bad: bool = False,
        **reading: Any,
    ) -> Changes:
        """Bring the gallery up to date with a folder, an image or an array file.

        New and changed images are encoded, and those that have gone from ``source`` go, unless a
        person has named them. No decision is undone. ``encounter`` is as for a `Disentangler`,
        and the other arguments are as for `unbraid.read`: subjects come from sub-folders,
        ``pattern`` or ``labels``. The tables that ``identify`` and ``cluster`` write count as
        a person's decisions.
        """
        keeper, reading = self.keeper, reading | {"encoding": encoding, "skip_bad": skip_bad}
        data, blanks, is_reviewed = surveyed(
            keeper.index, source, pattern, labels, unknown, encounter, reading
        )
        parts = Parts(data, keeper.index.item_format, skip_bad=skip_bad)
        found = scan(parts, blanks, keeper.index, keeper.tables, thumbnails=keeper.keeps_pictures)
        with keeper.database.transaction():
            changes = (update := Update(keeper.tables, keeper.originals, absolute(source))).apply(
                found
            )
            if is_reviewed:
                keeper.confirm(update.before, update.ids)
        return changes

    def assign(self, names: Iterable[object] | str, subject: object) -> Self:
        """Decide whose these images are. None takes their name away."""
        label = None if subject is None else as_subject(subject)
        with self.keeper.database.transaction():
            self.keeper.assign(self._called(names), label)
        return self

    def remove(self, names: Iterable[object] | str) -> Self:
        """Take images out. `update` does not bring them back."""
        with self.keeper.database.transaction():
            if entries := self._called(names):
                self.keeper.remove(entries)
        return self

    def rename_subject(self, subject: object, name: object) -> Self:
        """Give a subject a name that no other has."""
        keeper, new = self.keeper, str(as_subject(name))
        with keeper.database.transaction():
            if new != str(subject) and keeper.decisions.entries_of(new, keeper.tables):
                raise InputError(f"There is a subject called {new!r} already. Merge the two.")
            return self.merge_subjects([subject], name)

    def merge_subjects(self, subjects: Iterable[object] | str, into: object) -> Self:
        """Make one subject of several. ``into`` may be one of them, another, or a new name."""
        self.keeper.merge(as_names(subjects), as_subject(into))
        return self

    def remove_subjects(self, subjects: Iterable[object] | str) -> Self:
        """Take out every image of these subjects, with their names. Only digests stay."""
        self.keeper.erase(as_names(subjects))
        return self

    def undo(self) -> Self:
        """Take back the latest decision. Images that were removed are read from their files."""
        with self.keeper.database.transaction():
            _, lost = self.keeper.undo()
            for root in self.keeper.roots if any(not entry.name for entry in lost) else ():
                self.update(root, skip_bad=True)
            searched = {entry.id for entry in self.keeper.tables.searched()} if lost else ()
        warn_of_lost([entry for entry in lost if entry.id not in searched])
        return self

    def drop_pictures(self) -> Self:
        """Keep no thumbnails or copies, now or later."""
        self.keeper.drop_pictures()
        return self

    def with_model(self, model: Scorer[Any]) -> "Gallery":
        """A new gallery of the same pictures and decisions. A warning names any that are lost."""
        is_default = self.factor == self.model.factor_name(None)
        factor = checked_scorer("A Gallery", model).factor_name(None if is_default else self.factor)
        with (database := self.keeper.database.copy()).transaction():
            database.set_fact("factor", factor)
            keeper = (gallery := self.of(database, copy.copy(model))).keeper
            entries = keeper.tables.searched()
            keeper.tables.forget(entries)
            lost = keeper.encode_again(entries, self.keeper)
            keeper.store_model(gallery.model)
        warn_of_lost(lost)
        return gallery

    def to_dataset(self) -> Dataset:
        """The pictures with their subjects and encounters, as ``fit`` takes them."""
        contents, keeper = self.contents, self.keeper
        originals = keeper.originals_of(entries := [*contents])
        warn_of_lost([x for x, own in zip(entries, originals, strict=True) if own is None])
        if not (rows := [row for row, own in enumerate(originals) if own is not None]):
            raise InputError(
                "None of the gallery's pictures can be found, so nothing can be fitted."
            )
        inputs = keeper.originals.as_inputs([x for x in originals if x is not None])
        given, array = InputFormat.learn(inputs)
        columns = {self.factor: contents.labels, "encounter": self.encounters}
        labels = pd.DataFrame(columns, dtype=object).iloc[rows].dropna(axis=1, how="all")
        names, files = [entries[row].name for row in rows], pictures_in(inputs)
        data = Dataset(array, labels.reset_index(drop=True), names, rules=given.rules)
        return replace(data, files=files, columns=keeper.index.item_format.columns)  # type: ignore[arg-type]

    def search(
        self, Q: Inputs, k: int = 5, *, threshold: float | None = None, exhaustive: bool = False
    ) -> Hits:
        """The ``k`` best images for each query, or all of them if there are fewer.

        Scores are exactly the model's ``similarity``. With keypoints, or under a `Matcher`, a large
        gallery scores a shortlist, and so may now and then miss a hit; ``exhaustive`` scores every
        image. Hits whose files have changed or gone are named in a warning.
        """
        contents = self.contents
        k = min(check_count("k", k), len(contents))
        if not k:
            raise InputError("The gallery is empty. Add images before searching it.")
        calibration = self.model.calibration_.get(self.factor)
        if calibration or threshold is not None:
            threshold = choose_threshold(self.factor, calibration, threshold)
        data = self.model.loaded(Q)
        queries, familiar = (
            contents.index.encode_queries(data),
            self.model.familiar(data, self.factor),
        )
        scores, rows = (part.numpy() for part in contents.index.search(queries, k, exhaustive))
        entries = [contents[row] for row in rows.ravel().tolist()]
        if outdated := self.keeper.originals.outdated(entries):
            message = f"Changed or deleted since they were indexed: {listing(outdated)}."
            warnings.warn(message, InputWarning, stacklevel=2)
        names = [entry.name for entry in entries]
        return Hits(
            np.array(names, dtype=object).reshape(rows.shape),
            scores,
            None if threshold is None else (scores > threshold) & familiar[:, None],
            calibration.probability(scores, familiar[:, None]) if calibration else None,
            threshold,
            self.factor,
            familiar,
        )

    def identify(
        self,
        Q: Inputs,
        *,
        false_match_rate: float = 0.05,
        k: int = 3,
        threshold: float | None = None,
        encounters: ArrayLike | None = None,
    ) -> Identification:
        """Name each query's subject, or None for a stranger, and give the ``k`` likeliest.

        ``false_match_rate`` is the share of strangers that will get a name from this gallery, at
        its present size. ``threshold`` overrides the score that it leads to. Queries that share a
        value of ``encounters`` are of one visit of one subject, and get one answer.
        """
        contents, data, k = self.contents, self.model.loaded(Q), check_count("k", k)
        when = None if encounters is None else encounters_of(None, encounters, len(data))
        queries, open_set = contents.index.encode_queries(data), contents.open_set
        if threshold is None:
            threshold = open_set.threshold(false_match_rate, self.factor)
        threshold = choose_threshold(self.factor, None, threshold)
        return identify(
            contents, open_set, queries, self.model.familiar(data, self.factor), when, threshold, k
        )

    def thumbnails(self, names: Iterable[object]) -> NDArray[np.uint8]:
        """The small copies of these images."""
        if not self.has_thumbnails:
            raise InputError("This gallery keeps no pictures to show.")
        small = b"".join(self.keeper.tables.kept(x).thumbnail or b"" for x in self._called(names))
        shape = thumbnail_shape(self.keeper.index.item_format)
        return np.frombuffer(small, np.uint8).reshape(-1, *shape).copy()

    def picture(self, name: object) -> NDArray[np.uint8]:
        """The best that can be had of an image: its own file, a copy, or its thumbnail."""
        (original,) = self.keeper.originals_of(self._called([name]))
        return (
            self.thumbnails([name])[0]
            if original is None
            else self.keeper.originals.pixels(original)
        )

    def outdated(self, names: Iterable[object] | None = None) -> list[str]:
        """Those of these images, by default all, whose own files have since changed or gone."""
        return self.keeper.originals.outdated(
            self.contents if names is None else self._called(names)
        )

    def was_built_by(self, model: object) -> bool:
        """Whether ``model`` has the weights, inputs and thresholds of this gallery's own."""
        if not isinstance(model, type(self.model)):
            return False
        ours, theirs = self.model.to_archive(), model.to_archive()
        weights = [each.under("network") | each.under("keypoints") for each in (ours, theirs)]
        return (
            all(ours.settings[x] == theirs.settings[x] for x in ("inputs", "network", "keypoints"))
            and self.model.calibration_ == model.calibration_
            and weights[0].keys() == weights[1].keys()
            and all(torch.equal(x.cpu(), weights[1][key].cpu()) for key, x in weights[0].items())
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the gallery and its model for `unbraid.load`. A failure leaves the old file.

        If another has changed the file since this gallery was loaded from it or saved to it, that
        is an error, unless ``overwrite``. Within `unbraid.editing` it cannot happen.
        """
        self.keeper.database.save(path, overwrite=overwrite)

    def _called(self, names: Iterable[object] | str) -> list[Entry]:
        return self.keeper.tables.called(as_names(names))

    def _described(
        self, X: Inputs, data: Any, names: Iterable[object] | None, subjects: Any, encounters: Any
    ) -> list[Entry]:
        labels = subjects_of(X, subjects, len(data), self.model, self.factor)
        when = encounters_of(X, encounters, len(data), self.model)
        if names is None and (names := names_of(X)) is None:
            raise InputError("Give a name for each image: gallery.add(X, names).")
        if len(checked := as_names(names)) != len(data):
            raise InputError(f"There are {len(data)} images, but {len(checked)} names.")
        check_distinct(checked)
        own = digests(self.keeper.index.item_format.array(data))
        rows = zip(checked, own, labels, when, files_of(X) or [None] * len(data), strict=True)
        return [
            located(
                Entry(name, digest, label=label, is_listed=subjects is not None, encounter=x), file
            )
            for name, digest, label, x, file in rows
        ]
