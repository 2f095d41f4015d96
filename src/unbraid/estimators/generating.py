"""A model as a density: how typical an input is, new ones, and what is missing from one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from torch import Generator, Tensor

from unbraid.data import Inputs
from unbraid.errors import InputError, check_choice, check_count
from unbraid.estimators.base import EncodingEstimator
from unbraid.imaging import resize
from unbraid.io.blocks import Array, concatenated, spans
from unbraid.io.labels import Label, as_numbers
from unbraid.io.spelling import respelled
from unbraid.machines.free_energy import variational_free_energy
from unbraid.machines.inference import gibbs_sweep, mean_field, sample_hidden
from unbraid.training.density import Density

Seed = int | np.random.RandomState | None

_SWEEPS, _BURN_IN = 10, 200
_DRAWS, _LEAST_SHARE = 128, 1 / 2000  # at once; that may have the values asked for
_NEAR = 0.05  # of a continuous factor's range


class Generating(EncodingEstimator):
    """The default's density is Gaussian, since its Boltzmann machine sees only learned features."""

    def score_samples(self, X: Inputs) -> Array:
        """Each input's log density, up to a constant: higher is more typical of the training data.

        For the papers' machine it is minus the free energy of the visible units, or with several
        groups a lower bound on that. A blank picture scores high under any density: see `familiar`.
        """
        array = self.as_array(X)
        if density := self._gaussian:
            return density.score(array)
        machine = self._network.machine

        def score(visible: Tensor) -> Array:
            posterior = mean_field(machine, visible, _SWEEPS)
            return (-variational_free_energy(machine, posterior)).numpy(force=True)

        return self._of_visible(score, array)

    def sample(
        self, n: int = 1, given: Mapping[str, Label] | None = None, random_state: Seed = None
    ) -> Array:
        """New inputs. With ``given``, only those that the model reads as having its values.

        A morph draws pictures of new subjects. Without one they are soft, as the density is.
        """
        n, generator = check_count("n", n), self._generator(random_state)
        tests = [self._test(name, value) for name, value in self._checked(given).items()]
        found: list[Array] = []
        while (count := sum(map(len, found))) < n:
            if count + 1 < _LEAST_SHARE * _DRAWS * len(found):
                raise InputError(f"The model hardly ever draws {given}. Use edit on a sample.")
            drawn = self._draw(_DRAWS if tests else min(n - count, _DRAWS), generator)
            codes = self._encode(drawn) if tests else {}
            found.append(drawn[np.all([np.ones(len(drawn)), *(f(codes) for f in tests)], axis=0)])
        return np.concatenate(found)[:n]

    def impute(self, X: Inputs) -> NDArray[Any]:
        """``X`` with each NaN filled in by its posterior mean, and all else as it was."""
        return np.array(self._filled(self.input_format_.array(X, self._owner(False)), warn=False))

    @property
    def _gaussian(self) -> Density | None:
        return self.fitted.density if self._network.coder else None

    def _generator(self, seed: Seed) -> Generator:
        return Generator().manual_seed(int(check_random_state(seed).randint(2**31)))

    @torch.no_grad()
    def _of_visible(self, work: Callable[[Tensor], Array], array: NDArray[Any]) -> Array:
        network, given = self._network, self.input_format_
        self._require_trained()
        parts = (given.tensor(array, rows) for rows in spans(len(array), given.batch_size))
        return concatenated((work(network.features(network.scaling(x))) for x in parts), len(array))

    def _chain(self, visible: Tensor, sweeps: int, generator: Generator) -> Array:
        """The inputs that a Gibbs chain ends in."""
        network, seed = self._network, int(torch.randint(2**31, (), generator=generator))
        own = Generator(visible.device).manual_seed(seed)
        state = sample_hidden(network.machine, network.infer(visible), own)
        for _ in range(sweeps):
            state = gibbs_sweep(network.machine, state, own)
        drawn = network.layer.decode(state.visible)
        return self.input_format_.restore(network.scaling.inverse(drawn))

    def _draw(self, count: int, generator: Generator) -> Array:
        given, density = self.input_format_, self.fitted.density
        # A morph mixes subjects, and a mixture of fixed classes, such as digits, is none of them.
        drawn = None if self.fitted.readout.is_fixed else self._renderer.sample(count, generator)
        if drawn is not None:
            return given.restore(self._network.scaling.inverse(resize(drawn, given.shape[:2])))
        if self._gaussian:
            return self._gaussian.sample(count, generator)
        blank = np.broadcast_to(np.array(given.low), (count, *given.shape))
        start = density.sample(count, generator) if density else blank
        return self._of_visible(lambda visible: self._chain(visible, _BURN_IN, generator), start)

    def _checked(self, given: object) -> Mapping[str, Label]:
        if not isinstance(given, Mapping | None):
            raise InputError(f"given must be like {{'pose': 'front'}}; got {given!r}.")
        return given or {}

    def _test(self, name: str, value: Label) -> Callable[[Mapping[str, Array]], NDArray[np.bool_]]:
        readout = self.fitted.readout
        check_choice("labelled factor in given:", name, readout.classes)
        if name == readout.subject and self.input_format_.is_picture and not readout.is_fixed:
            raise InputError(f"The model keeps no picture of any {name}, so it cannot draw one.")
        values = readout.classes[name]
        if name in readout.continuous:
            goal, near = as_numbers(name, [value]), _NEAR * (float(values[-1]) - float(values[0]))
            return lambda codes: abs(np.array(readout.predict(name, codes[name])) - goal) <= near
        (own,) = respelled([value], values)
        check_choice(f"value of {name!r}:", value if own is None else own, values)
        return lambda codes: np.array([x == own for x in readout.predict(name, codes[name])])
