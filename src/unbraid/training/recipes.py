"""From an estimator's arguments to the checked settings of one run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from unbraid.data import Augmentation, InputFormat
from unbraid.data.inputs import MIN_PHOTOGRAPH_SIDE
from unbraid.errors import InputError, argument, check_choice, check_count, check_number, listing
from unbraid.features import Features, FirstLayer, LayerRecipe, layer_for
from unbraid.features.stages import FrozenStripes
from unbraid.machines.units import VISIBLE_UNITS
from unbraid.training import Schedule, defaults

AugmentArgument: TypeAlias = bool | str | Sequence[str] | Mapping[str, float] | None
Weights: TypeAlias = Mapping[str, float | Mapping[str, float]]


@dataclass(frozen=True)
class Recipe:
    """The settings that all models have, with no choice left open."""

    layers: list[LayerRecipe]  # one for each format
    normalises_exposure: bool
    augmentation: Augmentation
    noise: float
    batch_size: int
    schedule: Schedule
    seed: int


def _is_large(input_format: InputFormat) -> bool:
    return input_format.is_image and min(input_format.shape[:2]) >= MIN_PHOTOGRAPH_SIDE


def choose_layer(
    given: Mapping[str, Any],
    presets: defaults.Defaults,
    input_format: InputFormat,
    has_matches: bool,
) -> type[FirstLayer]:
    features: Features = given.get("features", "auto")
    may_learn = (
        has_matches and given.get("preset") == "default" and given.get("visible") != "binary"
    )
    trained = "conv" if given.get("max_steps") != 0 else "pixels"
    if features == "auto":
        features = trained if may_learn and _is_large(input_format) else "pixels"
    layer = layer_for(features)
    has_descriptors = may_learn and given.get("erase", presets.default.get("erase"))
    if layer is FrozenStripes and has_descriptors and input_format.is_picture:
        return layer_for(trained)  # The stripes are then a descriptor.
    if not (input_format.is_image or layer.takes_vectors):
        raise InputError(
            f"{argument('features', features)} needs images, and the data holds vectors."
        )
    return layer


def with_defaults(
    presets: defaults.Defaults,
    given: Mapping[str, Any],
    layer: type[FirstLayer],
    n_rows: int,
    is_continued: bool,
) -> dict[str, Any]:
    """Every setting, as it was ``given`` or else its default."""
    preset = given.get("preset")
    check_choice("preset", preset, ("default", "paper"))
    chosen = presets.default | (presets.paper if preset == "paper" else {})
    for key in (layer.regime, (layer.regime, str(preset)), (layer.name, str(preset))):
        chosen |= presets.by_layer.get(key, {})
    steps = check_count(
        "max_steps", given.get("max_steps", chosen["max_steps"].for_rows(n_rows)), 0
    )
    raised = min(max(math.sqrt(chosen.get("full_rate_from_steps", 0) / (steps or 1)), 1.0), 2.0)
    chosen["learning_rate"] *= defaults.CONTINUED_RATE if is_continued else raised
    return chosen | dict(given) | {"max_steps": steps}


def make_recipe(
    chosen: Mapping[str, Any],
    given: Mapping[str, Any],
    layer: type[FirstLayer],
    formats: Sequence[InputFormat],
    seed: int,
) -> Recipe:
    units = chosen.get("visible", "gaussian")
    check_choice("kind of visible unit", units, VISIBLE_UNITS)
    if units == "binary" and not layer.can_be_binary:
        raise InputError(
            f"{argument('visible', 'binary')} needs {argument('features', 'pixels')} or "
            f"{argument('features', 'rbm')}."
        )
    noise = check_number("noise", chosen["noise"])
    if "noise" not in given:
        lengths = [
            each.shape[0] / defaults.FULL_NOISE_LENGTH for each in formats if not each.is_image
        ]
        noise *= math.sqrt(min([1, *lengths])) * (units == "gaussian")
    is_image = all(each.is_image for each in formats)
    # A binary unit's value is the probability of ink, and no exposure.
    normalises = all(each.is_photograph for each in formats) and units == "gaussian"
    normalises = normalises and not chosen.get("keep_intensity")
    augmentation = _augmentation(chosen["augment"], "augment" in given, is_image, normalises)
    check_unwarped(layer, augmentation)
    n_components = check_count("n_components", chosen["n_components"])
    sides = [_working_side(layer, each) for each in formats]
    schedule = Schedule(
        chosen["max_steps"],
        check_number("learning_rate", chosen["learning_rate"], allow_zero=False),
        check_number("weight_decay", chosen["weight_decay"]),
        chosen.get("momentum", Schedule.momentum),
    )
    layers = [
        LayerRecipe(layer.name, units, n_components, side, chosen.get("widths")) for side in sides
    ]
    batch_size = check_count("batch_size", chosen["batch_size"], chosen["min_batch"])
    return Recipe(layers, normalises, augmentation, noise, batch_size, schedule, seed)


def _working_side(layer: type[FirstLayer], input_format: InputFormat) -> int:
    """The longer side. A learned layer stretches it, so that a narrow picture keeps some width."""
    short, long = min(input_format.shape[:2]), max(input_format.shape[:2])
    if input_format.resizes:
        return long
    needed = round(MIN_PHOTOGRAPH_SIDE * long / short) * (layer.regime == "learned")
    return min(max(layer.default_side, needed), defaults.MAX_STRETCH * layer.default_side)


def check_unwarped(layer: type[FirstLayer], change: Augmentation) -> None:
    if layer.regime == "frozen" and change != Augmentation():
        raise InputError(
            "A pretrained first layer meets each image once, so images cannot be changed in "
            "training. Leave out augment and transformation."
        )


def check_terms(weights: object, terms: Sequence[str]) -> None:
    if not isinstance(weights, Mapping):
        raise InputError(
            f"{argument('objectives')} must map names from {listing(terms)} to weights."
        )
    for term in weights:
        check_choice("objective", term, terms)


def sampling(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The constants that both models' objectives have."""
    target = check_number("sparsity_target", chosen["sparsity_target"], below=1, allow_zero=False)
    return {
        "gibbs_steps": check_count("gibbs_steps", chosen["gibbs_steps"]),
        "sparsity_target": target,
    }


def named_amounts(argument: str, value: object, usual: Mapping[str, Any]) -> dict[str, Any]:
    """A name, a list of names or a dict, as a dict. A name alone gets its ``usual`` amount."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple):
        value = dict.fromkeys(value, True)
    if not isinstance(value, Mapping):
        raise InputError(f"{argument} must be True, False, names or a dict; got {value!r}.")
    for name in value:
        check_choice("augmentation" if argument == "augment" else argument, name, usual)
    return {
        name: (usual[name] or True) if amount is True else amount for name, amount in value.items()
    }


def _augmentation(
    augment: AugmentArgument, is_given: bool, is_image: bool, has_camera: bool
) -> Augmentation:
    """The default amounts, with any that ``augment`` names switched on or changed."""
    if not augment or not (is_image or is_given):
        return Augmentation()
    changes = {} if augment is True else named_amounts("augment", augment, defaults.AUGMENTATION)
    amounts: dict[str, Any] = defaults.AUGMENTATION | {"camera": float(has_camera)} | changes
    augmentation = Augmentation(**amounts)
    if augmentation != Augmentation() and not is_image:
        raise InputError(
            f"{argument('augment')} moves pixels about, but the data holds vectors. Leave it out."
        )
    return augmentation
