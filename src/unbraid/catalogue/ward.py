"""Ward's linkage, exactly, in memory that grows only with the number of points."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from unbraid.data.factors import Rows

_MAX_COSTS = 1 << 22  # held at once


def ward_merges(points: Tensor) -> Rows:
    """(N - 1, 2), cheapest first: a point from each of the two groups that are merged.

    Two groups that are each other's nearest will be merged whatever happens elsewhere, and a merge
    brings no group nearer to a third. So each round merges all such pairs, and only the groups
    that lost their nearest look for another.
    """
    # Equal points go first, or their ties would allow just one merge in each round.
    _, first, inverse, counts = np.unique(
        points.numpy(), axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    copies = torch.from_numpy(np.column_stack([first[inverse.ravel()], np.arange(len(points))]))
    merges = [copies[copies[:, 0] != copies[:, 1]]]
    costs = [torch.full((len(merges[0]),), -torch.inf)]
    members, sizes = torch.from_numpy(first), torch.from_numpy(counts).float()
    means, heights = points[members] - points.mean(0), torch.zeros(len(first))
    nearest, cost, lost = torch.zeros_like(members), heights.clone(), heights == 0
    while len(members) > 1:
        for rows in torch.where(lost)[0].split(1 + _MAX_COSTS // len(members)):
            cost[rows], nearest[rows] = _nearest(means, sizes, rows)
        every = torch.arange(len(members))
        a = every[(nearest[nearest] == every) & (every < nearest)]
        a = a if len(a) else cost.argmin()[None]  # Rounding can leave no such pair.
        b = nearest[a]
        heights[a] = torch.stack([cost[a], heights[a], heights[b]]).amax(0)
        merges.append(torch.stack([members[a], members[b]], 1))
        costs.append(heights[a])
        sizes[a] += sizes[b]
        means[a] = means[a].lerp(means[b], (sizes[b] / sizes[a])[:, None])
        merged, kept = torch.isin(every, torch.cat([a, b])), ~torch.isin(every, b)
        lost, nearest = (merged | merged[nearest])[kept], (kept.cumsum(0) - 1)[nearest[kept]]
        members, sizes, means, heights, cost = (
            t[kept] for t in (members, sizes, means, heights, cost)
        )
    return torch.cat(merges)[torch.cat(costs).argsort(stable=True)].numpy()


def cut(merges: Rows, n_groups: int) -> Rows:
    """Each point's group."""
    size = len(merges) + 1
    first, second = merges[: size - n_groups].T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)


def _nearest(means: Tensor, sizes: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For these groups: the least that a merge would add to the sum of squares, and with which."""
    lengths = means.square().sum(1)
    costs = torch.addmm(lengths, means[rows], means.T, alpha=-2).add_(lengths[rows, None])
    costs /= 1 / sizes[rows, None] + 1 / sizes
    costs[torch.arange(len(rows)), rows] = torch.inf
    nearest = torch.from_numpy(costs.numpy().argmin(1))  # several times faster than PyTorch's
    return costs.gather(1, nearest[:, None])[:, 0], nearest
