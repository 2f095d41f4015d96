"""`RBM`: the machine with one group and no supervision."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from unbraid.data import Inputs
from unbraid.errors import check_count
from unbraid.estimators.base import MachineEstimator, as_json
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.fitting import fit_network
from unbraid.estimators.recipes import make_recipe
from unbraid.estimators.runs import Callback, CheckpointArgument, Run
from unbraid.estimators.supervision import Supervision

_GROUP = "hidden"


class RBM(MachineEstimator):
    """A restricted Boltzmann machine, trained by CD-k or persistent CD.

    ``n_hidden`` is its number of hidden units, and ``sparsity`` the weight of the penalty that
    holds their activity near ``sparsity_target``. The other arguments are as for `Disentangler`.
    `transform` gives the hidden probabilities, centred.
    """

    _kind = "rbm"

    def __init__(
        self,
        n_hidden: int = 256,
        *,
        visible: str = "binary",
        n_components: int | None = None,
        gibbs_steps: int = 1,
        persistent: bool = False,
        sparsity: float = 0.0,
        sparsity_target: float = 0.05,
        max_steps: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        precision: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.visible = visible
        self.n_components = n_components
        self.gibbs_steps = gibbs_steps
        self.persistent = persistent
        self.sparsity = sparsity
        self.sparsity_target = sparsity_target
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.warm_start = warm_start
        self.device = device
        self.precision = precision
        self.random_state = random_state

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

    def _fit(self, X: Inputs, run: Run, *, partial: bool) -> Self:
        input_format, array, past = self._inputs(X, None, partial=partial)
        supervision = Supervision({}, {_GROUP: check_count("n_hidden", self.n_hidden)}, _GROUP)
        objectives = {"likelihood": 1.0, "sparsity": self.sparsity}
        arguments = Disentangler(objectives=objectives, augment=False, noise=0.0).get_params()
        arguments |= self._arguments(len(array), partial=partial)
        rows = np.arange(len(array))
        recipe = make_recipe(arguments, supervision, input_format, array, rows, run.seed, past)
        if self.persistent:  # Momentum pushes on after the chains have moved, and they oscillate.
            recipe = replace(recipe, schedule=replace(recipe.schedule, momentum=0.0))
        start = copy.deepcopy(self.network_) if past else "pixels"
        network, history, _ = fit_network(
            array, input_format, rows, supervision, recipe, run, start
        )
        self._adopt(network, as_json(recipe) | run.settings, history)
        return self
