"""First layers that describe an image by many fixed features."""

from abc import abstractmethod

import torch
from torch import Tensor

from unbraid.features.layer import FirstLayer
from unbraid.features.pixels import PrincipalPixels

_BLOCK = 128


class Described(FirstLayer):
    """The visible units are the principal components of `describe`, as they are of pixels."""

    draws = False

    def __init__(self, n_features: int, n_components: int) -> None:
        super().__init__()
        self.components: FirstLayer = PrincipalPixels((n_features,), n_components, max_side=1)

    @property
    def n_visible(self) -> int:
        return self.components.n_visible

    @abstractmethod
    def describe(self, prepared: Tensor) -> Tensor:
        """The features, (N, n_features)."""

    def fit(self, prepared: Tensor, seed: int) -> None:
        self.components.fit(self._features(prepared), seed)

    def encode(self, prepared: Tensor) -> Tensor:
        return self.components.encode(self._features(prepared))

    def _features(self, prepared: Tensor) -> Tensor:
        return torch.cat([self.describe(block) for block in prepared.split(_BLOCK)])
