"""Items as a graph of their best matches.

Two views of a subject may share no keypoint, and be joined only through a third. So with
keypoints it is paths that say what belongs together, and not the score of each pair.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from unbraid.catalogue.indexes import Index
from unbraid.data.factors import Rows
from unbraid.metrics import unit_rows

_NEIGHBOURS, _STEPS, _DIMENSIONS = 8, 8, 256


@dataclass(frozen=True)
class Graph:
    weights: csr_array  # symmetric

    @classmethod
    def of(cls, index: Index, floor: float) -> Self:
        """An edge weighs its lead over the item's last neighbour, or over ``floor`` if higher."""
        count = min(_NEIGHBOURS + 2, len(index))
        scores, rows = (each.numpy() for each in index.search(index.codes, count))
        own = np.arange(len(index)).repeat(count)
        bars = np.maximum(scores[:, -1:], floor) if count < len(index) else floor
        leads = np.maximum(scores - bars, 0).ravel() * (own != rows.ravel())
        edges = coo_array((leads, (own, rows.ravel())), shape=(len(index),) * 2)
        return cls(csr_array(edges + edges.T))

    def points(self) -> Tensor:
        """Where a short random walk from each item ends, in a random basis."""
        step = diags_array((self.weights.sum(1) + 1e-9) ** -0.5)
        step = step @ self.weights @ step
        found = np.random.default_rng(0).standard_normal((step.shape[0], _DIMENSIONS))
        for _ in range(_STEPS):
            found = (found + step @ found) / 2
        return torch.from_numpy(unit_rows(found))

    def modularity(self, groups: Rows) -> float:
        """The share of the weight that lies within groups, less what chance would put there."""
        edges, total = self.weights.tocoo(), self.weights.sum() + 1e-12
        within = edges.data[groups[edges.row] == groups[edges.col]].sum() / total
        return float(within - np.square(np.bincount(groups, self.weights.sum(1)) / total).sum())

    def connected(self, groups: Rows) -> Rows:
        """The groups, split wherever no path joins them."""
        edges = self.weights.tocoo()
        edges.data = edges.data * (groups[edges.row] == groups[edges.col])
        edges.eliminate_zeros()
        return np.asarray(connected_components(edges, directed=False)[1], np.int64)


def graph_of(index: Index) -> Graph | None:
    """None unless it has keypoints."""
    if not (keypoints := index.model.keypoints_of(index.factor)):
        return None
    settings = keypoints.settings
    # Few unrelated pairs pass three standard deviations.
    return Graph.of(index, (settings.usual + 3 * settings.spread) / (1 + settings.code_weight))
