"""Matrix products, on which the machines spend their time.

Precision follows the data: a product is in the type of its rows, whatever that of the weights. So
a machine whose weights are float32 computes in bfloat16 if it is given bfloat16 visible units.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def product(rows: Tensor, weights: Tensor, start: Tensor | None = None) -> Tensor:
    """``start + rows @ weights``, for (N, I) rows and (I, J) weights."""
    total = rows @ weights.to(rows.dtype)
    return total if start is None else total.add_(start.to(rows.dtype))


def with_gradient(value: Tensor, gradients: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """A scalar that autograd takes to have these gradients, by each of these tensors."""
    tensors, known = zip(*gradients, strict=True)
    loss: Tensor = _KnownGradient.apply(value, known, *tensors)  # type: ignore[no-untyped-call]
    return loss


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, gradients: Sequence[Tensor], *_: Tensor) -> Tensor:
        context.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(scale * gradient for gradient in context.gradients)
