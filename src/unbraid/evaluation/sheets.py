"""Grids of pictures with headings, as Matplotlib figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from unbraid.data import Dataset, InputFormat
from unbraid.errors import InputError, check_count
from unbraid.estimators import Disentangler, Gallery, Hits, Matcher

Pixels = NDArray[np.uint8]
_CELL_INCHES = 1.0
_MORPHLETS_ACROSS = 12
_CONTACTS, _CONTACTS_ACROSS = 40, 10
_CAPTION_LENGTH, _CAPTION_LINES = 16, 4


def sheet(
    grid: Sequence[Sequence[Pixels | None]],
    columns: Sequence[object] = (),
    rows: Sequence[object] = (),
    title: str = "",
) -> Figure:
    """Rows of 8-bit pictures, with None for a gap. Headings are shown as plain text."""
    size = (_CELL_INCHES * (len(grid[0]) + bool(rows)), _CELL_INCHES * (len(grid) + 0.4))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(grid), len(grid[0]), squeeze=False)
    for (row, column), cell in np.ndenumerate(axes):
        cell.set(xticks=[], yticks=[], frame_on=False)
        if (picture := grid[row][column]) is not None:
            cell.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="lanczos")
    for cell, heading in zip(axes[0], columns, strict=False):
        cell.set_title(str(heading), fontsize=9, parse_math=False)
    for cell, heading in zip(axes[:, 0], rows, strict=False):
        cell.set_ylabel(
            str(heading), fontsize=9, rotation=0, ha="right", va="center", parse_math=False
        )
    if title:
        figure.suptitle(title, fontsize=11, parse_math=False)
    return figure


def contact_sheet(data: Dataset) -> Figure:
    """Images from all through the data, as they were read, over their labels or else names."""
    chosen = data[np.unique(np.linspace(0, len(data) - 1, _CONTACTS).round().astype(int))]
    if len(chosen.images.shape[1:]) < 2 or chosen.images.shape[3:] not in ((), (1,), (3,)):
        raise InputError("These are not pictures, so there is no sheet to draw.")
    input_format, array = InputFormat.learn(np.concatenate([chosen.images] * 2))
    pictures = list(input_format.to_bytes(array[: len(chosen)]))
    figure = sheet(_in_rows(pictures, _CONTACTS_ACROSS))
    columns = list(chosen.labels)[:_CAPTION_LINES]
    figure.set_size_inches(figure.get_size_inches() * (1.1, 1.05 + 0.13 * max(1, len(columns))))
    for row, (name, cell) in enumerate(zip(chosen.names, figure.axes, strict=False)):
        labels = chosen.labels[columns].iloc[row]
        lines = labels.astype(object).where(labels.notna(), "?").tolist() or [name]
        caption = "\n".join(_shortened(str(line)) for line in lines)
        cell.set_xlabel(caption, fontsize=7, parse_math=False)
    return figure


def swap_sheet(
    model: Disentangler,
    sources: Dataset,
    donors: Dataset,
    factors: Sequence[str],
    rows: Sequence[str] = (),
) -> Figure:
    """Sources along the top, donors down the side, and each source with each donor's factors."""
    to_bytes = model.input_format_.to_bytes
    grid: list[list[Pixels | None]] = [[None, *to_bytes(model.as_array(sources))]]
    for row, donor in enumerate(to_bytes(model.as_array(donors))):
        grid.append([donor, *to_bytes(model.swap(sources, donors[row], factors))])
    title = f"The top row, redrawn with the {' and '.join(factors)} of the left column"
    figure = sheet(grid, rows=["", *rows] if rows else (), title=title)
    for index, cell in enumerate(figure.axes):
        if index and (index < len(grid[0]) or index % len(grid[0]) == 0):
            cell.set_frame_on(True)  # Frames mark the real pictures.
    return figure


def morphlet_sheet(model: Matcher, count: int = 24, title: str = "") -> Figure:
    """The strongest pairs of filters: each one for the first image above its partner."""
    if not (model.input_format_.is_picture and model.output_format_.is_picture):
        raise InputError("This Matcher's inputs are not pictures, so its filters cannot be drawn.")
    count = check_count("count", count)
    sides = [list((127.5 * (side[:count] + 1)).astype(np.uint8)) for side in model.morphlets()]
    blocks = zip(*(_in_rows(side, _MORPHLETS_ACROSS) for side in sides), strict=True)
    grid = [row for block in blocks for row in block]
    return sheet(grid, rows=["first", "second"] * (len(grid) // 2), title=title)


def hit_sheet(
    gallery: Gallery, queries: Sequence[Pixels], names: Sequence[str], hits: Hits
) -> Figure:
    """A row for each query: itself, then its hits. A frame marks those that pass the threshold."""
    found = [hits[row] for row in range(len(queries))]
    grid = [
        [query, *gallery.thumbnails(hit.name for hit in row)]
        for query, row in zip(queries, found, strict=True)
    ]
    figure = sheet(grid, ["query", *range(1, len(grid[0]))], title="Framed images are matches")
    figure.set_size_inches(figure.get_size_inches() * (1.1, 1.35) + (0.5, 0.2))
    cells = iter(figure.axes)
    for name, row in zip(names, found, strict=True):
        captions = [(_shortened(hit.name) + f"\n{hit.score:.2f}", hit.match) for hit in row]
        for (caption, match), cell in zip(
            [(_shortened(name), None), *captions], cells, strict=False
        ):
            cell.set_xlabel(caption, fontsize=7, parse_math=False)
            cell.set_frame_on(bool(match))
            cell.spines[:].set(color="tab:green", linewidth=3)
    return figure


def _in_rows(pictures: list[Pixels], across: int) -> list[list[Pixels | None]]:
    width = min(across, len(pictures))
    padded = [*pictures, *[None] * (-len(pictures) % width)]
    return [padded[start : start + width] for start in range(0, len(padded), width)]


def _shortened(name: str) -> str:
    name = name.encode(errors="replace").decode()  # A file's name need not be valid text.
    return name if len(name) <= _CAPTION_LENGTH else f"…{name[1 - _CAPTION_LENGTH :]}"
