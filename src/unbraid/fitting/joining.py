"""Learns how each descriptor joins the subject's code, and whether it should."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from unbraid.data import Factor
from unbraid.data.blocks import Array, concatenated, spans, take
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.fitting.inference import batched
from unbraid.fitting.projecting import project_principal, rank_for, scatter
from unbraid.fitting.task import Context
from unbraid.metrics import Comparisons, auroc, comparisons, sample_rows
from unbraid.models import Encoder
from unbraid.models.joining import Joining, joined_code

_ROWS, _ROWS_PER_SUBJECT = (1500, 6000), 4
_COMPONENTS = 400
_RIDGE = 0.05  # as a multiple of the mean variance within a subject
# Of the variance between subjects. Further directions match no better, and tell other factors.
_SHARE, _LEAST_RANK = 0.9, 16
_RATIOS = (1.0, 0.5, 2.0, 4.0)  # times the number of descriptors, since two know more than one
_CLEAR_GAIN = 0.7  # of the held-out error, for another to be taken: a few subjects show little
_PAIRS = 20_000


def join(network: Encoder, subject: Factor, codes: Array, context: Context, merges: bool) -> Array:
    """Every row's code, with those of the network's descriptors that help joined to it.

    Where the parts disagree about a picture, a probe can read its pose. If it ``merges`` them,
    only the main directions are kept, and those are the ones in which they agree.
    """
    name, (run, split, _, (inputs,)) = subject.name, context

    def described(kind: str, rows: Rows) -> Iterator[Array]:
        def work(span: slice) -> Array:
            pictures = inputs.format.tensor(inputs.array, rows[span])
            return batched(lambda x: network.describe(kind, x, run.bfloat16), pictures)

        return run.world.map(work, spans(len(rows), inputs.format.batch_size))

    def placed(kind: str, rows: Rows) -> Tensor:
        """No row is described twice, and only those of the two samples are remembered."""
        found = torch.empty(len(rows), joinings[kind].axes.shape[1], dtype=torch.float32)
        known, places = remembered[kind]
        at = torch.tensor(pd.Index(known).get_indexer(pd.Index(rows)))
        found[at >= 0] = places[at[at >= 0]]
        new = described(kind, rows[at.numpy() < 0])
        if parts := [joinings[kind](torch.tensor(each)) for each in new]:
            found[at < 0] = torch.cat(parts)
        return found

    def whole(rows: Rows) -> Tensor:
        places = {each: placed(kind, rows) for kind, each in joinings.items()}
        return joined_code(torch.tensor(take(codes, rows)), places)

    network.join(name, {}, None)
    train, held = (_matched(subject, rows) for rows in (split.train, split.validation))
    if not (len(train) and (most := codes.shape[1] // (len(network.descriptors) + 1))):
        return codes
    joinings: dict[str, Joining] = {}
    remembered: dict[str, tuple[Rows, Tensor]] = {}
    sample = take(codes, train).astype(float)
    free = np.linalg.eigh(sample.T @ sample)[1]  # the faintest axes first
    for kind in network.descriptors:
        found = concatenated(described(kind, train), len(train))
        joinings[kind] = joining = fit_joining(found, subject.sets[train], free[:, :most])
        free = free[:, joining.axes.shape[1] :]
        remembered[kind] = train, joining(torch.tensor(found))
        remembered[kind] = (both := np.concatenate([train, held])), placed(kind, both)

    ratios = _choices(len(joinings))[0]
    if (pairs := comparisons(subject.restricted_to(held))).usable:
        used, pairs = pairs.thinned(_PAIRS).renumbered()
        parts = take(codes, used), *(placed(kind, used).numpy() for kind in joinings)
        ratios = best_ratios([*map(pairs.cosines, parts)], pairs)
    for each, ratio in zip(joinings.values(), ratios, strict=True):
        each.ratio.fill_(ratio)
    if not (joinings := {kind: each for kind, each in joinings.items() if each.ratio}):
        return codes

    merging = project_principal(whole(train).numpy(), _SHARE) if merges else None
    runs = (whole(np.arange(at.start, at.stop)) for at in inputs.format.spans(inputs.array))
    merged = ((merging(each) if merging else each).numpy() for each in runs)
    finished = concatenated(merged, len(codes), spill=True)
    network.join(name, joinings, merging)
    return finished


def fit_joining(described: Array, sets: Rows, axes: Array) -> Joining:
    """The descriptor is whitened within subjects (WCCN), and its widest directions are kept."""
    centred = described - (mean := described.mean(0))
    count = min(_COMPONENTS, *centred.shape)
    directions = randomized_svd(centred, count, n_iter=1, random_state=0)[2].T
    rows, means, within = scatter(centred @ directions, sets)
    variances, turn = np.linalg.eigh(within)
    whitening = turn / np.sqrt(variances.clip(min=0) + _RIDGE * variances.mean() + 1e-12)
    rows, means = rows @ whitening, means @ whitening
    rank = min(max(rank_for(means.T @ means, _SHARE), _LEAST_RANK), count, axes.shape[1])
    widest = np.linalg.eigh(rows.T @ rows)[1][:, -rank:]
    weights = directions @ (whitening @ widest)
    parts = {"axes": axes[:, :rank], "mean": mean, "weights": weights, "ratio": 0.0}
    joining = Joining(len(axes), rank, len(mean))
    joining.load_state_dict({name: torch.tensor(part) for name, part in parts.items()})
    return joining


def best_ratios(cosines: Sequence[Array], pairs: Comparisons) -> tuple[float, ...]:
    """For each descriptor. ``cosines`` are those of the code, and then of each of them."""
    errors = {
        ratios: 1 - auroc(np.square([1, *ratios]) @ np.array(cosines), pairs.match)
        for ratios in _choices(len(cosines) - 1)
    }
    usual, best = next(iter(errors)), min(errors, key=errors.__getitem__)
    return best if errors[best] < _CLEAR_GAIN * errors[usual] else usual


def _choices(count: int) -> list[tuple[float, ...]]:
    """The usual ratios first. Descriptors share one, or are left out: finer choices overfit."""
    return [
        tuple(count * ratio * is_kept for is_kept in kept)
        for ratio, kept in product(_RATIOS, product((1, 0), repeat=count))
    ]


def _matched(subject: Factor, rows: Rows) -> Rows:
    """A sample of those rows that match another of them."""
    rows = rows[subject.sets[rows] != UNKNOWN]
    sets = subject.sets[rows]
    matched = subject.restricted_to(rows[np.bincount(sets)[sets] > 1])
    count = int(np.clip(_ROWS_PER_SUBJECT * matched.n_values, *_ROWS))
    return sample_rows(matched, count, count // _ROWS_PER_SUBJECT)
