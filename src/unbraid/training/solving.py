"""Solving for the `Coder` on some entries of a sample, and weighing its sources on others."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from unbraid.data import Factor
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.io.labels import Label
from unbraid.machines.gaussian import (
    Affine,
    GaussianUnits,
    discriminant,
    group_means,
    subject_axes,
)
from unbraid.metrics import comparisons
from unbraid.models.coder import (
    POSTERIOR,
    Coder,
    CoderConfig,
    Condition,
    Sources,
    Subject,
    SubjectConfig,
)

_RANK, _SUBJECTS_PER_AXIS = 32, 50  # Further axes match no better, and tell the other factors.
_KEPT_SHARE = 0.97  # of the variance between subjects
# A discriminant is surer than it should be, and that of a trained code far surer.
_TRUST, _POSTERIOR_TRUST = 0.5, 0.1
# The share of the values' differences that counts as noise: a trained code shows none of its own.
_DOUBT, _POSTERIOR_DOUBT = 0.03, 0.3
_PRIOR_SUBJECTS = 20  # So many held-out subjects move the weights half way to their own best.
_STEP_ODDS = 2.5  # at most, in logarithms, for a step of a scale against the next
_KERNEL = 0.5  # in standard deviations: how far apart two numbers still have like codes


@dataclass(frozen=True)
class Design:
    """What to solve for. Factors have a row for each entry of the sample."""

    factors: dict[str, Factor]
    values: dict[str, list[Label]]  # of each condition, in this fit or an earlier one
    gates: dict[str, list[str]]  # of each group with Gaussian units
    weights: dict[str, dict[str, float]]  # of each source in such a group's cosine
    trusts: dict[str, list[float]]  # in each part of a condition's evidence
    flattening: float
    components: dict[str, Affine]
    earlier: Coder | None  # on the CPU


def default_trusts(n_features: int, is_trained: bool) -> list[float]:
    return [*[_TRUST / n_features] * n_features, _TRUST, _POSTERIOR_TRUST * is_trained]


@torch.no_grad()
def solve(design: Design, sources: Sources, entries: Rows) -> Coder:
    """A part that the data says nothing of is kept from the earlier fit."""
    sources, factors = (
        sources.take(entries),
        {n: f.take(entries) for n, f in design.factors.items()},
    )
    earlier = copy.deepcopy(design.earlier.parts) if design.earlier else {}
    conditions, indicators = {}, {}
    for name, values in design.values.items():
        labels = torch.full((len(entries),), UNKNOWN)
        if name in factors:
            labels = _labels(factors[name], values)
            conditions[name] = _condition(design, name, sources, labels)
        else:
            conditions[name] = earlier[name]
        guesses = conditions[name](sources.evidence(name)).argmax(1)
        one_hot = functional.one_hot(labels.where(labels != UNKNOWN, guesses), len(values))
        indicators[name] = one_hot.to(sources.levels)

    subjects, configs = {}, {}
    for name, gates in design.gates.items():
        count = factors[name].n_values if name in factors else 0
        old = design.earlier.config.subjects.get(name) if design.earlier else None
        # A few subjects must not undo what many have shown.
        if old and old.n_subjects > 2 * count:
            subjects[name] = _regated(earlier[name], design, old.gates, gates)
            count = old.n_subjects
        else:
            columns = [indicators[each] for each in gates]
            sets = factors[name].sets
            subjects[name] = _subject(
                design.weights[name], design.flattening, sources.of_group(name), columns, sets
            )
        configs[name] = SubjectConfig(gates, [*subjects[name].units], count)

    as_text = {name: [*map(str, values)] for name, values in design.values.items()}
    coder = Coder(CoderConfig([*design.components], as_text, configs))
    coder.components = nn.ModuleDict(copy.deepcopy(design.components))
    coder.conditions = nn.ModuleList(conditions.values())
    coder.subjects = nn.ModuleList(subjects.values())
    return coder


@torch.no_grad()
def add_inverses(
    coder: Coder, codes: Mapping[str, Tensor], posteriors: Mapping[str, Tensor]
) -> None:
    """From codes back to posteriors, which only the coder that is kept needs."""
    inverses = (Affine.regression(codes[name], posteriors[name]) for name in coder.parts)
    coder.inverses = nn.ModuleList(inverses)


@torch.no_grad()
def weighed(design: Design, sources: Sources, fitted: Rows, watched: Rows) -> Design:
    """With the trusts and weights that serve best on the ``watched`` entries."""
    known, new, trusts = sources.take(fitted), sources.take(watched), dict(design.trusts)
    for name in design.values.keys() & design.factors.keys():
        labels = _labels(design.factors[name], design.values[name])
        parts = zip(
            _experts(design, name, known, labels[fitted])[0], new.evidence(name), strict=True
        )
        odds, truth = torch.stack([expert(x) for expert, x in parts]), labels[watched]
        is_known = torch.isin(truth, labels[fitted]) & (truth != UNKNOWN)
        trusts[name] = _best_trusts(odds[:, is_known], truth[is_known], trusts[name])

    design = replace(design, trusts=trusts)
    coder, weights = solve(design, sources, fitted), dict(design.weights)
    for name in weights.keys() & design.factors.keys():
        factor, subject = design.factors[name].take(watched), coder.parts[name]
        if (pairs := comparisons(factor)).usable and [*subject.units] == [*weights[name]]:
            units = subject.parts(new.of_group(name), coder.gates(name, coder.beliefs(new), new))
            best = _fisher(np.array([pairs.cosines(each.numpy()) for each in units]), pairs.match)
            prior = np.array([*weights[name].values()]) / sum(weights[name].values())
            share = best.any() / (1 + _PRIOR_SUBJECTS / factor.n_values)
            weights[name] = dict(zip(weights[name], prior + share * (best - prior), strict=True))
    return replace(design, weights=weights)


def _labels(factor: Factor, values: list[Label]) -> Tensor:
    return torch.tensor([*_places(factor.classes, values), UNKNOWN])[factor.labels]


def _places(labels: list[Label] | list[str], among: list[Label] | list[str]) -> list[int]:
    places = {str(label): place for place, label in enumerate(among)}
    return [places.get(str(label), UNKNOWN) for label in labels]


def _experts(
    design: Design, name: str, sources: Sources, labels: Tensor
) -> tuple[list[Affine], Tensor, Tensor]:
    """A discriminant on each part of the evidence, each value's mean, and which values have one."""
    parts, values, known = sources.evidence(name), design.values[name], labels != UNKNOWN
    rows, labels = torch.cat(parts, dim=1)[known], labels[known]
    means = group_means(rows, labels, len(values))
    has_mean = labels.bincount(minlength=len(values)) > 0
    if design.earlier and name in design.earlier.config.conditions:
        places = torch.tensor(_places(values, design.earlier.config.conditions[name]))
        kept = ~has_mean & (places != UNKNOWN)
        means[kept], has_mean = design.earlier.parts[name].means[places[kept]], has_mean | kept
    widths, doubts = [x.shape[1] for x in parts], [*[_DOUBT] * (len(parts) - 1), _POSTERIOR_DOUBT]
    experts = [
        discriminant(own, x - own[labels].lerp(x.mean(0), doubt))
        for x, own, doubt in zip(rows.split(widths, 1), means.split(widths, 1), doubts, strict=True)
    ]
    return experts, means, has_mean


