"""``unbraid crop``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import unbraid
from unbraid.cli import options
from unbraid.cli.show import note
from unbraid.errors import InputError


def crop(
    data: options.Data,
    out: Annotated[Path, Option(help="A new or empty folder for the crops.")],
    labels: options.Labels = None,
    box: options.Box = None,
    box_format: options.BoxFormat = None,
    landmarks: options.Landmarks = None,
    margin: options.CropMargin = 0.0,
    encoding: options.Encoding = None,
    skip_bad: options.SkipBad = False,
) -> None:
    """Save each image's box, or its aligned landmarks, as a PNG for the other commands."""
    from PIL import Image

    from unbraid.storage import atomic_write

    if box is None and landmarks is None:
        raise InputError("Give --box or --landmarks.")
    options.check_new_folder(out)
    cropping = options.cropping(box, box_format, landmarks, margin)
    dataset = unbraid.read(data, labels, encoding=encoding, skip_bad=skip_bad, **cropping)
    for name, image in zip(dataset.names, dataset.images, strict=True):
        path = out / f"{name}.png"  # With the old suffix kept, a.jpg cannot overwrite a.png.
        options.make_folder(path.parent)
        with atomic_write(path) as file:
            Image.fromarray(image).save(file, format="png")
    note(f"Saved {len(dataset)} crops in {out}")
