"""Picking each query's best scores, which can otherwise cost more than computing them."""

import torch
from torch import Tensor

GROUP = 16


def top_columns(values: Tensor, count: int) -> Tensor:
    """The columns of each row's largest values, in no order, several times faster than `topk`.

    They all lie in the ``count`` groups of columns whose maxima are largest.
    """
    n_groups, left_over = divmod(values.shape[1], GROUP)
    if left_over or n_groups <= count:
        return values.topk(min(count, values.shape[1]), sorted=False).indices
    groups = values.view(-1, GROUP, n_groups).amax(1).topk(count, sorted=False).indices
    columns = (groups[:, None] + n_groups * torch.arange(GROUP).to(groups)[:, None]).flatten(1)
    return columns.gather(1, values.gather(1, columns).topk(count, sorted=False).indices)
