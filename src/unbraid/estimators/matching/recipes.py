"""The `Matcher`'s presets, and the checked settings of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unbraid.data import Augmentation
from unbraid.data.factors import Rows
from unbraid.errors import InputError, check_choice, check_count, check_number, listing
from unbraid.estimators.continuing import Past
from unbraid.estimators.layers import LayerRecipe, layer_kind
from unbraid.estimators.matching.sources import PairSource
from unbraid.estimators.settings import (
    AugmentArgument,
    check_unwarped,
    make_augmentation,
    make_layer_recipe,
    make_schedule,
    named_amounts,
    noise_tolerance,
    usual_steps,
)
from unbraid.objectives import PAIR_TERMS, PairSettings
from unbraid.training import Schedule

_DEFAULT: dict[str, Any] = {
    "objectives": {"likelihood": 0.5, "pair": 1.0},
    "offset": 0.5,
    "noise": 0.5,
    "augment": True,
    "n_components": 120,
    "learning_rate": 4e-3,
    "weight_decay": 0.05,
    "batch_size": 128,
}
PRESETS = {
    "default": _DEFAULT,
    "paper": _DEFAULT
    | {
        "objectives": {"likelihood": 1.0},
        "offset": 0.0,
        "noise": 0.0,
        "augment": False,
    },
}
_AFFINE = {"shift": 0.125, "rotate": 90.0, "zoom": 0.15}


@dataclass(frozen=True)
class PairRecipe:
    """Every setting of one run, with no choice left open."""

    n_hidden: int
    n_factors: int
    layers: list[LayerRecipe]  # one for each of the source's formats
    symmetric: bool
    offset: float  # of the hidden units
    stacked_units: int
    objective: PairSettings
    transformation: Augmentation
    augmentation: Augmentation
    noise: float
    batch_size: int
    schedule: Schedule
    seed: int


def make_pair_recipe(
    arguments: Mapping[str, Any], source: PairSource, rows: Rows, seed: int, past: Past | None
) -> PairRecipe:
    """Check a `Matcher`'s arguments, and choose those that are None from the training rows."""
    check_choice("preset", arguments["preset"], PRESETS)
    given = {name: value for name, value in arguments.items() if value is not None}
    # Where a row is paired with a changed copy, the relation is one of pixels.
    is_open = arguments["preset"] == "default" and not source.same_row
    n_matched = source.factor.restricted_to(rows).n_matched * is_open
    (kind,) = {
        past.kind if past else layer_kind(arguments["features"], each, n_matched)
        for each in source.formats
    }
    chosen = PRESETS[arguments["preset"]] | _usual_for(kind, len(rows)) | given
    if past:
        chosen, seed = past.adjusted(chosen, given), past.next_seed(seed)
    if "noise" not in given:
        chosen["noise"] *= min(map(noise_tolerance, source.formats))
    is_image = all(input_format.is_image for input_format in source.formats)
    n_hidden, n_factors = (check_count(name, chosen[name]) for name in ("n_hidden", "n_factors"))
    if chosen["symmetric"] and len(source.formats) > 1:
        shapes = " and ".join(str(input_format.shape) for input_format in source.formats)
        raise InputError(f"A symmetric Matcher needs inputs of one size; got {shapes}.")
    if chosen["symmetric"] and (n_hidden % 2 or n_factors % 2):
        raise InputError("A symmetric Matcher needs even numbers for n_hidden and n_factors.")
    transformation = _transformation(arguments["transformation"], source.formats[-1].is_image)
    augmentation = make_augmentation(chosen["augment"], "augment" in given, is_image)
    check_unwarped(kind, transformation, augmentation)
    return PairRecipe(
        n_hidden=n_hidden,
        n_factors=n_factors,
        layers=[make_layer_recipe(kind, chosen, each) for each in source.formats],
        symmetric=bool(chosen["symmetric"]),
        offset=chosen["offset"],
        stacked_units=check_count("stacked_units", chosen["stacked_units"], minimum=0),
        objective=_objective(chosen),
        transformation=transformation,
        augmentation=augmentation,
        noise=check_number("noise", chosen["noise"]),
        batch_size=check_count("batch_size", chosen["batch_size"], minimum=2),
        schedule=make_schedule(chosen),
        seed=seed,
    )


def _usual_for(kind: str, n_rows: int) -> dict[str, Any]:
    """The defaults that depend on the first layer."""
    if kind in ("conv", "module"):
        steps = usual_steps(n_rows, per_root=100 / 7, least=600)
        return {"max_steps": steps, "n_components": 64, "batch_size": 64, "weight_decay": 0.2}
    usual = {"max_steps": usual_steps(n_rows, per_root=35, most=5000)}
    return usual | {"augment": False, "n_components": 200} if kind == "pretrained" else usual


def _objective(chosen: Mapping[str, Any]) -> PairSettings:
    weights = chosen["objectives"]
    if not isinstance(weights, Mapping):
        raise InputError(f"objectives must map names from {listing(PAIR_TERMS)} to weights.")
    for term in weights:
        check_choice("objective", term, PAIR_TERMS)
    checked = {t: check_number(f"The weight of {t!r}", weights.get(t, 0)) for t in PAIR_TERMS}
    if not (checked["likelihood"] or checked["pair"]):
        raise InputError("objectives needs a weight above zero for 'likelihood' or 'pair'.")
    return PairSettings(
        **checked,
        gibbs_steps=check_count("gibbs_steps", chosen["gibbs_steps"]),
        sparsity_target=check_number(
            "sparsity_target", chosen["sparsity_target"], below=1, allow_zero=False
        ),
    )


def _transformation(transformation: AugmentArgument, is_image: bool) -> Augmentation:
    """Only the changes that are named. ``affine`` stands for all three."""
    if not transformation:
        return Augmentation()
    if not is_image:
        raise InputError("transformation moves pixels about, but X holds vectors. Leave it out.")
    named = "affine" if transformation is True else transformation
    amounts = named_amounts("transformation", named, {"affine": True, **_AFFINE})
    chosen: dict[str, Any] = (_AFFINE if amounts.pop("affine", False) else {}) | amounts
    if not (result := Augmentation(**chosen)).warps:
        raise InputError(f"transformation={transformation!r} changes nothing.")
    return result
