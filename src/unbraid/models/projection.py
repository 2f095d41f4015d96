"""A fixed map of low rank, from a group's posterior to its code."""

import torch
from torch import Tensor, nn

_PLAIN, _DOUBTFUL = 0.3, 0.5  # distances from a centre, as shares of that to the next centre


class Projection(nn.Module):
    """A code keeps the posterior's width, but varies only along ``axes``, which are orthonormal.

    A place that is plainly one value's is moved onto that value's centre, since all that it says
    beyond the value is about other factors. Places in doubt stay as they are.
    """

    mean: Tensor
    axes: Tensor
    scales: Tensor
    offset: Tensor  # at right angles to the axes
    regression: Tensor  # of the posterior on the code's place along the axes
    centres: Tensor
    spacings: Tensor  # from each centre to the nearest other

    def __init__(self, size: int, rank: int, n_centres: int) -> None:
        super().__init__()
        shapes = {
            "mean": (size,),
            "axes": (size, rank),
            "scales": (rank,),
            "offset": (size,),
            "regression": (rank, size),
            "centres": (n_centres, rank),
            "spacings": (n_centres,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    @property
    def shape(self) -> tuple[int, int]:
        """Its rank, and the number of its centres."""
        return self.axes.shape[1], len(self.centres)

    def forward(self, posterior: Tensor) -> Tensor:
        places = (posterior - self.mean) @ self.axes * self.scales
        if len(self.centres):
            distances = (places[:, None] - self.centres).norm(dim=2) / self.spacings
            pulls = ((_DOUBTFUL - distances) / (_DOUBTFUL - _PLAIN)).clamp(0, 1)
            places = (1 - pulls.sum(1, keepdim=True)) * places + pulls @ self.centres
        return places @ self.axes.T + self.offset

    def restore(self, code: Tensor) -> Tensor:
        """The least-squares estimate of the posterior that gave this code."""
        return code @ self.axes @ self.regression + self.mean
