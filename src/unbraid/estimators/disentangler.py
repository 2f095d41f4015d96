"""`Disentangler`: a separate code for each thing that varies."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from unbraid.data import Inputs
from unbraid.data.photographs import photographs_of
from unbraid.errors import InputError, check_choice
from unbraid.estimators.drawing import Drawing
from unbraid.estimators.generating import Generating
from unbraid.estimators.scorer import Scorer
from unbraid.features import Features
from unbraid.io.blocks import Array, Codes, align_rows, concatenated
from unbraid.io.pictures import ImageSize
from unbraid.metrics import unit_rows
from unbraid.models import Encoder
from unbraid.training.disentangling import fit_disentangler, make_task
from unbraid.training.inference import by_group
from unbraid.training.recipes import AugmentArgument, Weights
from unbraid.training.run import Run
from unbraid.training.supervision import supervise
from unbraid.training.task import Fitted


@dataclass(eq=False, repr=False)
class Disentangler(Drawing, Generating, Scorer[Encoder]):
    """A code for each factor, from the Boltzmann machine of Reed et al. 2014 and a Gaussian one.

    With ``preset="paper"`` it is Reed et al.'s machine alone.

    Every argument is optional, and None leaves the choice to the preset or the data.

    Parameters
    ----------
    groups
        Units for each group, by name; None for the usual size. A group with no labels or pairs
        takes up whatever else varies. By default there is one for each factor.
    subject
        The factor whose values will be new in use. Validation holds out whole subjects, and it is
        the default ``factor``. By default a factor called ``identity``, ``id``, ``subject`` or
        ``person``, or else the one with the most values; but one with few values and many rows
        of each, like digits, is taken to have no others, and rows of it are held out.
    encounter
        The column whose equal values were taken together. A subject's pictures of one encounter
        are nearly one picture, so they do not count as matches. By default it is any column called
        ``encounter``, ``visit``, ``date`` or the like, or else it comes from the capture times or
        from near-equal frames.
    continuous
        The factors that are numbers, such as an angle. `predict` gives them as numbers, and
        `traverse` can stop anywhere in their range.
    nuisance
        The labelled factors to take out, such as a batch or a camera. The group ``"rest"`` then
        holds all else, and needs no labels.
    preset
        ``"default"``, or ``"paper"``: persistent CD with Eq. 16, uncentred and unaugmented.
    objectives
        The terms to train, with their weights, in place of the preset's: ``likelihood``,
        ``swap``, ``labels``, ``clamp``, ``manifold``, ``contrastive`` and ``sparsity``. The last
        five also take a weight per group, as in ``{"likelihood": 1, "labels": {"pose": 1}}``.
    features
        The first layer: ``"conv"``, ``"pixels"``, ``"rbm"``, ``"omp"``, ``"pretrained"``, the
        name or folder of a Hugging Face vision model, or a ``torch.nn.Module``. ``"auto"`` picks
        ``"conv"`` with histograms for pictures that have matches, and otherwise ``"pixels"``.
    visible, n_components
        ``"gaussian"`` units, of which ``n_components`` are principal components; or for
        ``"pixels"`` and ``"rbm"``, ``"binary"`` units on that layer's own outputs.
    image_size
        One side, or (height, width), to bring all images to.
    keep_intensity
        True if a picture's brightness and colour are measurements. By default they are the
        camera's, and each picture is brought to one exposure and white balance.
    augment
        False for none, True for small changes of framing and camera, ``"mirror"`` for mirroring
        too, or a dict with any of ``shift``, ``rotate``, ``zoom``, ``mirror`` and ``camera``.
    noise
        The standard deviation of the noise on the visible units in training.
    subject_noise
        The share of training, from its start, in which each subject's rows get a common random
        offset that makes a new subject of them.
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
        The schedule of AdamW. Without ``max_steps``, a learned first layer stops early once the
        held-out subjects show no more gain. With 0, the Gaussian machine stands alone.
    erase
        Whether the Gaussian machine makes the codes, and takes the other labelled factors out of
        each. Without it, a code is its group's centred posterior.
    drawing_steps
        By default `fit` chooses a renderer. 0 fits none, which leaves pictures blurred and codes
        the same. Any other number trains a painter for so many steps, on the ``"conv"`` layer.
    validation_fraction, false_accept_rate
        The share of subjects held out, and the false accepts that `verify` is calibrated to.
    warm_start
        Whether `fit` goes on from the fitted weights, on new images, subjects or values.
    device
        Where to train and compute: ``"cpu"``, ``"cuda"``, ``"mps"`` or ``"auto"``.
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
    descriptors_
        The fixed features in the codes: ``"histograms"``, ``"stripes"``, both or neither.
    keypoints_
        Whether points that agree on a warp add to the subject's score.
    forecast_
        How well new encounters of new subjects will be named, or None if nothing was held out.
    calibration_
        The threshold and probability curve of each supervised factor.
    validation_, held_out_subjects_
        How well each code tells each factor on the held-out rows, and whose rows they are.
    draws_, renderer_
        Whether `edit`, `swap` and the like can draw, and with what.
    history_
        The losses over the run.
    """

    kind = "disentangler"

    groups: Mapping[str, int | None] | None = None
    _: KW_ONLY
    subject: str | None = None
    encounter: str | None = None
    continuous: str | Sequence[str] | None = None
    nuisance: str | Sequence[str] | None = None
    preset: str = "default"
    objectives: Weights | None = None
    features: Features = "auto"
    visible: str | None = None
    n_components: int | None = None
    image_size: ImageSize | None = None
    keep_intensity: bool | None = None
    augment: AugmentArgument = None
    noise: float | None = None
    subject_noise: float | None = None
    three_way: bool = True
    n_factors: int | None = None
    additive: Sequence[str] | None = None
    label_units: str = "softmax"
    sweeps: int | None = None
    gibbs_steps: int = 1
    persistent: bool | None = None
    temperature: float | None = None
    margin: float | None = None
    sparsity_target: float = 0.05
    max_steps: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    weight_decay: float | None = None
    erase: bool | None = None
    drawing_steps: int | None = None
    validation_fraction: float = 0.15
    false_accept_rate: float = 0.01
    warm_start: bool = False
    device: str = "cpu"
    precision: str = "auto"
    random_state: int | np.random.RandomState | None = None

    def encode(self, X: Inputs, *, spill: bool = False) -> Codes:
        """Each group's code, (N, units). Compare codes by cosine.

        With ``spill``, codes that would fill much memory are kept in a temporary file.
        """
        return self._encode(self.as_array(X), spill=spill)

    def decode(self, codes: Mapping[str, ArrayLike]) -> Array:
        """The images that have these codes, in the shape and range of the training images.

        They are drawn from the codes alone, so they lack the detail that `swap` carries over.
        """
        return self._decode(codes) if isinstance(codes, Mapping) else self.inverse_transform(codes)

    def predict(self, X: Inputs) -> pd.DataFrame:
        """For each labelled factor, the known value or the number whose mean code is nearest."""
        if issparse(X):  # scikit-learn's contract for these is one column, and this is a table.
            raise InputError("predict takes no sparse matrix. Pass X.toarray().")
        codes = self.encode(X)
        if not self.classes_:
            raise InputError("This model was fitted without labels, so it has none to predict.")
        return pd.DataFrame(
            {name: self.fitted.readout.predict(name, codes[name]) for name in self.classes_}
        )

    def _code_similarity(self, a: NDArray[Any], b: NDArray[Any], factor: str) -> Array:
        return np.asarray(np.vecdot(*align_rows(self.codes(a, factor), self.codes(b, factor))))

    def factor_name(self, factor: str | None) -> str:
        name = self.fitted.readout.subject if factor is None else factor
        check_choice("factor", name, self.groups_)
        return name

    def codes(
        self, array: NDArray[Any], factor: str, *, second: bool = False, spill: bool = False
    ) -> Array:
        rank, network = self.code_size(factor), self._network
        parts = (by_group(network, [x], len(x)) for x in self._joined_codes(array))
        codes = (each[factor][:, :rank] for each in parts)
        return concatenated(map(unit_rows, codes), len(array), spill=spill)

    def code_size(self, factor: str) -> int:
        return self.network_.rank(factor)

    def code_table(self, first: Array, second: Array) -> Array:
        return first @ second.T

    def _fit(self, X: Inputs, y: Any, pairs: Any, run: Run, *, partial: bool) -> Self:
        input_format, array, density = self._completed(X, self.image_size, partial=partial)
        groups, subject = self.groups, self.subject
        if previous := self._previous(partial=partial):
            groups, subject = self.groups_, self.subject_
        roles = subject, self.encounter, self.continuous, self.nuisance
        photographs = photographs_of(X, array, input_format)
        supervision = supervise(X, y, pairs, len(array), photographs, groups, *roles)
        if previous:
            supervision = supervision._replace(is_fixed=previous.readout.is_fixed)
        task = make_task(array, input_format, supervision, completes=self.preset != "paper")
        arguments = self._arguments(len(array), partial=partial)
        fitted = fit_disentangler(task, supervision.sizes, arguments, run, previous)
        return self._adopt(replace(fitted, density=density))

    def _adopt(self, fitted: Fitted[Encoder]) -> Self:
        self.prototypes_, self.continuous_ = fitted.readout.mean_codes, fitted.readout.continuous
        self.descriptors_ = [*fitted.network.descriptors]
        return super()._adopt(fitted)
