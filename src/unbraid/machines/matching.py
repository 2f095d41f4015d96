"""The joint three-way Boltzmann machine of Susskind et al. 2011. Equation numbers are theirs.

Axes: N rows, I and J visible units of the two images, K hidden units, F factors.
"""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from unbraid.machines.units import BINARY, VISIBLE_UNITS

_GAUSSIAN = VISIBLE_UNITS["gaussian"]
# Both make a machine start near "y is like x", from which it generalises better.
_HIDDEN_FILTER_SPREAD = 0.01
_SHARED_START = 0.7


class MatchingMachine(nn.Module):
    """Gaussian images ``x`` and ``y``, and binary hidden units ``h`` that say how they relate.

    ``−E = Σ_f (x V)_f (y W)_f ((h − offset) U)_f + u · h − ½|x − v|² − ½|y − w|²``

    With ``offset`` 0 this is Eq. 2. In a ``symmetric`` machine the second half of the factors and
    hidden units is the first half again, with the images in each other's place.
    """

    def __init__(
        self,
        n_x: int,
        n_y: int,
        n_hidden: int,
        n_factors: int,
        *,
        symmetric: bool = False,
        offset: float = 0.0,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        if symmetric and (n_x != n_y or n_hidden % 2 or n_factors % 2):
            raise ValueError(
                "A symmetric machine needs n_x = n_y, and even n_hidden and n_factors."
            )
        self.n_hidden, self.n_factors = n_hidden, n_factors
        self.symmetric = symmetric
        self.offset = offset
        if symmetric:
            n_hidden, n_factors = n_hidden // 2, n_factors // 2
        V, W, U = (torch.randn(n, n_factors, generator=generator) for n in (n_x, n_y, n_hidden))
        self.V = nn.Parameter(V)
        self.W = nn.Parameter(W.lerp(V, _SHARED_START) if n_x == n_y else W)
        self.U = nn.Parameter(_HIDDEN_FILTER_SPREAD * U)
        self.u = nn.Parameter(torch.zeros(n_hidden))
        self.v = nn.Parameter(torch.zeros(n_x))
        self.w = nn.Parameter(torch.zeros(0 if symmetric else n_y))
        self.renormalise()

    @property
    def x_filters(self) -> Tensor:
        """(I, F)."""
        return torch.cat([self.V, self.W], dim=1) if self.symmetric else self.V

    @property
    def y_filters(self) -> Tensor:
        """(J, F)."""
        return torch.cat([self.W, self.V], dim=1) if self.symmetric else self.W

    @property
    def y_bias(self) -> Tensor:
        return self.v if self.symmetric else self.w

    @torch.no_grad()
    def renormalise(self) -> None:
        """Bring the image filters to length one, and any longer hidden filter down to it."""
        self.V.div_(self.V.norm(dim=0))
        self.W.div_(self.W.norm(dim=0))
        self.U.div_(self.U.norm(dim=0).clamp(min=1))

    def energy(self, x: Tensor, y: Tensor, h: Tensor) -> Tensor:
        """Eq. 2, (N,)."""
        match = ((x @ self.x_filters) * (y @ self.y_filters) * self._gates(h)).sum(1)  # Eq. 1
        bias = (h.view(len(h), -1, len(self.u)) @ self.u).sum(1)
        return self.x_containment(x) + self.y_containment(y) - match - bias

    def x_containment(self, x: Tensor) -> Tensor:
        return (x - self.v).square().sum(1) / 2

    def y_containment(self, y: Tensor) -> Tensor:
        return (y - self.y_bias).square().sum(1) / 2

    def hidden_mean(self, x: Tensor, y: Tensor) -> Tensor:
        """Eq. 5, with the sigmoid that it lacks: P(h = 1 | x, y), (N, K)."""
        products = self._by_order((x @ self.x_filters) * (y @ self.y_filters))
        return BINARY.mean(functional.linear(products, self.U, self.u)).flatten(1)

    def x_mean(self, y: Tensor, h: Tensor) -> Tensor:
        """Eq. 6: E[x | y, h], (N, I)."""
        return self.v + ((y @ self.y_filters) * self._gates(h)) @ self.x_filters.T

    def y_mean(self, x: Tensor, h: Tensor) -> Tensor:
        """Eq. 7: E[y | x, h], (N, J)."""
        return self.y_bias + ((x @ self.x_filters) * self._gates(h)) @ self.y_filters.T

    def affinity(self, products: Tensor) -> Tensor:
        """G, the terms of Eq. 10 that summing out ``h`` gives, from (..., F) filter products."""
        total_input = functional.linear(self._by_order(products), self.U, self.u).flatten(-2)
        total = functional.softplus(total_input).sum(-1)
        n_orders = total_input.shape[-1] // len(self.u)
        return total - self.offset * (total_input.sum(-1) - n_orders * self.u.sum())

    def free_energy(self, x: Tensor, y: Tensor) -> Tensor:
        """``−log P(x, y) − log Z``: Eq. 10 without its sign, (N,)."""
        products = (x @ self.x_filters) * (y @ self.y_filters)
        return self.x_containment(x) + self.y_containment(y) - self.affinity(products)

    @torch.no_grad()
    def gibbs_sweep(
        self, x: Tensor, y: Tensor, generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Algorithm 1's step: draw ``h``, then the two images in random order."""
        h = BINARY.sample(self.hidden_mean(x, y), generator)
        if x.new_empty(()).uniform_(generator=generator) < 0.5:
            x = _GAUSSIAN.sample(self.x_mean(y, h), generator)
            return x, _GAUSSIAN.sample(self.y_mean(x, h), generator)
        y = _GAUSSIAN.sample(self.y_mean(x, h), generator)
        return _GAUSSIAN.sample(self.x_mean(y, h), generator), y

    def _gates(self, h: Tensor) -> Tensor:
        """(N, F): the hidden units' filter responses."""
        return ((h - self.offset).view(len(h), -1, len(self.u)) @ self.U).flatten(1)

    def _by_order(self, products: Tensor) -> Tensor:
        """Each order of the images on an axis of its own, since they share ``U`` and ``u``."""
        return products.reshape(*products.shape[:-1], -1, self.U.shape[1])
