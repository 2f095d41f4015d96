"""The user's job: a gallery holds some encounters of each subject, and the others ask."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.data.factors import UNKNOWN, Factor, Mask, Rows

STRANGERS = 0.05  # the share that is let in
_COHORT = slice(2, 5)  # The second may be a look-alike, or the subject under another name.
_TAIL = np.geomspace(0.5, 1e-4, 32)


@dataclass(frozen=True)
class Naming:
    """Shares of the queries, each of which is one picture."""

    first_candidate: float  # whose own subject comes first
    named: float  # that also pass the threshold
    let_in: float  # of the strangers, that get a name
    n_subjects: int  # in the gallery
    n_queries: int
    across_encounters: bool  # False if each subject was met only once

    def __str__(self) -> str:
        return (
            f"among {self.n_subjects} subjects the first candidate is right for "
            f"{self.first_candidate:.0%} of the queries, and {self.named:.0%} get the right name "
            f"while {self.let_in:.0%} of strangers get one"
        )

    def moved(self, share: float, start: "Naming", end: "Naming") -> "Naming":
        """By a share of the difference between two others."""
        first = self.first_candidate + share * (end.first_candidate - start.first_candidate)
        named = self.named + share * (end.named - start.named)
        first = float(np.clip(first, 0, 1))
        return replace(self, first_candidate=first, named=float(np.clip(named, 0, first)))


def dealt(factor: Factor, rows: Rows) -> tuple[Rows, Rows]:
    """The rows in halves, to which each subject's encounters are dealt in turn."""
    rows = rows[factor.sets[rows] != UNKNOWN]
    when = rows if factor.encounters is None else factor.encounters[rows]
    turns = pd.Series(when).groupby(factor.sets[rows]).rank(method="dense").to_numpy()
    return rows[turns % 2 == 1], rows[turns % 2 == 0]


@dataclass(frozen=True)
class Cohort:
    """A query that scores high with many subjects, by their shared background or a busy pattern,
    says less of any one. Its next few subjects show how high (Auckenthaler et al. 2000)."""

    usual: float  # the score of unrelated pictures
    weight: float = 0.75

    def normalised(self, scores: NDArray[Any]) -> NDArray[Any]:
        """For (queries, subjects), where minus infinity is no subject."""
        others = -np.sort(-scores, axis=1)[:, _COHORT] - self.usual
        counted = np.isfinite(others)
        level = np.where(counted, others, 0).sum(1) / np.maximum(counted.sum(1), 1)
        return np.asarray(scores - self.weight * level[:, None], scores.dtype)


@dataclass(frozen=True)
class Rivals:
    """How high a picture scores with a subject that is not its own, among some subjects."""

    scores: list[float]  # that each of `_TAIL` of the cases pass
    n_subjects: int

    @classmethod
    def of(
        cls, table: NDArray[Any], factor: Factor, first: Rows, second: Rows, cohort: Cohort
    ) -> "Rivals":
        ways = [
            _by_subject(*way, factor) for way in ((table, first, second), (table.T, second, first))
        ]
        rivals = (np.where(is_own, -np.inf, best) for best, is_own in ways)
        others = np.concatenate([cohort.normalised(each)[np.isfinite(each)] for each in rivals])
        return cls(np.quantile(others, 1 - _TAIL).tolist(), len(np.unique(factor.sets[first])))

    def let_in(self, threshold: float, n_subjects: int) -> float:
        """The share of strangers that pass it with any of so many."""
        return float(1 - (1 - np.interp(threshold, self.scores, _TAIL, 1, 0)) ** n_subjects)


def _by_subject(
    table: NDArray[Any], asking: Rows, enrolled: Rows, factor: Factor
) -> tuple[NDArray[Any], Mask]:
    """Of each query whose subject is enrolled: its best score with each, and which is its own."""
    order = np.argsort(factor.sets[enrolled], kind="stable")
    subjects, starts = np.unique(factor.sets[enrolled][order], return_index=True)
    known = np.isin(factor.sets[asking], subjects)
    best = np.maximum.reduceat(table[known][:, order], starts, axis=1)
    return best, factor.sets[asking][known, None] == subjects


def foretell(table: NDArray[Any], factor: Factor, first: Rows, second: Rows) -> Naming:
    """For a gallery of all the factor's subjects, from the scores between two halves of some.

    A query must outscore the rivals that it met, and as many more as the gallery will hold. Those
    are taken to be like the rivals of all the queries.
    """
    own, rivals, are_first, n_met = [], [], [], []
    for way in ((table, first, second), (table.T, second, first)):
        best, is_own = _by_subject(*way, factor)
        own.append(best[is_own])
        rivals.append(best[~is_own])
        are_first.append(best[is_own] > np.where(is_own, -np.inf, best).max(1))
        n_met.append(np.full(*best.shape))
    scores, others = np.concatenate(own), np.sort(np.concatenate(rivals))
    outscored = others.searchsorted(scores) / len(others)
    chances = np.concatenate(are_first) * outscored ** (factor.n_values - np.concatenate(n_met))
    threshold = np.quantile(others, (1 - STRANGERS) ** (1 / factor.n_values))
    shares = float(chances.mean()), float((chances * (scores > threshold)).mean()), STRANGERS
    return Naming(*shares, factor.n_values, len(scores), not factor.is_one_sitting)
