"""What the estimators share: scikit-learn's contract, encoding, and storage."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from unbraid.data import InputFormat, Inputs
from unbraid.data.pictures import ImageSize
from unbraid.errors import InputError, listing
from unbraid.estimators.continuing import Past, check_unchanged, with_few_steps
from unbraid.estimators.network import Array, Codes, Network
from unbraid.estimators.runs import Callback, CheckpointArgument, Run
from unbraid.storage import Archive, write_archive
from unbraid.training import CPU, resolve_precision

NETWORK = "network."


class StoredEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that takes images, can go on training, and can be saved."""

    _kind: ClassVar[str]  # its name in a stored file
    warm_start: bool
    device: str
    precision: str
    random_state: int | np.random.RandomState | None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the fitted model for `unbraid.load`. A failed write leaves any old file whole."""
        write_archive(path, self._to_archive())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _begin(self, callback: Callback, checkpoint: CheckpointArgument = None) -> Run:
        return Run.begin(self.device, self.precision, self.random_state, callback, checkpoint)

    def _goes_on(self, *, partial: bool) -> bool:
        """Whether this fit starts from the weights of the last."""
        if not ((partial or self.warm_start) and hasattr(self, "network_")):
            return False
        check_unchanged(self._fitted_with, as_json(self.get_params(deep=False)))
        return True

    def _arguments(self, n_rows: int, *, partial: bool) -> dict[str, Any]:
        arguments: dict[str, Any] = self.get_params(deep=False)
        return with_few_steps(arguments, n_rows) if partial else arguments

    def _record(self, recipe: object, history: list[dict[str, float]]) -> None:
        self.settings_, self.history_ = as_json(recipe), history
        self._fitted_with = as_json(self.get_params(deep=False))

    def _to_archive(self) -> Archive:
        check_is_fitted(self)
        tensors = {NETWORK + name: tensor for name, tensor in self.network_.state_dict().items()}
        settings = {
            "parameters": as_json(self.get_params(deep=False)),
            "network": as_json(self.network_.config()),
            "recipe": self.settings_,
            "history": self.history_,
        }
        return Archive(self._kind, settings, tensors)


class MachineEstimator(TransformerMixin, StoredEstimator):  # type: ignore[misc]
    """A Boltzmann machine behind ``fit`` and ``transform``."""

    def transform(self, X: Inputs) -> Array:
        """The codes of all groups side by side, (N, units)."""
        return self._network.transform(self.as_array(X), self._dtype)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The inputs that `transform`'s output stands for."""
        sizes = self._network.sizes
        joined = _checked_code("The codes", X, sum(sizes.values()))
        parts = np.split(joined, np.cumsum(list(sizes.values()))[:-1], axis=1)
        return self._decode(dict(zip(sizes, parts, strict=True)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """A name for each column of `transform`: ``pose_0``, ``pose_1`` and so on."""
        sizes = self._network.sizes
        return np.array([f"{name}_{i}" for name in sizes for i in range(sizes[name])], dtype=object)

    def as_array(self, X: Inputs) -> NDArray[Any]:
        """``X`` as the model reads it: checked, and with files at the training size and range."""
        return self._network.format.array(X, owner=type(self).__name__)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _network(self) -> Network:
        check_is_fitted(self)
        return self.network_

    @property
    def _dtype(self) -> torch.dtype:
        """What encoding computes in."""
        return resolve_precision(self.precision, CPU)

    def _inputs(
        self, X: Inputs, image_size: ImageSize | None, *, partial: bool
    ) -> tuple[InputFormat, NDArray[Any], Past | None]:
        """The format and the array to train on, and the past if this fit goes on from one."""
        if not self._goes_on(partial=partial):
            return *InputFormat.learn(X, image_size), None
        return self.input_format_, self.as_array(X), Past.of(self.network_.layer, self.settings_)

    def _adopt(
        self, network: Network, recipe: dict[str, Any], history: list[dict[str, float]]
    ) -> None:
        self.network_ = network
        self.groups_ = network.sizes
        self.input_format_, self.draws_ = network.format, network.layer.draws
        self.n_features_in_ = math.prod(network.format.shape)
        self._record(recipe, history)

    def _encode(self, X: Inputs) -> Codes:
        return self._network.encode(self.as_array(X), self._dtype)

    def _decode(self, codes: Mapping[str, ArrayLike]) -> Array:
        sizes = self._network.sizes
        if set(codes) != set(sizes):
            raise InputError(f"Give a code for each of {listing(sizes)}; got {listing(codes)}.")
        checked = [_checked_code(f"The {name!r} codes", codes[name], sizes[name]) for name in sizes]
        return self._network.decode(dict(zip(sizes, align_rows(*checked), strict=True)))

    @classmethod
    def _from_archive(cls, archive: Archive, module: nn.Module | None = None) -> Self:
        network = Network.from_config(archive.settings["network"], module)
        model = cls(**restore(network, archive, module))
        model._adopt(network.eval(), archive.settings["recipe"], archive.settings["history"])
        return model


def restore(network: nn.Module, archive: Archive, module: nn.Module | None) -> dict[str, Any]:
    """Give the network its stored weights, and return the estimator's arguments."""
    # A model that was stored without a precision keeps the codes that it gave then.
    arguments: dict[str, Any] = {"precision": "float32"} | archive.settings["parameters"]
    try:
        network.load_state_dict(archive.under(NETWORK))
    except RuntimeError as error:
        if module is None:
            raise
        message = f"The module in features is not the one that this model was fitted with. {error}"
        raise InputError(message) from error
    return arguments if module is None else arguments | {"features": module}


def align_rows(*codes: NDArray[Any]) -> list[NDArray[Any]]:
    """Arrays of equal length, repeating any that has a single row."""
    lengths = [len(code) for code in codes]
    if len(set(lengths) - {1}) > 1:
        raise InputError(
            f"The inputs have {' and '.join(map(str, lengths))} rows. They are taken row by row, "
            "so give as many of each, or a single one."
        )
    return [np.broadcast_to(code, (max(lengths), *code.shape[1:])) for code in codes]


def nest(archive: Archive, name: str, inner: Archive) -> None:
    """Store one archive inside another."""
    archive.settings[name] = {"kind": inner.kind, "settings": inner.settings}
    archive.tensors.update({f"{name}.{key}": tensor for key, tensor in inner.tensors.items()})


def nested(archive: Archive, name: str) -> Archive:
    """What `nest` stored."""
    return Archive(**archive.settings[name], tensors=archive.under(f"{name}."))


def as_json(value: Any) -> Any:
    """Settings in JSON's own types."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | np.ndarray):
        return [as_json(item) for item in value]
    if isinstance(value, np.random.RandomState):
        return None  # The seed that was drawn from it is in the recipe.
    if isinstance(value, nn.Module):
        return type(value).__name__
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, int | float | None) else str(value)


def _checked_code(what: str, code: ArrayLike, size: int) -> Array:
    array = np.asarray(code, dtype=np.float32)
    if array.ndim != 2 or array.shape[1] != size or not len(array):
        raise InputError(f"{what} must have shape (N, {size}); got {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{what} hold NaN or infinity.")
    return array
