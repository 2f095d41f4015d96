"""The `Disentangler`'s presets, and the checked settings of one run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Augmentation, InputFormat
from unbraid.data.factors import Rows
from unbraid.errors import InputError, check_choice, check_count, check_number, check_share, listing
from unbraid.estimators.continuing import Past
from unbraid.estimators.layers import LayerRecipe, layer_kind
from unbraid.estimators.settings import (
    check_unwarped,
    make_augmentation,
    make_layer_recipe,
    make_schedule,
    noise_tolerance,
    usual_steps,
)
from unbraid.estimators.supervision import Supervision
from unbraid.machines import Group
from unbraid.machines.units import LABEL_UNITS
from unbraid.metrics import auroc, comparisons
from unbraid.objectives import GROUP_TERMS, TERMS, ObjectiveSettings
from unbraid.training import Schedule

Weights: TypeAlias = Mapping[str, float | Mapping[str, float]]

_DEFAULT: dict[str, Any] = {
    "objectives": {"likelihood": 0.5, "contrastive": 1.0, "swap": 4.0},
    "centred": True,
    "sweeps": 2,
    "persistent": False,
    "noise": 0.5,
    "augment": True,
    "n_components": 200,
    "n_factors": 256,
    "learning_rate": 3e-3,
    "weight_decay": 0.05,
    "temperature": 0.1,
    "erase": True,
}
PRESETS = {
    "default": _DEFAULT,
    "paper": _DEFAULT
    | {
        "objectives": {"likelihood": 1.0, "manifold": 1.0},
        "centred": False,
        "sweeps": 10,
        "persistent": True,
        "noise": 0.0,
        "subject_noise": 0.0,
        "augment": False,
        "learning_rate": 1e-3,
        "erase": False,
    },
}
_MINOR_WEIGHT = 0.3
_MIN_LEARNED_STEPS = 600
_MAX_DRAWING_STEPS = 1200


@dataclass(frozen=True)
class Recipe:
    """Every setting of one run, with no choice left open."""

    groups: list[Group]
    n_factors: int
    layer: LayerRecipe
    centred: bool  # Centred units and mean field that starts from the additive input.
    sweeps: int
    objective: ObjectiveSettings
    augmentation: Augmentation
    noise: float
    subject_noise: float
    batch_size: int
    schedule: Schedule
    erase: bool
    drawing_steps: int
    seed: int


def make_recipe(
    arguments: Mapping[str, Any],
    supervision: Supervision,
    input_format: InputFormat,
    array: NDArray[Any],
    rows: Rows,
    seed: int,
    past: Past | None = None,
) -> Recipe:
    """Check a `Disentangler`'s arguments, and choose those that are None from the training rows."""
    check_choice("preset", arguments["preset"], PRESETS)
    check_choice("kind of label unit", arguments["label_units"], LABEL_UNITS)
    given = {name: value for name, value in arguments.items() if value is not None}
    preset, subject = arguments["preset"], supervision.factors.get(supervision.subject)
    n_matched = subject.restricted_to(rows).n_matched if subject else 0
    is_open = preset == "default" and given.get("visible") != "binary"
    kind = (
        past.kind if past else layer_kind(arguments["features"], input_format, n_matched * is_open)
    )
    chosen = PRESETS[preset] | _usual_for(kind, preset, supervision, len(rows)) | given
    if past:
        chosen, seed = past.adjusted(chosen, given), past.next_seed(seed)
    elif kind == "conv" and preset == "default" and "learning_rate" not in given:
        chosen["learning_rate"] *= _haste(check_count("max_steps", chosen["max_steps"]))
    layer = make_layer_recipe(kind, chosen, input_format)
    is_gaussian = layer.units == "gaussian"
    if "noise" not in given:
        chosen["noise"] *= noise_tolerance(input_format) if is_gaussian else 0.0
    if not (is_gaussian and supervision.factors):
        if given.get("subject_noise"):
            raise InputError("subject_noise needs Gaussian visible units and a supervised subject.")
        chosen["subject_noise"] = 0.0
    elif "subject_noise" not in chosen:
        chosen["subject_noise"] = _usual_subject_noise(array, rows, supervision)

    objective = _objective(chosen, supervision, is_preset="objectives" not in given)
    augmentation = make_augmentation(chosen["augment"], "augment" in given, input_format.is_image)
    check_unwarped(kind, augmentation)
    schedule = make_schedule(chosen)
    return Recipe(
        groups=_groups(chosen, supervision, objective),
        n_factors=check_count("n_factors", chosen["n_factors"]) if chosen["three_way"] else 0,
        layer=layer,
        centred=chosen["centred"],
        sweeps=check_count("sweeps", chosen["sweeps"]),
        objective=objective,
        augmentation=augmentation,
        noise=check_number("noise", chosen["noise"]),
        subject_noise=check_share("subject_noise", chosen["subject_noise"]),
        batch_size=check_count("batch_size", chosen["batch_size"], minimum=4),
        schedule=schedule,
        erase=bool(chosen["erase"]),
        drawing_steps=_drawing_steps(given, kind == "conv" and n_matched > 0),
        seed=seed,
    )


