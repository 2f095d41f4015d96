"""Images that are the same picture."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import euclidean_distances

from unbraid.catalogue.indexes import Index
from unbraid.data.factors import Rows
from unbraid.io.blocks import Array, digests, rows_per_block, spans, take
from unbraid.metrics import unit_rows
from unbraid.metrics.comparisons import at_most

_NEIGHBOURS, _SAMPLE, _ROUNDS = 5, 256, 6
# Of the usual squared distance between neighbours. A JPEG of quality 40, or a copy at half the
# size, is at 0.01 to 0.06. Another photograph is seldom below 0.1.
_NEAR = 0.07


def first_copies(array: NDArray[Any]) -> Rows:
    """For each row, the first that equals it."""
    found = np.fromiter(digests(array), "S12", len(array))
    _, first, inverse = np.unique(found, return_index=True, return_inverse=True)
    return first[inverse]


def duplicates(index: Index, array: NDArray[Any]) -> pd.DataFrame:
    """Exact copies, each with the first of its kind, and then near ones, nearest first.

    The model proposes neighbours, and the pixels decide: to the model, all of a subject's pictures
    should look the same.
    """
    first, every = first_copies(array), np.arange(len(array))
    copies, originals = every[first != every], every[first == every]
    is_picture = index.item_format.is_picture
    sample = _values(take(array, at_most(originals, _SAMPLE)), is_picture)
    pairs, distances = np.empty((0, 2), np.int64), np.empty(0)
    rows, count, usual = originals, 2 * _NEIGHBOURS, 0.0
    while len(rows):  # Where all of a row's neighbours are copies, it may have more.
        found = index.coarse.search(index.coarse.codes[rows], min(1 + count, len(index)))[1].numpy()
        new = np.column_stack([rows.repeat(found.shape[1]), first[found.ravel()]])
        apart = np.zeros(len(new))
        for span in spans(len(new), rows_per_block(array)):
            a, b = (_values(take(array, side), is_picture) for side in new[span].T)
            apart[span] = np.square(a - b).sum(1)
        table = apart.reshape(found.shape)
        usual = usual or _usual(euclidean_distances(sample, squared=True), table)
        pairs, distances = np.vstack([pairs, new]), np.append(distances, apart / usual)
        rows = rows[(table < _NEAR * usual).all(1) & (count + 1 < len(index))]
        count *= 4
    pairs, places = np.unique(np.sort(pairs), axis=0, return_index=True)
    distances = np.where(pairs[:, 0] == pairs[:, 1], np.inf, distances[places])
    near = distances < _NEAR
    return pd.DataFrame(
        {
            "row": np.concatenate([first[copies], pairs[near, 0]]),
            "other_row": np.concatenate([copies, pairs[near, 1]]),
            "exact": np.repeat([True, False], [len(copies), near.sum()]),
            "distance": np.concatenate([np.zeros(len(copies)), distances[near]]),
        }
    ).sort_values("distance", kind="stable", ignore_index=True)


def _usual(among: NDArray[Any], to_neighbours: NDArray[Any]) -> float:
    """Between neighbours, by the values or by the model, whichever are nearer.

    Copies are no neighbours, and what is a copy depends on the result. So it starts from the
    distance between any two, and comes down.
    """
    usual = float(np.median(among[among > 0])) if among.any() else 1.0
    for _ in range(_ROUNDS):
        tables = (np.sort(np.where(x < _NEAR * usual, np.inf, x)) for x in (among, to_neighbours))
        nearest = [x[:, :_NEIGHBOURS][np.isfinite(x[:, :_NEIGHBOURS])] for x in tables]
        usual = min([usual, *(float(np.median(each)) for each in nearest if len(each))])
    return usual


def _values(rows: NDArray[Any], is_picture: bool) -> Array:
    """A picture's are without its brightness and contrast."""
    values = rows.reshape(len(rows), -1).astype(np.float32)
    return unit_rows(values - values.mean(1, keepdims=True)) if is_picture else values
