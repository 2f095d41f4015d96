"""`Matcher`: what "the same" means, learned from pairs."""

import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from unbraid.data import InputFormat, Inputs
from unbraid.data.gaps import has_gaps
from unbraid.errors import InputError, argument, check_choice
from unbraid.estimators.export import export_onnx
from unbraid.estimators.rbm import RBM
from unbraid.estimators.scorer import Scorer
from unbraid.features import Features
from unbraid.io.blocks import Array, align_rows, concatenated, spans
from unbraid.io.pictures import ImageSize
from unbraid.machines.scores import PairScore
from unbraid.models import PairScorer
from unbraid.storage import Archive
from unbraid.training.devices import without_tf32
from unbraid.training.inference import analogy, outputs, score_table
from unbraid.training.matching import fit_matcher
from unbraid.training.pair_data import UNNAMED_PAIRS, from_labels, from_rows
from unbraid.training.recipes import AugmentArgument
from unbraid.training.run import Callback, CheckpointArgument, Run
from unbraid.training.supervision import UNNAMED_FACTOR
from unbraid.training.task import Fitted, Task


@dataclass(eq=False, repr=False)
class Matcher(Scorer[PairScorer]):
    """The joint three-way Boltzmann machine of Susskind et al. 2011.

    Every argument is optional, and None leaves the choice to the preset or the data.

    Parameters
    ----------
    n_hidden, n_factors
        The units of the relation code, and the pairs of filters.
    factor
        What matching images have in common. By default the subject.
    subject
        The factor whose values will be new in use, and which validation holds out whole. By
        default it is chosen as for a `Disentangler`.
    encounter
        As for `Disentangler`.
    symmetric
        Whether each pair of filters, and each hidden unit, has a twin that sees the images in the
        other order.
    preset
        ``"default"``, or ``"paper"``: the likelihood alone, uncentred and unaugmented.
    objectives
        Weights for ``likelihood``, ``pair`` and ``sparsity``, in place of the preset's.
    transformation
        Changes the second image of each pair at random, which makes pairs from unlabelled images:
        ``"affine"``, any of ``"shift"``, ``"rotate"`` and ``"zoom"``, or a dict of their limits.
    stacked_units
        The size of a second layer, an RBM that is trained on the relation codes.
    features
        As for `Disentangler`, but ``"auto"`` stays on ``"pixels"`` for `fit_pairs`, and for pairs
        that only a ``transformation`` makes.
    n_components, image_size, keep_intensity, augment, noise, gibbs_steps, sparsity_target
        As for `Disentangler`.
    max_steps, batch_size, learning_rate, weight_decay
        The schedule of AdamW. A batch is ``batch_size`` pairs.
    validation_fraction, false_accept_rate, warm_start, device, random_state
        As for `Disentangler`.
    precision
        As for `Disentangler`, but for training only. A score is a small difference of large sums,
        so it is always found in float32.

    Attributes
    ----------
    factor_, subject_, settings_
        The choices that `fit` made.
    classes_
        The subject's labels, if it had any, under its name.
    keypoints_, forecast_
        As for `Disentangler`.
    calibration_
        The threshold and probability curve, under the factor's name.
    validation_, held_out_subjects_
        How well the score tells matches on the held-out rows, and whose rows they are.
    stacked_
        The second layer, or None.
    draws_, renderer_
        Whether `analogy` can draw, and with what.
    history_
        The losses over the run.
    """

    kind = "matcher"

    n_hidden: int = 128
    _: KW_ONLY
    n_factors: int = 256
    factor: str | None = None
    subject: str | None = None
    encounter: str | None = None
    symmetric: bool = False
    preset: str = "default"
    objectives: Mapping[str, float] | None = None
    transformation: AugmentArgument = None
    stacked_units: int = 0
    features: Features = "auto"
    n_components: int | None = None
    image_size: ImageSize | None = None
    keep_intensity: bool | None = None
    augment: AugmentArgument = None
    noise: float | None = None
    gibbs_steps: int = 1
    sparsity_target: float = 0.05
    max_steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    validation_fraction: float = 0.15
    false_accept_rate: float = 0.01
    warm_start: bool = False
    device: str = "cpu"
    precision: str = "auto"
    random_state: int | np.random.RandomState | None = None

    def fit_pairs(
        self,
        A: Inputs,
        B: Inputs,
        *,
        callback: Callback = None,
        checkpoint: CheckpointArgument = None,
    ) -> Self:
        """Learn from row ``i`` of ``A`` matching row ``i`` of ``B``. Their sizes may differ."""
        run = self._begin(callback, checkpoint)
        if goes_on := self._previous(partial=False):
            sides = [
                (self.input_format_, self.as_array(A)),
                (self.output_format_, self.as_array(B, second=True)),
            ]
        else:
            sides = [InputFormat.learn(side, self.image_size) for side in (A, B)]
        data = from_rows(sides[0], sides[1], factor=self.factor_ if goes_on else self.factor)
        return self._fit_data(data, run, partial=False)

    def _code_similarity(self, a: NDArray[Any], b: NDArray[Any], factor: str) -> Array:
        return self._by_row(self._network, a, b)

    def distance(self, A: Inputs, B: Inputs) -> Array:
        """Eq. 11, row by row. It is symmetric and zero for equal images, but can be negative."""
        self.require_symmetric("The distance")
        return -self._by_row(self._network, A, B)

    def log_density(self, A: Inputs, B: Inputs) -> Array:
        """Eq. 10, row by row: the log-probability of each pair, plus one unknown constant."""
        network = self._network
        return self._by_row(
            lambda a, b: -network.machine.free_energy(network.x_side(a), network.y_side(b)), A, B
        )

    def relation(self, A: Inputs, B: Inputs, layer: int = 1) -> Array:
        """How each row of ``A`` becomes its row of ``B``: the probabilities of the hidden units.

        ``layer=2`` gives those of the layer that ``stacked_units`` adds.
        """
        check_choice("layer", layer, (1, 2))
        network = self._network
        code = self._by_row(
            lambda a, b: network.machine.hidden_mean(network.x_side(a), network.y_side(b)), A, B
        )
        if layer == 1:
            return code
        if self.stacked_ is None:
            raise InputError(
                f"This Matcher has one layer. Fit it with {argument('stacked_units')} for a second."
            )
        return self.stacked_.transform(code) + np.float32(0.5)  # An RBM's codes are centred.

    def analogy(self, A: Inputs, B: Inputs, C: Inputs) -> Array:
        """Each image of ``C``, changed as its row of ``A`` changed into that of ``B``."""
        network, (x, y) = (
            self._network,
            (self._network.x_side.scaling, self._network.y_side.scaling),
        )

        def draw(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
            return y.inverse(analogy(network, self._renderer, x(a), y(b), x(c)))

        return self.output_format_.restore(torch.from_numpy(self._by_row(draw, A, B, C)))

    def impute(self, A: Inputs, B: Inputs) -> NDArray[Any]:
        """``B`` with each NaN filled in from its row of ``A``, and all else as it was."""
        network, first, second = self._network, self.input_format_, self.output_format_
        a, b = align_rows(self.as_array(A), second.array(B, self._owner(True)))
        if b.shape[1:] != second.shape:
            raise InputError(f"Pictures with gaps must be of the model's shape, {second.shape}.")
        filled = np.array(b)
        for rows in spans(len(b), first.batch_size) if has_gaps(b) else ():
            x, y = network.x_side.scaling, network.y_side.scaling
            with torch.no_grad():
                drawn = network.completed(x(first.tensor(a, rows)), y(second.tensor(b, rows)))
            np.copyto(filled[rows], second.restore(y.inverse(drawn)), where=np.isnan(b[rows]))
        return filled

    def morphlets(self) -> tuple[Array, Array]:
        """The pairs of filters, strongest first, each side as (filters, ...) in its inputs' shape.

        Each is the pattern that the filter draws, about zero and at most one in magnitude.
        """
        first, second = (side.numpy(force=True) for side in self._network.morphlets())
        return first.reshape(-1, *self.input_format_.shape), second.reshape(
            -1, *self.output_format_.shape
        )

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write ONNX that takes what `similarity` does, as float32, and gives each pair's score."""
        module, inputs = (
            self.to_module(),
            {"first": self.input_format_, "second": self.output_format_},
        )
        export_onnx(module, inputs, ["score"], self._fitted.readout, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not self.transformation
        return tags

    def _fit(self, X: Inputs, y: Any, pairs: Any, run: Run, *, partial: bool) -> Self:
        factor, subject = self.factor, self.subject
        if self._previous(partial=partial):
            self.require_symmetric("Going on from labels or listed pairs")
            if self.factor_ not in (UNNAMED_FACTOR, UNNAMED_PAIRS):
                factor, subject = self.factor_, self.subject_
        inputs, transformed = (
            self._inputs(X, self.image_size, partial=partial),
            bool(self.transformation),
        )
        roles = {"factor": factor, "subject": subject, "encounter": self.encounter}
        data = from_labels(X, y, pairs, inputs, **roles, transformed=transformed)
        return self._fit_data(data, run, partial=partial)

    def _fit_data(self, data: Task, run: Run, *, partial: bool) -> Self:
        arguments, stacked = self._arguments(len(data.arrays[0]), partial=partial), None
        fitted, relations = fit_matcher(data, arguments, run, self._previous(partial=partial))
        if units := fitted.settings["stacked_units"]:
            stacked = RBM(
                units,
                max_steps=fitted.settings["schedule"]["steps"],
                device=self.device,
                precision=self.precision,
                random_state=fitted.settings["seed"],
            ).fit(relations)
        self.stacked_ = stacked
        return self._adopt(fitted)

    def _adopt(self, fitted: Fitted[PairScorer]) -> Self:
        self.factor_, self.output_format_ = fitted.readout.factor, fitted.formats[-1]
        return super()._adopt(fitted)

    def factor_name(self, factor: str | None) -> str:
        check_is_fitted(self)
        is_named = self.factor_ not in (UNNAMED_FACTOR, UNNAMED_PAIRS)
        if is_named and factor not in (None, self.factor_):
            raise InputError(f"This Matcher compares only {self.factor_!r}; got {factor!r}.")
        return self.factor_

    def codes(
        self, array: NDArray[Any], factor: str, *, second: bool = False, spill: bool = False
    ) -> Array:
        side = self._network.backbones[-second]
        parts = outputs(side, side, self.format_of(second=second), array)
        return concatenated(parts, len(array), spill=spill)

    def code_size(self, factor: str) -> int:
        return self.network_.y_side.n_visible

    def code_table(self, first: Array, second: Array) -> Array:
        return score_table(self.pair_score, first, second)

    @property
    def pair_score(self) -> PairScore:
        return self._network.score

    @torch.no_grad()
    @without_tf32()
    def _by_row(self, compute: Callable[..., Tensor], *inputs: Inputs) -> NDArray[Any]:
        """The second of the inputs is of the second side, and any others are of the first."""
        arrays = align_rows(*(self.as_array(X, second=i == 1) for i, X in enumerate(inputs)))
        formats = [self._fitted.formats[-(i == 1)] for i in range(len(inputs))]
        parts = (
            compute(
                *(each.tensor(array, rows) for each, array in zip(formats, arrays, strict=True))
            )
            for rows in spans(len(arrays[0]), self.input_format_.batch_size)
        )
        return concatenated((part.numpy(force=True) for part in parts), len(arrays[0]))

    def to_archive(self) -> Archive:
        archive = super().to_archive()
        if self.stacked_ is not None:
            archive.nest("stacked", self.stacked_.to_archive())
        return archive

    @classmethod
    def from_archive(cls, archive: Archive, module: torch.nn.Module | None = None) -> Self:
        model, is_stacked = super().from_archive(archive, module), "stacked" in archive.settings
        model.stacked_ = RBM.from_archive(archive.nested("stacked")) if is_stacked else None
        return model
