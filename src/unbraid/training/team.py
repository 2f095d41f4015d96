"""The processes that share one job, and what they do together. One process is a team too.

Every member must make the same calls in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from unbraid.errors import InputError, LostProcessError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MIN_SHARE = 2


@dataclass(frozen=True)
class Team:
    """This process's place among ``size``. Rank 0 leads: it alone prints and writes."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, n_rows: int) -> "Share":
        """This process's part of a batch. If there is too little to go round, each takes all."""
        return Share(self if n_rows >= _MIN_SHARE * self.size else ALONE, n_rows)

    def collect(self, value: _Result) -> list[_Result]:
        """Every member's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with _in_contact():
                distributed.all_gather_object(values, value)
        return values

    def map(self, work: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
        """``work`` on each item, done by one member and given in order to all. So is its error."""
        if self.size == 1:
            yield from map(work, items)
            return
        for start in range(0, len(items), self.size):
            dealt = items[start : start + self.size]
            outcome: _Result | InputError | None = None
            try:
                with working_as(ALONE):
                    outcome = work(dealt[self.rank]) if self.rank < len(dealt) else None
            except InputError as error:
                outcome = error
            outcomes: list[Any] = self.collect(outcome)[: len(dealt)]
            for each in outcomes:
                if isinstance(each, InputError):
                    raise each
                yield each

    def from_leader(self, work: Callable[[], _Result]) -> _Result:
        """What ``work`` gives the leader, who alone calls it."""
        (result,) = self.map(lambda _: work(), [None])
        return result

    def follow(self, module: nn.Module) -> None:
        """Take the leader's weights."""
        for tensor in module.state_dict().values() if self.size > 1 else ():
            sent = _sendable(tensor)
            with _in_contact():
                distributed.broadcast(sent, src=0)
            tensor.copy_(sent)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the members, in one exchange."""
        if self.size > 1:
            means = _summed(torch.cat([each.flatten() for each in tensors])).div_(self.size)
            for each, mean in zip(tensors, means.split([t.numel() for t in tensors]), strict=True):
                each.copy_(mean.view_as(each))


@dataclass(frozen=True)
class Share:
    """One member's run of the rows of a batch. Runs differ in length by one at most."""

    team: Team
    n_rows: int

    @property
    def own(self) -> slice:
        rank, size = self.team.rank, self.team.size
        return slice(self.n_rows * rank // size, self.n_rows * (rank + 1) // size)

    @property
    def weight(self) -> float:
        """Means over the members' own rows, so weighted, average to the mean over all rows."""
        return self.team.size * len(range(self.n_rows)[self.own]) / self.n_rows

    def gather(self, rows: Tensor) -> Tensor:
        """The whole batch, from each member's own rows. Gradients flow back to their owners."""
        if self.team.size == 1:
            return rows
        padding = [0, 0] * (rows.ndim - 1) + [self.own.start, self.n_rows - self.own.stop]
        # Members may compute in different precisions, but must send the same.
        sent = rows.to(torch.promote_types(rows.dtype, torch.float32))
        whole: Tensor = _Sum.apply(functional.pad(sent, padding))  # type: ignore[no-untyped-call]
        return whole.to(rows.dtype)


ALONE = Team()
_CURRENT = ContextVar("team", default=ALONE)


def current_team() -> Team:
    return _CURRENT.get()


@contextmanager
def working_as(team: Team) -> Iterator[Team]:
    token = _CURRENT.set(team)
    try:
        yield team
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
    """Over the members. The argument may be overwritten."""
    sent = _sendable(tensor)
    with _in_contact():
        distributed.all_reduce(sent)
    return sent.to(tensor.device)


def _sendable(tensor: Tensor) -> Tensor:
    return (tensor if tensor.is_cuda else tensor.cpu()).contiguous()


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        raise LostProcessError(f"Another process of this job has stopped ({reason})") from error
