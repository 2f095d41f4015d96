"""Renderers: a picture and a change of codes to a new picture."""

from unbraid.renderers.morph import Morph
from unbraid.renderers.painter import Painter
from unbraid.renderers.renderer import Column, Decoder, Examples, Model, Renderer, States

__all__ = ["RENDERERS", "Column", "Decoder", "Examples", "Model", "Renderer", "States"]

RENDERERS: dict[str, type[Renderer]] = {
    renderer.kind: renderer
    for renderer in (
        Morph,
        Painter,
        Decoder,
    )
}
