"""Turns the training data into the batches that objectives take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.data import BatchSampler, Factor
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.estimators.network import Network
from unbraid.estimators.recipes import Recipe
from unbraid.objectives import Batch, Relation

_OFFSET_SIZE = 1.2  # in standard deviations of each visible unit


class Batches:
    """Draws from ``rows`` of the prepared inputs, and from no others."""

    def __init__(
        self,
        network: Network,
        prepared: Tensor,
        rows: Rows,
        factors: Mapping[str, Factor],
        subject: str,
        recipe: Recipe,
        generator: Generator,
    ) -> None:
        self.network = network
        self.prepared = prepared
        self.factors = {name: factor.restricted_to(rows) for name, factor in factors.items()}
        self.subject = subject
        self.recipe = recipe
        self.generator = generator
        self.sampler = BatchSampler(rows, [*self.factors.values()], recipe.batch_size)

    def at(self, step: int) -> Batch:
        """The batch for one step."""
        recipe, generator, layer = self.recipe, self.generator, self.network.layer
        rows = self.sampler.draw(np.random.default_rng([recipe.seed, step]))
        images = self.prepared[torch.from_numpy(rows)].to(generator.device)
        images, mirrored = recipe.augmentation.flip(images, generator)
        visible = layer.encode(recipe.augmentation.warp(images, generator))
        clean = visible.detach()
        if recipe.augmentation.warps and recipe.objective.swap:
            clean = layer.target(images, visible)
        if step < recipe.subject_noise * recipe.schedule.steps:
            offsets = self._subject_offsets(rows, visible)
            visible, clean = visible + offsets, clean + offsets
        if recipe.noise:
            noise = torch.empty_like(visible).normal_(generator=generator)
            visible = visible + recipe.noise * noise

        relations, labels = {}, {}
        for name, factor in self.factors.items():
            # A mirror keeps the subject, but may change any other factor: left becomes right.
            valid = torch.ones_like(mirrored) if name == self.subject else ~mirrored
            masks = factor.relate(rows[:, None], rows[None])
            match, differ = (self._tensor(mask) & valid & valid[:, None] for mask in masks)
            gaps = None if factor.numbers is None else self._tensor(factor.gaps(rows))
            relations[name] = Relation(match, differ, gaps)
            if name in self.network.machine.labelled:
                known = self._tensor(factor.labels[rows])
                one_hot = functional.one_hot(known.clamp(min=0), len(factor.classes)).to(visible)
                labels[name] = one_hot.where((valid & (known != UNKNOWN))[:, None], torch.nan)
        return Batch(visible, clean, relations, labels)

    def _subject_offsets(self, rows: Rows, visible: Tensor) -> Tensor:
        """A random offset for each subject, which makes a new subject of its rows."""
        sets = self.factors[self.subject].sets[rows]
        owners = np.unique(np.where(sets == UNKNOWN, -1 - rows, sets), return_inverse=True)[1]
        noise = torch.empty_like(visible).normal_(generator=self.generator)[self._tensor(owners)]
        return _OFFSET_SIZE * visible.detach().std(0, correction=0) * noise

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.generator.device)
