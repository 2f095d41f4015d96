"""`Scorer`: all that verification, a catalogue and an evaluation ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Dataset, InputFormat, Inputs
from unbraid.data.factors import Mask
from unbraid.data.photographs import Photographs
from unbraid.errors import InputError
from unbraid.estimators.base import Estimator, Supervised
from unbraid.estimators.verdicts import Verification, choose_threshold
from unbraid.io.blocks import Array, align_rows, concatenated, spans
from unbraid.machines.scores import PairScore
from unbraid.metrics import TrainedProbes
from unbraid.models.keypoints import Keypoints, Points
from unbraid.training.task import Network


class Scorer(Estimator[Network], Supervised, ABC):
    """A model that embeds each input once, and scores pairs of embeddings.

    A pair has a first and a ``second`` side. They differ only under a Matcher of two sizes.
    """

    @abstractmethod
    def factor_name(self, factor: str | None) -> str:
        """The factor, checked; or the default one."""

    @abstractmethod
    def codes(
        self, array: NDArray[Any], factor: str, *, second: bool = False, spill: bool = False
    ) -> Array:
        """What `code_table` takes, for rows from `as_array`. With ``spill`` it may be on disk."""

    @abstractmethod
    def code_size(self, factor: str) -> int: ...

    @abstractmethod
    def code_table(self, first: Array, second: Array) -> Array:
        """Each code against each."""

    @abstractmethod
    def _code_similarity(self, a: NDArray[Any], b: NDArray[Any], factor: str) -> Array: ...

    def keypoints_of(self, factor: str) -> Keypoints | None:
        """What adds evidence from parts to this factor's score."""
        return self.fitted.keypoints if factor == self.fitted.readout.factor else None

    def points(self, X: Inputs) -> Points:
        """Of a model that has keypoints: each picture's."""
        keypoints, data = self.fitted.keypoints, self.loaded(X)
        assert keypoints
        photographs = Photographs(data, self.as_array(data), self.input_format_)
        found = photographs.map(keypoints.find, keypoints.settings.detector.side)
        return concatenated((each[None] for each in found), len(data))

    def embed(
        self, X: Inputs, factor: str, *, second: bool = False, spill: bool = False
    ) -> NDArray[Any]:
        """A row for each input, with all that its scores depend on."""
        data, keypoints = self.loaded(X, second=second), self.keypoints_of(factor)
        array = self.as_array(data, second=second) if isinstance(data, Dataset) else data
        codes = self.codes(array, factor, second=second, spill=spill)
        return keypoints.pack(codes, self.points(data)) if keypoints else codes

    def similarity(self, A: Inputs, B: Inputs, factor: str | None = None) -> Array:
        """Row by row, (N,). Higher is more alike.

        For a `Disentangler` it is the cosine of the factor's codes. For a `Matcher` it is minus
        `distance`, or for two sizes Eq. 10. If the model has ``keypoints_``, it is a weighted mean
        of that and their evidence, which runs from 0 to 1.
        """
        name, a, b = self.factor_name(factor), self.loaded(A), self.loaded(B, second=True)
        scores = self._code_similarity(self.as_array(a), self.as_array(b, second=True), name)
        if not (keypoints := self.keypoints_of(name)):
            return scores
        rows = align_rows(np.arange(len(a)), np.arange(len(b)))
        return keypoints.score(scores, keypoints.of_pairs(self.points(a), self.points(b), *rows))

    @property
    def pair_score(self) -> PairScore | None:
        """None if the score is the product of two codes, each of length one."""
        return None

    @property
    def is_symmetric(self) -> bool:
        return len(self.fitted.formats) == 1

    def format_of(self, *, second: bool) -> InputFormat:
        return self.fitted.formats[-second]

    def require_symmetric(self, what: str) -> None:
        if not self.is_symmetric:
            first, second = (each.shape for each in self.fitted.formats)
            raise InputError(
                f"{what} needs a Matcher of one size, and this one matches {first} to {second}. "
                "Use similarity."
            )

    def pairwise(self, A: Inputs, B: Inputs | None = None, factor: str | None = None) -> Array:
        """The similarity of every row of ``A`` to every row of ``B``, or of ``A`` itself."""
        name = self.factor_name(factor)
        if B is None:
            self.require_symmetric("Comparing A with itself")
        first = self.embed(A, name)
        second = first if B is None else self.embed(B, name, second=True)
        if not (keypoints := self.keypoints_of(name)):
            return self.code_table(first, second)
        (a, points), (b, others) = keypoints.unpack(first), keypoints.unpack(second)
        evidence = np.stack([keypoints.evidence(each, others) for each in points])
        return keypoints.score(self.code_table(a, b), evidence)

    def log_odds(
        self, A: Inputs, B: Inputs | None = None, factor: str | None = None
    ) -> NDArray[np.float64]:
        """log p(pair | match) / p(pair | no match), for each row of ``A`` with each of ``B``.

        It is at most zero where either is not `familiar`.
        """
        name, a = self.factor_name(factor), self.loaded(A)
        if (calibration := self.calibration_.get(name)) is None:
            raise InputError(f"{name!r} had no labels or pairs to calibrate on. Use pairwise.")
        b = None if B is None else self.loaded(B, second=True)
        scores, first = self.pairwise(a, b, name), self.familiar(a, name)
        second = first if b is None else self.familiar(b, name, second=True)
        return calibration.log_odds(scores, first[:, None] & second)

    def verify(
        self, A: Inputs, B: Inputs, factor: str | None = None, *, threshold: float | None = None
    ) -> Verification:
        """Whether each pair matches in the factor. ``threshold`` overrides the calibrated one."""
        name = self.factor_name(factor)
        calibration = self.calibration_.get(name)
        threshold = choose_threshold(name, calibration, threshold)
        a, b = self.loaded(A), self.loaded(B, second=True)
        score = self.similarity(a, b, name)
        familiar = np.logical_and(
            *align_rows(self.familiar(a, name), self.familiar(b, name, second=True))
        )
        chance = np.full(len(score), np.nan)
        if calibration:
            chance = calibration.probability(score, familiar)
        return Verification(
            (score > threshold) & familiar, score, chance, threshold, name, familiar
        )

    def forget_subjects(self, but: Collection[str]) -> None:
        """Drop the training subjects' names, and the means by which they could be drawn.

        Those in ``but`` are still known to have been held out.
        """
        readout = self.fitted.readout
        fields: dict[str, Any] = {
            field: {
                name: x for name, x in getattr(readout, field).items() if name != readout.subject
            }
            for field in ("classes", "mean_codes", "mean_posteriors")
        }
        held = [label for label in readout.held_out_subjects if str(label) in but]
        readout = replace(readout, **fields, held_out_subjects=held, probes=TrainedProbes())
        density = None if self.input_format_.is_picture else self.fitted.density
        self._adopt(replace(self.fitted, readout=readout, density=density))

    def familiar(self, X: Inputs, factor: str | None = None, *, second: bool = False) -> Mask:
        """Whether each input is like the training data. One that is not matches nothing.

        With keypoints any picture is, since it matches only by the parts that it shares.
        """
        array, given = self.as_array(X, second=second), self.format_of(second=second)
        if not self.fitted.typicality or self.keypoints_of(self.factor_name(factor)):
            return np.ones(len(array), dtype=bool)
        is_typical = self.fitted.typicality[-second]
        scaling = self.fitted.network.backbones[-second].scaling
        parts = (given.tensor(array, rows) for rows in spans(len(array), given.batch_size))
        return np.concatenate([is_typical(each, scaling).numpy() for each in parts])


def checked_scorer(verb: str, model: object) -> Scorer[Any]:
    if not isinstance(model, Scorer):
        raise InputError(f"{verb} takes a Disentangler or a Matcher; got {type(model).__name__}.")
    return model
