"""The ``"pixels"`` first layer: raw for binary visible units, and PCA for Gaussian ones."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from unbraid.features.layer import Features, FirstLayer, LayerRecipe, Pretrain
from unbraid.imaging import reduced_shape, resize
from unbraid.products import product

# Weaker components than this, against the first, are rounding error.
_MIN_RELATIVE_SPREAD = 1e-4


class RawPixels(FirstLayer):
    """Each value is the probability that its visible unit is on."""

    kind, name = "raw-pixels", "pixels"
    units, can_be_binary = "binary", True

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    @property
    def n_visible(self) -> int:
        return math.prod(self.shape)

    def config(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def forward(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        return preprocessed.flatten(1)

    def decode(self, visible: Tensor) -> Tensor:
        return visible.view(-1, *self.shape)


class PrincipalPixels(FirstLayer):
    """The leading principal components, whitened halfway, at an average variance of one.

    Unwhitened, a few components of lighting drown the rest. Fully whitened, noise does. A few
    hundred components hold no fine detail, so images are first reduced to ``max_side``.
    """

    kind, name = "principal-pixels", "pixels"
    takes_vectors = can_be_binary = True
    mean: Tensor  # (inputs,)
    directions: Tensor  # (inputs, components), orthonormal
    scales: Tensor  # (components,)

    def __init__(self, shape: Sequence[int], n_components: int, max_side: int) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.max_side = max_side
        self.reduced = reduced_shape(shape, max_side)
        n_inputs = math.prod(self.reduced)
        n_components = min(n_components, n_inputs)
        self.register_buffer("mean", torch.zeros(n_inputs))
        self.register_buffer("directions", torch.zeros(n_inputs, n_components))
        self.register_buffer("scales", torch.ones(n_components))

    @classmethod
    def create(
        cls, features: Features, shape: tuple[int, ...], recipe: LayerRecipe, resizes: bool
    ) -> FirstLayer:
        if recipe.units == "binary":
            return RawPixels(shape)
        return cls(shape, recipe.n_components, recipe.max_side)

    @property
    def n_visible(self) -> int:
        return len(self.scales)

    def config(self) -> dict[str, Any]:
        return {"shape": self.shape, "n_components": self.n_visible, "max_side": self.max_side}

    def preprocess(self, inputs: Tensor) -> Tensor:
        return resize(inputs, self.reduced[1:])

    def fit(self, preprocessed: Tensor, seed: int, pretrain: Pretrain) -> None:
        rows = preprocessed.flatten(1)
        self.mean = rows.mean(0)
        _, singular, directions = randomized_svd(
            (rows - self.mean).numpy(), self.n_visible, n_iter=3, random_state=seed
        )
        spread = torch.from_numpy(singular).clamp(min=1e-12) / len(rows) ** 0.5
        spread = spread[spread >= _MIN_RELATIVE_SPREAD * spread[0]]
        self.directions = torch.from_numpy(directions[: len(spread)].T.copy())
        self.scales = (spread * spread.mean()).sqrt()

    def forward(self, preprocessed: Tensor, bfloat16: bool = False) -> Tensor:
        return product(preprocessed.flatten(1) - self.mean, self.directions) / self.scales

    def decode(self, visible: Tensor) -> Tensor:
        rows = (visible * self.scales) @ self.directions.T + self.mean
        return resize(rows.view(-1, *self.reduced), self.shape[1:])
