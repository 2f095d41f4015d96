"""`Disentangler`: a separate code for each thing that varies."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from unbraid.data import Inputs, Split
from unbraid.data.factors import Label, as_numbers
from unbraid.data.pictures import ImageSize
from unbraid.errors import InputError, check_choice, check_count, check_number, check_share
from unbraid.estimators.base import MachineEstimator, align_rows, as_json
from unbraid.estimators.continuing import hold_out_unseen
from unbraid.estimators.fitting import fit_network
from unbraid.estimators.layers import Features
from unbraid.estimators.network import Array, Codes, Network, Sitter
from unbraid.estimators.readout import (
    NO_READOUT,
    Readout,
    codes_at,
    read_numbers,
    read_out,
    restore_readout,
)
from unbraid.estimators.recipes import Weights, make_recipe
from unbraid.estimators.runs import Callback, CheckpointArgument, Run
from unbraid.estimators.settings import AugmentArgument
from unbraid.estimators.supervision import supervise
from unbraid.estimators.verdicts import Verification, choose_threshold, verdicts
from unbraid.metrics import nearest, unit_rows
from unbraid.storage import Archive

_PROTOTYPES = "prototypes."


class Disentangler(MachineEstimator):
    """The disentangling Boltzmann machine of Reed et al. 2014.

    Every argument is optional, and None leaves the choice to the preset or the data.

    Parameters
    ----------
    groups
        Units for each group, by name; None for the usual size. A group with no labels or pairs
        takes up whatever else varies. By default there is one for each factor.
    subject
        The factor whose values will be new in use. Validation holds out whole subjects, and it is
        the default ``factor``. By default a factor called ``identity``, ``id``, ``subject`` or
        ``person``, or else the one with the most values.
    continuous
        The factors that are numbers, such as an angle. `predict` gives them as numbers, and
        `traverse` can stop anywhere in their range.
    preset
        ``"default"``, or ``"paper"``: persistent CD with Eq. 16, uncentred and unaugmented.
    objectives
        The terms to train, with their weights, in place of the preset's: ``likelihood``,
        ``swap``, ``labels``, ``clamp``, ``manifold``, ``contrastive`` and ``sparsity``. The last
        five also take a weight per group, as in ``{"likelihood": 1, "labels": {"pose": 1}}``.
    features
        The first layer: ``"conv"``, ``"pixels"``, ``"rbm"``, ``"omp"``, the name or folder of a
        Hugging Face vision model, or a ``torch.nn.Module``. ``"auto"`` picks ``"conv"`` for
        images if enough of them have a match, and otherwise ``"pixels"``.
    visible, n_components
        ``"gaussian"`` units, of which ``n_components`` are principal components; or for
        ``"pixels"`` and ``"rbm"``, ``"binary"`` units on that layer's own outputs.
    image_size
        One side, or (height, width), to bring all images to.
    augment
        False for none, True for small shifts, turns and zooms, ``"mirror"`` for mirroring too, or
        a dict that changes any of ``shift``, ``rotate``, ``zoom`` and ``mirror``.
    noise
        The standard deviation of the noise on the visible units in training.
    subject_noise
        The share of training, from its start, in which each subject's rows get a common random
        offset that makes a new subject of them. Used by default where subjects are few and easily
        told apart.
    three_way, n_factors
        Whether the groups interact, and through how many factors.
    additive
        The groups that have additive weights; by default all.
    label_units
        ``"softmax"`` or ``"binary"``, for the groups under the ``labels`` objective.
    sweeps
        Sweeps of mean field.
    gibbs_steps, persistent
        The k of CD-k, and whether chains persist between steps.
    temperature, margin, sparsity_target
        The constants of the contrastive, manifold and sparsity objectives.
    max_steps, batch_size, learning_rate, weight_decay
        The schedule of AdamW.
    erase
        Whether training ends by taking from each code what a linear probe could read there of
        the other labelled factors.
    drawing_steps
        The steps in which the ``"conv"`` layer then learns to draw sharp pictures: at most
        ``max_steps`` unless given. With 0, pictures are blurred and codes are the same.
    validation_fraction, false_accept_rate
        The share of subjects held out, and the false accepts that `verify` is calibrated to.
    warm_start
        Whether `fit` goes on from the fitted weights, on new images, subjects or values.
    device
        Where to train: ``"cpu"``, ``"cuda"``, ``"mps"`` or ``"auto"``. The fitted model is on the
        CPU.
    precision
        ``"auto"`` trains and encodes in bfloat16 where the hardware has it, and ``"float32"``
        never does. Weights and scores are float32 either way.
    random_state
        The seed. On the CPU it fixes the result.

    Attributes
    ----------
    groups_, subject_, settings_
        The choices that `fit` made.
    classes_
        The values of each labelled factor, in the order that `traverse` draws them.
    continuous_
        The factors that are numbers. Their ``classes_`` are steps along the scale.
    calibration_
        The threshold and probability curve of each supervised factor.
    validation_, held_out_subjects_
        How well each code tells each factor on the held-out rows, and whose rows they are.
    draws_
        Whether the first layer can draw, as `decode`, `swap` and the like need.
    history_
        The losses over the run.
    """

    _kind = "disentangler"

    def __init__(
        self,
        groups: Mapping[str, int | None] | None = None,
        *,
        subject: str | None = None,
        continuous: str | Sequence[str] | None = None,
        preset: str = "default",
        objectives: Weights | None = None,
        features: Features = "auto",
        visible: str | None = None,
        n_components: int | None = None,
        image_size: ImageSize | None = None,
        augment: AugmentArgument = None,
        noise: float | None = None,
        subject_noise: float | None = None,
        three_way: bool = True,
        n_factors: int | None = None,
        additive: Sequence[str] | None = None,
        label_units: str = "softmax",
        sweeps: int | None = None,
        gibbs_steps: int = 1,
        persistent: bool | None = None,
        temperature: float | None = None,
        margin: float | None = None,
        sparsity_target: float = 0.05,
        max_steps: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        erase: bool | None = None,
        drawing_steps: int | None = None,
        validation_fraction: float = 0.15,
        false_accept_rate: float = 0.01,
        warm_start: bool = False,
        device: str = "cpu",
        precision: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.groups = groups
        self.subject = subject
        self.continuous = continuous
        self.preset = preset
        self.objectives = objectives
        self.features = features
        self.visible = visible
        self.n_components = n_components
        self.image_size = image_size
        self.augment = augment
        self.noise = noise
        self.subject_noise = subject_noise
        self.three_way = three_way
        self.n_factors = n_factors
        self.additive = additive
        self.label_units = label_units
        self.sweeps = sweeps
        self.gibbs_steps = gibbs_steps
        self.persistent = persistent
        self.temperature = temperature
        self.margin = margin
        self.sparsity_target = sparsity_target
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.erase = erase
        self.drawing_steps = drawing_steps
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
        """Learn from labels, pairs, both or neither. A fit that fails changes nothing.

        ``y`` is a DataFrame or a dict with a column per factor, or one column; None, NaN and
        ``""`` are unknown. ``pairs`` maps factors to (n, 2) row numbers that match, or (n, 3)
        with a match flag. If both are None, those of a `Dataset` are used. ``callback`` is called
        after every step. ``checkpoint`` is a path or a `Checkpoint`: an interrupted fit that is
        called again goes on from there.
        """
        run = self._begin(callback, checkpoint)
        return self._fit(X, y, pairs, run, partial=False)

    def partial_fit(
        self, X: Inputs, y: Any = None, *, pairs: Any = None, callback: Callback = None
    ) -> Self:
        """Go on learning from one more part of the data, for ``max_steps`` or about ten passes.

        The first call fixes the input format and the first layer's components.
        """
        run = self._begin(callback)
        return self._fit(X, y, pairs, run, partial=True)

    def encode(self, X: Inputs) -> Codes:
        """Each group's code, (N, units): its centred posterior. Compare codes by cosine."""
        return self._encode(X)

    def decode(self, codes: Mapping[str, ArrayLike]) -> Array:
        """The images that have these codes, in the shape and range of the training images.

        They are drawn from the codes alone, so they lack the detail that `swap` carries over.
        """
        return self._decode(codes) if isinstance(codes, Mapping) else self.inverse_transform(codes)

    def predict(self, X: Inputs) -> pd.DataFrame:
        """For each labelled factor, the known value or the number whose mean code is nearest."""
        codes = self.encode(X)
        if not self.classes_:
            raise InputError("This model was fitted without labels, so it has none to predict.")
        return pd.DataFrame({name: self._predict(name, codes[name]) for name in self.classes_})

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
        calibration = self.calibration_.get(name)
        threshold = choose_threshold(name, calibration, threshold)
        return verdicts(name, calibration, threshold, self.similarity(A, B, name))

    def swap(self, A: Inputs, B: Inputs, factor: str | Sequence[str] | None = None) -> Array:
        """Each image of ``A``, drawn with the factor or factors of its row in ``B``."""
        return self.blend(A, B, dict.fromkeys(self._factors(factor), 1))

    def blend(self, A: Inputs, B: Inputs, shares: Mapping[str, float]) -> Array:
        """``A`` with each named factor moved towards that of ``B``, by a share from 0 to 1."""
        if not isinstance(shares, Mapping):
            raise InputError(f"shares must be like {{'pose': 0.5}}; got {shares!r}.")
        checked = {self._factor(n): check_share(f"The share of {n!r}", shares[n]) for n in shares}
        a, b = self._sitters(A, B)
        return self._between(a, b, checked)

    def traverse(
        self, A: Inputs, factor: str | None = None, values: Label | Sequence[Label] | None = None
    ) -> Array:
        """Each image at each of the factor's ``values``, by default all: (N, values, H, W).

        A continuous factor takes any numbers in its range.
        """
        name = self._factor(factor)
        if name not in self.classes_:
            raise InputError(f"{name!r} has no labelled values to traverse. Use interpolate.")
        classes = self.classes_[name]
        values = [values] if isinstance(values, str | int | float) else values
        values = classes if values is None else values
        check_count("The number of values", len(values))
        stops, (a,) = self._codes_of(name, values), self._sitters(A)
        changed = (Sitter(a.images, a.codes | {name: s[None]}).repeated().codes for s in stops)
        if name == self.subject_:  # There is no picture of those subjects to take detail from.
            return np.stack([self._decode(codes) for codes in changed], axis=1)
        return np.stack([self._network.redraw(*a, codes) for codes in changed], axis=1)

    def interpolate(
        self, A: Inputs, B: Inputs, factor: str | Sequence[str] | None = None, steps: int = 8
    ) -> Array:
        """``A`` as the factor moves from its own to that of ``B``: (N, steps, H, W)."""
        names = self._factors(factor)
        shares = np.linspace(0, 1, check_count("steps", steps, minimum=2))
        a, b = self._sitters(A, B)
        frames = [self._between(a, b, dict.fromkeys(names, share)) for share in shares.tolist()]
        return np.stack(frames, axis=1)

    def _fit(self, X: Inputs, y: Any, pairs: Any, run: Run, *, partial: bool) -> Self:
        fraction = check_number("validation_fraction", self.validation_fraction, below=1)
        rate = check_number("false_accept_rate", self.false_accept_rate, below=1)
        input_format, array, past = self._inputs(X, self.image_size, partial=partial)
        groups, subject = (self.groups_, self.subject_) if past else (self.groups, self.subject)
        supervision = supervise(X, y, pairs, len(array), groups, subject, self.continuous)
        earlier = self._readout if past else NO_READOUT
        split = Split(np.arange(len(array)), np.arange(0), by_subject=False)
        if subjects := supervision.factors.get(supervision.subject):
            known, rng = earlier.classes.get(subjects.name, []), np.random.default_rng(run.seed)
            split = hold_out_unseen(subjects, known, earlier.held_out_subjects, fraction, rng)
        arguments = self._arguments(len(array), partial=partial)
        recipe = make_recipe(
            arguments, supervision, input_format, array, split.train, run.seed, past
        )
        start: Features | Network = self.features
        if past:
            labelled = {
                g.name: supervision.factors[g.name].classes for g in recipe.groups if g.n_labels
            }
            start = self.network_.relabelled(earlier.classes, labelled)
        network, history, codes = fit_network(
            array, input_format, split.train, supervision, recipe, run, start
        )
        readout = read_out(codes, supervision, split, rate).after(earlier, supervision.subject)
        self._adopt_readout(supervision.subject, readout)
        self._adopt(network, as_json(recipe) | run.settings, history)
        return self

    @property
    def _readout(self) -> Readout:
        return Readout(*(getattr(self, f"{name}_") for name in Readout._fields))

    def _predict(self, name: str, codes: Array) -> list[Label]:
        classes, prototypes = self.classes_[name], self.prototypes_[name]
        if name in self.continuous_:
            return list(read_numbers(codes, classes, prototypes).tolist())
        return [classes[i] for i in nearest(codes, prototypes)]

    def _codes_of(self, name: str, values: Sequence[Label]) -> Array:
        classes, prototypes = self.classes_[name], self.prototypes_[name]
        if name not in self.continuous_:
            for value in values:
                check_choice(f"value of {name!r}:", value, classes)
            return prototypes[[classes.index(value) for value in values]]
        numbers, low, high = as_numbers("values", values), float(classes[0]), float(classes[-1])
        if not ((low <= numbers) & (numbers <= high)).all():
            raise InputError(f"{name!r} can be drawn from {low:g} to {high:g}; got {values}.")
        return codes_at(numbers, classes, prototypes)

    def _sitters(self, *inputs: Inputs) -> list[Sitter]:
        """Each input with its codes, all brought to one length."""
        self._network.layer.require_drawing()
        arrays = [self.as_array(X) for X in inputs]
        return [
            Sitter(images, self._network.encode(array, self._dtype)).repeated()
            for images, array in zip(align_rows(*arrays), arrays, strict=True)
        ]

    def _between(self, a: Sitter, b: Sitter, shares: Mapping[str, float]) -> Array:
        """Draw mixed codes, with the detail of whichever pictures the subject's code came from."""
        codes = a.codes | {n: (1 - s) * a.codes[n] + s * b.codes[n] for n, s in shares.items()}
        share = shares.get(self.subject_, 0.0)
        drawings = [
            weight * self._network.redraw(*sitter, codes)
            for sitter, weight in ((a, 1 - share), (b, share))
            if weight
        ]
        return np.asarray(np.sum(drawings, axis=0))

    def _factor(self, factor: str | None) -> str:
        check_is_fitted(self)
        name = self.subject_ if factor is None else factor
        check_choice("factor", name, self.groups_)
        return name

    def _factors(self, factor: str | Sequence[str] | None) -> list[str]:
        names = [factor] if factor is None or isinstance(factor, str) else factor
        check_count("The number of factors", len(names))
        return [self._factor(name) for name in names]

    def _unit_codes(self, A: Inputs, B: Inputs, factor: str | None) -> tuple[Array, Array]:
        name = self._factor(factor)
        a = unit_rows(self.encode(A)[name])
        return a, a if B is A else unit_rows(self.encode(B)[name])

    def _adopt_readout(self, subject: str, readout: Readout) -> None:
        self.subject_ = subject
        self.classes_ = readout.classes
        self.prototypes_ = readout.prototypes
        self.calibration_ = readout.calibration
        self.validation_ = readout.validation
        self.held_out_subjects_ = readout.held_out_subjects
        self.continuous_ = readout.continuous

    def _to_archive(self) -> Archive:
        archive = super()._to_archive()
        names = ["subject", "classes", "calibration", "validation", "held_out_subjects"]
        names += ["continuous"] if self.continuous_ else []
        archive.settings["readout"] = {name: as_json(getattr(self, f"{name}_")) for name in names}
        for i, prototypes in enumerate(self.prototypes_.values()):
            archive.tensors[f"{_PROTOTYPES}{i}"] = torch.tensor(prototypes)
        return archive

    @classmethod
    def _from_archive(cls, archive: Archive, module: torch.nn.Module | None = None) -> Self:
        model = super()._from_archive(archive, module)
        stored, tensors = archive.settings["readout"], archive.under(_PROTOTYPES)
        prototypes = [tensors[str(i)].numpy() for i in range(len(tensors))]
        model._adopt_readout(stored["subject"], restore_readout(stored, prototypes))
        return model
