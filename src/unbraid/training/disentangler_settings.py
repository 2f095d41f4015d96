"""From a `Disentangler`'s arguments to the shape of its machine, and its losses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unbraid.errors import (
    InputError,
    argument,
    check_choice,
    check_count,
    check_number,
    check_share,
)
from unbraid.features.histograms import Histograms
from unbraid.features.stages import Stripes
from unbraid.machines import Group
from unbraid.machines.units import LABEL_UNITS
from unbraid.models import EncoderConfig
from unbraid.objectives.combined import GROUP_TERMS, TERMS, ObjectiveSettings
from unbraid.training.pipeline import Plan
from unbraid.training.recipes import check_terms, sampling
from unbraid.training.task import Task


@dataclass(frozen=True)
class Settings:
    network: EncoderConfig
    objective: ObjectiveSettings
    centred: bool
    subject_noise: float
    erase: bool  # whether the Gaussian machine makes the codes
    drawing_steps: int | None  # None leaves the renderer open; 0 fits none.


def make_settings(task: Task, sizes: Mapping[str, int], plan: Plan) -> Settings:
    chosen = plan.chosen
    check_choice("kind of label unit", chosen["label_units"], LABEL_UNITS)
    is_binary, centred = chosen.get("visible") == "binary", chosen["centred"]
    subject_noise = check_share("subject_noise", chosen["subject_noise"])
    if subject_noise and (is_binary or not task.factors):
        raise InputError(
            f"{argument('subject_noise')} needs Gaussian visible units and a supervised subject."
        )
    erase = bool(chosen["erase"] and task.factors)
    if not (erase or plan.recipe.schedule.steps):
        raise InputError(
            f"{argument('max_steps', 0)} leaves the closed form alone, which needs labels or "
            "pairs, and erase."
        )
    if (steps := chosen.get("drawing_steps")) is not None:
        check_count("drawing_steps", steps, minimum=0)
    if steps and not (plan.layer.name == "conv" and task.n_matched(plan.split.train)):
        raise InputError(
            f"{argument('drawing_steps')} needs {argument('features', 'conv')}, and labels or "
            "pairs."
        )
    objective = _objective(task, sizes, plan)
    kinds = _descriptors(task, plan) if erase else []
    network = EncoderConfig(
        _groups(task, sizes, chosen, objective),
        check_count("n_factors", chosen["n_factors"]) if chosen["three_way"] else 0,
        0.5 * (is_binary and centred),
        check_count("sweeps", chosen["sweeps"]),
        from_zero=not centred,
        descriptors={kind: {"shape": task.formats[0].tensor_shape} for kind in kinds},
    )
    return Settings(network, objective, centred, subject_noise, erase, steps)


def _descriptors(task: Task, plan: Plan) -> list[str]:
    """A first layer that is asked for by its name stands alone."""
    features = plan.chosen["features"]
    if features == "pretrained" and plan.layer.regime != "frozen":
        return [Histograms.kind, Stripes.kind]
    return [Histograms.kind] if features == "auto" and task.formats[0].is_photograph else []


def _objective(task: Task, sizes: Mapping[str, int], plan: Plan) -> ObjectiveSettings:
    chosen, given = plan.chosen, plan.given
    weights, is_preset = chosen["objectives"], "objectives" not in given
    check_terms(weights, TERMS)
    per_group = {}
    for term in GROUP_TERMS:
        eligible = [name for name, f in task.factors.items() if f.classes or term != "labels"]
        eligible = [*sizes] if term == "sparsity" else eligible
        if found := _group_weights(term, weights.get(term, 0), eligible, is_preset):
            per_group[term] = found
    for name in per_group.get("contrastive", {}) if is_preset else ():
        if name != task.subject and name in task.scored:
            per_group["contrastive"][name] *= chosen.get("other_factors_weight", 1)
    likelihood, swap = (
        check_number(f"The weight of {term!r}", weights.get(term, 0))
        for term in ("likelihood", "swap")
    )
    if not (likelihood or swap or per_group):
        raise InputError("objectives has no weight above zero, so there is nothing to train.")
    margin = check_number("margin", given["margin"], allow_zero=False) if "margin" in given else 0
    return ObjectiveSettings(
        likelihood,
        swap,
        per_group,
        persistent=bool(chosen["persistent"]),
        temperature=check_number("temperature", chosen["temperature"], allow_zero=False),
        # Two codes of K units are at most √K apart.
        margins={name: margin or math.sqrt(size) / 4 for name, size in sizes.items()},
        **sampling(chosen),
    )


def _group_weights(
    term: str, weight: float | Mapping[str, float], eligible: list[str], is_preset: bool
) -> dict[str, float]:
    """One number stands for every group that the term can apply to."""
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
    task: Task, sizes: Mapping[str, int], chosen: Mapping[str, Any], objective: ObjectiveSettings
) -> list[Group]:
    additive = chosen.get("additive", sizes)
    additive = [additive] if isinstance(additive, str) else additive
    if isinstance(additive, bool) or not additive:
        raise InputError(
            f"{argument('additive')} must list the groups that have additive weights: at least one."
        )
    for name in additive:
        check_choice("group in additive:", name, sizes)
    if not chosen["three_way"] and set(additive) != set(sizes):
        raise InputError("Without three-way weights, every group needs additive ones.")
    sparse, labelled = (objective.per_group.get(term, {}) for term in ("sparsity", "labels"))
    return [
        Group(
            name,
            size,
            offset=(objective.sparsity_target if name in sparse else 0.5) * chosen["centred"],
            additive=name in additive,
            n_labels=len(task.factors[name].classes) if name in labelled else 0,
            label_units=chosen["label_units"],
        )
        for name, size in sizes.items()
    ]
