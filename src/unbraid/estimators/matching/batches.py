"""Turns a source of pairs into visible units, for training and for validation."""

import numpy as np
import torch
from torch import Generator, Tensor

from unbraid.data import PairSampler
from unbraid.data.factors import Rows
from unbraid.estimators.matching.network import PairNetwork
from unbraid.estimators.matching.recipes import PairRecipe
from unbraid.estimators.matching.sources import PairSource
from unbraid.objectives import PairBatch


class PairBatches:
    """Draws pairs from ``rows`` of the prepared inputs, and from no others."""

    def __init__(
        self,
        network: PairNetwork,
        prepared: tuple[Tensor, Tensor],
        source: PairSource,
        rows: Rows,
        recipe: PairRecipe,
        generator: Generator,
    ) -> None:
        self.network = network
        self.prepared = prepared
        self.recipe = recipe
        self.generator = generator
        self.sampler = PairSampler(
            source.factor.restricted_to(rows),
            recipe.batch_size,
            same_row=source.same_row,
            subject=source.subject,
        )
        # A mirror keeps the subject. Other relations survive only if both images are mirrored.
        self.mirrors_both = source.same_row or source.factor is not source.subject

    def at(self, step: int) -> PairBatch:
        """The batch for one step."""
        recipe, generator, augmentation = self.recipe, self.generator, self.recipe.augmentation
        pairs = self.sampler.draw(np.random.default_rng([recipe.seed, step]))
        first, second, match, differ = map(torch.tensor, pairs)
        x, y = (
            p[at].to(generator.device) for p, at in zip(self.prepared, (first, second), strict=True)
        )
        x, mirrored = augmentation.flip(x, generator)
        if self.mirrors_both and augmentation.mirror:
            y = torch.where(mirrored[:, None, None, None], y.flip(3), y)
        else:
            y, _ = augmentation.flip(y, generator)
        y = recipe.transformation.warp(y, generator)
        x = self._noisy(self.network.x_side.visible(augmentation.warp(x, generator)))
        y = self._noisy(self.network.y_side.visible(augmentation.warp(y, generator)))
        return PairBatch(x, y, match.to(x.device), differ.to(x.device))

    def _noisy(self, visible: Tensor) -> Tensor:
        if not self.recipe.noise:
            return visible
        noise = torch.empty_like(visible).normal_(generator=self.generator)
        return visible + self.recipe.noise * noise
