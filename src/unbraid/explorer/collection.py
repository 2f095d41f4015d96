"""The images being explored, as the model sees them."""

from typing import Any

from numpy.typing import NDArray

from unbraid.catalogue import Gallery
from unbraid.data import Dataset
from unbraid.data.pictures import as_png, decode_picture
from unbraid.errors import InputError
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.sheets import printable
from unbraid.explorer.requests import Source


class Collection:
    """Held in memory and addressed by row, so that no request ever names a file."""

    def __init__(self, model: Disentangler | Matcher, data: Dataset) -> None:
        if isinstance(model, Matcher):
            model._require_one_size("The explorer")
        if not model.input_format_.is_picture:
            raise InputError("The explorer shows pictures, and this model's inputs are not.")
        self.model, self.array = model, model.as_array(data)
        self.factors = [model.factor_] if isinstance(model, Matcher) else [*model.groups_]
        self._galleries = {
            name: Gallery(model, name, thumbnails=False).add(self.array, range(len(data)))
            for name in self.factors
        }
        labels = data.labels.astype(object).where(data.labels.notna(), None)
        self.entries: list[dict[str, Any]] = [
            {
                "row": row,
                "name": printable(name),
                "labels": {
                    factor: printable(str(value))
                    for factor, value in zip(labels, values, strict=True)
                    if value is not None
                },
            }
            for row, (name, values) in enumerate(zip(data.names, labels.to_numpy(), strict=True))
        ]

    def image(self, source: Source) -> NDArray[Any]:
        """A batch of one."""
        if source.data is not None and source.row is None:
            return self.model.as_array(decode_picture(source.data, self.model.input_format_.rules))
        if source.data is not None or source.row is None:
            raise InputError('An image is {"row": number} or {"data": base64}, and not both.')
        if not 0 <= source.row < len(self.array):
            raise InputError(f"Rows run from 0 to {len(self.array) - 1}; got {source.row}.")
        return self.array[[source.row]]

    def png(self, batch: NDArray[Any]) -> bytes:
        return as_png(self.model.input_format_.to_bytes(batch[0]))

    def containing(self, text: str) -> list[dict[str, Any]]:
        """The entries whose name and labels hold each word, in any case."""
        words = text.casefold().split()

        def fits(entry: dict[str, Any]) -> bool:
            known = " ".join([entry["name"], *entry["labels"].values()]).casefold()
            return all(word in known for word in words)

        return [*filter(fits, self.entries)] if words else self.entries

    def search(self, source: Source, factor: str | None, k: int) -> dict[str, Any]:
        """The nearest entries. A query that is one of them does not find itself."""
        hits = self._galleries[self.model._factor(factor)].search(self.image(source), k + 1)
        others = [hit for hit in hits[0] if int(hit.name) != source.row][:k]
        found = [hit._asdict() | self.entries[int(hit.name)] for hit in others]
        return {"factor": hits.factor, "threshold": hits.threshold, "hits": found}
