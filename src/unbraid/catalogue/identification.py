"""Naming queries, one by one or an encounter at a time."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from unbraid.catalogue.candidates import Candidates
from unbraid.catalogue.contents import Contents
from unbraid.catalogue.open_set import OpenSet
from unbraid.data.factors import Mask
from unbraid.errors import InputWarning, listing
from unbraid.io.blocks import Array

_RIVAL_SHARE = 0.5  # Pictures that name another subject, beside those that name the first.


@dataclass(frozen=True, eq=False)
class Identification:
    """The likeliest subjects for each query, best first. The fields' arrays are (queries, k)."""

    candidates: NDArray[np.object_]
    scores: Array
    probabilities: NDArray[np.float64]  # if a stranger was as likely as not; NaN if not calibrated
    images: NDArray[np.object_]  # the name of each candidate's nearest image
    threshold: float
    familiar: NDArray[np.bool_]  # (queries,): one unlike the training data gets no name
    is_mixed: NDArray[np.bool_] | bool = False  # nor does an encounter of several subjects

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def subject(self) -> NDArray[np.object_]:
        """Each query's first candidate, or None if its score does not pass the threshold."""
        subjects = self.candidates[:, 0].copy()
        subjects[(self.score <= self.threshold) | ~self.familiar | self.is_mixed] = None
        return subjects

    @property
    def score(self) -> Array:
        return self.scores[:, 0]

    @property
    def probability(self) -> NDArray[np.float64]:
        """That the first candidate is right, whether or not it passes."""
        return self.probabilities[:, 0]

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each query's result in JSON's types, where an unknown probability is None."""
        keys = ("subject", "score", "probability", "image")
        chances = np.where(np.isnan(self.probabilities), np.array(None), self.probabilities)
        columns = [part.tolist() for part in (self.candidates, self.scores, chances, self.images)]
        results = []
        for subject, familiar, *rows in zip(
            self.subject, self.familiar.tolist(), *columns, strict=True
        ):
            candidates = [dict(zip(keys, each, strict=True)) for each in zip(*rows, strict=True)]
            verdict = {"subject": subject, "threshold": self.threshold, "candidates": candidates}
            results.append(candidates[0] | verdict | {"familiar": familiar})
        return results

    def to_frame(self) -> pd.DataFrame:
        """A row for each query: the verdict, then every candidate with its probability."""
        columns: dict[str, Any] = {"subject": self.subject, "score": self.score.astype(float)}
        columns |= {"probability": self.probability, "candidate": self.candidates[:, 0]}
        for place in range(1, self.candidates.shape[1]):
            columns[f"candidate_{place + 1}"] = self.candidates[:, place]
            columns[f"probability_{place + 1}"] = self.probabilities[:, place]
        return pd.DataFrame(columns)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20)


def identify(
    contents: Contents,
    open_set: OpenSet,
    queries: Tensor,
    familiar: Mask,
    encounters: list[str | None] | None,
    threshold: float,
    k: int,
) -> Identification:
    found = open_set.candidates(contents.index, contents.owners, queries, k)
    familiar, is_mixed = familiar.copy(), np.zeros(len(queries), dtype=bool)
    keys = pd.Series(encounters or [], dtype=object)
    for rows in map(np.array, keys.groupby(keys).groups.values()):
        usable = rows[familiar[rows]] if familiar[rows].any() else rows
        own = Candidates(*(each[usable] for each in found))
        named = (
            own.subjects[own.scores[:, 0] > threshold, 0].unique(return_counts=True)[1].sort()[0]
        )
        is_mixed[rows] = len(named) > 1 and bool(named[-2] >= _RIVAL_SHARE * named[-1])
        for whole, pooled in zip(found, own.pooled(open_set.toward_best), strict=True):
            whole[rows] = pooled
        familiar[rows] = familiar[rows].any()
    if is_mixed.any():
        message = (
            f"The pictures of {listing(keys[is_mixed].unique())} name more than one subject, so "
            "they get no name. An encounter is one visit of one subject."
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    shape = found.rows[:, :k].shape
    subjects = [contents.subjects[number] for number in found.subjects[:, :k].flatten().tolist()]
    names = [contents[row].name for row in found.rows[:, :k].flatten().tolist()]
    return Identification(
        np.array(subjects, dtype=object).reshape(shape),
        found.scores[:, :k].numpy(),
        open_set.probabilities(found, familiar)[:, :k],
        np.array(names, dtype=object).reshape(shape),
        threshold,
        familiar,
        is_mixed,
    )
