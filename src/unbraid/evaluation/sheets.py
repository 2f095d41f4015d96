"""Grids of pictures with headings, as Matplotlib figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from unbraid.data import Dataset
from unbraid.estimators import Disentangler

Pixels = NDArray[np.uint8]
_CELL_INCHES = 1.0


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
