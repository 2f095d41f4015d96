"""How a fit that goes on from a fitted model differs from a first one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unbraid.data import Factor, Split, hold_out
from unbraid.data.factors import UNKNOWN
from unbraid.errors import InputError, argument, listing
from unbraid.io.labels import Label
from unbraid.training.defaults import PARTIAL_MIN_STEPS, PARTIAL_PASSES

# The arguments that decide a model's shape, or what its codes stand for.
FIXED_ARGUMENTS = (
    *("features", "visible", "n_components", "image_size", "preset", "subject", "factor"),
    *("groups", "continuous", "three_way", "n_factors", "additive", "n_hidden", "symmetric"),
    *("nuisance", "keep_intensity"),
)


def check_unchanged(then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    if changed := [name for name in FIXED_ARGUMENTS if then.get(name) != now.get(name)]:
        raise InputError(
            f"A model that goes on training keeps its {listing(changed)}. To change that, fit a "
            "new one."
        )


def with_few_steps(arguments: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    """The arguments of one `partial_fit`."""
    steps = max(PARTIAL_MIN_STEPS, math.ceil(PARTIAL_PASSES * n_rows / 128))
    return {**arguments, "max_steps": steps} if arguments["max_steps"] is None else dict(arguments)


def hold_out_unseen(
    subject: Factor,
    known: Sequence[Label],
    held: Sequence[Label],
    fraction: float,
    rng: np.random.Generator,
) -> Split:
    """Those ``held`` out before stay so, and no subject that was trained on joins them."""
    if not known:
        return hold_out(subject, fraction, rng)

    def rows_of(labels: Sequence[Label]) -> np.ndarray:
        return ~np.isin(subject.labels, [UNKNOWN, *absent(subject.classes, labels)])

    validation = rows_of(held) & (fraction > 0)
    fresh = hold_out(subject.restricted_to(np.flatnonzero(~rows_of(known))), fraction, rng)
    if fresh.by_subject:
        validation[fresh.validation] = True
    if validation.all():
        raise InputError(
            f"These are all of the model's held-out values of {subject.name!r}. To train on them, "
            f"set {argument('validation_fraction', 0)}."
        )
    return Split(np.flatnonzero(~validation), np.flatnonzero(validation), by_subject=True)


def absent(labels: Sequence[Label], others: Sequence[Label]) -> list[int]:
    """The places of the labels that ``others`` lacks. A table's 7 and an array's are one label."""
    met = set(map(str, others))
    return [place for place, label in enumerate(labels) if str(label) not in met]
