"""First layers: inputs to visible units and back."""

from typing import Any

from unbraid.features.layer import FirstLayer
from unbraid.features.pixels import PrincipalPixels, RawPixels

_KINDS: dict[str, type[FirstLayer]] = {layer.kind: layer for layer in (PrincipalPixels, RawPixels)}


def build_layer(kind: str, config: dict[str, Any]) -> FirstLayer:
    """An unfitted layer of the same shape as the one whose ``kind`` and ``config()`` these are."""
    return _KINDS[kind](**config)


__all__ = ["FirstLayer", "PrincipalPixels", "RawPixels", "build_layer"]
