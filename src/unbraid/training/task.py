"""What a fit is given, what it settles before it trains, and what it returns."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Factor, InputFormat, Split
from unbraid.data.factors import Rows
from unbraid.data.photographs import Photographs
from unbraid.metrics import Comparisons, comparisons
from unbraid.models import Encoder, PairScorer, Typicality
from unbraid.models.keypoints import Keypoints
from unbraid.renderers import Renderer
from unbraid.training.density import Density
from unbraid.training.preprocessed import Preprocessed
from unbraid.training.readout import Readout
from unbraid.training.recipes import Recipe
from unbraid.training.run import Run

Network = TypeVar("Network", Encoder, PairScorer)

MAX_HELD_OUT_PAIRS = 500


@dataclass(frozen=True, eq=False)
class Task:
    """The data of one fit. A pair has its first image in one array, and its second in the last."""

    arrays: list[NDArray[Any]]
    formats: list[InputFormat]  # one, or one for each side if their sizes differ
    factors: dict[str, Factor]  # to train on, with any guessed links
    scored: dict[str, Factor]  # as the user gave them: nothing is calibrated on a guess
    subject: str  # what validation holds out whole
    factor: str  # what is compared by default
    same_row: bool = False  # whether a pair is one row of each array, or two rows that match
    is_fixed: bool = False  # whether the subject's values are the same in use
    nuisances: tuple[str, ...] = ()
    photographs: Photographs | None = None

    @property
    def open_subject(self) -> str | None:
        """The subject, if its values will be new in use."""
        return None if self.is_fixed else self.subject

    def n_matched(self, rows: Rows) -> int:
        """How many of the rows a learned first layer could learn from."""
        if self.same_row or self.factor not in self.factors:
            return 0
        return self.factors[self.factor].restricted_to(rows).n_matched

    def comparisons(self, name: str, rows: Rows) -> Comparisons:
        """The pairs of these rows by which a factor is measured."""
        if not self.same_row:
            return comparisons(self.scored[name].restricted_to(rows), self.factors[self.subject])
        rows = np.random.default_rng(0).permutation(rows)[:MAX_HELD_OUT_PAIRS]
        first, second = np.repeat(rows, len(rows)), np.tile(rows, len(rows))
        keep = (first == second) | self.scored[name].relate(first, second)[1]
        return Comparisons(first[keep], second[keep], (first == second)[keep])

    def pictures(self, rows: Rows) -> Tensor:
        """The rows of a second array are numbered after those of the first."""
        sides, places = np.divmod(rows, len(self.arrays[0]))
        first = self.formats[0].tensor(self.arrays[0], places)
        if not sides.any():
            return first
        is_second = torch.from_numpy(sides == 1)[:, None, None, None]
        return self.formats[0].tensor(self.arrays[-1], places).where(is_second, first)


@dataclass(frozen=True)
class Fitted(Generic[Network]):
    """All that a fitted estimator is."""

    formats: list[InputFormat]  # one for each of the network's backbones
    network: Network
    renderer: Renderer
    readout: Readout
    typicality: list[Typicality]  # for each format, unless the model compares nothing
    settings: dict[str, Any]
    history: list[dict[str, float]]
    keypoints: Keypoints | None = None  # for the default factor
    density: Density | None = None


class Context(NamedTuple):
    """What is settled by the time that training starts."""

    task: Task
    run: Run
    split: Split
    recipe: Recipe
    inputs: list[Preprocessed]  # one for each of the task's arrays
