"""How a fit that goes on from a fitted model differs from a first one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unbraid.data import Factor, Split, hold_out
from unbraid.data.factors import UNKNOWN, Label
from unbraid.errors import InputError, listing
from unbraid.features import FirstLayer

# The arguments that decide a model's shape, or what its codes stand for.
FIXED_ARGUMENTS = (
    *("features", "visible", "n_components", "image_size", "preset", "subject", "factor"),
    *("groups", "continuous", "three_way", "n_factors", "additive", "n_hidden", "symmetric"),
)
# At the full rate, new data would soon overwrite all that was learned before.
_RATE_SHARE = 1 / 3
_PASSES, _MIN_STEPS, _USUAL_BATCH = 10, 20, 128


class Past(NamedTuple):
    """What the settings of a later fit take from the model so far."""

    kind: str  # of its first layer, as `layer_kind` names it
    seed: int

    @classmethod
    def of(cls, layer: FirstLayer, settings: Mapping[str, Any]) -> "Past":
        return cls("pixels" if layer.kind.endswith("pixels") else layer.kind, settings["seed"])

    def adjusted(self, chosen: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        share = 1 if "learning_rate" in given else _RATE_SHARE
        return {**chosen, "learning_rate": share * chosen["learning_rate"]}

    def next_seed(self, seed: int) -> int:
        """Each fit draws other batches than the last."""
        return int(np.random.default_rng([seed, self.seed]).integers(2**31 - 1))


def check_unchanged(then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    if changed := [name for name in FIXED_ARGUMENTS if then.get(name) != now.get(name)]:
        raise InputError(
            f"A model that goes on training keeps its {listing(changed)}. To change that, fit a "
            "new one."
        )


def with_few_steps(arguments: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    """The arguments of one `partial_fit`."""
    steps = max(_MIN_STEPS, math.ceil(_PASSES * n_rows / _USUAL_BATCH))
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
            f"These are all of the model's held-out values of {subject.name!r}. To train on "
            "them, set validation_fraction=0."
        )
    return Split(np.flatnonzero(~validation), np.flatnonzero(validation), by_subject=True)


def absent(labels: Sequence[Label], others: Sequence[Label]) -> list[int]:
    """The places of the labels that ``others`` lacks. A table's 7 and an array's are one label."""
    met = set(map(str, others))
    return [place for place, label in enumerate(labels) if str(label) not in met]


def carried_over(
    before: Sequence[Label], now: Sequence[Label], present: Sequence[Label]
) -> list[Label]:
    """``now``, and those from ``before`` that this fit's data does not have."""
    return [*now, *(before[place] for place in absent(before, present))]
