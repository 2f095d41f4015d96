"""Batch normalisation over the rows of all processes. PyTorch's own needs a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from unbraid.training.world import Shard, World, current_world

_BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


@contextmanager
def synchronised_batch_norm(module: nn.Module) -> Iterator[None]:
    """Within the block, the module's batch statistics are those that one process would find."""
    world = current_world()
    parts = module.modules() if world.size > 1 else ()
    norms = [part for part in parts if isinstance(part, _BatchNorm) and part.training]
    for norm in norms:
        vars(norm)["forward"] = partial(_normalise, norm, world)
    try:
        yield
    finally:
        for norm in norms:
            vars(norm).pop("forward", None)


def _normalise(norm: _BatchNorm, world: World, inputs: Tensor) -> Tensor:
    wide = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
    axes, shape = [0, *range(2, inputs.ndim)], (-1, *[1] * (inputs.ndim - 2))
    own_mean = wide.mean(axes)
    centred = wide - own_mean.view(shape)
    own_count = torch.full_like(own_mean, inputs.numel() // len(own_mean))
    own = torch.stack([own_count, own_mean, centred.square().sum(axes)])
    counts, means, squares = Shard(world, world.size).gather(own[None]).unbind(1)

    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    variance = (squares + counts * (means - mean).square()).sum(0) / count
    _remember(norm, mean, variance * count / (count - 1))
    scale = (variance + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = (own_mean - mean) * scale + (0 if norm.bias is None else norm.bias)
    return torch.addcmul(shift.view(shape), centred, scale.view(shape)).to(inputs.dtype)


@torch.no_grad()
def _remember(norm: _BatchNorm, mean: Tensor, variance: Tensor) -> None:
    if norm.running_mean is None or norm.running_var is None or norm.num_batches_tracked is None:
        return
    norm.num_batches_tracked += 1
    rate = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, rate)
    norm.running_var.lerp_(variance, rate)
