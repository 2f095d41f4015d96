"""The joint three-way Boltzmann machine of Susskind et al. 2011. Equation numbers are theirs.

Axes: N rows, I and J visible units of the two images, K hidden units, F factors.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from unbraid.machines.units import BINARY, VISIBLE_UNITS, softplus_sum, widened
from unbraid.products import product

_GAUSSIAN = VISIBLE_UNITS["gaussian"]
# Both make a machine start near "y is like x", from which it generalises better.
_HIDDEN_FILTER_SPREAD = 0.01
_SHARED_START = 0.7


class Images(NamedTuple):
    """Pairs with their filter responses, which every conditional needs."""

    x: Tensor  # (N, I)
    y: Tensor  # (N, J)
    x_responses: Tensor  # (N, F): x V
    y_responses: Tensor  # (N, F): y W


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
        for filters, least in ((self.V, 0), (self.W, 0), (self.U, 1)):
            # Several times faster than norm(dim=0).
            filters.mul_(filters.square().sum(0).clamp(min=least).rsqrt())

    def energy(self, x: Tensor, y: Tensor, h: Tensor) -> Tensor:
        """Eq. 2, (N,)."""
        match = (self._products(x, y) * self.gates(h)).sum(1)  # Eq. 1
        bias = (h.view(len(h), -1, len(self.u)) @ self.u).sum(1)
        return self.x_containment(x) + self.y_containment(y) - match - bias

    def x_containment(self, x: Tensor) -> Tensor:
        return (x - self.v).square().sum(1) / 2

    def y_containment(self, y: Tensor) -> Tensor:
        return (y - self.y_bias).square().sum(1) / 2

    def respond(self, x: Tensor, y: Tensor) -> Images:
        return Images(x, y, product(x, self.x_filters), product(y, self.y_filters))

    def hidden_input(self, products: Tensor) -> Tensor:
        """The argument of σ in Eq. 5, (..., K), from (..., F) products of filter responses."""
        # Each order of the images gets a row of its own, since they share U and u.
        total = product(products.reshape(-1, self.U.shape[1]), self.U.T, self.u)
        return total.view(*products.shape[:-1], -1)

    def hidden_mean(self, x: Tensor, y: Tensor) -> Tensor:
        """Eq. 5, with the sigmoid that it lacks: P(h = 1 | x, y), (N, K)."""
        return BINARY.mean(self.hidden_input(self._products(x, y)))

    def gates(self, h: Tensor) -> Tensor:
        """(N, F): the hidden units' filter responses."""
        return product((h - self.offset).view(-1, len(self.u)), self.U).view(len(h), -1)

    def x_mean(self, y: Tensor, h: Tensor) -> Tensor:
        """Eq. 6: E[x | y, h], (N, I)."""
        return self._x_mean(product(y, self.y_filters) * self.gates(h))

    def y_mean(self, x: Tensor, h: Tensor) -> Tensor:
        """Eq. 7: E[y | x, h], (N, J)."""
        return self._y_mean(product(x, self.x_filters) * self.gates(h))

    def affinity(self, products: Tensor) -> Tensor:
        """G, the terms of Eq. 10 that summing out ``h`` gives, from (..., F) filter products."""
        return self.summed_out(self.hidden_input(products))

    def summed_out(self, total_input: Tensor) -> Tensor:
        """G, from the hidden units' (..., K) total input."""
        total_input = widened(total_input)
        n_orders = total_input.shape[-1] // len(self.u)
        three_way = total_input.sum(-1) - n_orders * self.u.sum()
        return softplus_sum(total_input) - self.offset * three_way

    def free_energy(self, x: Tensor, y: Tensor) -> Tensor:
        """``−log P(x, y) − log Z``: Eq. 10 without its sign, (N,)."""
        return self.x_containment(x) + self.y_containment(y) - self.affinity(self._products(x, y))

    @torch.no_grad()
    def gibbs_sweep(
        self, x: Tensor, y: Tensor, generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Algorithm 1's step: draw ``h``, then the two images in random order."""
        return self.redraw(self.respond(x, y), generator)[:2]

    @torch.no_grad()
    def redraw(self, images: Images, generator: Generator | None = None) -> Images:
        """`gibbs_sweep`, from responses and to responses, so that none is computed twice."""
        x, y, x_responses, y_responses = images
        h = BINARY.sample(BINARY.mean(self.hidden_input(x_responses * y_responses)), generator)
        gates = self.gates(h)
        for side in "xy" if torch.rand((), generator=generator, device=x.device) < 0.5 else "yx":
            if side == "x":
                x = _GAUSSIAN.sample(self._x_mean(y_responses * gates), generator)
                x_responses = product(x, self.x_filters)
            else:
                y = _GAUSSIAN.sample(self._y_mean(x_responses * gates), generator)
                y_responses = product(y, self.y_filters)
        return Images(x, y, x_responses, y_responses)

    def _products(self, x: Tensor, y: Tensor) -> Tensor:
        return product(x, self.x_filters) * product(y, self.y_filters)

    def _x_mean(self, gated: Tensor) -> Tensor:
        return product(gated, self.x_filters.T, self.v)

    def _y_mean(self, gated: Tensor) -> Tensor:
        return product(gated, self.y_filters.T, self.y_bias)
