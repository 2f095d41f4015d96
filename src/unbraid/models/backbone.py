"""From inputs to visible units."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unbraid.features import FirstLayer


class Scaling(nn.Module):
    """Brings the range of the training data to 0..1, and inputs to the module's device and type."""

    like: Tensor

    def __init__(self, low: Sequence[float], high: Sequence[float]) -> None:
        super().__init__()
        # Not buffers: vectors far from zero need float64, which not every device has.
        self.low, self.span = [*low], [b - a for a, b in zip(low, high, strict=True)]
        self.register_buffer("like", torch.empty(0, dtype=torch.float32), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        span = inputs.new_tensor([each or 1.0 for each in self.span])
        return ((inputs - inputs.new_tensor(self.low)) / span).to(self.like)

    def inverse(self, scaled: Tensor) -> Tensor:
        """In float64, on the CPU."""
        scaled = scaled.cpu().double()
        return scaled * scaled.new_tensor(self.span) + scaled.new_tensor(self.low)


class Backbone(nn.Module):
    """Takes images in 0..1, (N, C, H, W), or vectors in their own units, (N, D)."""

    def __init__(self, scaling: Scaling, layer: FirstLayer) -> None:
        super().__init__()
        self.scaling, self.layer = scaling, layer

    def preprocess(self, inputs: Tensor) -> Tensor:
        """The part that learns nothing, and that training therefore does once for each input."""
        return self.layer.preprocess(self.scaling(inputs))

    def visible(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        units: Tensor = self.layer(preprocessed, bfloat16)
        return units

    def features(self, scaled: Tensor) -> Tensor:
        """The first layer's output, for inputs that have been through `Scaling`."""
        units: Tensor = self.layer(self.layer.preprocess(scaled.to(self.scaling.like)))
        return units
