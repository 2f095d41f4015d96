"""Matrix products, on which the machines and the descriptors spend their time.

Precision follows the data: a product is in the type of its rows, whatever that of the weights. So
a machine whose weights are float32 computes in bfloat16 if it is given bfloat16 visible units.

Each product has a quick form for float32 on the CPU. Elsewhere, and in ONNX, it is a plain ``@``.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

# PyTorch's float32 product leaves AVX-512 unused on AMD's processors, where oneDNN's takes half
# the time.
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_MIN_ROWS, _MIN_MULTIPLICATIONS = 16, 1 << 21  # Fewer do not repay the call.
_MAX_KEPT_ENTRIES = 1 << 18  # of a repeated sparse matrix, at 8 bytes each


def product(rows: Tensor, weights: Tensor, start: Tensor | None = None) -> Tensor:
    """``start + rows @ weights``, for (..., I) rows and (I, J) weights."""
    if weights.dtype != rows.dtype:
        weights = weights.to(rows.dtype)
    if not (_HAS_ONEDNN and _is_quick(rows) and _is_large(rows, weights)):
        total = rows @ weights
    elif torch.is_grad_enabled() and (rows.requires_grad or weights.requires_grad):
        total = _Product.apply(rows, weights)  # type: ignore[no-untyped-call]
    else:  # This is the operator that torch.compile calls.
        total = torch.ops.mkldnn._linear_pointwise(rows, weights.T, None, "none", [], "")
    return total if start is None else total.add_(start.to(rows.dtype))


class _Product(torch.autograd.Function):
    """oneDNN's product has no gradient of its own."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(rows, weights)
        return product(rows, weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (rows, weights), (by_rows, by_weights) = context.saved_tensors, context.needs_input_grad
        return (
            product(gradient, weights.T) if by_rows else None,
            product(rows.flatten(0, -2).T, gradient.flatten(0, -2)) if by_weights else None,
        )


class Sparse:
    """A fixed matrix that is mostly zeros, such as a blur's."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = np.ascontiguousarray(matrix, np.float32)
        self._n_entries = np.count_nonzero(self.matrix)

    def like(self, other: Tensor) -> Tensor:
        """Dense, with the type and device of ``other``."""
        return torch.from_numpy(self.matrix).to(other)

    def __matmul__(self, stack: Tensor) -> Tensor:
        """(J, I) by (..., I, K). A row of the result is a weighted sum of a few of the stack's."""
        if not _is_quick(stack) or stack.requires_grad or not stack.numel():
            return self.like(stack) @ stack
        *outer, length, width = stack.shape
        count = stack.numel() // (length * width)
        repeated = _kept if count * self._n_entries <= _MAX_KEPT_ENTRIES else _repeated
        columns, starts, values = map(torch.from_numpy, repeated(self, count))
        table = stack.contiguous().view(-1, width)
        sums = functional.embedding_bag(
            columns, table, starts, mode="sum", per_sample_weights=values
        )
        return sums.view(*outer, -1, width)


def _repeated(sparse: Sparse, count: int) -> tuple[Any, Any, Any]:
    """``count`` copies along a diagonal: each entry's column, each row's start, and the values."""
    (height, width), (rows, columns) = sparse.matrix.shape, sparse.matrix.nonzero()
    copies = np.arange(count, dtype=np.int32)[:, None]
    starts = rows.searchsorted(np.arange(height)).astype(np.int32) + copies * len(rows)
    values = np.tile(sparse.matrix[rows, columns], count)
    return (columns.astype(np.int32) + copies * width).ravel(), starts.ravel(), values


_kept = lru_cache(64)(_repeated)


def _is_quick(rows: Tensor) -> bool:
    return rows.is_cpu and rows.dtype == torch.float32 and not torch.compiler.is_compiling()


def _is_large(rows: Tensor, weights: Tensor) -> bool:
    size, (height, width) = rows.numel(), weights.shape
    return size >= _MIN_ROWS * height and size * width >= _MIN_MULTIPLICATIONS