def _usual_for(kind: str, preset: str, supervision: Supervision, n_rows: int) -> dict[str, Any]:
    """The defaults that depend on the first layer."""
    usual: dict[str, Any] = {"max_steps": usual_steps(n_rows, per_root=50)}
    if kind == "rbm" and preset == "paper":
        usual["visible"] = "binary"
    if kind == "pretrained":
        # With fixed features and no augmentation, a longer run learns the subjects by heart.
        steps = usual_steps(n_rows, per_root=5, least=300)
        usual |= {"max_steps": steps, "augment": False, "n_components": 400}
    if kind in ("conv", "module"):
        steps = usual_steps(n_rows, per_root=20, least=_MIN_LEARNED_STEPS)
        usual |= {"max_steps": steps, "n_components": 64, "subject_noise": 0}
    if kind in ("conv", "module") and preset == "default":
        # A learned layer spends itself on whichever terms weigh most, and the subject is hardest.
        weights = {
            name: 1.0 if name == supervision.subject else _MINOR_WEIGHT
            for name in supervision.factors
        }
        objectives = {"likelihood": 0.1, "contrastive": weights, "swap": 1.0}
        usual |= {"objectives": objectives, "temperature": 0.07, "weight_decay": 0.2}
    return usual


def _haste(steps: int) -> float:
    """A short run takes longer strides. More than twice the usual rate upsets the shortest."""
    return min(max(math.sqrt(_MIN_LEARNED_STEPS / steps), 1.0), 2.0)


def _drawing_steps(given: Mapping[str, Any], has_painter: bool) -> int:
    if "drawing_steps" not in given:
        return min(given.get("max_steps", _MAX_DRAWING_STEPS), _MAX_DRAWING_STEPS) * has_painter
    steps = check_count("drawing_steps", given["drawing_steps"], minimum=0)
    if steps and not has_painter:
        raise InputError("drawing_steps needs features='conv', and labels or pairs.")
    return steps


def _usual_subject_noise(array: NDArray[Any], rows: Rows, supervision: Supervision) -> float:
    """As much as the subjects are both few and easy to tell apart.

    Such subjects are separated by a few directions, and training then discards the others, which
    new subjects need. Where subjects are hard to tell apart, the noise is instead a shortcut that
    training takes in place of the real task.
    """
    subject = supervision.factors[supervision.subject].restricted_to(rows)
    few = np.interp(subject.n_values, (50, 200), (1, 0))
    if not few or not (pairs := comparisons(subject)).usable:
        return 0.0
    easy = np.interp(auroc(pairs.cosines(array, centred=True), pairs.match), (0.7, 0.85), (0, 1))
    # It blurs what the other factors draw, so where there are any it stops early.
    share = 1.0 if len(supervision.factors) == 1 else 0.4
    return round(float(easy * few * share), 2)


def _objective(
    chosen: Mapping[str, Any], supervision: Supervision, is_preset: bool
) -> ObjectiveSettings:
    weights: Weights = chosen["objectives"]
    if not isinstance(weights, Mapping):
        raise InputError(f"objectives must map names from {listing(TERMS)} to weights.")
    for term in weights:
        check_choice("objective", term, TERMS)
    per_group = {
        term: found
        for term in GROUP_TERMS
        if (found := _group_weights(term, weights.get(term, 0), supervision, is_preset))
    }
    likelihood, swap = (
        check_number(f"The weight of {term!r}", weights.get(term, 0))
        for term in ("likelihood", "swap")
    )
    if not (likelihood or swap or per_group):
        raise InputError("objectives has no weight above zero, so there is nothing to train.")
    margin = check_number("margin", chosen["margin"], allow_zero=False) if "margin" in chosen else 0
    return ObjectiveSettings(
        likelihood=likelihood,
        swap=swap,
        per_group=per_group,
        gibbs_steps=check_count("gibbs_steps", chosen["gibbs_steps"]),
        persistent=bool(chosen["persistent"]),
        temperature=check_number("temperature", chosen["temperature"], allow_zero=False),
        # Two codes of K units are at most √K apart.
        margins={name: margin or math.sqrt(size) / 4 for name, size in supervision.sizes.items()},
        sparsity_target=check_number(
            "sparsity_target", chosen["sparsity_target"], below=1, allow_zero=False
        ),
    )


def _group_weights(
    term: str, weight: float | Mapping[str, float], supervision: Supervision, is_preset: bool
) -> dict[str, float]:
    """One number stands for every group that the term can apply to."""
    if term == "sparsity":
        eligible = list(supervision.sizes)
    else:
        eligible = [n for n, f in supervision.factors.items() if f.classes or term != "labels"]
    if not isinstance(weight, Mapping):
        if check_number(f"The weight of {term!r}", weight) and not (eligible or is_preset):
            needs = "labels" if term == "labels" else "labels or pairs"
            raise InputError(f"The objective {term!r} needs {needs}, and there are none.")
        weight = dict.fromkeys(eligible, weight)
    for name in weight:
        check_choice(f"group for the objective {term!r}:", name, eligible)
    checked = {name: check_number(f"The weight of {term!r}", w) for name, w in weight.items()}
    return {name: w for name, w in checked.items() if w}


def _groups(
    chosen: Mapping[str, Any], supervision: Supervision, objective: ObjectiveSettings
) -> list[Group]:
    additive = chosen.get("additive", supervision.sizes)
    additive = [additive] if isinstance(additive, str) else additive
    if isinstance(additive, bool) or not additive:
        raise InputError("additive must list the groups that have additive weights: at least one.")
    for name in additive:
        check_choice("group in additive:", name, supervision.sizes)
    if not chosen["three_way"] and set(additive) != set(supervision.sizes):
        raise InputError("Without three-way weights, every group needs additive ones.")
    sparse, labelled = (objective.per_group.get(term, {}) for term in ("sparsity", "labels"))
    return [
        Group(
            name,
            size,
            offset=(objective.sparsity_target if name in sparse else 0.5) * chosen["centred"],
            additive=name in additive,
            n_labels=len(supervision.factors[name].classes) if name in labelled else 0,
            label_units=chosen["label_units"],
        )
        for name, size in supervision.sizes.items()
    ]
