"""Whose each image is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.catalogue.growing import Growing
from unbraid.data import Dataset, Inputs, label_table, make_factors
from unbraid.data.encounters import Columns, encounter_keys, separate_encounters
from unbraid.data.factors import UNKNOWN
from unbraid.errors import InputError, listing
from unbraid.estimators.scorer import Scorer
from unbraid.io.labels import Label
from unbraid.training.supervision import SUBJECT_NAMES


class Numbered:
    """Each row's label as a number. Labels that read the same, as 7 and "7" do, are one."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.numbers = Growing(torch.empty(0, dtype=torch.long))
        self._by_text: dict[str, int] = {}

    def extend(self, subjects: Sequence[Label | None]) -> None:
        numbers = torch.tensor([*map(self._number, subjects)], dtype=torch.long)
        self.numbers = self.numbers.changed(None, numbers)

    def _number(self, subject: Label | None) -> int:
        if subject is None:
            return UNKNOWN
        if (number := self._by_text.setdefault(str(subject), len(self.labels))) == len(self.labels):
            self.labels.append(subject)
        return number


def subjects_of(
    X: Inputs, given: Any, n_rows: int, model: Scorer[Any], factor: str
) -> list[Label | None]:
    """Each row's subject: from a column, a table or one label for all, or else from a `Dataset`."""
    if isinstance(given, str | int | np.generic):
        given = [given] * n_rows
    is_given = given is not None
    columns = label_table(
        given if is_given or not isinstance(X, Dataset) else X.labels, n_rows, factor
    )
    columns = columns if is_given else dict(_apart(columns, model)[0])
    candidates = [factor]
    if factor in (model.subject_, getattr(model, "factor_", None)):
        unknown = [name for name in columns if name not in getattr(model, "groups_", ())]
        candidates += [name for name in unknown if name.casefold() in SUBJECT_NAMES]
        candidates += unknown if len(columns) == 1 else []
    if is_given and len(columns) == 1:
        candidates += columns
    if (name := next(filter(columns.__contains__, candidates), None)) is None:
        if is_given:
            raise InputError(f"Give one column of subjects; got {listing(columns)}.")
        return [None] * n_rows
    return as_labels(name, columns[name])


def encounters_of(
    X: Inputs | None,
    given: Any,
    n_rows: int,
    model: Scorer[Any] | None = None,
    column: str | None = None,
) -> list[str | None]:
    """Each row's encounter: from a column or one value for all, or else from a `Dataset`."""
    if given is not None:
        given = [given] * n_rows if isinstance(given, str | int | np.generic) else [*given]
        return encounter_keys(label_table({"encounters": given}, n_rows, ""), n_rows)
    if not (isinstance(X, Dataset) and model):
        return [None] * n_rows
    return encounter_keys(_apart(label_table(X.labels, n_rows, ""), model, column)[1], n_rows)


def _apart(columns: Columns, model: Scorer[Any], column: str | None = None) -> tuple[Columns, ...]:
    column = column or (model.encounter if model.encounter in columns else None)
    return separate_encounters(columns, column, [model.subject_, *model.classes_])


def as_labels(name: str, column: NDArray[np.object_]) -> list[Label | None]:
    """As `fit` reads labels, with None for the unknown ones."""
    found = make_factors({name: column}, {}, len(column))[name]
    labels = [*found.classes, None]
    return [labels[number] for number in found.labels.tolist()]


def as_subject(name: object) -> Label:
    if (subject := as_labels("subject", np.fromiter([name], object))[0]) is None:
        raise InputError(f"A subject needs a name; got {name!r}.")
    return subject
