"""`RBM`: the machine with one group and no supervision."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from unbraid.data import Inputs
from unbraid.errors import check_count
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.generating import Generating
from unbraid.io.blocks import Array
from unbraid.training.disentangling import fit_disentangler, make_task
from unbraid.training.run import Callback, CheckpointArgument, Run
from unbraid.training.supervision import Supervision

_GROUP = "hidden"


@dataclass(eq=False, repr=False)
class RBM(Generating):
    """A restricted Boltzmann machine, trained by CD-k or persistent CD.

    ``n_hidden`` is its number of hidden units, and ``sparsity`` the weight of the penalty that
    holds their activity near ``sparsity_target``. The other arguments are as for `Disentangler`.
    `transform` gives the hidden probabilities, centred.
    """

    kind = "rbm"

    n_hidden: int = 256
    _: KW_ONLY
    visible: str = "binary"
    n_components: int | None = None
    gibbs_steps: int = 1
    persistent: bool = False
    sparsity: float = 0.0
    sparsity_target: float = 0.05
    max_steps: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    weight_decay: float | None = None
    warm_start: bool = False
    device: str = "cpu"
    precision: str = "auto"
    random_state: int | np.random.RandomState | None = None

    def fit(
        self,
        X: Inputs,
        y: Any = None,
        *,
        callback: Callback = None,
        checkpoint: CheckpointArgument = None,
    ) -> Self:
        """Learn the distribution of ``X``. ``y`` is ignored."""
        return self._fit(X, self._begin(callback, checkpoint), partial=False)

    def partial_fit(self, X: Inputs, y: Any = None, *, callback: Callback = None) -> Self:
        """Go on learning from one more part of the data, for ``max_steps`` or about ten passes."""
        return self._fit(X, self._begin(callback), partial=True)

    def gibbs(self, X: Inputs) -> Array:
        """One Gibbs step from each input: a draw of the hidden units, and then of the visible."""
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        generator = self._generator(self.random_state_)
        return self._of_visible(lambda x: self._chain(x, 1, generator), self.as_array(X))

    def _fit(self, X: Inputs, run: Run, *, partial: bool) -> Self:
        input_format, array, density = self._completed(X, None, partial=partial)
        supervision = Supervision({}, {_GROUP: check_count("n_hidden", self.n_hidden)}, _GROUP)
        objectives = {"likelihood": 1.0, "sparsity": self.sparsity}
        fixed = Disentangler(
            objectives=objectives, features="pixels", augment=False, noise=0.0
        ).get_params()
        if self.persistent:  # Momentum pushes on after the chains have moved, and they oscillate.
            fixed["momentum"] = 0.0
        task = make_task(array, input_format, supervision, completes=False)
        arguments = self._arguments(len(array), partial=partial, **fixed)
        previous = self._previous(partial=partial)
        fitted = fit_disentangler(task, supervision.sizes, arguments, run, previous)
        return self._adopt(replace(fitted, density=density))
