"""Picking each query's best scores, which can otherwise cost more than computing them."""

import torch
from torch import Tensor

_GROUP = 16


def top_columns(values: Tensor, count: int) -> Tensor:
    """The columns of each row's largest values, in no order, several times faster than `topk`.

    They all lie in the ``count`` groups of columns whose maxima are largest.
    """
    n_groups, width = values.shape[1] // _GROUP, values.shape[1]
    if n_groups <= count:
        return values.topk(min(count, width), sorted=False).indices
    maxima = values[:, : _GROUP * n_groups].unflatten(1, (_GROUP, n_groups)).amax(1)
    groups = maxima.topk(count, sorted=False).indices
    grouped = groups[:, None] + n_groups * torch.arange(_GROUP).to(groups)[:, None]
    left_over = torch.arange(_GROUP * n_groups, width).to(groups).expand(len(values), -1)
    columns = torch.cat([grouped.flatten(1), left_over], 1)
    return columns.gather(1, values.gather(1, columns).topk(count, sorted=False).indices)
