"""``unbraid swap``, ``traverse`` and ``interpolate``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from unbraid.cli import options
from unbraid.cli.show import note

if TYPE_CHECKING:
    from unbraid import Disentangler
    from unbraid.estimators.network import Array

Source = Annotated[Path, Argument(metavar="A", help="The image to redraw.")]
Donor = Annotated[Path, Argument(metavar="B", help="The image to take the factor from.")]
Taken = Annotated[str | None, Option(help="The factor, or several: a,b.")]
Picture = Annotated[Path, Option(help="The PNG file to write.")]
Sheet = Annotated[bool, Option("--sheet", help="Enlarge, add headings, and show the inputs too.")]


def swap(
    model: options.Model,
    a: Source,
    b: Donor,
    out: Picture,
    factor: Taken = None,
    sheet: Sheet = False,
) -> None:
    """Draw A with a factor of B."""
    estimator = _open(model, out, a, b)
    frames = estimator.swap(a, b, options.names(factor))
    _save(out, estimator, frames, ["swapped"], {"A": a, "B": b} if sheet else {})


def traverse(
    model: options.Model,
    a: Source,
    out: Picture,
    factor: options.Factor = None,
    values: Annotated[str | None, Option(help="The values to draw: a,b. By default all.")] = None,
    sheet: Sheet = False,
) -> None:
    """Draw A at each known value of a factor, left to right."""
    estimator = _open(model, out, a)
    known = {
        str(value): value for value in estimator.classes_.get(factor or estimator.subject_, [])
    }
    wanted = options.names(values) or list(known)
    frames = estimator.traverse(a, factor, [known.get(value, value) for value in wanted])[0]
    _save(out, estimator, frames, wanted, {"A": a} if sheet else {})
    print("\n".join(wanted))


def interpolate(
    model: options.Model,
    a: Source,
    b: Donor,
    out: Picture,
    factor: Taken = None,
    steps: Annotated[int, Option(help="Pictures to draw, both ends included.")] = 8,
    sheet: Sheet = False,
) -> None:
    """Draw A as a factor moves from its own to that of B."""
    estimator = _open(model, out, a, b)
    frames = estimator.interpolate(a, b, options.names(factor), steps)[0]
    headings = [f"{step / (steps - 1):.0%}" for step in range(steps)]
    _save(out, estimator, frames, headings, {"A": a, "B": b} if sheet else {})


def _open(model: Path, out: Path, *images: Path) -> "Disentangler":
    options.check_output(out, model, *images, suffixes=(".png",))
    return options.open_model(model)


def _save(
    out: Path,
    model: "Disentangler",
    frames: "Array",
    headings: Sequence[str],
    inputs: dict[str, Path],
) -> None:
    """The frames side by side: bare, or as a sheet if there are ``inputs`` to show."""
    import numpy as np
    from PIL import Image

    from unbraid.evaluation.sheets import sheet
    from unbraid.storage import atomic_write

    if inputs:
        frames = np.concatenate([model.as_array(list(inputs.values())), frames])
    pictures = list(model.input_format_.to_bytes(frames))
    with atomic_write(out) as file:
        if inputs:
            sheet([pictures], [*inputs, *headings]).savefig(file, format="png", dpi=150)
        else:
            Image.fromarray(np.hstack(pictures)).save(file, format="png")
    note(f"Saved {out}")
