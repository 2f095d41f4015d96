"""``unbraid edit``."""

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
) -> None:
    """Redraw each picture with the values that you name, at its own size, or move each vector."""
    from unbraid.io.pictures import as_png, colour_profile
    from unbraid.storage import atomic_write

    options.check_new_folder(out)
    estimator = options.open_as(unbraid.Disentangler, model)
    values = _values(assignments)
    if not estimator.input_format_.is_picture:
        dataset = read_data(context, estimator)
        _save_arrays(estimator.edit(dataset, values, strength), dataset, estimator, out / data.name)
        return
    dataset = read_data(context, estimator, factors=[], pad=True)  # Nothing is cut off.
    edited = (
        each for batch in estimator.edited_batches(dataset, values, strength) for each in batch
    )
    for row, (name, picture) in enumerate(zip(_file_names(dataset.names), edited, strict=True)):
        profile = (
            colour_profile(dataset.files[row]) if dataset.files and picture.ndim == 3 else None
        )
        options.make_folder((out / name).parent)
        with atomic_write(out / name) as file:
            file.write(as_png(estimator.input_format_.to_bytes(picture), profile))
    note(f"Saved {counted(len(dataset), 'pictures')} in {out}")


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


def _values(assignments: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or name in values:
            raise InputError(
                f"--set takes 'factor=value', once for each factor; got {assignment!r}."
            )
        values[name] = value
    return values


def _file_names(names: list[str]) -> list[str]:
    """Each with ``.png`` for its suffix, or after it if a.jpg would then overwrite a.png."""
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
            return [f"{stem}.png" for stem in stems]
    return [f"{path}-{row}.png" for row, path in enumerate(paths)]
