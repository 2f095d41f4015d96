"""The images being explored, as the model sees them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.catalogue import Gallery
from unbraid.catalogue.auditing import find_faults
from unbraid.catalogue.indexes import index_of
from unbraid.catalogue.points import as_points
from unbraid.catalogue.subjects import subjects_of
from unbraid.data import Dataset
from unbraid.errors import InputError
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.sheets import printable
from unbraid.explorer.finding import Entry
from unbraid.explorer.requests import Source
from unbraid.explorer.uploads import read_upload
from unbraid.io.frames import as_text
from unbraid.io.labels import Label
from unbraid.io.pictures import as_png
from unbraid.metrics.comparisons import at_most
from unbraid.metrics.plane import plane, unit_square

_MAPPED, _SUSPECTS = 1000, 60


class Collection:
    """Held in memory and addressed by row, so that no request ever names a file."""

    def __init__(self, stored: Disentangler | Matcher | Gallery, data: Dataset | None) -> None:
        self.gallery = stored if isinstance(stored, Gallery) else None
        self.model = model = stored.model if isinstance(stored, Gallery) else stored
        if isinstance(model, Matcher):
            model.require_symmetric("The explorer")
        for backbone in model.network_.backbones:  # What is uploaded leaves no trace on disk.
            backbone.layer.uses_cache = False
        if not model.input_format_.is_picture:
            raise InputError("The explorer shows pictures, and this model's inputs are not.")
        self._shows_gallery = data is None
        self._data = data = _pictures_of(self.gallery) if data is None else data
        self.array = model.as_array(loaded := model.loaded(data))
        self._loaded = loaded
        self.factors = [model.factor_] if isinstance(model, Matcher) else [*model.groups_]
        self._searches: dict[str, Gallery] = {}
        self._maps: dict[str, list[Entry]] = {}
        columns = [printable(str(name)) for name in data.labels]
        rows = zip(data.names, data.labels.astype(object).to_numpy(), strict=True)
        self.entries: list[Entry] = [
            {
                "row": row,
                "name": printable(name),
                "labels": {f: t for f, t in zip(columns, map(_text, values), strict=True) if t},
            }
            for row, (name, values) in enumerate(rows)
        ]

    @property
    def values(self) -> dict[str, list[str]]:
        """What each factor can be set to, unless it is continuous."""
        listed = (name for name in self._settable if name not in self.ranges)
        return {name: [*map(_text, self._settable[name])] for name in listed}

    @property
    def ranges(self) -> dict[str, list[float]]:
        """The ends of each continuous factor."""
        continuous = self.model.continuous_ if isinstance(self.model, Disentangler) else []
        steps = {name: each for name, each in self._settable.items() if name in continuous}
        return {name: [float(each[0]), float(each[-1])] for name, each in steps.items()}

    def describe_gallery(self) -> dict[str, Any] | None:
        if self.gallery is None:
            return None
        return {
            "factor": self.gallery.factor,
            "n_images": len(self.gallery),
            "n_subjects": len({*self.gallery.subjects} - {None}),
            "is_shown": self._shows_gallery,
        }

    def image(self, source: Source, *, whole: bool = False) -> Any:
        """A batch of one. If ``whole``, it has the detail that any keypoints need."""
        whole = whole and self.model.keypoints_
        if source.data is not None and source.row is None:
            return read_upload(source.data, self.model.input_format_, whole=whole)[0]
        if source.data is not None or source.row is None:
            raise InputError('An image is {"row": number} or {"data": base64}, and not both.')
        if not 0 <= source.row < len(self.array):
            raise InputError(f"Rows run from 0 to {len(self.array) - 1}; got {source.row}.")
        return (self._loaded if whole else self.array)[[source.row]]

    def png(self, batch: NDArray[Any]) -> bytes:
        return as_png(self.model.input_format_.to_bytes(batch[0]))

    def search(self, source: Source, factor: str | None, k: int) -> dict[str, Any]:
        """The nearest entries. A query that is one of them does not find itself."""
        if (name := self.model.factor_name(factor)) not in self._searches:
            gallery = Gallery(self.model, name, thumbnails=False)
            self._searches[name] = gallery.add(
                self._loaded, range(len(self.array)), subjects=np.full(len(self.array), None)
            )
        hits = self._searches[name].search(self.image(source, whole=True), k + 1)
        others = [hit for hit in hits[0] if int(hit.name) != source.row][:k]
        found = [hit._asdict() | self.entries[int(hit.name)] for hit in others]
        return {"factor": hits.factor, "threshold": hits.threshold, "hits": found}

    def points(self, factor: str) -> list[Entry]:
        """Some entries, each with an ``x`` and a ``y`` from 0 to 1."""
        if factor not in self._maps:
            rows = at_most(np.arange(len(self.array)), _MAPPED)
            found = plane(as_points(index_of(self.model, factor, self._loaded[rows])).numpy())
            places = zip(rows, unit_square(found).round(4).tolist(), strict=True)
            self._maps[factor] = [self.entries[row] | {"x": x, "y": y} for row, (x, y) in places]
        return self._maps[factor]

    @cached_property
    def suspects(self) -> dict[str, Any]:
        """The worst pairs of each kind that `unbraid.audit` finds."""
        factor = self.model.factor_name(None)
        labels = subjects_of(self._data, None, len(self.array), self.model, factor)
        found = find_faults(index_of(self.model, factor, self._loaded), self.array, labels, None)

        def pairs(table: pd.DataFrame) -> dict[str, Any]:
            worst = table[["row", "other_row"]].to_numpy()[:_SUSPECTS].tolist()
            shown = [[self.entries[r] | {"label": _text(labels[r])} for r in two] for two in worst]
            return {"total": len(table), "pairs": shown}

        tables = {kind: pairs(table) for kind, table in vars(found).items()}
        return {"factor": factor, "n_subjects": len({*labels} - {None}), **tables}

    @cached_property
    def _settable(self) -> dict[str, list[Label]]:
        model = self.model
        if not (isinstance(model, Disentangler) and model.draws_):
            return {}
        others = (name for name in self.factors if name != model.subject_)
        return {name: model.classes_[name] for name in others if name in model.classes_}


def _pictures_of(gallery: Gallery | None) -> Dataset:
    """Its pictures' own files or copies, which score as the commands score them."""
    if gallery is None or not len(gallery):
        raise InputError("Give some images to explore. Only a gallery has its own.")
    contents, keeper = gallery.contents, gallery.keeper
    found = [*zip(contents, keeper.originals_of([*contents]), strict=True)]
    if not gallery.has_thumbnails and any(each is None for _, each in found):
        raise InputError("Give some images to explore. This gallery keeps no thumbnails or copies.")
    own = [gallery.thumbnails([x.name])[0] if each is None else each for x, each in found]
    loaded = gallery.model.loaded(keeper.originals.as_inputs(own))
    labels = pd.DataFrame({gallery.factor: pd.Series(contents.labels, dtype=object)})
    data = loaded if isinstance(loaded, Dataset) else Dataset(loaded, labels, [])
    return replace(data, labels=labels, names=[entry.name for entry in contents])


def _text(label: object) -> str:
    return printable(as_text(label))
