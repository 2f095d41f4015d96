"""`Matcher`: what "the same" means, learned from pairs."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from unbraid.data import InputFormat, Inputs
from unbraid.data.factors import Label
from unbraid.data.pictures import ImageSize
from unbraid.errors import InputError, check_choice, check_number
from unbraid.estimators.base import (
    StoredEstimator,
    align_rows,
    as_json,
    nest,
    nested,
    restore,
)
from unbraid.estimators.continuing import Past, carried_over
from unbraid.estimators.layers import Features
from unbraid.estimators.matching.fitting import Fitted, fit_pair_network
from unbraid.estimators.matching.network import PairNetwork
from unbraid.estimators.matching.readout import PairReadout, read_out_pairs, split_source
from unbraid.estimators.matching.recipes import make_pair_recipe
from unbraid.estimators.matching.sources import UNNAMED_PAIRS, PairSource, from_labels, from_rows
from unbraid.estimators.network import Array
from unbraid.estimators.rbm import RBM
from unbraid.estimators.runs import Callback, CheckpointArgument, Run
from unbraid.estimators.settings import AugmentArgument
from unbraid.estimators.supervision import UNNAMED_FACTOR
from unbraid.estimators.verdicts import Verification, choose_threshold, verdicts
from unbraid.machines import PairScore
from unbraid.metrics import Calibration, Separation
from unbraid.storage import Archive

_STACKED = "stacked"
_ANALOGY_BLOCK = 128


class Matcher(StoredEstimator):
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
    n_components, image_size, augment, noise, gibbs_steps, sparsity_target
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
    calibration_
        The threshold and probability curve, under the factor's name.
    validation_, held_out_subjects_
        How well the score tells matches on the held-out rows, and whose rows they are.
    stacked_
        The second layer, or None.
    draws_
        Whether the first layer can draw, as `analogy` and `morphlets` need.
    history_
        The losses over the run.
    """

    _kind = "matcher"

    def __init__(
        self,
        n_hidden: int = 128,
        *,
        n_factors: int = 256,
        factor: str | None = None,
        subject: str | None = None,
        symmetric: bool = False,
        preset: str = "default",
        objectives: Mapping[str, float] | None = None,
        transformation: AugmentArgument = None,
        stacked_units: int = 0,
        features: Features = "auto",
        n_components: int | None = None,
        image_size: ImageSize | None = None,
        augment: AugmentArgument = None,
        noise: float | None = None,
        gibbs_steps: int = 1,
        sparsity_target: float = 0.05,
        max_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        validation_fraction: float = 0.15,
        false_accept_rate: float = 0.01,
        warm_start: bool = False,
        device: str = "cpu",
        precision: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.n_factors = n_factors
        self.factor = factor
        self.subject = subject
        self.symmetric = symmetric
        self.preset = preset
        self.objectives = objectives
        self.transformation = transformation
        self.stacked_units = stacked_units
        self.features = features
        self.n_components = n_components
        self.image_size = image_size
        self.augment = augment
        self.noise = noise
        self.gibbs_steps = gibbs_steps
        self.sparsity_target = sparsity_target
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation_fraction = validation_fraction
        self.false_accept_rate = false_accept_rate
        self.warm_start = warm_start
        self.device = device
        self.precision = precision
        self.random_state = random_state

    def fit(
        self,
        X: Inputs,
        y: Any = None,
        *,
        pairs: Any = None,
        callback: Callback = None,
        checkpoint: CheckpointArgument = None,
    ) -> Self:
        """Learn from labels, of which equal ones match, from pairs, or from a ``transformation``.

        The arguments are as for `Disentangler.fit`. A fit that fails changes nothing.
        """
        run = self._begin(callback, checkpoint)
        return self._fit_labels(X, y, pairs, run, partial=False)

    def partial_fit(
        self, X: Inputs, y: Any = None, *, pairs: Any = None, callback: Callback = None
    ) -> Self:
        """Go on learning from one more part of the data, as `Disentangler.partial_fit` does."""
        run = self._begin(callback)
        return self._fit_labels(X, y, pairs, run, partial=True)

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
        if goes_on := self._goes_on(partial=False):
            sides = [
                (self.input_format_, self.as_array(A)),
                (self.output_format_, self.as_array(B, second=True)),
            ]
        else:
            sides = [InputFormat.learn(side, self.image_size) for side in (A, B)]
        source = from_rows(sides[0], sides[1], factor=self.factor_ if goes_on else self.factor)
        return self._fit(source, run, partial=False)

    def similarity(self, A: Inputs, B: Inputs, factor: str | None = None) -> Array:
        """Row by row, (N,). Higher is more alike: minus `distance`, or for two sizes Eq. 10."""
        self._factor(factor)
        return self._network.scores(*self._pairs(A, B))

    def distance(self, A: Inputs, B: Inputs) -> Array:
        """Eq. 11, row by row. It is symmetric and zero for equal images, but can be negative."""
        self._require_one_size("The distance")
        return -self.similarity(A, B)

    def log_density(self, A: Inputs, B: Inputs) -> Array:
        """Eq. 10, row by row: the log-probability of each pair, plus one unknown constant."""
        score = PairScore(self._network.machine, normalised=False)
        return self._network.scores(*self._pairs(A, B), score)

    def pairwise(self, A: Inputs, B: Inputs | None = None, factor: str | None = None) -> Array:
        """The similarity of every row of ``A`` to every row of ``B``, or of ``A`` itself."""
        self._factor(factor)
        if B is None:
            self._require_one_size("Comparing A with itself")
        return self._network.table(*self._visible(A, A if B is None else B))

    def verify(
        self, A: Inputs, B: Inputs, factor: str | None = None, *, threshold: float | None = None
    ) -> Verification:
        """Whether each pair matches. ``threshold`` overrides the calibrated one."""
        name = self._factor(factor)
        calibration = self.calibration_.get(name)
        threshold = choose_threshold(name, calibration, threshold)
        return verdicts(name, calibration, threshold, self.similarity(A, B))

    def relation(self, A: Inputs, B: Inputs, layer: int = 1) -> Array:
        """How each row of ``A`` becomes its row of ``B``: the probabilities of the hidden units.

        ``layer=2`` gives those of the layer that ``stacked_units`` adds.
        """
        check_choice("layer", layer, (1, 2))
        code = self._network.relation(*self._pairs(A, B))
        if layer == 1:
            return code
        if self.stacked_ is None:
            raise InputError("This Matcher has one layer. Fit it with stacked_units for a second.")
        return self.stacked_.transform(code) + np.float32(0.5)  # An RBM's codes are centred.

    def analogy(self, A: Inputs, B: Inputs, C: Inputs) -> Array:
        """Each image of ``C``, changed as its row of ``A`` changed into that of ``B``."""
        x_format, y_format = self._network.x_side.format, self._network.y_side.format
        arrays = align_rows(self.as_array(A), self.as_array(B, second=True), self.as_array(C))
        blocks = []
        for start in range(0, len(arrays[0]), _ANALOGY_BLOCK):
            a, b, c = (
                torch.cat([*input_format.tensors(array[start : start + _ANALOGY_BLOCK])])
                for input_format, array in zip((x_format, y_format, x_format), arrays, strict=True)
            )
            blocks.append(y_format.restore(self._network.analogy(a, b, c)))
        return np.concatenate(blocks)

    def morphlets(self) -> tuple[Array, Array]:
        """The pairs of filters, strongest first, each side as (filters, ...) in its inputs' shape.

        Each is the pattern that the filter draws, about zero and at most one in magnitude.
        """
        return self._network.morphlets()

    def as_array(self, X: Inputs, *, second: bool = False) -> NDArray[Any]:
        """``X`` as the model reads the first image of a pair, or the ``second``."""
        side = self._network.y_side if second else self._network.x_side
        role = "" if self._network.one_size else f"'s {'second' if second else 'first'} side"
        return side.format.array(X, owner=f"Matcher{role}")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not self.transformation
        return tags

    @property
    def _network(self) -> PairNetwork:
        check_is_fitted(self)
        return self.network_

    def _fit_labels(self, X: Inputs, y: Any, pairs: Any, run: Run, *, partial: bool) -> Self:
        factor, subject = self.factor, self.subject
        if self._goes_on(partial=partial):
            self._require_one_size("Going on from labels or listed pairs")
            inputs = self.input_format_, self.as_array(X)
            if self.factor_ not in (UNNAMED_FACTOR, UNNAMED_PAIRS):
                factor, subject = self.factor_, self.subject_
        else:
            inputs = InputFormat.learn(X, self.image_size)
        transformed = bool(self.transformation)
        source = from_labels(
            X, y, pairs, inputs, factor=factor, subject=subject, transformed=transformed
        )
        return self._fit(source, run, partial=partial)

    def _fit(self, source: PairSource, run: Run, *, partial: bool) -> Self:
        fraction = check_number("validation_fraction", self.validation_fraction, below=1)
        rate = check_number("false_accept_rate", self.false_accept_rate, below=1)
        start: Features | PairNetwork = self.features
        past, known, held = None, [], []
        if self._goes_on(partial=partial):
            start, past = (
                copy.deepcopy(self.network_),
                Past.of(self.network_.x_side.layer, self.settings_),
            )
            known, held = self.classes_.get(self.subject_, []), self.held_out_subjects_
        split = split_source(source, known, held, fraction, run.seed)
        arguments = self._arguments(len(source.x), partial=partial)
        recipe = make_pair_recipe(arguments, source, split.train, run.seed, past)
        trained_on = [source.x, source.y, split.train], [source.factor, source.subject]
        with run.training(as_json(recipe), *trained_on, start):
            fitted = fit_pair_network(source, split.train, recipe, run, start)
        readout, present = (
            read_out_pairs(fitted.network, source, split, recipe, rate),
            source.subject.classes,
        )
        readout = readout._replace(
            held_out_subjects=carried_over(held, readout.held_out_subjects, present)
        )
        names = source.factor.name, source.subject.name
        settings = as_json(recipe) | run.settings
        self._adopt(fitted, settings, readout, *names, carried_over(known, present, present))
        return self

    def _adopt(
        self,
        fitted: Fitted,
        settings: dict[str, Any],
        readout: PairReadout,
        factor: str,
        subject: str,
        subjects: list[Label],
    ) -> None:
        self.network_, self.stacked_ = fitted.network, fitted.stacked
        self.calibration_, self.validation_, self.held_out_subjects_ = readout
        self.factor_, self.subject_ = factor, subject
        self.classes_ = {subject: subjects} if subjects else {}
        self.input_format_ = fitted.network.x_side.format
        self.output_format_ = fitted.network.y_side.format
        self.draws_ = fitted.network.y_side.layer.draws
        self.n_features_in_ = math.prod(self.input_format_.shape)
        self._record(settings, fitted.history)

    def _factor(self, factor: str | None) -> str:
        check_is_fitted(self)
        is_named = self.factor_ not in (UNNAMED_FACTOR, UNNAMED_PAIRS)
        if is_named and factor not in (None, self.factor_):
            raise InputError(f"This Matcher compares only {self.factor_!r}; got {factor!r}.")
        return self.factor_

    def _require_one_size(self, what: str) -> None:
        if not self._network.one_size:
            raise InputError(
                f"{what} needs a Matcher of one size, and this one matches "
                f"{self.input_format_.shape} to {self.output_format_.shape}. Use similarity."
            )

    def _visible(self, A: Inputs, B: Inputs) -> tuple[Tensor, Tensor]:
        x = self._network.x_side.encode(self.as_array(A))
        if B is A and self._network.one_size:
            return x, x
        return x, self._network.y_side.encode(self.as_array(B, second=True))

    def _pairs(self, A: Inputs, B: Inputs) -> tuple[Tensor, Tensor]:
        x, y = self._visible(A, B)
        count = len(align_rows(x.numpy(), y.numpy())[0])
        return x.expand(count, -1), y.expand(count, -1)

    def _to_archive(self) -> Archive:
        archive = super()._to_archive()
        names = ("factor", "subject", "classes", "calibration", "validation", "held_out_subjects")
        archive.settings["readout"] = {name: as_json(getattr(self, f"{name}_")) for name in names}
        if self.stacked_ is not None:
            nest(archive, _STACKED, self.stacked_._to_archive())
        return archive

    @classmethod
    def _from_archive(cls, archive: Archive, module: torch.nn.Module | None = None) -> Self:
        settings, stored = archive.settings, archive.settings["readout"]
        network = PairNetwork.from_config(settings["network"], module)
        stacked = RBM._from_archive(nested(archive, _STACKED)) if _STACKED in settings else None
        readout = PairReadout(
            {name: Calibration(**values) for name, values in stored["calibration"].items()},
            stored["validation"] and Separation.from_dict(stored["validation"]),
            stored["held_out_subjects"],
        )
        model = cls(**restore(network, archive, module))
        model._adopt(
            Fitted(network.eval(), settings["history"], stacked),
            settings["recipe"],
            readout,
            stored["factor"],
            stored["subject"],
            stored["classes"].get(stored["subject"], []),
        )
        return model
