"""Which labels of a set are likely to be wrong, and which images or subjects are there twice."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from unbraid.catalogue.candidates import Owners, SubjectScorer
from unbraid.catalogue.duplicates import duplicates
from unbraid.catalogue.indexes import Index
from unbraid.catalogue.points import as_points
from unbraid.catalogue.subjects import Numbered
from unbraid.data.factors import UNKNOWN
from unbraid.errors import InputWarning
from unbraid.io.blocks import Array
from unbraid.io.labels import Label
from unbraid.metrics import unit_rows

# The squared distance between two subjects' means, over the variance within them. One subject from
# two cameras is at about 0.2, and the likest of different subjects at 0.4 or more.
_SAME_SUBJECT = 0.35
_PRIOR_PICTURES = 4  # with the usual variance, to steady that of a subject with few
_RIVALS, _CLEARLY = 3, 0.9


@dataclass(frozen=True, eq=False)
class Findings:
    """Three tables, worst first. ``row`` and ``other_row`` count the images from 0.

    Each row comes with its ``label``, and its ``name`` if the images have names.
    """

    wrong_labels: pd.DataFrame  # the other row is the nearest image of the label that fits better
    duplicates: pd.DataFrame
    same_subjects: pd.DataFrame  # the rows are each label's most typical image

    def to_frame(self) -> pd.DataFrame:
        """All three in one, under a column ``finding``."""
        kinds = {
            "wrong label": self.wrong_labels,
            "same subject": self.same_subjects,
            "duplicate": self.duplicates,
        }
        return pd.concat(kinds, names=["finding"]).reset_index("finding").reset_index(drop=True)


def find_faults(
    index: Index,
    array: NDArray[Any],
    labels: list[Label | None],
    names: list[str] | None,
    encounters: list[str | None] | None = None,
) -> Findings:
    """``index`` holds the codes of ``array``."""
    subjects, when = Numbered(), Numbered()
    subjects.extend(labels)
    when.extend(encounters or [None] * len(labels))
    wrong, same = _table([], [], margin=[]), _table([], [], distance=[])
    if len(subjects.labels) > 1:
        wrong, same = wrong_subjects(index, Owners(subjects.numbers.rows, when.numbers.rows))
    else:
        message = "There are no two subjects among the labels, so only duplicates were looked for."
        warnings.warn(message, InputWarning, stacklevel=3)
    known = {"name": names, "label": labels}
    copies = duplicates(index, array)
    wrong, copies, same = (_described(table, known) for table in (wrong, copies, same))
    return Findings(wrong.rename(columns={"other_label": "better_label"}), copies, same)


def wrong_subjects(index: Index, owners: Owners) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows whose label is in doubt, and the labels that are one subject."""
    same, wrong = _same_subjects(index, owners.subjects), _wrong_labels(index, owners)
    # Where two labels are one subject, neither is wrong for any one image.
    twins, swaps = (
        [*map(frozenset, owners.subjects.numpy()[table[["row", "other_row"]]].tolist())]
        for table in (same, wrong)
    )
    return wrong.loc[~pd.Series(swaps, dtype=object).isin(twins)].reset_index(drop=True), same


def wrong_conditions(
    codes: Array, classes: list[Label], means: Array, labels: list[Label | None], names: Any
) -> pd.DataFrame:
    """The rows that another value fits about as clearly as most rows fit their own."""
    places = {str(label): place for place, label in enumerate(classes)}
    own = np.array([UNKNOWN if x is None else places.get(str(x), UNKNOWN) for x in labels])
    scores, rows = unit_rows(codes) @ unit_rows(means).T, np.arange(len(own))
    best, ranked = scores.argmax(1), np.sort(scores, axis=1)
    leads = (ranked[:, -1] - ranked[:, -2])[best == own]
    margins = np.where(own == UNKNOWN, 0, ranked[:, -1] - scores[rows, own])
    examples = np.where(own[:, None] == np.arange(len(classes)), scores, -np.inf).argmax(0)
    doubted = (margins > _CLEARLY * np.median(leads if len(leads) else [1])) & (
        own[examples] == np.arange(len(classes))
    )[best]
    table = _table(rows[doubted], examples[best[doubted]], margin=margins[doubted])
    table = table.sort_values("margin", ascending=False, kind="stable", ignore_index=True)
    found = _described(table, {"name": names, "label": labels})
    return found.rename(columns={"other_label": "better_label"})


