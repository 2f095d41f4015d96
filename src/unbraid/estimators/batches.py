"""Turns the training data into the batches that objectives take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.data import BatchSampler, Factor
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.estimators.network import Network
from unbraid.estimators.prepared import Prepared
from unbraid.estimators.recipes import Recipe
from unbraid.estimators.runs import Run
from unbraid.objectives import Batch, Relation, Share

_OFFSET_SIZE = 1.2  # in standard deviations of each visible unit


class Batches:
    """Draws from ``rows`` of the prepared inputs, and from no others.

    The members of a team draw the same rows. Each takes its share through the first layer.
    """

    def __init__(
        self,
        network: Network,
        prepared: Prepared,
        rows: Rows,
        factors: Mapping[str, Factor],
        subject: str,
        recipe: Recipe,
        run: Run,
    ) -> None:
        self.network = network
        self.prepared = prepared.keep_on(run.device)
        self.factors = {name: factor.restricted_to(rows) for name, factor in factors.items()}
        self.subject = subject
        self.recipe = recipe
        self.run = run
        self.generator = run.generator(recipe.seed)
        self.sampler = BatchSampler(rows, [*self.factors.values()], recipe.batch_size)

    def at(self, step: int) -> Batch:
        """The batch for one step."""
        recipe, generator, layer = self.recipe, self.generator, self.network.layer
        rows = self.sampler.draw(np.random.default_rng([recipe.seed, step]))
        share = self.run.team.share(len(rows))
        images = self.prepared.batch(rows[share.own], self.run.device)
        images, mirrored = recipe.augmentation.flip(images, generator)
        visible = layer.encode_in(recipe.augmentation.warp(images, generator), self.run.dtype)
        own, visible = visible, share.gather(visible)
        clean = visible.detach()
        if recipe.augmentation.warps and recipe.objective.swap:
            clean = share.gather(layer.target(images, own))
        if recipe.augmentation.mirror:
            mirrored = share.gather(mirrored)
        if step < recipe.subject_noise * recipe.schedule.steps:
            offsets = self._subject_offsets(rows, visible, self._noise(own, share))
            visible, clean = visible + offsets, clean + offsets
        if recipe.noise:
            visible = visible + recipe.noise * self._noise(own, share)

        relations, labels = {}, {}
        for name, factor in self.factors.items():
            # A mirror keeps the subject, but may change any other factor: left becomes right.
            valid = visible.new_ones(len(rows), dtype=torch.bool)
            match, differ = map(self._tensor, factor.relate(rows[:, None], rows[None]))
            if recipe.augmentation.mirror and name != self.subject:
                valid = ~mirrored
                match, differ = (mask & valid & valid[:, None] for mask in (match, differ))
            gaps = None if factor.numbers is None else self._tensor(factor.gaps(rows))
            relations[name] = Relation(match, differ, gaps)
            if name in self.network.machine.labelled:
                known = self._tensor(factor.labels[rows])
                one_hot = functional.one_hot(known.clamp(min=0), len(factor.classes)).to(visible)
                labels[name] = one_hot.where((valid & (known != UNKNOWN))[:, None], torch.nan)
        return Batch(visible.to(self.run.dtype), clean, relations, labels)

    def _noise(self, own: Tensor, share: Share) -> Tensor:
        return share.gather(torch.empty_like(own).normal_(generator=self.generator))

    def _subject_offsets(self, rows: Rows, visible: Tensor, noise: Tensor) -> Tensor:
        """A random offset for each subject, which makes a new subject of its rows."""
        sets = self.factors[self.subject].sets[rows]
        owners = np.unique(np.where(sets == UNKNOWN, -1 - rows, sets), return_inverse=True)[1]
        return _OFFSET_SIZE * visible.detach().std(0, correction=0) * noise[self._tensor(owners)]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.run.device)
