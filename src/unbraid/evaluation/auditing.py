"""`audit`, whose result can show itself."""

import os
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from unbraid.catalogue.auditing import Findings, find_faults, wrong_conditions
from unbraid.catalogue.entries import names_of
from unbraid.catalogue.indexes import index_of
from unbraid.catalogue.points import checked_set
from unbraid.catalogue.subjects import as_labels, encounters_of, subjects_of
from unbraid.data import Dataset, Inputs, label_table
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.grids import Pixels
from unbraid.io.blocks import take
from unbraid.storage import atomic_write

_SHOWN = 100  # of each kind


@dataclass(frozen=True, eq=False)
class Audit(Findings):
    """What is likely to be wrong with a labelled set."""

    n_images: int
    checked: list[str]  # the factors whose labels were
    _pictures: dict[int, Pixels] = field(repr=False)  # by row, for those shown

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The worst findings with their pictures, as one page. Also written to any ``path``."""
        from unbraid.evaluation.page import fill

        page = fill("audit.html", result=self, pictures=self._pictures, shown=_SHOWN)
        if path is not None:
            with atomic_write(path) as file:
                file.write(page.encode())
        return page

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20, na_rep="")


def audit(
    model: Disentangler | Matcher, X: Inputs, y: Any = None, *, factor: str | None = None
) -> Audit:
    """Look through every row for wrong labels, duplicates, and two labels that are one subject.

    ``y`` is as for ``fit``. Every labelled factor that the model knows is checked, or only
    ``factor``.
    """
    array = model.as_array(data := checked_set("audit", model, X))
    name, names, pictures = model.factor_name(factor), names_of(X), {}
    labels = subjects_of(X, y, len(array), model, name)
    encounters = encounters_of(X, None, len(array), model)
    found = find_faults(index_of(model, name, data), array, labels, names, encounters)
    wrong = {name: found.wrong_labels} if len({*labels} - {None}) > 1 else {}
    if factor is None and isinstance(model, Disentangler):
        given = X.labels if y is None and isinstance(X, Dataset) else y
        columns = label_table(given, len(array), name)
        others = [x for x in model.classes_ if x in columns and x not in (name, *model.continuous_)]
        codes = model.encode(array, spill=True) if others else {}
        for other in others:
            known = model.classes_[other], model.prototypes_[other]
            wrong[other] = wrong_conditions(
                codes[other], *known, as_labels(other, columns[other]), names
            )
    parts = [table.assign(factor=x) for x, table in wrong.items() if len(table)]
    every = pd.concat(parts, ignore_index=True) if parts else found.wrong_labels.assign(factor=name)
    tables = vars(found) | {"wrong_labels": every}
    if model.input_format_.is_picture:
        pairs = (table[["row", "other_row"]][:_SHOWN].to_numpy() for table in tables.values())
        rows = {row for each in pairs for row in each.ravel().tolist()}
        pictures = {row: model.input_format_.to_bytes(take(array, [row])[0]) for row in rows}
    return Audit(**tables, n_images=len(array), checked=[*wrong], _pictures=pictures)
