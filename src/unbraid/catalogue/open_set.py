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
from unbraid.metrics.naming import Cohort, Rivals

N_CANDIDATES = 5
_MIN_SUBJECTS = 3
_MIN_KNOWN_PROBES = 6
_TOWARD_BEST, _PRIOR_ENCOUNTERS = 0.5, 10
_GROWTH = 1.02  # A gallery that has grown by less lets in much the same share.


@dataclass(frozen=True, eq=False)
class OpenSet:
    """What was learned from a gallery of ``n_rows`` images."""

    scorer: SubjectScorer
    cohort: Cohort
    n_rows: int
    pair_calibration: Calibration | None  # the model's
    strangers: NDArray[np.float64]  # each stand-in's best score
    weights: NDArray[np.float64]  # of the stand-ins, so that every subject counts the same
    n_stand_ins: int  # subjects
    is_flattered: bool  # whether the model was trained on them
    curve: tuple[float, float] | None  # the slope and intercept of a name's odds against a stranger
    rivals: Rivals | None = None  # the model's
    toward_best: float = _TOWARD_BEST  # in pooling an encounter's scores

    @classmethod
    def fit(cls, index: Index, owners: Owners, trained: Tensor) -> Self:
        """``trained`` marks the rows of subjects that the model was trained on."""
        subjects, calibration = owners.subjects, index.model.calibration_.get(index.factor)
        scorer, curve = SubjectScorer.fit(index, subjects), None
        if calibration:
            curve = calibration.slope, calibration.intercept - math.log(scorer.n_subjects)
        # Codes have one length, so only with points do some queries score high with everything.
        keypoints = index.model.keypoints_of(index.factor)
        cohort = Cohort(keypoints.usual_score) if keypoints else Cohort(0, weight=0)
        known = scorer, cohort, len(index), calibration
        if scorer.n_subjects < _MIN_SUBJECTS or not index.is_symmetric:
            return cls(*known, np.empty(0), np.empty(0), 0, False, curve)
        usable = subjects != UNKNOWN
        # The model keeps the subjects that it has learned further apart than it does strangers.
        # Its points do not, and with them the codes weigh little.
        trained = trained & (keypoints is None)
        if len(subjects[usable & ~trained].unique()) >= _MIN_SUBJECTS:
            usable &= ~trained
        rows = sample(torch.where(usable)[0], index.max_probes)
        found = scorer.candidates(index, owners, index.codes[rows], N_CANDIDATES + 1, rows)
        is_own = (found.subjects == subjects[rows, None]).numpy()
        scores = cohort.normalised(found.scores.double().numpy())
        strangers = cohort.normalised(np.where(is_own, -np.inf, found.scores.double().numpy()))
        _, whose, counts = np.unique(subjects[rows], return_inverse=True, return_counts=True)
        weights = 1 / counts[whose] / len(counts)
        when = owners.encounters.where(owners.encounters != UNKNOWN, -1 - torch.arange(len(index)))
        met = torch.stack([subjects, when])[:, usable].unique(dim=1)[0].bincount()
        has_others = (met[subjects[rows]] > 1).numpy()
        if has_others.sum() >= _MIN_KNOWN_PROBES:
            curve = _fit_curve(scores, strangers, is_own, has_others, weights)
        is_flattered = bool(trained[rows].any())
        rivals = index.model.fitted.readout.rivals if keypoints else None
        visits = torch.stack([subjects, when])[:, rows].unique(dim=1, return_inverse=True)[1]
        toward_best = _toward_best(found._replace(scores=torch.from_numpy(strangers)), visits)
        stand_ins = strangers.max(1), weights, len(counts), is_flattered
        return cls(*known, *stand_ins, curve, rivals, toward_best)

    def candidates(self, index: Index, owners: Owners, queries: Tensor, count: int) -> Candidates:
        """At least `N_CANDIDATES`, with the scores that `threshold` is for."""
        found = self.scorer.candidates(index, owners, queries, max(count, N_CANDIDATES))
        return found._replace(scores=torch.from_numpy(self.cohort.normalised(found.scores.numpy())))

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


def _toward_best(strangers: Candidates, encounters: Tensor) -> float:
    """At which a stranger's encounter passes a threshold as often as one picture does.

    Their mean passes less often, and their best more, by how much the pictures of a visit differ.
    """
    scores, order = strangers.scores.topk(strangers.scores.shape[1] - 1)  # Its own is left out.
    ranked = Candidates(strangers.subjects.gather(1, order), scores, order)
    members = [encounters == each for each in torch.where(encounters.bincount() > 1)[0]]
    if not members or not scores.isfinite().all():
        return _TOWARD_BEST
    visits = [Candidates(*(part[rows] for part in ranked)) for rows in members]

    def highest(found: list[Tensor]) -> float:
        return float((joined := torch.cat(found)).topk(1 + len(joined) // 5).values.mean())

    one = highest([each.scores[:, 0] for each in visits])
    mean, best = (
        highest([each.pooled(end).scores[0].expand(len(each.scores)) for each in visits])
        for end in (0, 1)
    )
    own, count = np.clip((one - mean) / max(best - mean, 1e-9), 0, 1), len(visits)
    return float(np.average([own, _TOWARD_BEST], weights=[count, _PRIOR_ENCOUNTERS]))


def _log_shares(scores: NDArray[Any], slope: float, intercept: float) -> NDArray[np.float64]:
    """A softmax over "a stranger" and the candidates, in that order."""
    odds = np.pad(max(slope, 1e-9) * scores + intercept, ((0, 0), (1, 0)))
    return np.asarray(odds - logsumexp(odds, axis=1, keepdims=True))


def _fit_curve(
    scores: NDArray[Any],
    strangers: NDArray[Any],
    is_own: Mask,
    has_others: Mask,
    weights: NDArray[Any],
) -> tuple[float, float]:
    """By maximum likelihood. A query whose subject is no candidate counts as a stranger."""
    centre, unit = scores[:, 0].mean(), max(scores[np.isfinite(scores)].std(), 1e-6)
    known, strangers = ((each - centre) / unit for each in (scores[has_others], strangers))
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
