"""A fitted model as an archive, and back through a schema."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import nn

from unbraid.data import InputFormat
from unbraid.errors import InputError
from unbraid.features import LAYERS
from unbraid.machines.mixture import Mixture
from unbraid.metrics import TrainedProbes
from unbraid.metrics.probes import Probes
from unbraid.models import (
    Backbone,
    Encoder,
    EncoderConfig,
    Exposure,
    PairScorer,
    Scaling,
    ScorerConfig,
    Typicality,
)
from unbraid.models.keypoints import Keypoints, KeypointSettings
from unbraid.models.typicality import Summary
from unbraid.renderers import RENDERERS
from unbraid.storage import Archive
from unbraid.training import isolated
from unbraid.training.density import Density
from unbraid.training.readout import Readout
from unbraid.training.task import Fitted

_Kind = TypeVar("_Kind")
_Config = TypeVar("_Config")
_MEANS = ("mean_codes", "mean_posteriors")
_NETWORKS: dict[str, tuple[Any, Any]] = {"matcher": (PairScorer, ScorerConfig)}


@dataclass
class _Input:
    format: InputFormat
    layer_kind: str
    layer: dict[str, Any]
    exposure: Exposure | None


@dataclass
class _Schema(Generic[_Config]):
    parameters: dict[str, Any]
    inputs: list[_Input]
    network: _Config
    renderer_kind: str
    renderer: dict[str, Any]
    readout: Readout
    recipe: dict[str, Any]
    history: list[dict[str, int | float]]
    probed: dict[str, list[str]] = field(default_factory=dict)  # the classes that probes read
    summaries: list[Summary] = field(default_factory=list)
    keypoints: KeypointSettings | None = None


def to_archive(kind: str, parameters: dict[str, Any], fitted: Fitted[Any]) -> Archive:
    network, renderer = fitted.network, fitted.renderer
    inputs = [
        _Input(input_format, each.layer.kind, each.layer.config(), each.exposure)
        for input_format, each in zip(fitted.formats, network.backbones, strict=True)
    ]
    readout = replace(fitted.readout, mean_codes={}, mean_posteriors={}, digests=None, probes=None)
    probes, summaries = fitted.readout.probes, [each.summary for each in fitted.typicality]
    parts = inputs, network.config, renderer.kind, renderer.config(), readout
    schema = _Schema(
        as_json(parameters), *parts, fitted.settings, fitted.history, probes.classes, summaries
    )
    schema.keypoints = fitted.keypoints.settings if fitted.keypoints else None
    archive = Archive(kind, as_json(schema), {})
    archive.put("keypoints", fitted.keypoints.state_dict() if fitted.keypoints else {})
    archive.put("density", fitted.density.mixture.state_dict() if fitted.density else {})
    archive.put("network", network.state_dict())
    archive.put("renderer", renderer.state_dict())
    archive.put("typicality", nn.ModuleList(fitted.typicality).state_dict())
    for part in _MEANS:
        means, names = getattr(fitted.readout, part), enumerate(fitted.readout.classes)
        archive.put(part, {str(i): torch.tensor(means[name]) for i, name in names if name in means})
    if fitted.readout.digests is not None:
        archive.put("digests", {"rows": torch.tensor(fitted.readout.digests)})
    for group, each in probes.by_group.items():
        arrays = {name: torch.tensor(array) for name, array in vars(each).items()}
        archive.put(f"probes.{[*network.sizes].index(group)}", arrays)
    return archive


def from_archive(archive: Archive, module: nn.Module | None) -> tuple[dict[str, Any], Fitted[Any]]:
    """The estimator's arguments and state. ``module`` has the code of a user's own first layer."""
    network_class, config = _NETWORKS.get(archive.kind, (Encoder, EncoderConfig))
    stored = TypeAdapter(_Schema[config]).validate_python(archive.settings)  # type: ignore[valid-type]
    formats, backbones = [each.format for each in stored.inputs], []
    with isolated(0):  # Modules draw weights, which the stored ones replace.
        for each in stored.inputs:
            layer = _known(LAYERS, each.layer_kind).from_config(each.layer, module)
            backbones.append(Backbone(Scaling(*each.format.bounds), layer, each.exposure))
        network = network_class(backbones, stored.network).eval()
        renderer = _known(RENDERERS, stored.renderer_kind).from_config(stored.renderer).eval()
        renderer.load_state_dict(archive.under("renderer"))
        try:
            network.load_state_dict(archive.under("network"))
        except RuntimeError as error:
            if module is None:
                raise
            message = "The module in features is not the one that this model was fitted with."
            raise InputError(f"{message} {error}") from error
    typicality = [*map(Typicality, stored.summaries)]
    nn.ModuleList(typicality).load_state_dict(archive.under("typicality"))
    names = [*stored.readout.classes]
    means: dict[str, Any] = {
        part: {names[int(i)]: each.numpy() for i, each in archive.under(part).items()}
        for part in _MEANS
    }
    digests = next((each.numpy() for each in archive.under("digests").values()), None)
    probes = {
        group: Probes(**{name: tensor.numpy() for name, tensor in found.items()})
        for place, group in enumerate(network.sizes if stored.probed else ())
        if (found := archive.under(f"probes.{place}"))
    }
    trained = TrainedProbes(stored.probed, probes)
    readout = replace(stored.readout, **means, digests=digests, probes=trained)
    fitted = Fitted(formats, network, renderer, readout, typicality, stored.recipe, stored.history)
    if stored.keypoints:
        (keypoints := Keypoints(stored.keypoints)).load_state_dict(archive.under("keypoints"))
        fitted = replace(fitted, keypoints=keypoints)
    if weights := archive.under("density"):
        (mixture := Mixture()).load_state_dict(weights)
        fitted = replace(fitted, density=Density(formats[0], mixture))
    return stored.parameters | ({} if module is None else {"features": module}), fitted


@contextmanager
def opening(path: str | os.PathLike[str]) -> Iterator[None]:
    """Names the file in any error from putting its parts together."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot open {path}: {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error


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


def _known(registry: Mapping[str, _Kind], kind: str) -> _Kind:
    if kind not in registry:
        raise InputError(f"It has a part of the kind {kind!r}, which needs a newer unbraid.")
    return registry[kind]
