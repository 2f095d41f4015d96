"""Grids of captioned pictures, as data that a page and a figure can both show."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Inputs
from unbraid.errors import InputError, check_count
from unbraid.estimators import Disentangler, Matcher
from unbraid.training.supervision import FREE_GROUP

Pixels: TypeAlias = NDArray[np.uint8]
Mark: TypeAlias = Literal["", "real", "right", "wrong", "suspect"]
_MORPHLETS_ACROSS = 12


class Tile(NamedTuple):
    """One place in a grid. ``real`` marks a photograph among drawings."""

    pixels: Pixels | None = None
    caption: Sequence[str] = ()  # its lines
    mark: Mark = ""


class Grid(NamedTuple):
    """Rows of equally many tiles, with any headings."""

    title: str
    tiles: list[list[Tile]]
    columns: Sequence[str] = ()
    rows: Sequence[str] = ()
    inches: tuple[float, float] = (1.0, 1.0)  # of each tile in a figure


def in_rows(tiles: list[Tile], across: int) -> list[list[Tile]]:
    width = min(across, len(tiles))
    padded = [*tiles, *[Tile()] * (-len(tiles) % width)]
    return [padded[start : start + width] for start in range(0, len(padded), width)]


def swap_grid(
    model: Disentangler,
    sources: Inputs,
    donors: Inputs,
    factors: Sequence[str],
    headings: Sequence[str] = (),
    source_headings: Sequence[str] = (),
) -> Grid:
    """Sources along the top, donors down the side, and each source with each donor's factors."""
    to_bytes, sources = model.input_format_.to_bytes, model.as_array(sources)
    tiles = [[Tile(), *(Tile(pixels, mark="real") for pixels in to_bytes(sources))]]
    for donor in model.as_array(donors):
        drawn = to_bytes(model.swap(sources, donor[None], factors))
        tiles.append([Tile(to_bytes(donor), mark="real"), *map(Tile, drawn)])
    names = " and ".join("unlabelled traits" if name == FREE_GROUP else name for name in factors)
    tops, sides = (["", *each] if each else () for each in (source_headings, headings))
    return Grid(f"The top row, redrawn with the {names} of the left column", tiles, tops, sides)


def morphlet_grid(model: Matcher, count: int = 24, title: str = "") -> Grid:
    """The strongest pairs of filters: each one for the first image above its partner."""
    if not (model.input_format_.is_picture and model.output_format_.is_picture):
        raise InputError("This Matcher's inputs are not pictures, so its filters cannot be drawn.")
    count = check_count("count", count)
    sides = [(127.5 * (side[:count] + 1)).astype(np.uint8) for side in model.morphlets()]
    blocks = zip(*(in_rows([*map(Tile, side)], _MORPHLETS_ACROSS) for side in sides), strict=True)
    tiles = [row for block in blocks for row in block]
    return Grid(title, tiles, rows=["first", "second"] * (len(tiles) // 2))
