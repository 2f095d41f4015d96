"""`cluster`: which unlabelled images are of one individual."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from unbraid.catalogue.graph import graph_of
from unbraid.catalogue.indexes import Index, index_of
from unbraid.catalogue.points import Landmarks, as_points, checked_set
from unbraid.catalogue.ward import cut, ward_merges
from unbraid.data import Inputs
from unbraid.data.factors import Rows
from unbraid.errors import InputError, check_count
from unbraid.estimators.scorer import Scorer
from unbraid.io.blocks import Array, rows_per_block, spans
from unbraid.metrics import Calibration

# Most pairs are of two individuals, so a pair belongs together only at better than even log-odds.
_LOG_ODDS = 1.5
_COUNTS_TRIED = 24  # in each of two passes


def cluster(
    model: Scorer[Any],
    X: Inputs,
    *,
    factor: str | None = None,
    n_groups: int | None = None,
) -> Rows:
    """Group images by ``factor``, by default the model's own. Group 0 is the largest.

    Returns (N,) group numbers. Their count is found from the data, unless ``n_groups`` is given.
    """
    array, factor = checked_set("cluster", model, X), model.factor_name(factor)
    if n_groups is not None and check_count("n_groups", n_groups) > len(array):
        raise InputError(f"{len(array)} images cannot make {n_groups} groups.")
    # What is unlike the training data is like nothing, unless the user has said how many there are.
    rows = np.flatnonzero(model.familiar(array, factor) | (n_groups is not None))
    groups = -1 - np.arange(len(array))
    if len(rows):
        known = array if len(rows) == len(array) else array[rows]
        groups[rows] = groups_of(index_of(model, factor, known), n_groups)
    groups = pd.factorize(groups)[0]
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]


def groups_of(index: Index, n_groups: int | None) -> Rows:
    if graph := graph_of(index):
        merges = ward_merges(graph.points())
        if n_groups:
            return cut(merges, n_groups)
        count = _best(len(index), lambda count: graph.modularity(cut(merges, count)))
        return graph.connected(cut(merges, count))
    landmarks = Landmarks.of(index)
    merges = ward_merges(as_points(index, landmarks))
    calibration = index.model.calibration_.get(index.factor)
    return cut(merges, n_groups or _count(merges, landmarks, calibration))


def _count(merges: Rows, landmarks: Landmarks, calibration: Calibration | None) -> int:
    """The count with the best product of evidence and silhouette.

    Evidence alone leans on a calibration that may come from a few subjects. The silhouette alone
    prefers a few broad kinds to many individuals, and knows nothing of one group, or of none.
    """
    size = len(merges) + 1
    measures = cache(lambda count: _measures(cut(merges, count), landmarks, calibration))
    if calibration:
        likeliest = _best(size, lambda count: measures(count)[0])
        if likeliest in (1, size):
            return likeliest
    return _best(size, lambda count: float(np.prod(np.maximum(measures(count), 0))))


def _best(size: int, merit: Callable[[int], float]) -> int:
    """From 1 to ``size``: on a coarse scale, and then between the neighbours of its best."""
    low, high = 1, size
    for _ in range(2):
        counts = np.unique(np.geomspace(low, high, _COUNTS_TRIED).round().astype(int)).tolist()
        place = int(np.argmax([*map(merit, counts)]))
        low, high = counts[max(place - 1, 0)], counts[min(place + 1, len(counts) - 1)]
    return int(counts[place])


def _measures(
    groups: Rows, landmarks: Landmarks, calibration: Calibration | None
) -> tuple[float, float]:
    """Over the landmarks: the evidence of their pairs within groups, and the silhouette."""
    rows, scores = landmarks.rows.numpy(), landmarks.scores.numpy()
    sizes, itself = np.bincount(groups), scores[rows, np.arange(len(rows))]
    total, nearest = _by_group(scores, groups, groups[rows])
    within, n_others, evidence = total - itself, sizes[groups[rows]] - 1, 1.0
    if calibration:
        odds = calibration.log_odds(within / np.maximum(n_others, 1))
        evidence = float((odds - _LOG_ODDS) @ n_others)
    if len(sizes) == 1:
        return evidence, 0.0
    inner, outer = itself - within / np.maximum(n_others, 1), itself - nearest
    widths = (outer - inner) / np.maximum(np.maximum(inner, outer), 1e-9)
    return evidence, float(np.where(n_others > 0, widths.clip(-1, 1), 0).mean())


def _by_group(scores: Array, groups: Rows, own: Rows) -> tuple[Array, Array]:
    """For each landmark: its total score in its ``own`` group, and its best mean in another."""
    members = csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))
    sizes, total = np.bincount(groups), np.empty_like(scores[0])
    nearest = np.full_like(total, -np.inf)
    for span in spans(len(sizes), rows_per_block(scores)):
        sums, here = members[span] @ scores, np.flatnonzero((span.start <= own) & (own < span.stop))
        places = own[here] - span.start, here
        total[here] = sums[places]
        sums[places] = -np.inf
        sums /= sizes[span, None]
        nearest = np.maximum(nearest, sums.max(0))
    return total, nearest
