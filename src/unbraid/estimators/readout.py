"""What is measured on the codes once training ends."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import make_interp_spline

from unbraid.data import Factor, Split
from unbraid.data.blocks import rows_per_block, spans, take
from unbraid.data.factors import UNKNOWN, Label, natural_order
from unbraid.estimators.continuing import absent, carried_over
from unbraid.estimators.network import Array, Codes
from unbraid.estimators.supervision import Supervision
from unbraid.metrics import Calibration, Separation, calibrate, comparisons, nearest, separation

_PLACES_PER_STEP = 30


class Readout(NamedTuple):
    """Ties codes to the user's labels and to verdicts."""

    classes: dict[str, list[Label]]
    prototypes: Codes  # the mean code of each class
    calibration: dict[str, Calibration]
    validation: Separation | None
    held_out_subjects: list[Label]
    continuous: list[str]

    def after(self, earlier: "Readout", subject: str) -> "Readout":
        """With the values and thresholds that only an earlier fit met, as that fit left them."""
        classes, prototypes = earlier.classes | self.classes, earlier.prototypes | self.prototypes
        for name in earlier.classes.keys() & self.classes.keys():
            rows = absent(earlier.classes[name], self.classes[name])
            labels = [*self.classes[name], *(earlier.classes[name][row] for row in rows)]
            order = sorted(range(len(labels)), key=[*map(natural_order, labels)].__getitem__)
            classes[name] = [labels[row] for row in order]
            prototypes[name] = np.vstack([prototypes[name], earlier.prototypes[name][rows]])[order]
        present = self.classes.get(subject, [])
        held = carried_over(earlier.held_out_subjects, self.held_out_subjects, present)
        calibration = earlier.calibration | self.calibration
        return Readout(classes, prototypes, calibration, self.validation, held, self.continuous)


NO_READOUT = Readout({}, {}, {}, None, [], [])


def read_out(codes: Codes, supervision: Supervision, split: Split, rate: float) -> Readout:
    """Calibrate each factor for ``rate`` false accepts, on the validation rows if they allow."""
    factors, _, subject = supervision
    labelled = {name: factor for name, factor in factors.items() if factor.classes}
    held_out = {name: factor.restricted_to(split.validation) for name, factor in factors.items()}
    calibration, validated = {}, {}
    for name, factor in factors.items():
        pairs = comparisons(held_out[name], held_out[subject])
        if pairs.usable:
            validated[name] = pairs
        else:
            pairs = comparisons(factor, factors[subject])
        if pairs.usable:
            scores = pairs.cosines(codes[name])
            calibration[name] = calibrate(scores, pairs.match, rate, held_out=name in validated)

    validation = None
    if validated:
        cells = separation(codes, factors, validated, subject, [(split.train, split.validation)])
        n_subjects = held_out[subject].n_values if split.by_subject else 0
        validation = Separation(cells, len(split.validation), n_subjects)
    return Readout(
        {name: factor.classes for name, factor in labelled.items()},
        {name: _class_means(codes[name], factor) for name, factor in labelled.items()},
        calibration,
        validation,
        classes_present(held_out[subject]) if split.by_subject else [],
        [name for name, factor in factors.items() if factor.numbers is not None],
    )


def restore_readout(stored: Mapping[str, Any], prototypes: list[Array]) -> Readout:
    """The inverse of storing the prototypes as tensors and the rest as JSON."""
    return Readout(
        stored["classes"],
        dict(zip(stored["classes"], prototypes, strict=True)),
        {name: Calibration(**values) for name, values in stored["calibration"].items()},
        None if stored["validation"] is None else Separation.from_dict(stored["validation"]),
        stored["held_out_subjects"],
        stored.get("continuous", []),
    )


def codes_at(numbers: ArrayLike, steps: list[Label], prototypes: Array) -> Array:
    """A continuous factor's codes at these numbers, on the line through its steps' mean codes."""
    return np.asarray(make_interp_spline(steps, prototypes, k=1)(numbers), dtype=np.float32)


def read_numbers(codes: Array, steps: list[Label], prototypes: Array) -> NDArray[np.float64]:
    """The number at which that line is nearest to each code."""
    places = np.arange(_PLACES_PER_STEP * (len(steps) - 1) + 1) / _PLACES_PER_STEP
    numbers = np.interp(places, np.arange(len(steps)), np.array(steps, dtype=float))
    return np.asarray(numbers[nearest(codes, codes_at(numbers, steps, prototypes))])


def _class_means(codes: Array, factor: Factor) -> Array:
    sums = torch.zeros(len(factor.classes), codes.shape[1])
    for span in spans(len(codes), rows_per_block(codes)):
        known = factor.labels[span] != UNKNOWN
        labels, rows = factor.labels[span][known], take(codes, span)[known]
        sums.index_add_(0, torch.from_numpy(labels), torch.from_numpy(rows))
    return sums.div_(torch.from_numpy(factor.set_sizes[: len(sums), None])).numpy()


def classes_present(factor: Factor) -> list[Label]:
    return [factor.classes[label] for label in np.unique(factor.labels) if label != UNKNOWN]
