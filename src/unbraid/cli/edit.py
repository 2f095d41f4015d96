"""``unbraid edit``."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.reading import read_data, reads
from unbraid.cli.show import note
from unbraid.cli.writing import write_csv, write_npz
from unbraid.errors import InputError, counted

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from unbraid import Dataset, Disentangler
    from unbraid.data import InputFormat


@reads()
def edit(
    context: Context,
    model: options.Model,
    data: Annotated[
        Path, Argument(metavar="DATA", help="An image, a folder, an array file or a table.")
    ],
    assignments: Annotated[
        list[str], Option("--set", help="A factor and its new value: pose=front. Repeat for more.")
    ],
    out: Annotated[Path, Option(help="A new or empty folder for the results.")],
    strength: Annotated[
        float, Option(help="0.5 makes half of the change, and 2 twice as much.")
    ] = 1,
    given: Annotated[
        list[str] | None, Option(help="What the pictures show now: pose=left.")
    ] = None,
) -> None:
    """Redraw each picture with the values that you name, at its own size, or move each vector."""
    options.check_new_folder(out)
    estimator = options.open_as(unbraid.Disentangler, model)
    values, known = _values("--set", assignments), _values("--given", given or [])
    is_picture = estimator.input_format_.is_picture
    dataset = read_data(context, estimator, **({"pad": True} if is_picture else {}))  # Uncut.
    if not is_picture:
        edited = estimator.edit(dataset, values, strength, given=known)
        _save_arrays(edited, dataset, estimator, out / data.name)
        return
    batches = estimator.edited_batches(dataset, values, strength, known)
    _save_pictures((each for batch in batches for each in batch), dataset, estimator, out)


def _save_pictures(
    edited: Iterator["NDArray[Any]"], data: "Dataset", model: "Disentangler", out: Path
) -> None:
    """The regions of one photograph go back into their places in it."""
    from unbraid.io import decoding
    from unbraid.io.pictures import as_png, read_one
    from unbraid.io.writing import Edit, edited_file
    from unbraid.storage import atomic_write

    given, files = model.input_format_, data.files or []
    runs = [
        [*rows] for _, rows in groupby(range(len(data)), lambda x: Path(files[x]) if files else x)
    ]
    names = [
        data.names[rows[0]].rpartition("#")[0] if rows[1:] else data.names[rows[0]] for rows in runs
    ]
    for stem, rows in zip(_stems(names), runs, strict=True):
        if files:
            regions = [
                x if isinstance(x, decoding.Region) else None for x in (files[r] for r in rows)
            ]
            edits = [Edit(region, _as_levels(next(edited), given)) for region in regions]
            use = partial(edited_file, edits=edits, rules=given.rules)
            with decoding.trusting_our_limit():
                content, suffix = read_one(files[rows[0]], use)
        else:
            content, suffix = as_png(given.to_bytes(next(edited))), ".png"
        options.make_folder((path := out / (stem + suffix)).parent)
        with atomic_write(path) as file:
            file.write(content)
    next(edited, None)  # Its end says which pictures did not change.
    note(f"Saved {counted(len(runs), 'pictures')} in {out}")


def _as_levels(picture: "NDArray[Any]", given: "InputFormat") -> "NDArray[Any]":
    """From 0 to 255, in place."""
    picture -= given.black
    picture *= 255 / (given.white - given.black)
    return picture


def _save_arrays(
    edited: "NDArray[Any]", data: "Dataset", model: "Disentangler", like: Path
) -> None:
    """With the names and labels that they had: a table as a .csv, and an array file as an .npz."""
    from unbraid.io.frames import as_text

    options.make_folder(like.parent)
    labels = {name: [*map(as_text, data.labels[name])] for name in data.labels.columns}
    if data.others is None:
        write_npz(
            out := like.with_suffix(".npz"), {**labels, "names": data.names, "images": edited}
        )
    else:
        parts = model.input_format_.columns or data.columns or [*map(str, range(edited.shape[1]))]
        cells = zip(data.names, *labels.values(), strict=True)
        rows = ([*own, *vector] for own, vector in zip(cells, edited, strict=True))
        write_csv(out := like.with_suffix(".csv"), ["file", *labels, *parts], rows)
    note(f"Saved {counted(len(data), model.input_format_.noun)} to {out}")


def _values(flag: str, assignments: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or name in values:
            raise InputError(
                f"{flag} takes 'factor=value', once for each factor; got {assignment!r}."
            )
        values[name] = value
    return values


def _stems(names: list[str]) -> list[str]:
    """Each without its suffix, or with it if a.jpg would then overwrite a.png."""
    from unbraid.io.pictures import SUFFIXES

    # An array file's names are its own text, and must not lead out of the folder.
    paths = [
        PurePosixPath(
            *(p for p in PurePosixPath(n.replace("\\", "/")).parts if p not in ("/", ".."))
        )
        for n in names
    ]
    for stems in (
        [path.with_suffix("") if path.suffix.lower() in SUFFIXES else path for path in paths],
        paths,
    ):
        if len({str(stem).casefold() for stem in stems}) == len(names):
            return [*map(str, stems)]
    return [f"{path}-{row}" for row, path in enumerate(paths)]
