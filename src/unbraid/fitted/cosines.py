"""Comparing inputs by the cosine of their codes."""

import os
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch

from unbraid.data import Inputs
from unbraid.data.blocks import Array, Codes, align_rows
from unbraid.errors import check_choice
from unbraid.fitted.stored import from_archive, opening
from unbraid.fitted.verdicts import Verification, choose_threshold, verdicts
from unbraid.fitting.inference import by_group, encoded
from unbraid.fitting.task import Fitted
from unbraid.metrics import unit_rows
from unbraid.models import Encoder
from unbraid.storage import read_archive
from unbraid.training import CPU, resolve_precision

KIND = "disentangler"


class Cosines(ABC):
    """The verbs that compare, for anything that encodes."""

    _fitted: Fitted[Encoder]

    @abstractmethod
    def encode(self, X: Inputs) -> Codes:
        """Each group's code."""

    def similarity(self, A: Inputs, B: Inputs, factor: str | None = None) -> Array:
        """The cosine of the factor's codes, row by row, (N,). Higher is more alike."""
        a, b = align_rows(*self._unit_codes(A, B, factor))
        return np.asarray(np.vecdot(a, b))

    def pairwise(self, A: Inputs, B: Inputs | None = None, factor: str | None = None) -> Array:
        """The similarity of every row of ``A`` to every row of ``B``, or of ``A`` itself."""
        a, b = self._unit_codes(A, A if B is None else B, factor)
        return a @ b.T

    def verify(
        self, A: Inputs, B: Inputs, factor: str | None = None, *, threshold: float | None = None
    ) -> Verification:
        """Whether each pair matches in the factor. ``threshold`` overrides the calibrated one."""
        name = self._factor(factor)
        calibration = self._fitted.readout.calibration.get(name)
        threshold = choose_threshold(name, calibration, threshold)
        return verdicts(name, calibration, threshold, self.similarity(A, B, name))

    def _factor(self, factor: str | None) -> str:
        name = self._fitted.readout.subject if factor is None else factor
        check_choice("factor", name, self._fitted.network.sizes)
        return name

    def _unit_codes(self, A: Inputs, B: Inputs, factor: str | None) -> tuple[Array, Array]:
        name = self._factor(factor)
        a = unit_rows(self.encode(A)[name])
        return a, a if B is A else unit_rows(self.encode(B)[name])


class Verifier(Cosines):
    """As much of a stored `Disentangler` as it takes to compare."""

    def __init__(self, fitted: Fitted[Encoder], precision: str) -> None:
        self._fitted, self._dtype = fitted, resolve_precision(precision, CPU)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self | None:
        """None if the file holds something else, or a model that works on another device."""
        if (archive := read_archive(path)).kind != KIND:
            return None
        with opening(path):
            parameters, fitted = from_archive(archive, None)
            if parameters.get("device", "cpu") != "cpu":
                return None
            return cls(fitted, parameters.get("precision", "auto"))

    def encode(self, X: Inputs) -> Codes:
        network, (input_format,) = self._fitted.network, self._fitted.formats
        array = input_format.array(X, owner="Disentangler")
        parts = encoded(network, input_format, array, self._dtype == torch.bfloat16)
        return by_group(network, parts, len(array))
