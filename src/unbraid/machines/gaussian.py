"""A three-way machine with Gaussian subject units, which is fitted without gradients.

With visible units v, subject units z, and one unit c_k for each value of each other factor:

    E(v, z, c) = ½ (v − μ_c)ᵀ Σ⁻¹ (v − μ_c) + ½ ‖z − W_cᵀ (v − μ_c)‖²
    μ_c = m_0 + Σ_k c_k m_k        W_c = A_0 + Σ_k c_k A_k

The term in z, v and c is Reed et al.'s three-way one. Factors add in it, so a pose and a light need
not have been seen together. Integrating out z leaves a linear discriminant for p(c | v). Without
the A_k, z is that of probabilistic LDA (Ioffe 2006).

Each ridge is worth a fixed number of rows, so it fades as the data grows.
"""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.products import product

_CONDITION_RIDGE, _SUBJECT_RIDGE, _GATE_RIDGE = 1.0, 4.0, 2.5  # in rows for each visible unit
_SWEEPS = 4  # of Gauss-Seidel over the factors. One is exact for a single factor.
_PRIOR_SUBJECTS = 50  # New subjects differ in directions that a few dozen have not shown.


class Solved(nn.Module):
    """Weights that are not trained. Stored ones bring their own shapes."""

    def __init__(self, **weights: Tensor | None) -> None:
        super().__init__()
        for name, each in weights.items():
            self.register_buffer(name, torch.empty(0) if each is None else each.contiguous())

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        for name in self._buffers:
            setattr(self, name, torch.empty_like(state[prefix + name]))
        super()._load_from_state_dict(state, prefix, *others)


class Affine(Solved):
    weights: Tensor
    bias: Tensor

    def __init__(self, weights: Tensor | None = None, bias: Tensor | None = None) -> None:
        super().__init__(weights=weights, bias=bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return product(inputs, self.weights, self.bias)

    @classmethod
    def regression(cls, inputs: Tensor, targets: Tensor) -> Self:
        """Least squares, with a ridge that only settles the directions which no input takes."""
        centred = inputs - inputs.mean(0)
        axes = whitening(centred, 1e-3)
        weights = axes @ (centred @ axes).T @ targets / len(inputs)
        return cls(weights, targets.mean(0) - inputs.mean(0) @ weights)


class GaussianUnits(Solved):
    """``forward`` gives E[z | v, c]. ``conditions`` are indicators, or their probabilities."""

    means: Tensor  # (1 + K, D): m_0 and the m_k
    loadings: Tensor  # (1 + K, D, R): A_0 and the A_k

    def __init__(self, means: Tensor | None = None, loadings: Tensor | None = None) -> None:
        super().__init__(means=means, loadings=loadings)

    def forward(self, visible: Tensor, conditions: Tensor) -> Tensor:
        gates = torch.cat([torch.ones_like(visible[:, :1]), conditions], dim=1)
        each = product(visible - gates @ self.means, self.loadings.transpose(0, 1).flatten(1))
        return torch.bmm(gates[:, None], each.view(-1, *self.loadings.shape[::2]))[:, 0]

    @classmethod
    def fit(
        cls,
        visible: Tensor,
        factors: list[Tensor],
        subjects: Tensor,
        rank: int,
        flattening: float,
        *,
        whitens: bool = True,
    ) -> Self:
        """Each of ``factors`` is (N, values), one-hot. ``subjects`` are numbered from 0.

        Axes are scaled by their variance to the power −``flattening``. Units that were trained on
        these subjects have them by heart, so nothing ``whitens`` them by their spread.
        """
        conditions = torch.cat([visible[:, :0], *factors], dim=1)
        means = condition_means(visible, conditions, subjects)
        centred = visible - means[0] - conditions @ means[1:]
        within = centred - group_means(centred, subjects)[subjects]
        axes = torch.eye(visible.shape[1]).to(visible)
        if whitens:
            axes = whitening(within, _SUBJECT_RIDGE * _crowding(within))
        unit = functional.normalize(white := product(centred, axes))
        turn, between = subject_axes(unit, subjects, rank)
        reliability = between / (unit @ turn).square().mean(0).clamp(min=1e-12)
        shared = turn * reliability.clamp(max=1) * between**-flattening
        gated = gates(white, factors, _errors(white @ shared, conditions, subjects))
        return cls(means, axes @ torch.cat([shared[None], gated]))


def whitening(residuals: Tensor, ridge: float) -> Tensor:
    """(D, D) axes that give the residuals unit variance, but for ``ridge`` times its mean."""
    root = _root(residuals, ridge)
    axes: Tensor = torch.linalg.solve_triangular(root.T, torch.eye(len(root)).to(root), upper=True)
    return axes.to(residuals)


def group_means(rows: Tensor, groups: Tensor, count: int = 0) -> Tensor:
    """Zero for a group with no rows."""
    sizes = groups.bincount(minlength=count)
    sums = rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, groups, rows)
    return sums / sizes.clamp(min=1)[:, None]


