"""Learns how a pretrained descriptor joins the subject's code."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from unbraid.data.blocks import Array
from unbraid.data.factors import Rows
from unbraid.fitting.projecting import rank_for, scatter
from unbraid.metrics import Comparisons, auroc
from unbraid.models import Joining

_COMPONENTS, _SHARE = 400, 0.99
_RIDGE = 0.05  # as a multiple of the mean variance within a subject
_RATIOS = (1.5, 0.75, 3.0, 0.4, 6.0)  # The first is usually best.
_CLEAR_GAIN = 0.85  # of the held-out error, for another to be taken


def fit_joining(codes: Array, descriptors: Array, sets: Rows) -> Joining:
    """The descriptor is whitened by its covariance within a subject (WCCN)."""
    size, moments = codes.shape[1], codes.T.astype(float) @ codes
    rank = min(rank_for(moments, _SHARE), size // 2)
    others, axes = np.hsplit(np.linalg.eigh(moments)[1], [size - rank])
    centred = descriptors - (mean := descriptors.mean(0))
    directions = randomized_svd(centred, min(_COMPONENTS, len(centred)), random_state=0)[2].T
    variances, turn = np.linalg.eigh(scatter(centred @ directions, sets)[2])
    whitening = (
        directions @ turn / np.sqrt(variances.clip(min=0) + _RIDGE * variances.mean() + 1e-12)
    )
    widest = np.linalg.svd(centred @ whitening, full_matrices=False)[2][: size - rank]
    weights: NDArray[Any] = whitening @ widest.T @ others[:, : len(widest)].T
    joining = Joining(size, rank, len(mean))
    parts = {"axes": axes, "mean": mean, "weights": weights, "ratio": _RATIOS[0]}
    joining.load_state_dict({name: torch.tensor(part) for name, part in parts.items()})
    return joining


def balance(joining: Joining, codes: Array, descriptors: Array, pairs: Comparisons) -> None:
    """Set the ratio by held-out pairs of these rows."""
    errors = []
    for ratio in _RATIOS:
        joining.ratio.fill_(ratio)
        both = joining(torch.tensor(codes), torch.tensor(descriptors)).numpy()
        errors.append(1 - auroc(pairs.cosines(both), pairs.match))
    best = int(np.argmin(errors)) if min(errors) < _CLEAR_GAIN * errors[0] else 0
    joining.ratio.fill_(_RATIOS[best])
