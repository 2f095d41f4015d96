"""From inputs to visible units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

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
        if self.low == [0] and self.span == [1]:  # as for most pictures
            return inputs.to(self.like)
        span = inputs.new_tensor([each or 1.0 for each in self.span])
        return (inputs - inputs.new_tensor(self.low)).div_(span).to(self.like)

    def inverse(self, scaled: Tensor) -> Tensor:
        """In float64, on the CPU."""
        scaled = scaled.cpu().double()
        return scaled * scaled.new_tensor(self.span) + scaled.new_tensor(self.low)


@dataclass(frozen=True)
class Exposure:
    """Scales each channel of a picture to one level, which undoes exposure and white balance.

    The level is a Minkowski mean of power 4, as in the "shades of grey" of Finlayson and Trezzi
    2004. It depends less on what is in the picture than the plain mean, and less on clipping than
    the peak.
    """

    black: float  # as `Scaling` gives it
    reference: list[float]  # each channel's level afterwards
    floor: float = 0.02  # A darker picture is mostly noise, and is amplified no further.

    @classmethod
    def fit(cls, scaled: Tensor, black: float) -> Self:
        return cls(black, cls(black, []).levels(scaled).mean(0).flatten().tolist())

    def levels(self, scaled: Tensor) -> Tensor:
        """(N, C, 1, 1)."""
        squares = (scaled - self.black if self.black else scaled).square()
        moments = squares.square_().mean((2, 3), keepdim=True)
        return moments.clamp(min=self.floor**4).pow(1 / 4)


class Backbone(nn.Module):
    """Takes images in 0..1, (N, C, H, W), or vectors in their own units, (N, D)."""

    def __init__(self, scaling: Scaling, layer: FirstLayer, exposure: Exposure | None) -> None:
        super().__init__()
        self.scaling, self.layer, self.exposure = scaling, layer, exposure

    def gains(self, scaled: Tensor) -> Tensor:
        """What brings each channel to the model's own exposure: one, if it has none."""
        if self.exposure is None:
            return scaled.new_ones(scaled.shape[0], *[1] * (scaled.ndim - 1))
        reference = scaled.new_tensor(self.exposure.reference).view(-1, 1, 1)
        return reference / self.exposure.levels(scaled)

    def amplified(self, scaled: Tensor, gains: Tensor) -> Tensor:
        if self.exposure is None:
            return scaled
        amplified, black = scaled * gains, self.exposure.black
        return amplified.add_(black * (1 - gains)) if black else amplified

    def normalised(self, scaled: Tensor) -> Tensor:
        return self.amplified(scaled, self.gains(scaled))

    def exposed_like(self, drawn: Tensor, scaled: Tensor) -> Tensor:
        """Pictures that were ``drawn`` at the model's own exposure, at that of these others."""
        return self.amplified(drawn, 1 / self.gains(scaled.to(drawn)))

    def preprocess(self, scaled: Tensor) -> Tensor:
        """The part that learns nothing, and that training therefore does once for each input."""
        return self.layer.preprocess(self.normalised(scaled) if self._is_frozen else scaled)

    def layer_input(self, preprocessed: Tensor) -> Tensor:
        """Exposure is undone after any augmentation, unless `preprocess` leaves no picture."""
        return preprocessed if self._is_frozen else self.normalised(preprocessed)

    def visible(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        units: Tensor = self.layer(self.layer_input(preprocessed), bfloat16)
        return units

    def features(self, scaled: Tensor) -> Tensor:
        """The first layer's output, for inputs that have been through `Scaling`."""
        return Backbone.visible(self, self.preprocess(scaled.to(self.scaling.like)))

    @property
    def suits_threads(self) -> bool:
        return self.scaling.like.is_cpu and self.layer.suits_threads

    @property
    def _is_frozen(self) -> bool:
        return self.layer.regime == "frozen"
