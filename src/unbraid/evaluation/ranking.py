"""Queries against a gallery: another set of images, or those from another camera."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from unbraid.catalogue import Gallery
from unbraid.catalogue.indexes import Index, index_of
from unbraid.catalogue.subjects import as_labels, subjects_of
from unbraid.data import Dataset, Inputs, label_table
from unbraid.data.factors import UNKNOWN, Mask, Rows
from unbraid.errors import InputError, check_choice
from unbraid.estimators import Disentangler, Matcher
from unbraid.io.labels import Label
from unbraid.metrics.comparisons import MAX_SCORED_ROWS, at_most
from unbraid.metrics.ranks import Ranking, ranking

GalleryArgument: TypeAlias = Gallery | Dataset | tuple[Inputs, Any] | None
_MAX_SCORES = 1 << 22  # held at once


class _Labels(NamedTuple):
    subjects: list[Label | None]
    conditions: list[Label | None]  # of the factor to go across


def rank_queries(
    model: Disentangler | Matcher, X: Inputs, y: Any, across: str | None, gallery: GalleryArgument
) -> Ranking | None:
    """``X`` ranks ``gallery``, or else itself, less images with its value of ``across``."""
    if across is None and gallery is None:
        return None
    factor = model.factor_name(None)
    if across == factor:
        raise InputError(f"{across!r} is what is to be matched. Go across another factor.")
    if isinstance(gallery, Gallery):
        if across or gallery.factor != factor or not gallery.was_built_by(model):
            raise InputError(
                f"A Gallery must be this model's, by {factor!r}, and has no other labels to go "
                "across. Give its images as a Dataset."
            )
        contents = gallery.contents
        index, held = contents.index, _Labels(contents.labels, [None] * len(contents))
    else:
        source = (X, y) if gallery is None else gallery
        source = (source, None) if isinstance(source, Dataset) else source
        if not (isinstance(source, tuple) and len(source) == 2):
            raise InputError("gallery must be a Dataset, a Gallery, or a tuple (images, labels).")
        images, labels = source
        index = index_of(model, factor, images)
        held = _labels(model, images, labels, len(index), across)
    queries = index.codes if gallery is None else index.encode_queries(X)
    asked = held if gallery is None else _labels(model, X, y, len(queries), across)
    subjects, conditions = (_numbered(*sides) for sides in zip(asked, held, strict=True))
    if across is None:  # Then no image shares a query's.
        conditions[0][:], conditions[1][:] = 0, 1
    return ranking(_scored(index, queries, subjects, conditions))


def _labels(
    model: Disentangler | Matcher, X: Inputs, y: Any, n_rows: int, across: str | None
) -> _Labels:
    subjects = subjects_of(X, y, n_rows, model, factor := model.factor_name(None))
    if all(subject is None for subject in subjects):
        raise InputError(f"Ranking needs labels for {factor!r}, for the queries and the gallery.")
    if across is None:
        return _Labels(subjects, [None] * n_rows)
    columns = label_table(X.labels if y is None and isinstance(X, Dataset) else y, n_rows, factor)
    check_choice("factor to go across:", across, columns)
    return _Labels(subjects, as_labels(across, columns[across]))


def _numbered(first: list[Label | None], second: list[Label | None]) -> list[Rows]:
    """As text, since a label is a number in an array file and text in a table."""
    texts = np.array([None if label is None else str(label) for label in first + second])
    return np.split(pd.factorize(texts)[0], [len(first)])


def _scored(
    index: Index, queries: Any, subjects: list[Rows], conditions: list[Rows]
) -> Iterator[tuple[NDArray[Any], Mask]]:
    asked, held = (np.minimum(*side) != UNKNOWN for side in zip(subjects, conditions, strict=True))
    rows, size = at_most(np.flatnonzero(asked), MAX_SCORED_ROWS), 1 + _MAX_SCORES // len(index)
    for block in np.split(rows, range(size, len(rows), size)):
        for condition in np.unique(conditions[0][block]):
            own = block[conditions[0][block] == condition]
            ranked = np.flatnonzero(held & (conditions[1] != condition))
            table = np.empty((len(own), 0))
            if len(ranked):
                table = index.table(queries[own], torch.from_numpy(ranked)).numpy()
            yield from zip(table, subjects[0][own, None] == subjects[1][ranked], strict=True)
