"""Dividing work among the cores by the batch.

PyTorch divides each operation, and ours are so short that waking its threads costs what they save.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREADS = 8  # Each holds a batch, and more would wait their turn at the interpreter.


def in_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """``map`` on as many threads as PyTorch has, for work that needs no gradients."""
    usual = torch.get_num_threads()
    if (count := min(usual, len(items), _MAX_THREADS)) < 2:
        yield from map(work, items)
        return
    try:
        with ThreadPoolExecutor(count, initializer=_compute_alone) as pool:
            yield from pool.map(work, items)
    finally:
        torch.set_num_threads(usual)  # A new thread starts from the count that any other last set.


def _compute_alone() -> None:
    torch.get_num_threads()  # A thread's first call sets its count, and would undo an earlier one.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
