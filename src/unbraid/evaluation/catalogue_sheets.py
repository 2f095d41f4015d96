"""Contact sheets of what `verify`, `Gallery.identify` and `cluster` found."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.catalogue import Gallery, Identification
from unbraid.catalogue.entries import names_of
from unbraid.catalogue.originals import Originals
from unbraid.data import Inputs
from unbraid.errors import InputError
from unbraid.estimators import Disentangler, Matcher, Verification
from unbraid.evaluation.examples import spread
from unbraid.evaluation.grids import Grid, Tile
from unbraid.evaluation.pair_pictures import pair_picture
from unbraid.io.blocks import take

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS, _MAX_ACROSS = 30, 8
_MAX_PAIRED_ROWS, _MAX_PAIRS = 12, 3


def identification_sheet(
    gallery: Gallery, Q: Inputs, found: Identification, names: list[str] | None = None
) -> "Figure":
    """A row for each of the first queries: itself, then each candidate's nearest image.

    With keypoints, the query is beside each candidate in turn, with the points that agree.
    """
    model, tiles = gallery.model, list[list[Tile]]()
    array = _pictures(model, data := model.loaded(Q), len(found))
    names = names or names_of(Q) or [f"row {row}" for row in range(len(found))]
    has_points, files = bool(model.keypoints_of(gallery.factor)), getattr(data, "files", None)
    for row, subject in enumerate(found.subject[: _MAX_PAIRED_ROWS if has_points else _MAX_ROWS]):
        query = model.input_format_.to_bytes(array[row])
        tiles.append([Tile(query, [names[row], "new" if subject is None else str(subject)])])
        if has_points and files:
            query = gallery.keeper.originals.pixels(files[row])
        for place, name in enumerate(
            found.images[row, : _MAX_PAIRS if has_points else _MAX_ACROSS]
        ):
            chance = found.probabilities[row, place]
            caption = [
                str(found.candidates[row, place]),
                "" if np.isnan(chance) else f"{chance:.0%}",
            ]
            if has_points:
                pixels, count = pair_picture(model, gallery.factor, query, gallery.picture(name))
                caption[1] += f", {count} points"
            else:
                (pixels,) = gallery.thumbnails([name])
            is_named = place == 0 and subject is not None
            tiles[-1].append(Tile(pixels, caption, "right" if is_named else ""))
    title = "Names given are framed" + _part(len(tiles), len(found), "queries")
    grid = Grid(title, tiles, ["query", *map(str, range(1, len(tiles[0])))])
    return _drawn(grid._replace(inches=(3.0, 1.6)) if has_points else grid)


def verification_sheet(
    model: Disentangler | Matcher, A: Inputs, B: Inputs, found: Verification
) -> "Figure":
    """A row for each of the first pairs, with any points that agree, over its verdict."""
    sides = []
    for second, inputs in enumerate((A, B)):
        given, data = (
            model.format_of(second=bool(second)),
            model.loaded(inputs, second=bool(second)),
        )
        if not given.is_picture:
            raise InputError("These are not pictures, so there is no sheet to draw.")
        own: Any = getattr(data, "files", None) or given.array(data)
        rows = range(min(len(found.score), _MAX_PAIRED_ROWS))
        sides.append([Originals(given).pixels(own[row % len(own)]) for row in rows])
    tiles = []
    for first, other, verdict in zip(*sides, found.to_dicts(), strict=False):
        drawn = pair_picture(model, found.factor, first, other)
        lines = ["match" if verdict["match"] else "no match", f"score {verdict['score']:.3f}"]
        tiles.append([Tile(drawn.pixels, [*filter(None, [*lines, drawn.caption])])])
    title = f"Threshold {found.threshold:.3f}" + _part(len(tiles), len(found.score), "pairs")
    return _drawn(Grid(title, tiles, inches=(5.0, 2.6)))


def cluster_sheet(model: Disentangler | Matcher, X: Inputs, groups: ArrayLike) -> "Figure":
    """A row for each of the first groups, with images from all through it."""
    groups = np.asarray(groups)
    array, (numbers, sizes) = (
        _pictures(model, X, len(groups)),
        np.unique(groups, return_counts=True),
    )
    names, across, tiles = names_of(X), min(_MAX_ACROSS, sizes.max()), []
    for number in numbers[:_MAX_ROWS]:
        members = np.flatnonzero(groups == number)
        rows = members[spread(len(members), across)]
        pictures = zip(rows, model.input_format_.to_bytes(take(array, rows)), strict=True)
        shown = [Tile(pixels, [names[row] if names else f"row {row}"]) for row, pixels in pictures]
        tiles.append(shown + [Tile()] * (across - len(shown)))
    headings = [f"group {n}\n({size})" for n, size in zip(numbers, sizes, strict=True)]
    title = "Groups" + _part(len(tiles), len(numbers), "groups")
    return _drawn(Grid(title, tiles, rows=headings))


def _pictures(model: Disentangler | Matcher, X: Inputs, n_results: int) -> NDArray[Any]:
    if not model.input_format_.is_picture:
        raise InputError("These are not pictures, so there is no sheet to draw.")
    if len(array := model.as_array(X)) != n_results:
        raise InputError(f"There are {len(array)} images, but {n_results} results.")
    return array


def _part(shown: int, total: int, what: str) -> str:
    return f"\nThe first {shown} of {total} {what}" if shown < total else ""


def _drawn(grid: Grid) -> "Figure":
    from unbraid.evaluation.sheets import draw_grid  # Matplotlib is slow to load.

    return draw_grid(grid)
