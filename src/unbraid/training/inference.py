"""A model over arrays of any length, a batch at a time, on the model's device."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import InputFormat
from unbraid.io.blocks import Array, ArrayBuilder, Codes, images_per_batch, spans
from unbraid.machines.scores import PairScore
from unbraid.models import Encoder, PairScorer
from unbraid.renderers import Decoder, Renderer
from unbraid.training import current_world
from unbraid.training.devices import keep_freed_memory, without_tf32

# As many rows as keep what they need in a processor's cache.
_VECTOR_BATCH, _PAIR_BATCH = 512, 1024


@torch.no_grad()
@without_tf32()
def batched(compute: Callable[[Tensor], Tensor], rows: Tensor) -> Array:
    size = images_per_batch(rows.shape[1:], per_block=1) if rows.ndim > 2 else _VECTOR_BATCH
    return torch.cat([compute(batch) for batch in rows.split(size)]).numpy(force=True)


def outputs(
    compute: Callable[[Tensor], Tensor], input_format: InputFormat, array: NDArray[Any]
) -> Iterator[Array]:
    """For an array that the format has checked, a run of rows at a time. Processes divide them."""
    keep_freed_memory()
    return current_world().map(
        lambda span: batched(compute, input_format.tensor(array, span)), input_format.spans(array)
    )


def encoded(
    network: Encoder,
    input_format: InputFormat,
    array: NDArray[Any],
    bfloat16: bool,
    with_posteriors: bool = False,
) -> Iterator[Array]:
    """Runs of codes, with the groups side by side, and after them any posteriors."""

    def compute(rows: Tensor) -> Tensor:
        parts = network.read(rows, bfloat16)[: 1 + with_posteriors]
        return torch.cat([each for part in parts for each in part.values()], dim=1)

    return outputs(compute, input_format, array)


def read(
    network: Encoder, input_format: InputFormat, array: NDArray[Any], bfloat16: bool
) -> tuple[Codes, Codes]:
    """Every row's codes and posteriors, on disk if they are many."""
    parts = encoded(network, input_format, array, bfloat16, with_posteriors=True)
    both = _by_width(parts, [*network.sizes.values()] * 2, len(array), spill=True)
    names, count = network.sizes, len(network.sizes)
    return dict(zip(names, both[:count], strict=True)), dict(zip(names, both[count:], strict=True))


def by_group(
    encoder: Encoder, parts: Iterable[Array], n_rows: int, *, spill: bool = False
) -> Codes:
    """Runs of codes that are side by side, as one array for each group."""
    arrays = _by_width(parts, [*encoder.sizes.values()], n_rows, spill)
    return dict(zip(encoder.sizes, arrays, strict=True))


def _by_width(parts: Iterable[Array], widths: list[int], n_rows: int, spill: bool) -> list[Array]:
    builders = [ArrayBuilder(n_rows, spill=spill) for _ in widths]
    for part in parts:
        for builder, code in zip(builders, np.hsplit(part, np.cumsum(widths)[:-1]), strict=True):
            builder.add(code)
    return [builder.finish() for builder in builders]


@torch.no_grad()
def score_table(score: PairScore, x: Array | Tensor, y: Array | Tensor) -> Array:
    """Every row against every row, for visible units."""
    table, device = np.empty((len(x), len(y)), dtype=np.float32), score.machine.U.device
    for rows in spans(len(x), _PAIR_BATCH):
        first = score.first(torch.as_tensor(x[rows], device=device))
        for columns in spans(len(y), _PAIR_BATCH):
            second = score.second(torch.as_tensor(y[columns], device=device))
            table[rows, columns] = score.table(first, second).numpy(force=True)
    return table


def analogy(scorer: PairScorer, renderer: Renderer, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """``c``, with each factor that differs between ``a`` and ``b`` changed as it does there."""
    if renderer.kind == Decoder.kind:
        return scorer.analogy(a, b, c)
    a, b, c = (each.cpu() if renderer.needs_cpu else each for each in (a, b, c))
    side: Any = scorer.x_side
    first, second = renderer.locate(side, a, {}), renderer.locate(side, b, {})
    before = renderer.locate(side, c, {}, first)
    after = {
        name: state.where((first[name] == second[name]).all(1, keepdim=True), second[name])
        for name, state in before.items()
    }
    return renderer.draw(side, c, before, after)
