"""The rows that the Gaussian machine is solved on, and retaken copies of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from unbraid.data import Factor
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.io.blocks import (
    Array,
    each_concatenated,
    images_per_batch,
    rows_per_block,
    spans,
    take,
)
from unbraid.machines.gaussian import Affine
from unbraid.metrics import sample_rows
from unbraid.metrics.comparisons import at_most
from unbraid.models import Encoder
from unbraid.models.coder import VISIBLE
from unbraid.training.devices import without_tf32
from unbraid.training.run import Run
from unbraid.training.task import Context

_ROWS = (4000, 1500)  # of the training and the held-out ones. A subject keeps four or more.
_COPIES, _MAX_COPIES = 2, 3000
_CAMERA = 2.0  # times that of training, which pays for each change in steps
_COMPONENTS, _COMPONENT_ROWS = 400, 3000


class Sample(NamedTuple):
    """Its entries are rows of the task. The first ``n_originals`` are unchanged, and in order."""

    rows: Rows
    n_originals: int

    @classmethod
    def draw(cls, context: Context) -> Self:
        task, parts = context.task, []
        for rows, count in zip(context.split[:2], _ROWS, strict=True):
            for name, factor in task.factors.items():
                own = count if name == task.subject else count // 4
                parts.append(sample_rows(_matched(factor, rows), own, own // 4))
        rows = np.unique(np.concatenate(parts))
        augmentation = context.recipe.augmentation
        copies = np.tile(rows, _COPIES * bool(augmentation.warps or augmentation.camera))
        return cls(np.concatenate([rows, at_most(copies, _MAX_COPIES)]), len(rows))

    def entries(self, rows: Rows, *, copies: bool = True) -> Rows:
        """Those that show these rows."""
        return np.flatnonzero(np.isin(self.rows[: None if copies else self.n_originals], rows))

    @torch.no_grad()
    @without_tf32()
    def described(self, network: Encoder, context: Context) -> "Described":
        def work(span: slice) -> list[Array]:
            inputs = self._inputs(context, span)
            described, *others = network.describe(inputs, context.run.bfloat16)
            return [each.numpy(force=True) for each in (*others, *described.values())]

        world, batches = context.run.world, [*self._spans(context)]
        parts = world.map_batches(work, batches, threaded=network.suits_threads)
        levels, preprocessed, *descriptors = each_concatenated(parts, len(self.rows), spill=True)
        named = dict(zip(network.descriptors, descriptors, strict=True))
        return Described(named, torch.tensor(levels), preprocessed)

    def _spans(self, context: Context) -> Iterator[slice]:
        size, first = context.task.formats[0].batch_size, self.n_originals
        yield from spans(first, size)
        for span in spans(len(self.rows) - first, size):
            yield slice(first + span.start, first + span.stop)

    def _inputs(self, context: Context, span: slice) -> Tensor:
        inputs, change = context.task.pictures(self.rows[span]), context.recipe.augmentation
        if span.start >= self.n_originals:
            generator = torch.Generator().manual_seed(context.recipe.seed + span.start)
            change = replace(change, camera=_CAMERA * change.camera)
            inputs = change.retake(inputs, generator)
        return inputs


class Described(NamedTuple):
    """What `Encoder.describe` gives for a sample's entries, on disk if it is much."""

    descriptors: dict[str, Array]
    levels: Tensor
    preprocessed: Array

    @torch.no_grad()
    @without_tf32()
    def trained(self, network: Encoder, run: Run) -> tuple[dict[str, Array], dict[str, Tensor]]:
        """The descriptors, or without any the visible units; and the posteriors, on the CPU."""

        def work(span: slice) -> list[Tensor]:
            visible = network.visible(torch.tensor(take(self.preprocessed, span)).to(run.device))
            return [each.cpu() for each in (visible, *network.posteriors(visible).values())]

        size = images_per_batch(self.preprocessed.shape[1:])
        batches = spans(len(self.levels), size)
        parts = run.world.map_batches(work, batches, threaded=network.suits_threads)
        visible, *posteriors = map(torch.cat, zip(*parts, strict=True))
        named = dict(zip(network.sizes, posteriors, strict=True))
        return self.descriptors or {VISIBLE: visible.numpy()}, named


def principal_components(features: Array, rows: Rows) -> Affine:
    known = take(features, at_most(rows, _COMPONENT_ROWS))
    mean, count = known.mean(0), min(_COMPONENTS, *known.shape)
    axes = randomized_svd(np.subtract(known, mean, out=known), count, n_iter=1, random_state=0)[2].T
    return Affine(torch.tensor(axes), torch.tensor(-mean @ axes))


def reduced(features: Mapping[str, Array], components: Mapping[str, Affine]) -> dict[str, Tensor]:
    return {
        name: torch.cat(
            [
                components[name](torch.from_numpy(take(x, at)))
                for at in spans(len(x), rows_per_block(x))
            ]
        )
        for name, x in features.items()
    }


def _matched(factor: Factor, rows: Rows) -> Factor:
    """Those of the rows that match another of them, or all of them if none does."""
    rows = rows[factor.sets[rows] != UNKNOWN]
    has_match = np.bincount(factor.sets[rows])[factor.sets[rows]] > 1
    return factor.restricted_to(rows[has_match] if has_match.any() else rows)