def _wrong_labels(index: Index, owners: Owners) -> pd.DataFrame:
    """The images that another subject fits better than the rest of their own does."""
    subjects = owners.subjects
    scorer, rows = SubjectScorer.fit(index, subjects), torch.where(subjects != UNKNOWN)[0]
    found = scorer.candidates(index, owners, index.codes[rows], _RIVALS, rows)
    best, fits = found.scores[:, 0], found.subjects[:, 0] == subjects[rows]
    own = best.clone()
    own[~fits] = scorer.own_scores(index, owners, rows[~fits])
    # A label with one image may be a slip of the pen. It is held to what most images achieve.
    if (is_alone := own.isinf()).all():
        return _table([], [], margin=[])
    own[is_alone] = float(np.quantile(own[~is_alone], 0.25))
    # And if it fits several images of other labels better than those do, it is the one in doubt.
    drawn = (best > own) & ~is_alone & torch.isin(found.rows[:, 0], rows[is_alone])
    for row in torch.where(found.rows[drawn, 0].bincount() > 1)[0]:
        followers = drawn & (found.rows[:, 0] == row)
        own[rows == row] = own[followers].min()
        best[followers] = -torch.inf
    doubted = best > own
    # A label whose one image is in doubt is no better label for another.
    doubted &= is_alone | ~torch.isin(found.rows[:, 0], rows[is_alone & doubted])
    # Nor is an image in doubt for being like one whose own label is more so.
    margins = best.new_zeros(len(subjects)).index_put_((rows[doubted],), (best - own)[doubted])
    doubted &= margins[found.rows[:, 0]] <= margins[rows]
    table = _table(rows[doubted], found.rows[doubted, 0], margin=(best - own)[doubted])
    return table.sort_values("margin", ascending=False, kind="stable", ignore_index=True)


def _same_subjects(index: Index, subjects: Tensor) -> pd.DataFrame:
    """The labels whose means are no further apart than their own pictures explain."""
    sizes = subjects[subjects != UNKNOWN].bincount()
    rows = torch.where((subjects != UNKNOWN) & (sizes[subjects] > 1))[0].numpy()
    _, whose, counts = np.unique(subjects[rows], return_inverse=True, return_counts=True)
    if len(counts) < 2 or not (points := as_points(index).numpy()[rows]).size:
        return _table([], [], distance=[])
    means = csr_array((1 / counts[whose], (whose, np.arange(len(rows))))) @ points
    squares = np.square(points - means.astype(np.float32)[whose]).sum(1)
    prior = _PRIOR_PICTURES * squares.sum() / (counts - 1).sum() + 1e-9
    variances = (np.bincount(whose, squares) + prior) / (counts - 1 + _PRIOR_PICTURES)
    search = NearestNeighbors(n_neighbors=min(_RIVALS, len(counts) - 1)).fit(means)
    rivals = search.kneighbors(return_distance=False)
    pairs = np.column_stack([np.arange(len(counts)).repeat(rivals.shape[1]), rivals.ravel()])
    pairs = np.unique(np.sort(pairs), axis=0)
    by_chance = (variances / counts)[pairs].sum(1)
    apart = np.square(means[pairs[:, 0]] - means[pairs[:, 1]]).sum(1)
    distances = (apart - by_chance) / variances[pairs].mean(1)
    typical = rows[pd.Series(squares).groupby(whose).idxmin().to_numpy()][pairs]
    table = _table(typical[:, 0], typical[:, 1], distance=distances.clip(0))
    return table.loc[table.distance < _SAME_SUBJECT].sort_values(
        "distance", kind="stable", ignore_index=True
    )


def _table(rows: Any, other_rows: Any, **measure: Any) -> pd.DataFrame:
    columns = {"row": np.asarray(rows, np.int64), "other_row": np.asarray(other_rows, np.int64)}
    return pd.DataFrame(columns | {k: np.asarray(v, float) for k, v in measure.items()})


def _described(table: pd.DataFrame, known: dict[str, Any]) -> pd.DataFrame:
    columns = {}
    for side in ("", "other_"):
        rows = columns[f"{side}row"] = table[f"{side}row"]
        for what, values in known.items():
            if values is not None:
                columns[side + what] = pd.Series([values[row] for row in rows], dtype=object)
    return pd.DataFrame(columns | dict(table.iloc[:, 2:]))
