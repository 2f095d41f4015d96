"""Grids of pictures with headings, as Matplotlib figures."""

import io
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from unbraid.catalogue import Gallery, Hits
from unbraid.data import Dataset, InputFormat
from unbraid.errors import InputError
from unbraid.evaluation.examples import spread
from unbraid.evaluation.grids import Grid, Pixels, Tile, in_rows

_CONTACTS, _CONTACTS_ACROSS = 40, 10
_CAPTION_LENGTH, _CAPTION_LINES, _LINE_INCHES = 16, 4, 0.14
_HEADING_LENGTH = 14
_FRAMES: dict[str, dict[str, object]] = {
    "real": {"color": "black"},
    "right": {"color": "tab:green", "linewidth": 3},
    "wrong": {"color": "tab:red", "linewidth": 3, "linestyle": ":"},
    "suspect": {"color": "tab:orange", "linewidth": 4},
}


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def __init__(self, inches: tuple[float, float]) -> None:
        super().__init__(inches, layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def draw_grid(grid: Grid) -> Figure:
    """Headings and captions are shown as plain text, and marks as frames."""
    tiles = grid.tiles
    lines = max(len(tile.caption) for row in tiles for tile in row)
    width = (len(tiles[0]) + bool(grid.rows)) * (grid.inches[0] + 0.1 * bool(lines))
    title = wrapped(grid.title, max(_HEADING_LENGTH, int(10 * width)))
    columns = [wrapped(heading, _HEADING_LENGTH) for heading in grid.columns]
    above = title.count("\n") + max((heading.count("\n") for heading in columns), default=0)
    height = len(tiles) * (grid.inches[1] + _LINE_INCHES * lines) + 0.4 + 0.18 * above
    figure = NotebookFigure((width, height))
    axes = figure.subplots(len(tiles), len(tiles[0]), squeeze=False)
    for (row, column), cell in np.ndenumerate(axes):
        pixels, caption, mark = tiles[row][column]
        cell.set(xticks=[], yticks=[], frame_on=bool(mark))
        cell.spines[:].set(**_FRAMES.get(mark, {}))
        lines_shown = (shortened(line, int(_CAPTION_LENGTH * grid.inches[0])) for line in caption)
        cell.set_xlabel("\n".join(lines_shown), fontsize=7, parse_math=False)
        if pixels is not None:
            cell.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="lanczos")
    for cell, heading in zip(axes[0], columns, strict=False):
        cell.set_title(heading, fontsize=9, parse_math=False)
    for cell, heading in zip(axes[:, 0], grid.rows, strict=False):
        cell.set_ylabel(
            wrapped(heading, _HEADING_LENGTH),
            fontsize=9,
            rotation=0,
            ha="right",
            va="center",
            parse_math=False,
        )
    if grid.title:
        figure.suptitle(title, fontsize=11, parse_math=False)
    return figure


def sheet(
    grid: Sequence[Sequence[Pixels | None]],
    columns: Sequence[object] = (),
    rows: Sequence[object] = (),
    title: str = "",
) -> Figure:
    """Rows of 8-bit pictures, with None for a gap."""
    tiles = [[Tile(pixels) for pixels in row] for row in grid]
    return draw_grid(Grid(title, tiles, [*map(str, columns)], [*map(str, rows)]))


def contact_sheet(data: Dataset) -> Figure:
    """Images from all through the data, as they were read, over their labels or else names."""
    chosen = data[spread(len(data), _CONTACTS)]
    if len(chosen.images.shape[1:]) < 2 or chosen.images.shape[3:] not in ((), (1,), (3,)):
        raise InputError("These are not pictures, so there is no sheet to draw.")
    input_format, array = InputFormat.learn(np.concatenate([chosen.images] * 2))
    labels = chosen.labels.iloc[:, :_CAPTION_LINES].astype(object).fillna("?").to_numpy()
    tiles = [
        Tile(pixels, [*map(str, lines)] or [name])
        for pixels, lines, name in zip(
            input_format.to_bytes(array), labels, chosen.names, strict=False
        )
    ]
    return draw_grid(Grid("", in_rows(tiles, _CONTACTS_ACROSS)))


def hit_sheet(
    gallery: Gallery, queries: Sequence[Pixels], names: Sequence[str], hits: Hits
) -> Figure:
    """A row for each query: itself, then its hits. A frame marks those that pass the threshold."""
    tiles = []
    for query, name, found in zip(queries, names, hits, strict=False):
        tiles.append([Tile(query, [name])])
        for hit, pixels in zip(found, gallery.thumbnails(hit.name for hit in found), strict=True):
            tiles[-1].append(
                Tile(pixels, [hit.name, f"{hit.score:.2f}"], "right" if hit.match else "")
            )
    columns = ["query", *map(str, range(1, len(tiles[0])))]
    return draw_grid(Grid("Framed images are matches", tiles, columns))


def printable(text: str) -> str:
    """A file's name, and so a label taken from it, need not be valid text."""
    return text.encode(errors="replace").decode()


def wrapped(text: str, width: int) -> str:
    """In lines of about so many Latin letters. Those of Asia's scripts are up to twice as wide."""
    text = printable(text)
    n_wide = sum(letter >= "\N{DEVANAGARI SIGN INVERTED CANDRABINDU}" for letter in text)
    width = width * len(text) // (len(text) + n_wide) if text else width
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


def shortened(name: str, length: int) -> str:
    name = printable(name)
    return name if len(name) <= length else f"…{name[1 - length :]}"
