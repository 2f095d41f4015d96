"""First layers that compute many fixed features of an image."""

from abc import abstractmethod

import torch
from torch import Tensor

from unbraid.features.layer import FirstLayer, Pretrain
from unbraid.features.pixels import PrincipalPixels


class FixedFeatures(FirstLayer):
    """The visible units are the principal components of `extract`, as they are of pixels."""

    draws = False

    def __init__(self, n_features: int, n_components: int) -> None:
        super().__init__()
        self.components: FirstLayer = PrincipalPixels((n_features,), n_components, max_side=1)

    @property
    def n_visible(self) -> int:
        return self.components.n_visible

    @abstractmethod
    def extract(self, preprocessed: Tensor) -> Tensor:
        """The features, (N, n_features)."""

    def fit(self, preprocessed: Tensor, seed: int, pretrain: Pretrain) -> None:
        features = torch.cat([self.extract(block) for block in preprocessed.split(128)])
        self.components.fit(features, seed, pretrain)

    def forward(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        return self.components.forward(self.extract(preprocessed))
