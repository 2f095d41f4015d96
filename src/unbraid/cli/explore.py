"""``unbraid explore``."""

from typing import Annotated

from typer import Context, Option

from unbraid.cli import options
from unbraid.cli.show import note


def explore(
    context: Context,
    model: options.Model,
    data: options.Data,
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
    """Try a model on some images, in a page that only this computer can open."""
    from unbraid.explorer import create_app, serve

    estimator = options.open_model(model)
    dataset = options.read_data(context, estimator)

    def announce(address: str) -> None:
        note("Open this address in a browser. Ctrl-C stops the explorer.")
        print(address, flush=True)

    serve(create_app(estimator, dataset), port, announce)
