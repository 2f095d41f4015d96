"""The AUROC on a few held-out pairs, which shows how training is going."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from unbraid.data.factors import UNKNOWN, Rows
from unbraid.io.blocks import Array
from unbraid.metrics import Comparisons, auroc
from unbraid.models import Encoder
from unbraid.models.coder import POSTERIOR
from unbraid.training import Stage, defaults
from unbraid.training.inference import batched
from unbraid.training.task import Context, Task
from unbraid.training.validating import Scores

_WATCHED_ROWS = 256


class Watched(NamedTuple):
    """An `Encoder`'s pairs."""

    pairs: Comparisons
    inputs: Tensor  # preprocessed
    closed_form: Array  # each pair's cosine, or zero

    @classmethod
    def among(cls, context: Context, rows: Rows) -> "Watched | None":
        """With no closed form."""
        if not (pairs := watched_pairs(context.task, rows)):
            return None
        used, pairs = pairs.renumbered()
        return cls(pairs, context.inputs[0][used], np.zeros(len(pairs.match), np.float32))

    def validating(self, stage: Stage, network: Encoder, context: Context) -> Stage:
        """By the posterior together with any closed form."""
        (pairs, inputs, closed_form), run = self, context.run

        def posterior(x: Tensor) -> Tensor:
            visible = network.visible(x.to(run.device), run.bfloat16)
            return network.posteriors(visible)[context.task.factor]

        def validate() -> float:
            trained = pairs.cosines(batched(posterior, inputs))
            return auroc(closed_form + defaults.SOURCE_WEIGHTS[POSTERIOR] * trained, pairs.match)

        return stage._replace(validate=validate, untrained=auroc(closed_form, pairs.match))


def watched_pairs(task: Task, rows: Rows) -> Comparisons | None:
    """Among some of these rows, in the default factor, if they allow an AUROC."""
    if task.factor not in task.scored:
        return None
    sets = task.scored[task.factor].sets
    rows = np.random.default_rng(0).permutation(rows[sets[rows] != UNKNOWN])
    if len(rows) > _WATCHED_ROWS:  # A few rows of each value, so that some match and some differ.
        rows = pd.Series(rows).groupby(sets[rows]).head(_WATCHED_ROWS // 8).to_numpy()
        rows = rows[np.argsort(sets[rows], kind="stable")]
    pairs = task.comparisons(task.factor, rows[:_WATCHED_ROWS])
    return pairs if pairs.usable else None


def watcher(task: Task, rows: Rows, scores: Scores) -> Callable[[], float] | None:
    pairs = watched_pairs(task, rows)
    return pairs and (lambda: auroc(scores(task.factor, pairs), pairs.match))
