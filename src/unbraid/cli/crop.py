"""``unbraid crop``."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from unbraid.cli import options
from unbraid.cli.reading import read_data, reading, reads
from unbraid.cli.show import note
from unbraid.errors import InputError


@reads("pixel_range", "pad")
def crop(
    context: Context,
    data: options.Data,
    out: Annotated[Path, Option(help="A new or empty folder for the crops.")],
) -> None:
    """Save each image's box, or its aligned landmarks, as a PNG for the other commands."""
    from PIL import Image
    from PIL.PngImagePlugin import PngInfo

    from unbraid.io.decoding import CROP_MARK
    from unbraid.storage import atomic_write

    if not reading(context).keys() & {"box", "landmarks"}:
        raise InputError("Give --box or --landmarks.")
    options.check_new_folder(out)
    dataset, mark = read_data(context), PngInfo()
    mark.add_text(CROP_MARK, "")  # So that a model of crops takes it without a warning.
    for name, image in zip(dataset.names, dataset.images, strict=True):
        path = out / f"{name}.png"  # With the old suffix kept, a.jpg cannot overwrite a.png.
        options.make_folder(path.parent)
        with atomic_write(path) as file:
            Image.fromarray(image).save(file, format="png", pnginfo=mark)
    note(f"Saved {len(dataset)} crops in {out}")
