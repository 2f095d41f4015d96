"""A model over arrays of any length, a batch at a time, on the model's device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import InputFormat
from unbraid.data.factors import Rows
from unbraid.io.blocks import Array, Codes, each_concatenated, rows_of_shape, spans
from unbraid.machines.scores import PairScore
from unbraid.models import Backbone, Encoder, PairScorer
from unbraid.renderers import Decoder, Renderer
from unbraid.training import current_world
from unbraid.training.devices import keep_freed_memory, without_tf32

_Result = TypeVar("_Result")

# As many rows as keep what they need in a processor's cache.
_IMAGE_BATCH, _VECTOR_BATCH, _PAIR_BATCH = 64, 512, 1024


@torch.no_grad()
@without_tf32()
def batched(compute: Callable[[Tensor], Tensor], rows: Tensor) -> Array:
    return torch.cat([compute(x) for x in rows.split(_batch_size(rows.shape[1:]))]).numpy(
        force=True
    )


def outputs(
    side: Backbone, compute: Callable[[Tensor], Tensor], given: InputFormat, array: NDArray[Any]
) -> Iterator[Array]:
    """For an array that the format has checked, a run of rows at a time."""
    return _divided(lambda span: batched(compute, given.tensor(array, span)), side, array)


def encoded(
    network: Encoder, given: InputFormat, array: NDArray[Any], bfloat16: bool
) -> Iterator[Array]:
    """Runs of codes, with the groups side by side."""
    return outputs(network, lambda x: _side_by_side(network.read(x, bfloat16)[0]), given, array)


def _divided(
    work: Callable[[slice], _Result], side: Backbone, array: NDArray[Any]
) -> Iterator[_Result]:
    """Among processes and threads."""
    keep_freed_memory()
    batches = spans(len(array), _batch_size(array.shape[1:]))
    return current_world().map_batches(work, batches, threaded=side.suits_threads)


def _batch_size(shape: Sequence[int]) -> int:
    return min(_IMAGE_BATCH if len(shape) > 1 else _VECTOR_BATCH, rows_of_shape(shape))


class Known(NamedTuple):
    """Some rows, in order, that need not be read again."""

    rows: Rows
    codes: Codes
    posteriors: Codes


def read(
    network: Encoder,
    input_format: InputFormat,
    array: NDArray[Any],
    bfloat16: bool,
    known: Known | None = None,
) -> tuple[Codes, Codes]:
    """Every row's codes and posteriors, on disk if they are many."""
    names, widths = [*network.sizes], [*network.sizes.values()] * 2

    def work(span: slice) -> list[Array]:
        rows = np.arange(span.start, span.stop)
        found, is_new = np.empty((len(rows), sum(widths)), np.float32), np.ones(len(rows), bool)
        if known:
            is_new = ~np.isin(rows, known.rows)
            places = known.rows.searchsorted(rows[~is_new])
            found[~is_new] = np.hstack([each[name][places] for each in known[1:] for name in names])
        if is_new.any():
            inputs = input_format.tensor(array, rows[is_new])
            found[is_new] = batched(lambda x: _side_by_side(*network.read(x, bfloat16)), inputs)
        return _columns(found, widths)

    both = each_concatenated(_divided(work, network, array), len(array), spill=True)
    codes, posteriors = both[: len(names)], both[len(names) :]
    return dict(zip(names, codes, strict=True)), dict(zip(names, posteriors, strict=True))


def by_group(
    encoder: Encoder, parts: Iterable[Array], n_rows: int, *, spill: bool = False
) -> Codes:
    """Runs of codes that are side by side, as one array for each group."""
    sizes = encoder.sizes
    arrays = each_concatenated((_columns(x, sizes.values()) for x in parts), n_rows, spill=spill)
    return dict(zip(sizes, arrays, strict=True))


def _side_by_side(*parts: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([each for part in parts for each in part.values()], dim=1)


def _columns(joined: Array, widths: Iterable[int]) -> list[Array]:
    return [joined[:, start:end] for start, end in pairwise(accumulate(widths, initial=0))]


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