def _condition(design: Design, name: str, sources: Sources, labels: Tensor) -> Condition:
    """A product of the experts, each raised to its trust."""
    experts, means, has_mean = _experts(design, name, sources, labels)
    trusted = [*zip(design.trusts[name], experts, strict=True)]
    bias = torch.stack([trust * each.bias for trust, each in trusted]).sum(0)
    weights = torch.cat([trust * each.weights for trust, each in trusted])
    are_numbers, scale = design.factors[name].numbers is not None, 1.0
    if are_numbers and has_mean.sum() > 1:  # A number between two steps must get some of each.
        odds = (means @ weights + bias)[has_mean][:, has_mean]
        scale = _STEP_ODDS / max(_STEP_ODDS, float(odds.diff(dim=0).diff(dim=1).diag().mean()) / 2)
    codes = _value_codes(design.values[name], are_numbers, sources.posteriors[name].shape[1])
    odds_of = Affine(scale * weights, (scale * bias).where(has_mean, -1e30))
    return Condition(odds_of, means, codes.to(means))


def _value_codes(values: list[Label], are_numbers: bool, size: int) -> Tensor:
    """At length one. Near numbers are alike, and other values as unlike as ``size`` allows."""
    codes = np.eye(len(values))
    if are_numbers:
        numbers = np.array(values, dtype=float)
        codes = np.exp(-(((numbers[:, None] - numbers) / (_KERNEL * numbers.std())) ** 2) / 2)
    if len(values) > size:
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values), size)))[0]
        codes = (codes - codes.mean(0)) @ turn
    return functional.normalize(torch.tensor(codes))


