"""Checks and defaults for the settings that all models have."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from unbraid.data import Augmentation, InputFormat
from unbraid.errors import InputError, check_choice, check_count, check_number
from unbraid.estimators.layers import LayerRecipe, working_side
from unbraid.machines.units import VISIBLE_UNITS
from unbraid.training import Schedule

AugmentArgument: TypeAlias = bool | str | Sequence[str] | Mapping[str, float] | None

_USUAL_AUGMENTATION = {"shift": 0.03, "rotate": 4.0, "zoom": 0.06, "mirror": False}


def usual_steps(n_rows: int, per_root: float, least: int = 0, most: int = 10_000) -> int:
    """``per_root``·√N steps for N rows, rounded up to a hundred."""
    steps = 100 * math.ceil(per_root * math.sqrt(n_rows) / 100)
    return min(max(steps, least), most)


def make_schedule(chosen: Mapping[str, Any]) -> Schedule:
    return Schedule(
        check_count("max_steps", chosen["max_steps"]),
        check_number("learning_rate", chosen["learning_rate"], allow_zero=False),
        check_number("weight_decay", chosen["weight_decay"]),
    )


def make_layer_recipe(
    kind: str, chosen: Mapping[str, Any], input_format: InputFormat
) -> LayerRecipe:
    units = chosen.get("visible", "gaussian")
    check_choice("kind of visible unit", units, VISIBLE_UNITS)
    if units == "binary" and kind not in ("pixels", "rbm"):
        raise InputError("visible='binary' needs features='pixels' or features='rbm'.")
    n_components = check_count("n_components", chosen["n_components"])
    return LayerRecipe(kind, units, n_components, working_side(kind, input_format))


def check_unwarped(kind: str, *changes: Augmentation) -> None:
    if kind == "pretrained" and any(change != Augmentation() for change in changes):
        raise InputError(
            "A pretrained first layer meets each image once, so images cannot be changed in "
            "training. Leave out augment and transformation."
        )


def noise_tolerance(input_format: InputFormat) -> float:
    """Noise averages out over many visible units, but drowns a short vector."""
    return 1.0 if input_format.is_image else min(1.0, math.sqrt(input_format.shape[0] / 200))


def make_augmentation(augment: AugmentArgument, is_given: bool, is_image: bool) -> Augmentation:
    """The usual amounts, with any that ``augment`` names switched on or changed."""
    if not augment or not (is_image or is_given):
        return Augmentation()
    changes = {} if augment is True else named_amounts("augment", augment, _USUAL_AUGMENTATION)
    amounts: dict[str, Any] = _USUAL_AUGMENTATION | changes
    augmentation = Augmentation(**amounts)
    if augmentation != Augmentation() and not is_image:
        raise InputError("augment moves pixels about, but X holds vectors. Leave it out.")
    return augmentation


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
