"""Fills in missing subjects, by linking pictures across the conditions that other labels name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Factor, InputFormat
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.machines.gaussian import discriminant, group_means
from unbraid.training.linking import MAX_ROWS, components, link_views
from unbraid.training.views import views_of

_MIN_MISSING = 0.25  # With fewer rows unknown, there is little to gain.
# Of the labelled rows that were linked to others. Labels that are too few to check the links are
# also too few to learn from, so some right ones are presumed.
_MIN_RIGHT, _PRESUMED = 0.6, 8
_ROWS_PER_CONDITION = 10


def completed(
    array: NDArray[Any], input_format: InputFormat, subject: Factor, others: Sequence[Factor]
) -> Factor:
    """The subject, with sets for unknown rows too, if links that are made blind agree with it."""
    known, rows = subject.sets != UNKNOWN, np.arange(len(array))
    labels = {each.name: each.labels for each in others if each.classes}
    if known.mean() > 1 - _MIN_MISSING or not labels or len(rows) > MAX_ROWS:
        return subject
    if subject.numbers is not None:
        return subject
    views = views_of(array, input_format, rows)
    points = np.hstack([components(view, np.zeros_like(rows), power=1)[:, :40] for view in views])
    table = [_filled(torch.tensor(points), torch.tensor(each)) for each in labels.values()]
    values = np.unique(table, axis=1, return_inverse=True)[1]
    if not 1 < values.max() + 1 <= len(rows) / _ROWS_PER_CONDITION:
        return subject
    links = link_views(views, values, np.empty((len(rows), 0), dtype=np.int64), are_pictures=True)
    return replace(subject, sets=_named(links, subject.sets))


def _filled(points: Tensor, labels: Tensor) -> Rows:
    """Each missing label is the likeliest one."""
    known = labels != UNKNOWN
    means = group_means(points[known], labels[known])
    odds = discriminant(means, points[known] - means[labels[known]])(points)
    return np.asarray(labels.where(known, odds.argmax(1)))


def _named(links: Rows, sets: Rows) -> Rows:
    """A set of linked rows joins the subject of most of its known rows, or else is a new one."""
    known = sets != UNKNOWN
    pairs, votes = np.unique([links[known], sets[known]], axis=1, return_counts=True)
    voters, most = np.bincount(links[known], minlength=links.max() + 1), np.zeros(links.max() + 1)
    np.maximum.at(most, pairs[0], votes)
    checked = voters > 1
    others = (voters[checked] - 1).sum()
    if (most[checked] - 1).sum() + _PRESUMED < _MIN_RIGHT * (others + _PRESUMED):
        return sets
    names, is_new = np.full(len(voters), UNKNOWN), (voters == 0) & (np.bincount(links) > 1)
    names[is_new] = sets.max() + 1 + np.arange(is_new.sum())
    won = 2 * votes > voters[pairs[0]]
    names[pairs[0][won]] = pairs[1][won]
    return np.where(known, sets, names[links])