def _subject(
    weights: Mapping[str, float],
    flattening: float,
    sources: Mapping[str, Tensor],
    factors: list[Tensor],
    sets: Rows,
) -> Subject:
    known = torch.tensor((sets != UNKNOWN) | (sets == UNKNOWN).all())
    subjects = torch.tensor(sets)[known].unique(return_inverse=True)[1]
    sources, factors = {n: x[known] for n, x in sources.items()}, [x[known] for x in factors]
    conditions = torch.cat([sources[POSTERIOR][:, :0], *factors], dim=1)
    rank = _RANK + int(subjects.max()) // _SUBJECTS_PER_AXIS
    subject = Subject(
        {
            name: GaussianUnits.fit(
                sources[name], factors, subjects, rank, flattening, whitens=name != POSTERIOR
            )
            for name in weights
        }
    )
    parts = subject.parts(sources, conditions)
    shares = zip(weights.values(), parts, strict=True)
    scales = torch.cat([x.new_full(x.shape[1:], weight**0.5) for weight, x in shares])
    rank = min(rank, sources[POSTERIOR].shape[1])
    axes, variances = subject_axes(torch.cat(parts, dim=1) * scales, subjects, rank)
    is_needed = variances.cumsum(0) - variances < _KEPT_SHARE * variances.sum()
    subject.mixing = scales[:, None] * axes[:, is_needed]
    return subject


def _regated(subject: Subject, design: Design, then: list[str], now: list[str]) -> Subject:
    """For the conditions' present values. One that is new to it changes nothing."""
    assert design.earlier
    before = [(name, value) for name in then for value in design.earlier.config.conditions[name]]
    places = {key: place for place, key in enumerate(before, start=1)}
    after = ((name, str(value)) for name in now for value in design.values[name])
    order = [0, *(places.get(key, -1) for key in after)]
    for units in subject.units.values():
        units.means = functional.pad(units.means, (0, 0, 0, 1))[order]
        units.loadings = functional.pad(units.loadings, (0, 0, 0, 0, 0, 1))[order]
    return subject


def _best_trusts(odds: Tensor, truth: Tensor, defaults: list[float]) -> list[float]:
    """The likeliest for (parts, N, values) odds, under a log-normal prior about the defaults."""

    def loss(logarithms: NDArray[np.float64]) -> float:
        total = torch.tensordot(torch.tensor(defaults * np.exp(logarithms)), odds.double(), 1)
        fit = functional.cross_entropy(total, truth, reduction="sum")
        return float(fit + logarithms @ logarithms / 2)

    best = scipy.optimize.minimize(loss, np.zeros(len(defaults)), bounds=[(-5, 5)] * len(defaults))
    return [*(defaults * np.exp(best.x)).tolist()]


def _fisher(scores: NDArray[np.float32], match: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The shares, none negative, of (parts, pairs) scores that set the matches furthest apart."""
    sides = [scores[:, side].astype(float) for side in (match, ~match)]
    spread = sum(np.cov(each, bias=True) for each in sides) + 1e-6 * np.eye(len(scores))
    root, gap = np.linalg.cholesky(spread), sides[0].mean(1) - sides[1].mean(1)
    best = scipy.optimize.nnls(root.T, np.linalg.solve(root, gap))[0]
    return np.asarray(best / (best.sum() or 1))
