"""Turns a source of pairs into visible units, for training and for validation."""

import numpy as np
import torch
from torch import Tensor

from unbraid.data import PairSampler
from unbraid.data.factors import Rows
from unbraid.estimators.matching.network import PairNetwork, Side
from unbraid.estimators.matching.recipes import PairRecipe
from unbraid.estimators.matching.sources import PairSource
from unbraid.estimators.prepared import Prepared
from unbraid.estimators.runs import Run
from unbraid.objectives import PairBatch, Share


class PairBatches:
    """Draws pairs from ``rows`` of the prepared inputs, and from no others."""

    def __init__(
        self,
        network: PairNetwork,
        prepared: tuple[Prepared, Prepared],
        source: PairSource,
        rows: Rows,
        recipe: PairRecipe,
        run: Run,
    ) -> None:
        self.network = network
        self.prepared = [each.keep_on(run.device) for each in prepared]
        self.recipe = recipe
        self.run = run
        self.generator = run.generator(recipe.seed)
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
        share, device = self.run.team.share(len(pairs.first)), self.run.device
        x = self.prepared[0].batch(pairs.first[share.own], device)
        y = self.prepared[1].batch(pairs.second[share.own], device)
        x, mirrored = augmentation.flip(x, generator)
        if self.mirrors_both and augmentation.mirror:
            y = torch.where(mirrored[:, None, None, None], y.flip(3), y)
        else:
            y, _ = augmentation.flip(y, generator)
        y = recipe.transformation.warp(y, generator)
        x = self._visible(self.network.x_side, x, share)
        y = self._visible(self.network.y_side, y, share)
        return PairBatch(x, y, *(torch.tensor(m, device=device) for m in pairs[2:]))

    def _visible(self, side: Side, images: Tensor, share: Share) -> Tensor:
        recipe = self.recipe
        visible = side.visible(recipe.augmentation.warp(images, self.generator), self.run.dtype)
        if recipe.noise:
            noise = torch.empty_like(visible).normal_(generator=self.generator)
            visible = visible + recipe.noise * noise
        return share.gather(visible).to(self.run.dtype)
