"""``unbraid explore``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.show import note


def explore(
    context: Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A model, or a gallery.")],
    data: Annotated[
        Path | None,
        Argument(metavar="DATA", help="A folder or an array file. A gallery has its own."),
    ] = None,
    labels: options.Labels = None,
    pattern: options.Pattern = None,
    factors: options.Factors = None,
    unknown: options.Unknown = None,
    encoding: options.Encoding = None,
    skip_bad: options.SkipBad = False,
    box: options.Box = None,
    box_format: options.BoxFormat = None,
    box_unit: options.BoxUnit = None,
    landmarks: options.Landmarks = None,
    crop_margin: options.CropMargin = 0.0,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8642,
) -> None:
    """Try a model or a gallery on some images, in a page that only this computer can open."""
    from unbraid.explorer import create_app, serve

    stored = unbraid.load(model)
    if isinstance(stored, unbraid.RBM):
        raise options.wrong_kind(model, stored, "a Disentangler, a Matcher or a Gallery")
    estimator = stored.model if isinstance(stored, unbraid.Gallery) else stored
    dataset = None if data is None else options.read_data(context, estimator)

    def announce(address: str) -> None:
        note("Open this address in a browser. Ctrl-C stops the explorer.")
        print(address, flush=True)

    serve(create_app(stored, dataset), port, announce)
