"""Joins descriptors of the picture to the subject's code."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional


class Joining(nn.Module):
    """One descriptor takes over a few ``axes`` of the code, of those that it had least use for."""

    axes: Tensor
    mean: Tensor
    weights: Tensor  # from the descriptor to the axes
    ratio: Tensor  # of the descriptor's length to the code's

    def __init__(self, size: int, rank: int, n_features: int) -> None:
        super().__init__()
        shapes = {
            "axes": (size, rank),
            "mean": (n_features,),
            "weights": (n_features, rank),
            "ratio": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    @property
    def rank(self) -> int:
        return self.axes.shape[1]

    def forward(self, described: Tensor) -> Tensor:
        """The descriptor's place on the axes, at unit length."""
        return functional.normalize((described - self.mean) @ self.weights)


def own_part(code: Tensor, joinings: Iterable[Joining]) -> Tensor:
    """What comes from the machine."""
    for each in joinings:
        code = code - code @ each.axes @ each.axes.T
    return code


def joined_code(code: Tensor, places: dict[Joining, Tensor]) -> Tensor:
    """A cosine of the result is a weighted mean of the parts' own cosines."""
    own = own_part(code, places)
    length: Tensor = own.norm(dim=1, keepdim=True)
    return own + length * sum(each.ratio * place @ each.axes.T for each, place in places.items())
