"""``unbraid edit``."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.show import note
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid.data.factors import Label


def edit(
    model: options.Model,
    data: Annotated[Path, Argument(metavar="DATA", help="An image, a folder or an array file.")],
    assignments: Annotated[
        list[str], Option("--set", help="A factor and its new value: pose=front. Repeat for more.")
    ],
    out: Annotated[Path, Option(help="A new or empty folder for the pictures.")],
    strength: Annotated[
        float, Option(help="0.5 makes half of the change, and 2 twice as much.")
    ] = 1,
    pattern: Annotated[str | None, Option(help="Edit only the files that fit.")] = None,
    skip_bad: options.SkipBad = False,
) -> None:
    """Redraw each picture with the values that you name, at its own size."""
    from unbraid.data.pictures import as_png, colour_profile
    from unbraid.storage import atomic_write

    options.check_new_folder(out)
    estimator = options.open_as(unbraid.Disentangler, model)
    if not estimator.input_format_.is_picture:
        raise InputError(f"{model} does not take pictures. Edit its vectors from Python.")
    values = _values(assignments, estimator.classes_)
    dataset = unbraid.read(
        data, pattern=pattern, factors=[], subject=estimator.subject_, skip_bad=skip_bad
    )
    edited = (each for batch in estimator._edited(dataset, values, strength) for each in batch)
    for row, (name, picture) in enumerate(zip(_file_names(dataset.names), edited, strict=True)):
        profile = (
            colour_profile(dataset.files[row]) if dataset.files and picture.ndim == 3 else None
        )
        options.make_folder((out / name).parent)
        with atomic_write(out / name) as file:
            file.write(as_png(estimator.input_format_.to_bytes(picture), profile))
    note(f"Saved {len(dataset)} {'picture' if len(dataset) == 1 else 'pictures'} in {out}")


def _values(assignments: list[str], classes: "dict[str, list[Label]]") -> "dict[str, Label]":
    values: dict[str, Label] = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or name in values:
            raise InputError(f"--set takes factor=value, once for each factor; got {assignment!r}.")
        values[name] = {str(each): each for each in classes.get(name, [])}.get(value, value)
    return values


def _file_names(names: list[str]) -> list[str]:
    """Each with ``.png`` for its suffix, or after it if a.jpg would then overwrite a.png."""
    from unbraid.data.pictures import SUFFIXES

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
