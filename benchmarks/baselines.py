"""What a user would try instead. Each is fitted on training people, and returns an embedding."""

import itertools
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pytorch_metric_learning.losses import SupConLoss
from sklearn.decomposition import PCA
from torch import nn

from benchmarks.datasets import known_pairs, split, subject_numbers
from unbraid import Dataset, Disentangler, Matcher
from unbraid.data import Augmentation, BatchSampler, label_table, make_factors
from unbraid.metrics import auroc, unit_rows
from unbraid.training.devices import has_bfloat16
from unbraid.training.inference import outputs

Embedding = Callable[[np.ndarray], np.ndarray]


def all_pairs(codes: np.ndarray, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine of every pair of rows, and whether the pair is of one subject."""
    unit, upper = unit_rows(codes), np.triu_indices(len(subjects), k=1)
    return (unit @ unit.T)[upper], (subjects[:, None] == subjects)[upper]


def subject_auroc(data: Dataset, codes: np.ndarray) -> float:
    """How well the cosine of ``codes`` tells the subjects of ``data`` apart."""
    return auroc(*all_pairs(codes, subject_numbers(data)))


def model_auroc(model: Disentangler | Matcher, data: Dataset) -> float:
    """The same for a model's own score."""
    subjects, upper = subject_numbers(data), np.triu_indices(len(data), k=1)
    return auroc(model.pairwise(data)[upper], (subjects[:, None] == subjects)[upper])


def map_across(codes: np.ndarray, subjects: np.ndarray, factor: ArrayLike) -> float:
    """mAP of each image against those with another value of the factor."""
    unit, values, found = unit_rows(codes), np.asarray(factor), []
    for scores, subject, value in zip(unit @ unit.T, subjects, values, strict=True):
        hits = (subjects == subject)[values != value][np.argsort(-scores[values != value])]
        if hits.any():
            found.append((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())
    return float(np.mean(found))


def first_layer(model: Disentangler) -> Embedding:
    """The visible units of a fitted model."""
    network, given = model.network_, model.input_format_
    return lambda images: np.concatenate(
        [*outputs(network, lambda x: network.features(network.scaling(x)), given, images)]
    )


def wccn(train: Dataset, factor: str | None = None) -> Embedding:
    """PCA, then whitening by the within-subject covariance, at the best of 48 settings.

    The setting is chosen on a fifth of the training subjects, then fitted on all of them.
    """
    inner = split(train, 0)
    pairs = known_pairs(inner.test, factor)

    def score(embed: Embedding) -> float:
        return auroc(pairs.cosines(embed(inner.test.images)), pairs.match)

    candidates = _wccn_candidates(inner.train, factor)
    return _wccn_candidates(train, factor)[max(candidates, key=lambda key: score(candidates[key]))]


def _flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.float32)


def _normalised(images: np.ndarray) -> np.ndarray:
    rows = _flat(images)
    return unit_rows(rows - rows.mean(1, keepdims=True))


def _logarithm(images: np.ndarray) -> np.ndarray:
    return _normalised(np.arcsinh(_flat(images) / 16))


def _wccn_candidates(train: Dataset, factor: str | None) -> dict[tuple, Embedding]:
    subjects, candidates = subject_numbers(train, factor), {}
    for prepare in (_flat, _normalised, _logarithm):
        rows = prepare(train.images)
        pca = PCA(min(400, rows.shape[1], len(rows) - 1), random_state=0).fit(rows)
        projected = pca.transform(rows)
        means = pd.DataFrame(projected).groupby(subjects).mean().to_numpy()
        within = np.cov((projected - means[subjects]).T)
        for size, ridge in itertools.product((50, 100, 200, 400), (0.001, 0.01, 0.1, 1.0)):
            variances, axes = np.linalg.eigh(within[:size, :size])
            whitening = axes / np.sqrt(variances + ridge * variances.mean())

            def embed(images, prepare=prepare, pca=pca, whitening=whitening):
                return pca.transform(prepare(images))[:, : len(whitening)] @ whitening

            candidates[prepare.__name__, size, ridge] = embed
    return candidates


def convolutional(
    train: Dataset,
    augmentation: Augmentation,
    seconds: float,
    factor: str | None = None,
    *,
    standardised: bool = True,
) -> Embedding:
    """Three strided convolutions, on images that are each ``standardised`` or all scaled alike."""
    torch.manual_seed(0)
    channels = as_tensor(train.images[:2]).shape[1]
    blocks = [
        nn.Sequential(nn.Conv2d(a, b, 3, stride=2, padding=1), nn.BatchNorm2d(b), nn.ReLU())
        for a, b in itertools.pairwise((channels, 32, 64, 96))
    ]
    scaling = nn.InstanceNorm2d(channels) if standardised else nn.BatchNorm2d(channels)
    net = nn.Sequential(scaling, *blocks, nn.Flatten(), nn.Dropout(0.3))
    net.append(nn.Linear(net(as_tensor(train.images[:2])).shape[1], 256))
    return contrastive(net, train, augmentation, seconds, factor)


def as_tensor(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images.reshape(*images.shape[:3], -1) / 255.0).float().movedim(3, 1)


def contrastive(
    net: nn.Module,
    train: Dataset,
    augmentation: Augmentation,
    seconds: float,
    factor: str | None = None,
    *,
    batch_size: int = 128,
) -> Embedding:
    """Train a net under a supervised contrastive loss for a set processor time.

    Like our models, it multiplies in bfloat16 where the processor can.
    """
    net.to(memory_format=torch.channels_last)  # Up to a third more steps.
    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    images, subjects = as_tensor(train.images), subject_numbers(train, factor)
    factors = make_factors(label_table(subjects, len(train), "subject"), {}, len(train))
    sampler = BatchSampler(np.arange(len(train)), [*factors.values()], batch_size)
    optimizer, loss = torch.optim.AdamW(net.parameters(), weight_decay=0.05), SupConLoss(0.1)

    start = time.process_time()
    while (done := (time.process_time() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = 3e-3 * min(done / 0.1, (1 + np.cos(np.pi * done)) / 2)
        rows = sampler.draw(rng)
        batch = augmentation.apply(augmentation.flip(images[rows], generator)[0], generator)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=has_bfloat16(batch.device)):
            embedded = net(batch)
        loss(embedded.float(), torch.from_numpy(subjects[rows])).backward()
        optimizer.step()
    net.eval().requires_grad_(False)
    return lambda images: torch.cat([*map(net, as_tensor(images).split(128))]).numpy()
