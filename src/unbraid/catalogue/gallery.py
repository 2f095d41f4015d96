"""`Gallery`: named images, searched by what a model has learned."""

import copy
import itertools
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.catalogue.entries import (
    Entry,
    absolute,
    as_names,
    describe,
    digests,
    make_thumbnails,
    thumbnail_shape,
)
from unbraid.catalogue.hits import Hits
from unbraid.catalogue.indexes import appended, empty_index
from unbraid.catalogue.scanning import NOTHING, Encoded, scan
from unbraid.data import Inputs, Parts, survey
from unbraid.errors import InputError, check_count, listing
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.matcher import Matcher
from unbraid.estimators.verdicts import choose_threshold
from unbraid.storage import Archive, write_archive

_MODELS: dict[str, type[Disentangler | Matcher]] = {
    kind._kind: kind for kind in (Disentangler, Matcher)
}


class Changes(NamedTuple):
    """The names that `Gallery.update` touched."""

    added: list[str]
    changed: list[str]
    removed: list[str]


class Gallery:
    """Images to search, under a fitted `Disentangler` or `Matcher`.

    ``factor`` is what hits share with the query; by default the model's own. The gallery keeps
    the model as it is now, whatever is fitted later, and a small copy of each image for contact
    sheets unless ``thumbnails`` is false. A call that fails changes nothing.
    """

    _kind = "gallery"

    def __init__(
        self, model: Disentangler | Matcher, factor: str | None = None, *, thumbnails: bool = True
    ) -> None:
        if not isinstance(model, Disentangler | Matcher):
            raise InputError(
                f"A Gallery takes a Disentangler or a Matcher; got {type(model).__name__}."
            )
        self.factor = model._factor(factor)
        self.model = copy.copy(model)  # Enough: a fit replaces attributes, and alters none.
        self._index = empty_index(self.model, self.factor)
        self._entries: list[Entry] = []
        shape = thumbnail_shape(self._index.item_format) if thumbnails else (0,)
        self._thumbnails = torch.empty(0, *shape, dtype=torch.uint8)

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self._entries]

    @property
    def has_thumbnails(self) -> bool:
        return self._thumbnails.ndim > 2

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return str(name) in self._rows

    def __repr__(self) -> str:
        return f"Gallery({len(self)} images, {type(self.model).__name__}, factor={self.factor!r})"

    def add(
        self, X: Inputs, names: Iterable[object] | None = None, *, replace: bool = False
    ) -> Self:
        """Add images. Files and a `Dataset` have their own ``names``; any others need them.

        Names are kept as text. One that is already here is an error, unless ``replace``.
        """
        array = self._index.as_items(X)
        entries = describe(X, array, names)
        taken = [entry.name for entry in entries if entry.name in self._rows]
        if taken and not replace:
            raise InputError(
                f"The gallery already has {listing(taken)}. Use replace=True, or other names."
            )
        self._change(taken, self._encoded(entries, array))
        return self

    def remove(self, names: Iterable[object] | str) -> Self:
        """Take images out."""
        self._change(self._known(names), NOTHING)
        return self

    def update(
        self, source: str | os.PathLike[str], pattern: str | None = None, *, skip_bad: bool = False
    ) -> Changes:
        """Bring the gallery up to date with a folder, an image or an array file.

        New and changed images are encoded, and those that have gone from ``source`` are removed.
        Images from elsewhere stay. ``pattern`` and ``skip_bad`` are as for `unbraid.read`.
        """
        root, old = absolute(source), {entry.name: entry for entry in self._entries}
        data = survey(source, pattern=pattern, factors=[], subject=self.model.subject_)
        parts = Parts(data, self._index.item_format, skip_bad=skip_bad)
        found, fresh = scan(parts, str(root), old, self._encoded)
        self._check_clashes([(old[entry.name], entry) for entry in found if entry.name in old])
        present = {entry.name for entry in found if entry.name in old}
        removed = [
            name
            for name, entry in old.items()
            if name not in present
            and entry.source is not None
            and Path(entry.source).is_relative_to(root)
            and (data.files is None or not Path(entry.source).exists())
        ]
        changed = [entry.name for entry in fresh.entries if entry.name in old]
        self._change(removed + changed, fresh)
        for entry in found:
            if entry.name in old:  # An unchanged image may have moved with its folder.
                self._entries[self._rows[entry.name]] = entry
        return Changes([entry.name for entry in found if entry.name not in old], changed, removed)

    def search(
        self, Q: Inputs, k: int = 5, *, threshold: float | None = None, exhaustive: bool = False
    ) -> Hits:
        """The ``k`` best images for each query, or all of them if there are fewer.

        Scores are exactly the model's ``similarity``. A large gallery under a `Matcher` scores a
        shortlist, and so may now and then miss a hit; ``exhaustive`` scores every image.
        """
        k = min(check_count("k", k), len(self))
        if not k:
            raise InputError("The gallery is empty. Add images before searching it.")
        calibration = self.model.calibration_.get(self.factor)
        if calibration or threshold is not None:
            threshold = choose_threshold(self.factor, calibration, threshold)
        scores, rows = (
            t.numpy() for t in self._index.search(self.model.as_array(Q), k, exhaustive)
        )
        names = [self._entries[row].name for row in rows.ravel().tolist()]
        return Hits(
            np.array(names, dtype=object).reshape(rows.shape),
            scores,
            None if threshold is None else scores > threshold,
            calibration.probability(scores) if calibration else None,
            threshold,
            self.factor,
        )

    def thumbnails(self, names: Iterable[object]) -> NDArray[np.uint8]:
        """The small copies of these images."""
        if not self.has_thumbnails:
            raise InputError("This gallery keeps no pictures to show.")
        return self._thumbnails[[self._rows[name] for name in self._known(names)]].numpy()

    def outdated(self, names: Iterable[object] | None = None) -> list[str]:
        """Those of these images, by default all, whose own files have since changed or gone."""
        chosen = self._rows if names is None else dict.fromkeys(self._known(names))
        return [name for name in chosen if self._is_outdated(self._entries[self._rows[name]])]

    def was_built_by(self, model: object) -> bool:
        """Whether ``model`` has the weights, inputs and thresholds of this gallery's own."""
        if not isinstance(model, type(self.model)):
            return False
        ours, theirs = self.model._to_archive(), model._to_archive()
        return (
            all(
                ours.settings[part] == theirs.settings[part]
                for part in ("inputs", "network", "readout")
            )
            and ours.tensors.keys() == theirs.tensors.keys()
            and all(
                torch.equal(ours.tensors[key].cpu(), theirs.tensors[key].cpu())
                for key in ours.tensors
            )
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the gallery and its model for `unbraid.load`. A failure leaves the old file."""
        settings = {"factor": self.factor, "entries": self._entries}
        archive = Archive(self._kind, settings, {"thumbnails": self._thumbnails})
        archive.put("index", self._index.tensors())
        archive.nest("model", self.model._to_archive())
        write_archive(path, archive)

    @classmethod
    def _from_archive(cls, archive: Archive, module: torch.nn.Module | None = None) -> Self:
        stored = archive.nested("model")
        model = _MODELS[stored.kind]._from_archive(stored, module)
        gallery = cls(model, archive.settings["factor"])
        gallery._index = gallery._index.restored(archive.under("index"))
        gallery._thumbnails = archive.tensors["thumbnails"]
        gallery._name([Entry.from_json(*entry) for entry in archive.settings["entries"]])
        if not len(gallery._rows) == len(gallery._index.codes) == len(gallery._thumbnails):
            raise ValueError("its names, codes and pictures differ in number")
        return gallery

    def _encoded(self, entries: list[Entry], array: NDArray[Any]) -> Encoded:
        pictures = make_thumbnails(array, self._index.item_format, self._thumbnails.shape[1:])
        return Encoded(entries, self._index.encode(array), pictures)

    def _change(self, dropped: Sequence[str], added: Encoded) -> None:
        kept = torch.ones(len(self), dtype=torch.bool)
        kept[[self._rows[name] for name in dropped]] = False
        rows = kept if dropped else slice(None)
        index = self._index.changed(rows, added.codes if added.entries else self._index.codes[:0])
        self._index, self._thumbnails = index, appended(self._thumbnails[rows], added.thumbnails)
        self._name([*itertools.compress(self._entries, kept.tolist()), *added.entries])

    def _name(self, entries: list[Entry]) -> None:
        self._entries = entries
        vars(self).pop("_rows", None)

    @cached_property
    def _rows(self) -> dict[str, int]:
        """Made when first needed, since indexing and searching do without."""
        return {entry.name: row for row, entry in enumerate(self._entries)}

    def _known(self, names: object) -> list[str]:
        checked = as_names(names)
        if unknown := [name for name in checked if name not in self._rows]:
            raise InputError(f"The gallery has no image called {listing(unknown)}.")
        return checked

    def _is_outdated(self, entry: Entry) -> bool:
        if entry.source is None or entry.source.lower().endswith(".npz"):
            return False
        try:
            return next(digests(self._index.as_items(entry.source))) != entry.digest
        except InputError:
            return True

    @staticmethod
    def _check_clashes(pairs: list[tuple[Entry, Entry]]) -> None:
        """Two folders may each hold a ``1.png``, and one must not overwrite the other."""
        if clashes := [
            old.name for old, new in pairs if old.source != new.source and old.digest != new.digest
        ]:
            raise InputError(
                f"The gallery has other images, from elsewhere, called {listing(clashes)}. "
                "Remove those first, or index a folder that holds both sets."
            )
