"""Matrix products, on which the machines and the descriptors spend their time.

Precision follows the data: a product is in the type of its rows, whatever that of the weights. So
a machine whose weights are float32 computes in bfloat16 if it is given bfloat16 visible units.
"""

import torch
from torch import Tensor

# PyTorch's float32 product leaves AVX-512 unused on AMD's processors, where oneDNN's takes half
# the time. This is the operator that torch.compile calls.
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_MIN_ROWS, _MIN_MULTIPLICATIONS = 16, 1 << 21  # Fewer do not repay the call.


def product(rows: Tensor, weights: Tensor, start: Tensor | None = None) -> Tensor:
    """``start + rows @ weights``, for (..., I) rows and (I, J) weights."""
    weights = weights.to(rows.dtype)
    if _suits_onednn(rows, weights):
        total: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weights.T, None, "none", [], "")
    else:
        total = rows @ weights
    return total if start is None else total.add_(start.to(rows.dtype))


def _suits_onednn(rows: Tensor, weights: Tensor) -> bool:
    """It has no gradient, and no ONNX."""
    return (
        _HAS_ONEDNN
        and rows.is_cpu
        and rows.dtype == torch.float32
        and not (torch.is_grad_enabled() and (rows.requires_grad or weights.requires_grad))
        and not torch.compiler.is_compiling()
        and rows.numel() >= _MIN_ROWS * len(weights)
        and rows.numel() * weights.shape[1] >= _MIN_MULTIPLICATIONS
    )
