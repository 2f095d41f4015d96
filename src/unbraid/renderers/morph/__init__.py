"""The morph: a renderer that moves the picture's own pixels."""

from unbraid.renderers.morph.renderer import Morph

__all__ = ["Morph"]
