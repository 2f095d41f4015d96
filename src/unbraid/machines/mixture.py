"""Gaussian visible units, under one softmax gate and Gaussian hidden units.

    p(x) = Σ_k π_k N(x; μ_k, W Wᵀ + diag ψ)

Any part of ``x`` has a density of the same form, so what is missing has an exact posterior.
"""

import math
from collections.abc import Iterator
from typing import Self

import torch
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor

from unbraid.machines.gaussian import Solved
from unbraid.products import product

_MAX_GATES, _ROWS_PER_GATE, _MAX_FACTORS = 32, 40, 48
_LEAST_ROWS = 5  # The mean of fewer would be a copy of them.
_ROUNDS, _CLUSTERINGS = 6, 8
_LEAST_NOISE = 0.02  # of the mean variance
_MAX_NUMBERS = 1 << 23  # held at once


class Mixture(Solved):
    """Rows are (N, D), with NaN for what is missing."""

    log_shares: Tensor  # (K,)
    means: Tensor  # (K, D)
    factors: Tensor  # (D, F): W
    noise: Tensor  # (D,): ψ

    def __init__(self, **weights: Tensor) -> None:
        super().__init__(**dict.fromkeys(("log_shares", "means", "factors", "noise")) | weights)

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        """It alternates between filling the gaps and fitting the filled rows."""
        self, gaps = cls(), rows.isnan()
        filled = rows.where(~gaps, rows.nanmean(0).nan_to_num())
        count = min(1 + len(rows) // _ROWS_PER_GATE, _MAX_GATES)
        self.means = torch.tensor(kmeans_plusplus(filled.numpy(), count, random_state=0)[0])
        self.noise = torch.ones_like(rows[0])
        for _ in range(_ROUNDS if gaps.any() else 2):
            self._solve(filled, ~gaps)
            filled = self.fill(rows)
        return self

    def log_density(self, rows: Tensor) -> Tensor:
        """Of what is known of each row."""
        return torch.cat([self._infer(part)[0].logsumexp(1) for part in self._parts(rows)])

    def fill(self, rows: Tensor) -> Tensor:
        """With each gap's posterior mean."""
        filled, partial = rows.clone(), torch.where(rows.isnan().any(1))[0]
        for part in self._parts(partial) if len(partial) else ():
            joint, hidden = self._infer(own := rows[part])
            gates = joint.softmax(1)
            expected = gates @ self.means + (gates[..., None] * hidden).sum(1) @ self.factors.T
            filled[part] = own.where(~own.isnan(), expected)
        return filled

    def sample(self, count: int, generator: Generator, *, noisy: bool = True) -> Tensor:
        gates = torch.multinomial(self.log_shares.exp(), count, True, generator=generator)
        hidden, noise = (
            self.means.new_empty(count, size).normal_(generator=generator)
            for size in self.factors.T.shape
        )
        return self.means[gates] + hidden @ self.factors.T + noisy * self.noise.sqrt() * noise

    def _parts(self, rows: Tensor) -> Iterator[Tensor]:
        size = self.means.shape[1] * (len(self.means) + self.factors.shape[1])
        yield from rows.split(1 + _MAX_NUMBERS // size)

    def _infer(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For each gate: log p(known, k), (N, K), and the hidden units' mean, (N, K, F)."""
        known, count = ~rows.isnan(), self.factors.shape[1]
        offsets = (rows[:, None] - self.means).where(known[:, None], 0)
        seen = self.factors * (known if rows.isnan().any() else known[:1])[..., None]
        precision = (seen.mT / self.noise) @ seen + torch.eye(count)
        drives = (offsets / self.noise) @ self.factors
        hidden = torch.linalg.solve(precision, drives.mT).mT
        squares = (offsets.square() / self.noise).sum(2) - (drives * hidden).sum(2)
        volume = precision.logdet() + (known * (2 * math.pi * self.noise).log()).sum(1)
        return self.log_shares - (squares + volume[:, None]) / 2, hidden

    def _solve(self, rows: Tensor, known: Tensor) -> None:
        """In units of the noise: k-means, and probabilistic PCA (Tipping and Bishop 1999)."""
        unit = self.noise.sqrt()
        rows, means, floor = rows / unit, self.means / unit, _LEAST_NOISE * rows.var(0).mean()
        for _ in range(_CLUSTERINGS):
            nearest = _nearest(rows, means)
            counts = nearest.bincount(minlength=len(means))
            sums = torch.zeros_like(means).index_add_(0, nearest, rows)
            kept = counts >= counts.max().clamp(max=_LEAST_ROWS)
            means = (sums + rows.mean(0))[kept] / (counts[kept, None] + 1)
        rest, width = rows - means[_nearest(rows, means)], rows.shape[1]
        count = min(_MAX_FACTORS, math.ceil(width / 2), math.ceil(len(rows) / 4))
        found = randomized_svd(rest.numpy(), count, n_iter=2, random_state=0)
        variances = torch.tensor(found[1]).square() / len(rows)
        left = (rest.square().mean(0).sum() - variances.sum()) / max(width - count, 1)
        factors = torch.tensor(found[2]).T * (variances - left).clamp(min=0).sqrt()
        # A filled gap has no noise of its own.
        own = (rest.square() * known).sum(0) / known.sum(0).clamp(min=1) - factors.square().sum(1)
        self.noise = (own * self.noise).clamp(min=floor + 1e-12)
        self.log_shares = (counts[kept] / counts[kept].sum()).log()
        self.means, self.factors = means * unit, (factors * unit[:, None]).contiguous()


def _nearest(rows: Tensor, means: Tensor) -> Tensor:
    return product(rows, means.T, -means.square().sum(1) / 2).argmax(1)
