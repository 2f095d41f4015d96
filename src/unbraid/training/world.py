"""The processes of one job, and their collective operations. One process is a world too.

Every process must make the same calls in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from unbraid.errors import InputError, LostProcessError
from unbraid.io.blocks import dealt_spans
from unbraid.threads import in_threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MIN_SHARD, _MAX_DEALT = 2, 16


@dataclass(frozen=True)
class World:
    """This process's place among ``size``. Rank 0 leads: it alone prints and writes."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def shard(self, n_rows: int) -> "Shard":
        """This process's part of a batch. If there is too little to go round, each takes all."""
        return Shard(self if n_rows >= _MIN_SHARD * self.size else SINGLE_PROCESS, n_rows)

    def all_gather(self, value: _Result) -> list[_Result]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with _reporting_loss():
                distributed.all_gather_object(values, value)
        return values

    def map(self, work: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
        """``work`` on each item, done by one process and given in order to all. So is its error."""
        if self.size == 1:
            yield from map(work, items)
            return
        for start in range(0, len(items), self.size):
            dealt = items[start : start + self.size]
            outcome: _Result | InputError | None = None
            try:
                with using_world(SINGLE_PROCESS):
                    outcome = work(dealt[self.rank]) if self.rank < len(dealt) else None
            except InputError as error:
                outcome = error
            outcomes: list[Any] = self.all_gather(outcome)[: len(dealt)]
            for each in outcomes:
                if isinstance(each, InputError):
                    raise each
                yield each

    def map_batches(
        self, work: Callable[[_Item], _Result], items: Sequence[_Item], *, threaded: bool
    ) -> Iterator[_Result]:
        """`map`, for short items: a process takes several at once, and may give them to threads."""
        each = in_threads if threaded else map
        if self.size == 1:
            return each(work, items)
        runs = [items[span] for span in dealt_spans(len(items), _MAX_DEALT, self.size)]
        return chain.from_iterable(self.map(lambda run: [*each(work, run)], runs))

    def check_same(self, signature: Callable[[], object]) -> None:
        """Processes that divide rows by number must hold the same ones."""
        if self.size > 1 and len({*self.all_gather(signature())}) > 1:
            raise InputError(
                "The processes hold different data. Give each the same files, under the same names."
            )

    def on_rank_zero(self, work: Callable[[], _Result]) -> _Result:
        """What ``work`` gives rank 0, which alone calls it."""
        (result,) = self.map(lambda _: work(), [None])
        return result

    def broadcast(self, module: nn.Module) -> None:
        """Take the weights of rank 0."""
        for tensor in module.state_dict().values() if self.size > 1 else ():
            sent = _sendable(tensor)
            with _reporting_loss():
                distributed.broadcast(sent, src=0)
            tensor.copy_(sent)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one exchange."""
        if self.size > 1:
            means = _summed(torch.cat([each.flatten() for each in tensors])).div_(self.size)
            for each, mean in zip(tensors, means.split([t.numel() for t in tensors]), strict=True):
                each.copy_(mean.view_as(each))


@dataclass(frozen=True)
class Shard:
    """One process's run of the rows of a batch. Runs differ in length by one at most."""

    world: World
    n_rows: int

    @property
    def own(self) -> slice:
        rank, size = self.world.rank, self.world.size
        return slice(self.n_rows * rank // size, self.n_rows * (rank + 1) // size)

    @property
    def weight(self) -> float:
        """Means over the processes' own rows, so weighted, average to the mean over all rows."""
        return self.world.size * len(range(self.n_rows)[self.own]) / self.n_rows

    def gather(self, rows: Tensor) -> Tensor:
        """The whole batch, from each process's own rows. Gradients flow back to their owners."""
        if self.world.size == 1:
            return rows
        padding = [0, 0] * (rows.ndim - 1) + [self.own.start, self.n_rows - self.own.stop]
        # Processes may compute in different precisions, but must send the same.
        sent = rows.to(torch.promote_types(rows.dtype, torch.float32))
        whole: Tensor = _Sum.apply(functional.pad(sent, padding))  # type: ignore[no-untyped-call]
        return whole.to(rows.dtype)


SINGLE_PROCESS = World()
_CURRENT = ContextVar("world", default=SINGLE_PROCESS)


def current_world() -> World:
    return _CURRENT.get()


@contextmanager
def using_world(world: World) -> Iterator[World]:
    token = _CURRENT.set(world)
    try:
        yield world
    finally:
        _CURRENT.reset(token)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return _summed(tensor.clone())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _summed(gradient.clone())


def _summed(tensor: Tensor) -> Tensor:
    """Over the processes. The argument may be overwritten."""
    sent = _sendable(tensor)
    with _reporting_loss():
        distributed.all_reduce(sent)
    return sent.to(tensor.device)


def _sendable(tensor: Tensor) -> Tensor:
    """On a device that the process group has a backend for. NCCL alone has none for the CPU."""
    devices = [each.partition(":")[0] for each in distributed.get_backend_config().split(",")]
    if tensor.device.type not in devices:
        tensor = tensor.to("cpu" if "cpu" in devices else devices[0])
    return tensor.contiguous()


@contextmanager
def _reporting_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "Duplicate GPU" in str(error):  # NCCL's words
            raise InputError("Two processes share a GPU. Start one for each GPU.") from error
        reason = str(error).splitlines()[0]
        raise LostProcessError(f"Another process of this job has stopped ({reason})") from error
