"""What a folder and its table say of each picture, before any is read."""

import hashlib
import os
from dataclasses import replace
from typing import Any

import pandas as pd

from unbraid.catalogue.entries import Entry, absolute, check_distinct
from unbraid.catalogue.indexes import Index
from unbraid.catalogue.originals import file_digest
from unbraid.catalogue.subjects import encounters_of, subjects_of
from unbraid.data import Dataset, survey
from unbraid.errors import InputError
from unbraid.io.labels import Label
from unbraid.io.reader import Unknown


def surveyed(
    index: Index,
    source: str | os.PathLike[str],
    pattern: str | None,
    table: str | os.PathLike[str] | None,
    unknown: Unknown | None,
    encounter: str | None,
    reading: dict[str, Any],
) -> tuple[Dataset, list[Entry], bool]:
    """The data, an entry without digests for each row, and whether a person has reviewed them."""
    model, factor, root = index.model, index.factor, absolute(source)
    known: dict[str, Any] = {"subject": model.subject_, "columns": model.input_format_.columns}
    data = survey(source, table, pattern, unknown=unknown, **known, **reading)
    check_distinct(data.names)
    if data.reviewed:
        labels = subjects_of(data, data.labels[[model.subject_]], len(data), model, factor)
        labels = _own_names(data, labels) if data.reviewed == "groups" else labels
    else:
        labels = subjects_of(data, None, len(data), model, factor)
    if table and not (
        data.reviewed or subjects_of(_filled(data), None, len(data), model, factor)[0]
    ):
        raise InputError(f"{table} needs a column {factor!r} that names the subjects.")
    listed = [pattern is not None] * len(data) if data.listed is None else data.listed.tolist()
    when = encounters_of(data, None, len(data), model, encounter)
    entries = [
        Entry(name, b"", None, None, None, root, label, is_listed, at)
        for name, label, is_listed, at in zip(data.names, labels, listed, when, strict=True)
    ]
    if data.files is None:
        entries = [replace(entry, source=root, part=entry.name) for entry in entries]
    return data, entries, bool(data.reviewed)


def _filled(data: Dataset) -> Dataset:
    """A table may withdraw every label, and still have the column."""
    return replace(data, labels=pd.DataFrame("?", data.labels.index, data.labels.columns))


def _own_names(data: Dataset, groups: list[Label | None]) -> list[Label | None]:
    """Each clustering counts from 0, so a bare number gets a mark of what it sorted."""
    first = file_digest(data.files[0]) if data.files else data.images[:1].tobytes()
    mark = hashlib.sha256(first or b"").hexdigest()[:4]
    return [f"{mark}-{group}" if str(group).isdecimal() else group for group in groups]
