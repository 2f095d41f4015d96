"""From subjects' scores to names: a threshold for a share of strangers, and probabilities.

Both are learned from the gallery. Each of its images is a query with its encounter left
out, and a stranger with its whole subject left out.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, ndtr
from torch import Tensor

from unbraid.catalogue.candidates import Candidates, Owners, SubjectScorer, sample
from unbraid.catalogue.indexes import Index
from unbraid.data.factors import UNKNOWN, Mask
from unbraid.errors import InputWarning, check_number
from unbraid.estimators.verdicts import choose_threshold
from unbraid.metrics import Calibration
from unbraid.metrics.naming import Rivals

N_CANDIDATES = 5
_MIN_SUBJECTS = 3
_MIN_KNOWN_PROBES = 6
_GROWTH = 1.02  # A gallery that has grown by less lets in much the same share.


@dataclass(frozen=True, eq=False)
class OpenSet:
    """What was learned from a gallery of ``n_rows`` images."""

    scorer: SubjectScorer
    n_rows: int
    pair_calibration: Calibration | None  # the model's
    strangers: NDArray[np.float64]  # each stand-in's best score
    weights: NDArray[np.float64]  # of the stand-ins, so that every subject counts the same
    n_stand_ins: int  # subjects
    is_flattered: bool  # whether the model was trained on them
    curve: tuple[float, float] | None  # the slope and intercept of a name's odds against a stranger
    rivals: Rivals | None = None  # the model's

    @classmethod
    def fit(cls, index: Index, owners: Owners, trained: Tensor) -> Self:
        """``trained`` marks the rows of subjects that the model was trained on."""
        subjects, calibration = owners.subjects, index.model.calibration_.get(index.factor)
        scorer, curve = SubjectScorer.fit(index, subjects), None
        if calibration:
            curve = calibration.slope, calibration.intercept - math.log(scorer.n_subjects)
        if scorer.n_subjects < _MIN_SUBJECTS or not index.is_symmetric:
            return cls(scorer, len(index), calibration, np.empty(0), np.empty(0), 0, False, curve)
        usable = subjects != UNKNOWN
        # The model keeps the subjects that it has learned further apart than it does strangers.
        # Its points do not, and with them the codes weigh little.
        has_points = index.model.keypoints_of(index.factor) is not None
        trained = trained & (not has_points)
        if len(subjects[usable & ~trained].unique()) >= _MIN_SUBJECTS:
            usable &= ~trained
        rows = sample(torch.where(usable)[0], index.max_probes)
        found = scorer.candidates(index, owners, index.codes[rows], N_CANDIDATES + 1, rows)
        scores, is_own = (
            found.scores.double().numpy(),
            (found.subjects == subjects[rows, None]).numpy(),
        )
        _, whose, counts = np.unique(subjects[rows], return_inverse=True, return_counts=True)
        weights = 1 / counts[whose] / len(counts)
        when = owners.encounters.where(owners.encounters != UNKNOWN, -1 - torch.arange(len(index)))
        met = torch.stack([subjects, when])[:, usable].unique(dim=1)[0].bincount()
        has_others = (met[subjects[rows]] > 1).numpy()
        if has_others.sum() >= _MIN_KNOWN_PROBES:
            curve = _fit_curve(scores, is_own, has_others, weights)
        strangers = np.where(is_own, -np.inf, scores).max(1)
        is_flattered = bool(trained[rows].any())
        rivals = index.model.fitted.readout.rivals if has_points else None
        found_out = strangers, weights, len(counts), is_flattered, curve, rivals
        return cls(scorer, len(index), calibration, *found_out)

    def suits(self, n_rows: int, n_subjects: int) -> bool:
        """Whether it still holds for the same gallery, after additions."""
        grown = n_rows / self.n_rows, n_subjects / self.scorer.n_subjects
        return all(1 <= ratio < _GROWTH for ratio in grown)

    def threshold(self, false_match_rate: float, factor: str) -> float:
        """The score that this share of strangers will pass."""
        rate = check_number("false_match_rate", false_match_rate, below=1, allow_zero=False)
        size = self.scorer.n_subjects
        if not self.n_stand_ins:
            threshold = choose_threshold(factor, self.pair_calibration, None)
            _warn(
                f"The share of strangers that get a name can only be set with {_MIN_SUBJECTS} or "
                "more subjects, and queries of the same size as their images. This is the "
                "model's threshold for one comparison."
            )
            return threshold
        if self.is_flattered:
            _warn(
                "The model was trained on nearly all of these subjects, so more strangers may get "
                "a name than was asked for. Enrol some that it has not seen, or that it held out."
            )
        elif rate * min(len(self.strangers), self.n_stand_ins * (size - 1)) < 1:
            _warn(
                f"{len(self.strangers)} images of {self.n_stand_ins} subjects are too few to "
                f"measure a false match rate of {rate:g}, so more strangers may get a name."
            )
        rate = 1 - (1 - rate) ** ((size - 1) / size)  # A stand-in meets one subject fewer.
        # A few subjects show too little of how alike two can be, so their scores are widened.
        width = max(min(20 / self.n_stand_ins**1.5, 1.1) * self.strangers.std(), 1e-5)

        def let_in(threshold: float) -> float:
            own = float(self.weights @ ndtr((self.strangers - threshold) / width))
            if self.rivals is None:
                return own
            # Look-alikes are rare, and stand out by their points. Each pair of subjects that the
            # fit met tells as much of them as one in the gallery does. The fit's own
            # pictures score a little low, so they may only raise the threshold.
            share = 1 / (1 + (self.rivals.n_subjects / self.n_stand_ins) ** 2)
            return max(own, share * own + (1 - share) * self.rivals.let_in(threshold, size - 1))

        known = np.append(self.strangers, self.rivals.scores if self.rivals else [])
        ends = known.min() - 40 * width, known.max() + 40 * width
        found = brentq(lambda threshold: let_in(threshold) - rate, *ends)
        # Scores are bounded, and widening must not shut out an image that is in the gallery.
        highest = known.max()
        return float(min(found, max(highest, (highest + self.scorer.perfect) / 2)))

    def probabilities(self, found: Candidates, familiar: Mask) -> NDArray[np.float64]:
        """Of each name, if the query was as likely as not a stranger. NaN if nothing is known."""
        if self.curve is None:
            return np.full(found.scores.shape, np.nan)
        shares = np.exp(_log_shares(found.scores.double().numpy(), *self.curve)[:, 1:])
        prior = 0.5 / self.scorer.n_subjects
        return np.asarray(np.where(familiar[:, None], shares, shares.clip(max=prior)))


def trained_rows(
    index: Index,
    subjects: Tensor,
    labels: Sequence[object],
    digests: NDArray[np.int64],
) -> Tensor:
    """Those of subjects that the model was trained on, by their pictures or by their labels."""
    model, factor = index.model, index.factor
    if factor != model.factor_name(None):
        return torch.zeros(len(subjects), dtype=torch.bool)
    known = model.fitted.readout.digests
    seen = model.fitted.readout.trained_labels(factor)
    # Different sets often number their subjects alike, so a number counts only for want of more.
    seen = {label for label in seen if known is None or not label.isdecimal()}
    by_label = torch.tensor([str(label) in seen for label in labels])[subjects]
    by_picture = torch.from_numpy(np.isin(digests, [] if known is None else known))
    # The closed form has too few weights to learn a subject by heart.
    held_out = {*map(str, model.held_out_subjects_)}
    is_held = torch.tensor([str(label) in held_out for label in labels])[subjects]
    return (by_label | torch.isin(subjects, subjects[by_picture])) & ~is_held


def _log_shares(scores: NDArray[Any], slope: float, intercept: float) -> NDArray[np.float64]:
    """A softmax over "a stranger" and the candidates, in that order."""
    odds = np.pad(max(slope, 1e-9) * scores + intercept, ((0, 0), (1, 0)))
    return np.asarray(odds - logsumexp(odds, axis=1, keepdims=True))


def _fit_curve(
    scores: NDArray[Any], is_own: NDArray[Any], has_others: NDArray[Any], weights: NDArray[Any]
) -> tuple[float, float]:
    """By maximum likelihood. A query whose subject is no candidate counts as a stranger."""
    centre, unit = scores[:, 0].mean(), max(scores[np.isfinite(scores)].std(), 1e-6)
    known = (scores[has_others] - centre) / unit
    strangers = np.where(is_own, -np.inf, (scores - centre) / unit)
    answers = np.where(is_own.any(1), 1 + is_own.argmax(1), 0)[has_others, None]

    def loss(curve: NDArray[np.float64]) -> float:
        right = np.take_along_axis(_log_shares(known, *curve), answers, axis=1)[:, 0]
        fit = np.average(right, weights=weights[has_others])
        fit += weights @ _log_shares(strangers, *curve)[:, 0]
        # The prior keeps the slope finite where the gallery makes no mistakes.
        return float(curve[0] ** 2 / (50 * len(scores)) - fit)

    slope, intercept = minimize(loss, [2.0, 0.0], bounds=[(0, None), (None, None)]).x
    return float(slope / unit), float(intercept - slope * centre / unit)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=4)
