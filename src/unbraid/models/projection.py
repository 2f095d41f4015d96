"""A fixed affine map of low rank, from a group's posterior to its code."""

import torch
from torch import Tensor, nn


class Projection(nn.Module):
    """A code keeps the posterior's width, but varies only along ``axes``, which are orthonormal."""

    mean: Tensor
    axes: Tensor
    scales: Tensor
    offset: Tensor  # at right angles to the axes
    regression: Tensor  # of the posterior on the code's place along the axes

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        shapes = {
            "mean": (size,),
            "axes": (size, rank),
            "scales": (rank,),
            "offset": (size,),
            "regression": (rank, size),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    @property
    def rank(self) -> int:
        return self.axes.shape[1]

    def forward(self, posterior: Tensor) -> Tensor:
        return ((posterior - self.mean) @ self.axes * self.scales) @ self.axes.T + self.offset

    def restore(self, code: Tensor) -> Tensor:
        """The least-squares estimate of the posterior that gave this code."""
        return code @ self.axes @ self.regression + self.mean
