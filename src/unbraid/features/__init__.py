"""First layers: inputs to visible units and back."""

from typing import Any

from torch import nn

from unbraid.errors import InputError
from unbraid.features.conv import Convolutional
from unbraid.features.layer import FirstLayer
from unbraid.features.module import OwnModule
from unbraid.features.omp import PooledDictionary
from unbraid.features.painter import Commission, Painter
from unbraid.features.pixels import PrincipalPixels, RawPixels
from unbraid.features.pretrained import Pretrained
from unbraid.features.tiles import TileRBM

_KINDS: dict[str, type[FirstLayer]] = {
    layer.kind: layer
    for layer in (PrincipalPixels, RawPixels, TileRBM, PooledDictionary, Convolutional, Pretrained)
}


def build_layer(kind: str, config: dict[str, Any], module: nn.Module | None = None) -> FirstLayer:
    """An unfitted layer of the same shape as the one whose ``kind`` and ``config()`` these are.

    ``module`` supplies the code of a user's own layer, which is never stored.
    """
    if kind != OwnModule.kind:
        if module is not None:
            raise InputError(f"This model's first layer is {kind!r}. Leave features out.")
        return _KINDS[kind](**config)
    if not isinstance(module, nn.Module):
        raise InputError(
            "This model's first layer is your own torch module, whose weights are stored but not "
            "its code. Open it from Python, with unbraid.load(path, features=module)."
        )
    return OwnModule(module, **config)


__all__ = [
    "Commission",
    "Convolutional",
    "FirstLayer",
    "OwnModule",
    "Painter",
    "PooledDictionary",
    "Pretrained",
    "PrincipalPixels",
    "RawPixels",
    "TileRBM",
    "build_layer",
]
