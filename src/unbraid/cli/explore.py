"""``unbraid explore``."""

from typing import Annotated

from typer import Option

import unbraid
from unbraid.cli import options
from unbraid.cli.show import note


def explore(
    model: options.Model,
    data: options.Data,
    labels: options.Labels = None,
    pattern: options.Pattern = None,
    factors: options.Factors = None,
    encoding: options.Encoding = None,
    skip_bad: options.SkipBad = False,
    box: options.Box = None,
    box_format: options.BoxFormat = None,
    landmarks: options.Landmarks = None,
    crop_margin: options.CropMargin = 0.0,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8642,
) -> None:
    """Try a model on some images, in a page that only this computer can open."""
    from unbraid.explorer import create_app, serve

    estimator = options.open_model(model)
    dataset = unbraid.read(
        data,
        labels,
        pattern=pattern,
        factors=options.names(factors),
        subject=estimator.subject_,
        skip_bad=skip_bad,
        encoding=encoding,
        **options.cropping(box, box_format, landmarks, crop_margin),
    )

    def announce(address: str) -> None:
        note("Open this address in a browser. Ctrl-C stops the explorer.")
        print(address, flush=True)

    serve(create_app(estimator, dataset), port, announce)
