"""Choosing, making and pretraining the first layer that ``features`` names."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor, nn

from unbraid.data import InputFormat
from unbraid.errors import InputError, listing
from unbraid.features import (
    Convolutional,
    FirstLayer,
    OwnModule,
    PooledDictionary,
    Pretrained,
    PrincipalPixels,
    RawPixels,
    TileRBM,
    tiles,
)
from unbraid.machines import mean_field
from unbraid.objectives import Likelihood, sparsity_loss
from unbraid.training import ALONE, Schedule, train, working_as

Features: TypeAlias = str | os.PathLike[str] | nn.Module

NAMED_LAYERS = ("auto", "conv", "pixels", "rbm", "omp")
_USUAL_SIDES = {"conv": 40, "omp": 32}
_USUAL_SIDE = 48
_MIN_CONV_SIDE = 16
_MIN_CONV_ROWS = 400  # With fewer images a learned layer gains nothing over pixels.
_TILE_STEPS, _TILE_BATCH, _N_TILES = 1500, 256, 200_000


@dataclass(frozen=True)
class LayerRecipe:
    """The settings of a first layer."""

    kind: str  # a named layer, "pretrained" or "module"
    units: str
    n_components: int
    max_side: int


def layer_kind(features: Features, input_format: InputFormat, n_matched: int) -> str:
    """``n_matched`` counts the training rows that a learned layer could learn from."""
    if isinstance(features, nn.Module):
        return "module"
    if features == "auto":
        is_large = input_format.is_image and min(input_format.shape[:2]) >= _MIN_CONV_SIDE
        return "conv" if is_large and n_matched >= _MIN_CONV_ROWS else "pixels"
    if isinstance(features, str) and features in NAMED_LAYERS:
        if features != "pixels" and not input_format.is_image:
            raise InputError(f"features={features!r} needs images, and X holds vectors.")
        return features
    is_name = isinstance(features, str | os.PathLike)
    if not (is_name and ("/" in str(features) or Path(features).is_dir())):
        raise InputError(
            f"Unknown first layer {features!r}. Choose from {listing(NAMED_LAYERS)}, a Hugging "
            "Face model such as 'facebook/dinov2-small', or a torch.nn.Module."
        )
    if not input_format.is_picture:
        raise InputError(f"{features} needs grey or colour images; got {input_format.shape}.")
    return "pretrained"


def working_side(kind: str, input_format: InputFormat) -> int:
    """The longest side at which the first layer sees images."""
    if input_format.resizes:
        return max(input_format.shape[:2])
    return _USUAL_SIDES.get(kind, _USUAL_SIDE)


def make_layer(recipe: LayerRecipe, features: Features, input_format: InputFormat) -> FirstLayer:
    shape = input_format.tensor_shape
    sizes = shape, recipe.n_components, recipe.max_side
    if isinstance(features, nn.Module):
        return OwnModule(features, shape)
    match recipe.kind:
        case "pretrained":
            size = shape[1:] if input_format.resizes else None
            return Pretrained.named(os.fspath(features), size, recipe.n_components)
        case "conv":
            return Convolutional(*sizes)
        case "omp":
            return PooledDictionary(*sizes)
        case "rbm":
            return TileRBM(*sizes, recipe.units)
    return RawPixels(shape) if recipe.units == "binary" else PrincipalPixels(*sizes)


def fit_layer(layer: FirstLayer, sample: Tensor, seed: int, max_steps: int) -> None:
    """All that a layer learns before the machine does."""
    if isinstance(layer, TileRBM):
        _pretrain(layer, sample, torch.Generator().manual_seed(seed), min(max_steps, _TILE_STEPS))
    layer.fit(sample, seed)


def _pretrain(layer: TileRBM, sample: Tensor, generator: torch.Generator, steps: int) -> None:
    machine, likelihood = layer.machine.requires_grad_(True), Likelihood()
    data, infer = layer.training_tiles(sample, _N_TILES, generator), partial(mean_field, machine)

    def losses(_: int) -> dict[str, Tensor]:
        posterior = infer(data[torch.randint(len(data), (_TILE_BATCH,), generator=generator)])
        return {
            "likelihood": likelihood(machine, posterior, infer, generator),
            "sparsity": sparsity_loss(posterior.hidden[tiles.GROUP], tiles.ACTIVITY),
        }

    with working_as(ALONE):  # It is over too soon to be worth sharing.
        train(machine, losses, Schedule(steps, learning_rate=0.02, weight_decay=0.01))
    machine.requires_grad_(False).zero_grad()