def discriminant(means: Tensor, residuals: Tensor) -> Affine:
    """log p(c | v), up to a constant, for equally likely values with these means."""
    root, centre = _root(residuals, _CONDITION_RIDGE * _crowding(residuals)), means.mean(0)
    weights = torch.cholesky_solve((means - centre).T.to(root), root).to(means)
    return Affine(weights, -((means + centre).T * weights).sum(0) / 2)


def condition_means(visible: Tensor, conditions: Tensor, subjects: Tensor) -> Tensor:
    """m_0 and the m_k, from differences within subjects: a trait of the subjects is no shift."""
    v, c = (each - group_means(each, subjects)[subjects] for each in (visible, conditions))
    shifts = torch.linalg.solve(c.T @ c + 0.01 * torch.eye(c.shape[1]).to(c), c.T @ v)
    return torch.cat([(visible - conditions @ shifts).mean(0, keepdim=True), shifts])


def subject_axes(rows: Tensor, subjects: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The orthonormal axes along which subjects differ most, and the variance on each."""
    means, share = group_means(rows, subjects), 1 / (1 + _PRIOR_SUBJECTS / (subjects.max() + 1))
    between = (_moments(rows) / len(rows)).lerp(means.T @ means / len(means), share.to(rows))
    variances, axes = torch.linalg.eigh(between.double())
    return axes.flip(1)[:, :rank].to(rows), variances.flip(0)[:rank].clamp(min=1e-12).to(rows)


def gates(white: Tensor, factors: list[Tensor], errors: Tensor, sweeps: int = _SWEEPS) -> Tensor:
    """The A_k, (K, D, R), that lower ‖errors − Σ_k c_k A_kᵀ v‖² + λ Σ_k ‖A_k‖²."""
    members = [torch.where(column > 0)[0] for factor in factors for column in factor.T]
    size = white.shape[1]
    ridge = (_GATE_RIDGE * size * white.square().mean() + 1e-12) * torch.eye(size).to(white)
    parts = [white[rows] for rows in members]
    roots = [torch.linalg.cholesky(_moments(part) + ridge) for part in parts]
    found, left = white.new_zeros(len(members), size, errors.shape[1]), errors.clone()
    for _ in range(sweeps if len(factors) > 1 else 1):
        for k, (rows, part, root) in enumerate(zip(members, parts, roots, strict=True)):
            targets = product(part, found[k], left[rows])
            found[k] = torch.cholesky_solve(product(targets.T, part).T, root)
            left[rows] = targets - product(part, found[k])
    return found


def _errors(units: Tensor, conditions: Tensor, subjects: Tensor) -> Tensor:
    """From each row to its subject's mean in other conditions; zero if it was seen in no other."""
    keys = torch.cat([subjects[:, None], conditions.long()], dim=1)
    cells = keys.unique(dim=0, return_inverse=True)[1]
    counted = torch.cat([torch.ones_like(units[:, :1]), units], dim=1)
    whole, own = ((group_means(counted, g) * g.bincount()[:, None])[g] for g in (subjects, cells))
    count, total = (whole - own).tensor_split([1], dim=1)
    return (total / count.clamp(min=1) - units) * (count > 0.5)


def _root(residuals: Tensor, ridge: float) -> Tensor:
    """The Cholesky factor of their covariance, in float64."""
    covariance = _moments(residuals).double().div_(len(residuals))
    covariance.diagonal().add_(ridge * covariance.diagonal().mean() + 1e-12)
    root: Tensor = torch.linalg.cholesky(covariance)
    return root


def _moments(rows: Tensor) -> Tensor:
    return product(rows.T, rows)


def _crowding(rows: Tensor) -> float:
    return rows.shape[1] / len(rows)
