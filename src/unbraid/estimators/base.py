"""What the estimators share: scikit-learn's contract, devices, encoding, storage and export."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from unbraid.data import Dataset, InputFormat, Inputs, Parts
from unbraid.data.gaps import gaps_error, has_gaps, warn_of_gaps
from unbraid.errors import InputError, argument, listing
from unbraid.estimators.export import export_onnx
from unbraid.estimators.stored import as_json, from_archive, to_archive
from unbraid.features import layer_for
from unbraid.io.blocks import Array, Codes, align_rows, concatenated, spans
from unbraid.io.holders import unpacked
from unbraid.io.pictures import ImageSize
from unbraid.models import Encoder
from unbraid.renderers import Decoder, Renderer
from unbraid.storage import Archive, write_archive
from unbraid.training import CPU, current_world, resolve_device, resolve_precision
from unbraid.training.continuing import check_unchanged, with_few_steps
from unbraid.training.density import Density
from unbraid.training.inference import by_group, encoded
from unbraid.training.run import Callback, CheckpointArgument, Run
from unbraid.training.task import Fitted, Network


class Estimator(BaseEstimator, Generic[Network]):  # type: ignore[misc]
    """An estimator that takes images, can go on training, and can be saved and exported."""

    kind: ClassVar[str]  # its name in a stored file
    _fitted: Fitted[Network]
    network_: Network

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the fitted model for `unbraid.load`. A failed write leaves any old file whole."""
        write_archive(path, self.to_archive())

    def to_module(self) -> nn.Module:
        """A copy of the network, on the CPU and in evaluation mode.

        It takes images, (N, C, H, W) from 0 to 1, or vectors, (N, D), and gives each group's code
        by name. A Matcher's takes two such batches, and gives their `similarity`.
        """
        module: Network = copy.deepcopy(self._network).cpu()
        for backbone in module.backbones:
            backbone.layer.uses_cache = False
        return module

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The columns of the table that it was fitted on. Later tables are matched by them."""
        if self.input_format_.columns is None:
            raise AttributeError("This model was not fitted on a table with named columns.")
        return np.array(self.input_format_.columns, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        return tags

    @property
    def fitted(self) -> Fitted[Network]:
        """All that the last fit found."""
        if not hasattr(self, "_fitted"):
            check_is_fitted(self)
        return self._fitted

    def as_array(self, X: Inputs, *, second: bool = False) -> NDArray[Any]:
        """``X`` as the model reads it: checked, with no gaps, and with files at its size and range.

        A Matcher of two sizes reads the ``second`` image of a pair in another way.
        """
        return self._filled(self.fitted.formats[-second].array(X, self._owner(second)))

    def loaded(self, X: Inputs, *, second: bool = False) -> Dataset | NDArray[Any]:
        """As `as_array`, but it remembers its files, whose detail keypoints need."""
        data = self.fitted.formats[-second].loaded(X, self._owner(second))
        return data if isinstance(data, Dataset) else self._filled(data)

    def _filled(self, array: NDArray[Any], *, warn: bool = True) -> NDArray[Any]:
        if not has_gaps(array):
            return array
        if self.fitted.density is None:
            raise gaps_error(array)
        if warn:
            warn_of_gaps(array)
        return self.fitted.density.fill(array)

    def _owner(self, second: bool) -> str:
        side = "'s second side" if second else "'s first side"
        return type(self).__name__ + side * (len(self.fitted.formats) > 1)

    @property
    def compute_device(self) -> torch.device:
        """A stored model may name a device that this machine lacks."""
        try:
            return resolve_device(self.device)
        except InputError:
            return CPU

    @property
    def _network(self) -> Network:
        network, device = self.fitted.network, self.compute_device
        if network.backbones[0].scaling.like.device != torch.empty(0, device=device).device:
            network.to(device)
        return network

    @property
    def _renderer(self) -> Renderer:
        renderer = self.fitted.renderer
        return renderer if renderer.needs_cpu else renderer.to(self.compute_device)

    def _begin(self, callback: Callback, checkpoint: CheckpointArgument = None) -> Run:
        return Run.begin(self.device, self.precision, self.random_state, callback, checkpoint)

    def _previous(self, *, partial: bool) -> Fitted[Network] | None:
        """The fit that this one goes on from."""
        if not ((partial or self.warm_start) and hasattr(self, "network_")):
            return None
        check_unchanged(self.fitted_with_, as_json(self.get_params(deep=False)))
        return self._fitted

    def _inputs(
        self, X: Inputs, size: ImageSize | None, *, partial: bool, gaps: bool = False
    ) -> tuple[InputFormat, NDArray[Any]]:
        if self._previous(partial=partial):
            return self.input_format_, self.as_array(X)
        features = getattr(self, "features", None)
        side = None if features in (None, "auto") else layer_for(features).side_to_read(features)
        return InputFormat.learn(X, size, side, gaps=gaps)

    def _arguments(self, n_rows: int, *, partial: bool, **fixed: Any) -> dict[str, Any]:
        defaults, own = type(self)().get_params(deep=False), self.get_params(deep=False)
        arguments = fixed | defaults | {name: own[name] for name in own if own[name] is not None}
        return with_few_steps(arguments, n_rows) if partial else arguments

    def _adopt(self, fitted: Fitted[Network]) -> Self:
        fitted = replace(fitted, settings=as_json(fitted.settings))
        self._fitted, self.fitted_with_ = fitted, as_json(self.get_params(deep=False))
        self.network_, self.settings_, self.history_ = (
            fitted.network,
            fitted.settings,
            fitted.history,
        )
        self.input_format_, readout = fitted.formats[0], fitted.readout
        self.n_features_in_ = math.prod(self.input_format_.shape)
        decodes = fitted.network.backbones[-1].layer.draws and readout.is_trained
        self.draws_ = decodes or fitted.renderer.kind != Decoder.kind
        self.renderer_ = fitted.renderer.kind
        self.subject_, self.classes_ = readout.subject, readout.classes
        self.calibration_, self.validation_ = readout.calibration, readout.validation
        self.held_out_subjects_, self.forecast_ = readout.held_out_subjects, readout.forecast
        self.keypoints_ = fitted.keypoints is not None
        return self

    def to_archive(self) -> Archive:
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        if isinstance(own := parameters.get("features"), str | os.PathLike) and "/" in str(own):
            # A folder's path says who made the model, and where. Its weights are stored anyway.
            is_local = Path(own).is_dir() or Path(own).is_absolute()
            parameters["features"] = f"local/{Path(own).name}" if is_local else own
        return to_archive(self.kind, parameters, self._fitted)

    @classmethod
    def from_archive(cls, archive: Archive, module: nn.Module | None = None) -> Self:
        parameters, fitted = from_archive(archive, module)
        model: Self = cls().set_params(**parameters)
        return model._adopt(fitted)


class Supervised:
    """Fitting to labels and pairs."""

    _begin: Callable[..., Run]
    _fit: Callable[..., Self]

    def fit(
        self,
        X: Inputs,
        y: Any = None,
        *,
        pairs: Any = None,
        callback: Callback = None,
        checkpoint: CheckpointArgument = None,
    ) -> Self:
        """Learn from labels and pairs, as far as there are any. A fit that fails changes nothing.

        ``y`` is a DataFrame or a dict with a column per factor, or one column; None, NaN and
        ``""`` are unknown. ``pairs`` maps factors to (n, 2) row numbers that match, or (n, 3)
        with a match flag. If both are None, those of a `Dataset` are used. ``callback`` is called
        after every step. ``checkpoint`` is a path or a `Checkpoint`: an interrupted fit that is
        called again goes on from there.
        """
        X, y = unpacked(X, y, in_order=y is not None or pairs is not None)
        return self._fit(X, y, pairs, self._begin(callback, checkpoint), partial=False)

    def partial_fit(
        self, X: Inputs, y: Any = None, *, pairs: Any = None, callback: Callback = None
    ) -> Self:
        """Go on learning from one more part of the data, for ``max_steps`` or about ten passes.

        The first call fixes the input format and the first layer's components.
        """
        X, y = unpacked(X, y, in_order=y is not None or pairs is not None)
        return self._fit(X, y, pairs, self._begin(callback), partial=True)


class EncodingEstimator(TransformerMixin, Estimator[Encoder]):  # type: ignore[misc]
    """A Boltzmann machine behind ``fit`` and ``transform``."""

    def transform(self, X: Inputs) -> Array:
        """The codes of all groups side by side, (N, units)."""
        array = self.as_array(X)
        return concatenated(self._joined_codes(array), len(array))

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The inputs that `transform`'s output stands for."""
        codes = _checked_code("The codes", X, sum(self._network.sizes.values()))
        return self._decode(by_group(self._network, [codes], len(codes)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """A name for each column of `transform`: ``pose_0``, ``pose_1`` and so on."""
        sizes = self._network.sizes
        return np.array([f"{name}_{i}" for name in sizes for i in range(sizes[name])], dtype=object)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write ONNX that takes what `transform` does, as float32, and has an output per group."""
        module, inputs = self.to_module(), {"input": self.input_format_}
        export_onnx(module, inputs, [*self.groups_], self._fitted.readout, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype, tags.input_tags.allow_nan = ["float32"], True
        return tags

    def _completed(
        self, X: Inputs, size: ImageSize | None, *, partial: bool
    ) -> tuple[InputFormat, NDArray[Any], Density]:
        """The training data without gaps, and the density that filled them."""
        given, array = self._inputs(X, size, partial=partial, gaps=True)
        previous = self._previous(partial=partial)
        density = (previous and previous.density) or Density.fit(given, array)
        if has_gaps(array):
            warn_of_gaps(array)
            array = density.fill(array)
        return given, array, density

    def _adopt(self, fitted: Fitted[Encoder]) -> Self:
        self.groups_ = fitted.network.sizes
        return super()._adopt(fitted)

    def _joined_codes(self, array: NDArray[Any]) -> Iterator[Array]:
        return encoded(self._network, self.input_format_, array, self._bfloat16)

    @property
    def _bfloat16(self) -> bool:
        return resolve_precision(self.precision, self.compute_device) == torch.bfloat16

    def _require_trained(self) -> None:
        if not self.fitted.readout.is_trained:
            raise InputError(
                f"Drawing this needs a trained machine, and {argument('max_steps')} was 0."
            )

    def _encode(self, array: NDArray[Any], *, spill: bool = False) -> Codes:
        return by_group(self._network, self._joined_codes(array), len(array), spill=spill)

    def encode_parts(self, parts: Parts) -> tuple[list[str], Codes]:
        """The names and codes of the images that can be read. Processes divide the parts."""
        world, unread = current_world(), dict[int, str]()
        world.check_same(parts.signature)

        def work(span: slice) -> tuple[Array, dict[int, str]]:
            rows, data, reasons = parts.load(np.arange(span.start, span.stop))
            array = self.as_array(data) if len(rows) else rows
            return concatenated(self._joined_codes(array), len(array)), reasons

        def found() -> Iterator[Array]:
            for codes, reasons in world.map(work, parts.spans(world.size)):
                unread.update(reasons)
                yield codes

        codes = by_group(self._network, found(), len(parts.data))
        parts.report(unread)
        return [name for row, name in enumerate(parts.data.names) if row not in unread], codes

    @torch.no_grad()
    def _decode(self, codes: Mapping[str, ArrayLike]) -> Array:
        network, sizes, drawn = self._network, self._network.sizes, []
        self._require_trained()
        if set(codes) != set(sizes):
            raise InputError(f"Give a code for each of {listing(sizes)}; got {listing(codes)}.")
        checked = align_rows(
            *(_checked_code(f"The {n!r} codes", codes[n], sizes[n]) for n in sizes)
        )
        for rows in spans(len(checked[0]), self.input_format_.batch_size):
            parts = (torch.tensor(code[rows], device=self.compute_device) for code in checked)
            scaled = network.decode(network.restore(dict(zip(sizes, parts, strict=True))))
            drawn.append(self.input_format_.restore(network.scaling.inverse(scaled)))
        return np.concatenate(drawn)


def _checked_code(what: str, code: ArrayLike, size: int) -> Array:
    try:
        array = np.asarray(code, dtype=np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error
    if array.ndim != 2 or array.shape[1] != size or not len(array):
        raise InputError(f"{what} must have shape (N, {size}); got {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{what} hold NaN or infinity.")
    return array
