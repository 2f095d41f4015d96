"""Joins a fixed descriptor of the picture to the subject's code."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Joining(nn.Module):
    """The code keeps its main ``axes``, and the descriptor fills the directions that are left.

    A cosine of the result is a weighted mean of the two parts' own cosines.
    """

    axes: Tensor
    mean: Tensor
    weights: Tensor  # from the descriptor, into the directions at right angles to the axes
    ratio: Tensor  # of the descriptor's length to the code's

    def __init__(self, size: int, rank: int, n_features: int) -> None:
        super().__init__()
        shapes = {
            "axes": (size, rank),
            "mean": (n_features,),
            "weights": (n_features, size),
            "ratio": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    def forward(self, code: Tensor, descriptor: Tensor) -> Tensor:
        own, added = self.own(code), functional.normalize((descriptor - self.mean) @ self.weights)
        return own + self.ratio * own.norm(dim=1, keepdim=True) * added  # type: ignore[no-any-return]

    def own(self, code: Tensor) -> Tensor:
        """The part that comes from the machine."""
        return code @ self.axes @ self.axes.T
