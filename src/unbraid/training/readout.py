"""What is measured on the codes once training ends."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike, NDArray

from unbraid.data import Factor
from unbraid.data.factors import UNKNOWN, natural_order
from unbraid.io.blocks import Array, rows_per_block, spans, take
from unbraid.io.labels import Label
from unbraid.metrics import Calibration, Separation, TrainedProbes, nearest
from unbraid.metrics.naming import Naming, Rivals
from unbraid.training.continuing import absent

_PLACES_PER_STEP = 30


@dataclass(frozen=True)
class Readout:
    """Ties codes and scores to the user's labels and to verdicts."""

    subject: str
    factor: str  # what is compared by default
    classes: dict[str, list[Label]] = field(default_factory=dict)
    calibration: dict[str, Calibration] = field(default_factory=dict)
    validation: Separation | None = None
    held_out_subjects: list[Label] = field(default_factory=list)
    continuous: list[str] = field(default_factory=list)
    mean_codes: dict[str, Any] = field(default_factory=dict)  # of each class
    mean_posteriors: dict[str, Any] = field(default_factory=dict)
    digests: Any = field(default=None, compare=False)  # of the rows trained on; None if not known
    probes: Any = field(default_factory=TrainedProbes, compare=False)
    nuisances: list[str] = field(default_factory=list)
    is_fixed: bool = False  # whether the subject's values are the same in use as in training
    is_trained: bool = True  # whether the Boltzmann machine has taken any steps
    fitted_on_all: bool = False  # whether the closed form ended with the held-out rows too
    closed_form_auroc: float | None = None  # beside that in ``validation``, without the training
    code_calibration: Calibration | None = None  # of the default factor, without its keypoints
    forecast: Naming | None = None  # for new encounters of new subjects
    rivals: Rivals | None = None  # by the score with keypoints

    def predict(self, name: str, codes: Array) -> list[Label]:
        """The value, or the number, whose mean code is nearest."""
        classes, means = self.classes[name], self.mean_codes[name]
        if name in self.continuous:
            return list(_read_numbers(codes, classes, means).tolist())
        return [classes[place] for place in nearest(codes, means)]

    def trained_labels(self, factor: str) -> set[str]:
        """The subjects that any of the model was fitted to, as text."""
        unseen = [] if self.fitted_on_all else self.held_out_subjects
        return {*map(str, self.classes.get(factor, []))} - {*map(str, unseen)}

    def after(self, earlier: "Readout") -> "Readout":
        """With the values and thresholds that only an earlier fit met, as that fit left them."""
        classes = earlier.classes | self.classes
        tables = [(x.mean_codes, x.mean_posteriors) for x in (earlier, self)]
        means = [old | new for old, new in zip(*tables, strict=True)]
        for name in earlier.classes.keys() & self.classes.keys():
            classes[name] = merged_classes(self.classes[name], earlier.classes[name])
            both = [*earlier.classes[name], *self.classes[name]]
            rows = {str(label): row for row, label in enumerate(both)}
            for merged, old, new in zip(means, *tables, strict=True):
                if name in merged:
                    order = [rows[str(label)] for label in classes[name]]
                    merged[name] = np.vstack([old[name], new[name]])[order]
        before = earlier.held_out_subjects
        away = [before[place] for place in absent(before, self.classes.get(self.subject, []))]
        # An old threshold was set for other weights, so it has not been validated for these.
        stale = {name: replace(each, held_out=False) for name, each in earlier.calibration.items()}
        is_blind = earlier.digests is None and bool(earlier.classes or earlier.calibration)
        met = self.digests if earlier.digests is None else earlier.digests
        return replace(
            self,
            classes=classes,
            calibration=stale | self.calibration,
            held_out_subjects=[*self.held_out_subjects, *away],
            continuous=[*dict.fromkeys([*earlier.continuous, *self.continuous])],
            mean_codes=means[0],
            mean_posteriors=means[1],
            fitted_on_all=self.fitted_on_all or earlier.fitted_on_all,
            digests=None if is_blind else np.union1d(self.digests, met),
        )


def merged_classes(labels: list[Label], earlier: list[Label]) -> list[Label]:
    return sorted([*labels, *(earlier[row] for row in absent(earlier, labels))], key=natural_order)


def codes_at(numbers: ArrayLike, steps: list[Label], prototypes: Array) -> Array:
    """A continuous factor's codes at these numbers, on the line through its steps' mean codes."""
    line = scipy.interpolate.make_interp_spline(steps, prototypes, k=1)
    return np.asarray(line(numbers), dtype=np.float32)


def _read_numbers(codes: Array, steps: list[Label], prototypes: Array) -> NDArray[np.float64]:
    """The number at which that line is nearest to each code."""
    places = np.arange(_PLACES_PER_STEP * (len(steps) - 1) + 1) / _PLACES_PER_STEP
    numbers = np.interp(places, np.arange(len(steps)), np.array(steps, dtype=float))
    return np.asarray(numbers[nearest(codes, codes_at(numbers, steps, prototypes))])


def class_means(codes: Array, factor: Factor) -> Array:
    sums = torch.zeros(len(factor.classes), codes.shape[1], dtype=torch.float32)
    for span in spans(len(codes), rows_per_block(codes)):
        known = factor.labels[span] != UNKNOWN
        labels, rows = factor.labels[span][known], take(codes, span)[known]
        sums.index_add_(0, torch.from_numpy(labels), torch.from_numpy(rows))
    return sums.div_(torch.from_numpy(factor.set_sizes[: len(sums), None])).numpy()


def classes_present(factor: Factor) -> list[Label]:
    return [factor.classes[label] for label in np.unique(factor.labels) if label != UNKNOWN]
