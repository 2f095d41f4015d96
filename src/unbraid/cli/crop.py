"""``unbraid crop``."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.draw import save_figure
from unbraid.cli.reading import read_data, reading, reads
from unbraid.cli.show import note
from unbraid.cli.writing import write_csv
from unbraid.errors import InputError, counted

if TYPE_CHECKING:
    from unbraid import Dataset


@reads("pixel_range", "pad")
def crop(
    context: Context,
    data: options.Data,
    out: Annotated[Path, Option(help="A new or empty folder for the crops and their labels.")],
    find: Annotated[
        str | None, Option(help="What to look for, as in 'cow'. It downloads a detector.")
    ] = None,
) -> None:
    """Cut each subject out at full size: by a word, a box or landmarks."""
    from unbraid.evaluation.sheets import contact_sheet
    from unbraid.io import decoding
    from unbraid.io.pictures import read_one
    from unbraid.storage import atomic_write

    given, sheet = reading(context), out.resolve().with_name(f"{out.resolve().name}-sheet.png")
    options.check_new_folder(out)
    if find is not None and given.keys() & {"box", "landmarks"}:
        raise InputError("Give --find, or boxes or landmarks, and not both.")
    own: dict[str, Any] = {} if find is None else {"margin": 0.0, "pad": True}
    if (dataset := read_data(context, **own)).files is None:
        raise InputError(f"{data} holds no image files to crop.")
    if find is not None:
        dataset = _found(dataset, options.names(find) or [], given.get("margin", 0.0))
    elif not dataset.rules.cropped:
        raise InputError("Give --find, --box or --landmarks, or labels that have boxes.")

    names = [f"{name}.png" for name in dataset.names]  # So that a.jpg cannot overwrite a.png.
    for name, file in zip(names, dataset.files or [], strict=True):
        content = read_one(file, partial(decoding.crop_file, rules=dataset.rules))
        options.make_folder((out / name).parent)
        with atomic_write(out / name) as written:
            written.write(content)
    labels = dataset.labels.astype(object).fillna("")
    if len(labels.columns):
        rows = ([name, *cells] for name, cells in zip(names, labels.to_numpy(), strict=True))
        write_csv(out / "metadata.csv", ["file", *labels.columns], rows)
    boxes = (
        [x.path.resolve(), *(round(at, 1) for at in x.corners)]
        for x in dataset.files or []
        if isinstance(x, decoding.Region)
    )
    write_csv(out / "boxes.csv", ["file", "xmin", "ymin", "xmax", "ymax"], boxes)
    note(f"Saved {counted(len(dataset), 'crops')} in {out}")
    save_figure(contact_sheet(unbraid.read(out, pad=True)), sheet)


def _found(data: "Dataset", words: list[str], margin: float) -> "Dataset":
    """With the likeliest box of each picture for its file."""
    from PIL import Image

    from unbraid.features.finding import Finder
    from unbraid.io import decoding
    from unbraid.io.pictures import read_one

    if not words or data.rules.cropped:
        raise InputError("--find takes a word, and pictures that have no boxes yet.")
    finder, regions = Finder(words), {}
    for place, (name, file) in enumerate(zip(data.names, data.files or [], strict=True)):
        pixels = read_one(file, partial(decoding.whole, rules=data.rules))
        if box := finder(Image.fromarray(pixels).convert("RGB")):
            centre = (box.xmin + box.xmax) / 2, (box.ymin + box.ymax) / 2
            width, height = ((1 + 2 * margin) * x for x in (box[2] - box[0], box[3] - box[1]))
            regions[name] = decoding.Region(Path(file), *centre, width, height)
        if place % 20 == 19:
            note(f"Looked at {place + 1} of {len(data)}")
    if not regions:
        raise InputError(f"No picture shows {' or '.join(words)}. Try another word.")
    data = data.without({name: "nothing was found" for name in data.names if name not in regions})
    return replace(data, files=[*regions.values()])
