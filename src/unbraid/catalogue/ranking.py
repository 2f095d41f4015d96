"""Picking each query's best scores, which can otherwise cost more than computing them."""

import torch
from torch import Tensor
from torch.nn import functional

_GROUP = 16


def top_columns(values: Tensor, count: int) -> Tensor:
    """The columns of each row's largest values, in no order, several times faster than `topk`.

    They all lie in the ``count`` groups of columns whose maxima are largest.
    """
    n_groups, width = values.shape[1] // _GROUP, values.shape[1]
    if n_groups <= 2 * count:
        return values.topk(min(count, width), sorted=False).indices
    maxima = values[:, : _GROUP * n_groups].unflatten(1, (_GROUP, n_groups)).amax(1)
    groups = maxima.topk(count, sorted=False).indices
    grouped = groups[:, None] + n_groups * torch.arange(_GROUP).to(groups)[:, None]
    left_over = torch.arange(_GROUP * n_groups, width).to(groups).expand(len(values), -1)
    columns = torch.cat([grouped.flatten(1), left_over], 1)
    return columns.gather(1, values.gather(1, columns).topk(count, sorted=False).indices)


def columns_above(values: Tensor, bars: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's values above its bar, and their columns. Minus infinity fills up shorter rows.

    If they are few, this costs little more than one look at each value.
    """
    if missing := -values.shape[1] % _GROUP:
        values = functional.pad(values, (0, missing), value=-torch.inf)
    grouped = values.unflatten(1, (_GROUP, -1))
    rows, groups = torch.where(grouped.amax(1) > bars[:, None])
    picked = grouped[rows, :, groups]
    pairs, members = torch.where(picked > bars[rows, None])
    rows = rows[pairs]
    counts = rows.bincount(minlength=len(values))
    places = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]
    found = values.new_full((len(values), int(counts.max())), -torch.inf)
    columns = torch.zeros_like(found, dtype=torch.long)
    found[rows, places] = picked[pairs, members]
    columns[rows, places] = members * grouped.shape[2] + groups[pairs]
    return found, columns
